"""The method of multipliers, for a penalised loss that keeps its kink.

A smoothed loss whose rows are each shifted by their dual, in bandwidths, has the minimiser of the
exact one. So each round solves a smoothed problem, and takes the new shifts from its slopes.
"""

from typing import Any, NamedTuple

from smoothjax._backend import Array, namespace
from smoothjax.design.base import Terms
from smoothjax.solvers.continuation import Review, Toward
from smoothjax.solvers.objective import Objective

# Narrowing speeds the duals up, but makes each round harder; this pace was quickest overall.
_NARROWING = 1 / 2.5
_NARROWEST_ROUNDINGS = 1e3
# The duality gap is to be this share of the tolerance, or a sum of this many roundings.
_GAP_SHARE, _GAP_ROUNDINGS = 0.1, 64
# The gap is relative to the objective, but a strong signal makes the penalty dwarf the noise. So
# only this many mean losses of it count, and this share, for a fit that interpolates.
_MOST_PENALTY, _PENALTY_SHARE = 10, 1e-4
# Each round clips the residuals at this many times their mean size, which sheds any outliers.
_BULK = 5


class Multipliers(NamedTuple):
    """A continuation's rule. It is `Toward`, unless its target turns out to be 0."""

    target: Array
    spread: Array
    """A bound on the bulk of the residuals, which each round lowers."""

    @property
    def needs_drift(self) -> bool:
        return False

    @property
    def watches(self) -> int:
        return 0

    def watch(self, loss: Any, residuals: Array) -> list[Array]:
        return []

    def is_rough(self, objective: Objective) -> Array:
        return (self.target > 0) & Toward(self.target).is_rough(objective)

    def propose(self, solver: Any, objective: Objective, review: Review) -> tuple[Any, ...]:
        narrower, _, final = Toward(self.target).propose(solver, objective, review)
        proposed, spread, final = solver.design.xp.when(
            self.target == 0,
            lambda: _updated(solver, objective, review.point.params, self.spread),
            (narrower, self.spread, final),
        )
        return proposed, self._replace(spread=spread), final


class Shifted(NamedTuple):
    """The last round, which holds the dual of each row."""

    shifts: Array
    width: Array
    active: Array
    """If not, the fit is a smoothed one."""

    def at_width(self, loss: Any, residuals: Array) -> Array:
        """Shifts that give a far narrower `loss` these duals, with only rows on the fit bent."""
        xp, in_widths = namespace(residuals), (residuals + self.shifts) / self.width
        on_fit = abs(in_widths) < _edge(loss)
        return self.active * (in_widths * loss.width - xp.where(on_fit, residuals, 0))


def _edge(loss: Any) -> float:
    """Further out in a kernel's tail the dual no longer changes, and a shift would only slow it."""
    return min(loss.kernel.radius, 2 * loss.reach + 1)


def _updated(solver: Any, objective: Objective, params: Array, spread: Array) -> tuple[Any, ...]:
    """The next round's objective and spread, and whether the duality gap has closed."""
    prepared, xp, loss = solver.prepared, solver.design.xp, objective.loss
    edge = _edge(loss)

    def terms(fitted: Array, y: Array, shifts: Array) -> Terms:
        residuals, (low, high) = y - fitted, loss.slopes_at(y)
        duals = -loss.derivatives(fitted - shifts, y).slope
        gaps = (xp.where(residuals < 0, low, high) - duals) * residuals
        bulk = residuals.clip(-spread, spread)
        in_widths = ((residuals + shifts) / loss.width).clip(-edge, edge)
        on_fit = (abs(in_widths) < edge).astype(y.dtype)
        return Terms(
            [gaps, xp.maximum(low * bulk, high * bulk), abs(bulk), on_fit], (), [in_widths]
        )

    means, _, (in_widths,) = solver.design.sweep(params, terms, objective.shifts)
    (gap, mean_loss, size, on_fit), penalty = means, solver.penalty(loss).value(params)
    penalty = xp.minimum(penalty, _MOST_PENALTY * mean_loss + _PENALTY_SHARE * penalty)
    allowed = _GAP_SHARE * solver.limits.tol * (mean_loss + penalty)
    allowed += _GAP_ROUNDINGS * prepared.resolution * on_fit
    width = xp.maximum(loss.width * _NARROWING, _NARROWEST_ROUNDINGS * prepared.resolution)
    proposed = objective.with_width(width)._replace(shifts=in_widths * width)
    lower = xp.minimum(spread, xp.maximum(_BULK * size, width))
    return proposed, lower, ~(gap > allowed)
