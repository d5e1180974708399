"""The method of multipliers, for a penalised loss that keeps its kink.

A smoothed loss whose rows are each shifted by their dual, in bandwidths, has the minimiser of the
exact one. So each round solves a smoothed problem, and takes the new shifts from its slopes.
"""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Terms
from smoothjax.solvers.continuation import Review, Toward
from smoothjax.solvers.objective import Objective

# Narrowing speeds the duals up, but makes each round harder; this pace was quickest overall.
_NARROWING = 1 / 2.5
_NARROWEST_ROUNDINGS = 1e3
# The duality gap is to be this share of the tolerance, or a sum of this many roundings.
_GAP_SHARE, _GAP_ROUNDINGS = 0.1, 64


class Multipliers(NamedTuple):
    """A continuation's rule. It is `Toward`, unless its target turns out to be 0."""

    target: Array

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
        proposed, final = solver.design.xp.when(
            self.target == 0,
            lambda: _updated(solver, objective, review.point.params),
            (narrower, final),
        )
        return proposed, self, final


def _updated(solver: Any, objective: Objective, params: Array) -> tuple[Objective, Array]:
    """The next round's objective, and whether the duality gap has closed."""
    prepared, xp, loss = solver.prepared, solver.design.xp, objective.loss
    # Further out in a kernel's tail the dual no longer changes, and a shift would only slow it.
    edge = min(loss.kernel.radius, 2 * loss.reach + 1)

    def terms(fitted: Array, y: Array, shifts: Array) -> Terms:
        residuals, (low, high) = y - fitted, loss.slopes_at(y)
        duals = -loss.derivatives(fitted - shifts, y).slope
        gaps = (xp.where(residuals < 0, low, high) - duals) * residuals
        bulk = residuals.clip(-prepared.scale, prepared.scale)
        in_widths = ((residuals + shifts) / loss.width).clip(-edge, edge)
        return Terms([gaps, xp.maximum(low * bulk, high * bulk)], (), [in_widths])

    (gap, mean_loss), _, (in_widths,) = solver.design.sweep(params, terms, objective.shifts)
    allowed = _GAP_SHARE * solver.limits.tol * (mean_loss + solver.penalty(loss).value(params))
    width = xp.maximum(loss.width * _NARROWING, _NARROWEST_ROUNDINGS * prepared.resolution)
    proposed = objective.with_width(width)._replace(shifts=in_widths * width)
    return proposed, ~(gap > allowed + _GAP_ROUNDINGS * prepared.resolution)
