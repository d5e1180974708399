"""An interior point method for the linear program behind a piecewise linear loss.

It minimises sum_i w_i max(r_i, 0) + target'params, where r = y - Z params. The dual problem
maximises sum_i w_i a_i y_i over 0 <= a <= 1 with sum_i w_i a_i z_i = target. Mehrotra's predictor
and corrector follow the central path of the pair, so ties do no harm, and a flat optimum gives a
point in its middle.
"""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.orthonormal import Orthonormal
from smoothjax.status import CONVERGED, MAX_STEPS, RUNNING, STALLED, first_that_holds, is_running

# It takes 10 to 40 steps on any problem that rounding lets it solve.
_MAX_STEPS = 200
# A step stops this factor short of the boundary, to stay in the interior.
_STEP_BACK = 1.001
# Along a flat optimum the normal equations are singular to rounding, so they get a few roundings.
_RIDGE = 4


class PrimalDual(NamedTuple):
    params: Array
    residuals: Array
    """Times the weights."""
    duals: Array
    """a and 1 - a, in two rows, so that neither loses digits near its bound."""
    parts: Array
    """The negative and the positive part of each residual. Each times its dual tends to 0."""


class _Progress(NamedTuple):
    current: PrimalDual
    polished: Array
    """The params that pass exactly through the rows which those of `current` nearly touch."""
    imbalance: Array
    steps: Array
    status: Array


class Optimum(NamedTuple):
    params: Array
    gap: Array
    """The duality gap."""
    imbalance: Array
    """By how much the duals miss their target."""
    steps: Array


class LinearProgram(NamedTuple):
    design: Orthonormal
    target: Array
    tol: Array
    """The duality gap to reach."""
    scale: Array
    """The size of a residual."""

    def solve(self, params: Array, share: Array, typical: Array, status: Array) -> Optimum:
        """Start from a = `share`, where a weighted residual is of `typical` size."""
        xp, residuals = self.design.xp, self._residuals(params)
        duals = xp.array([share, 1 - share])
        # Every product of a dual and a part starts near the same size, as on the central path.
        parts = self._parts(residuals) + typical * xp.minimum(share, 1 - share)[None] / duals
        start = _Progress(
            PrimalDual(params, residuals, duals, parts), params, typical, xp.int32(0), status
        )
        end = xp.while_loop(is_running, self._step, start, "interior point steps")
        params, residuals, duals, _ = end.current
        gap, polished_gap = (
            self._dot(duals, self._parts(r)) for r in (residuals, self._residuals(end.polished))
        )
        params, gap = xp.select(
            polished_gap <= gap + self.tol, (end.polished, polished_gap), (params, gap)
        )
        return Optimum(params, gap, end.imbalance, end.steps)

    def _step(self, progress: _Progress) -> _Progress:
        design, xp, current = self.design, self.design.xp, progress.current
        params, residuals, duals, parts = current
        # Each row's weight in the normal equations is vast on the fit, and slight off it.
        ratios = parts / duals
        scaling = 1 / (ratios[0] + ratios[1])
        met, pull = design.moments(duals[0], scaling * residuals)
        root, missing = self._inverse_root(scaling, params), self.target - met
        gap, signs = self._dot(duals, parts), xp.array([[1], [-1]], design.dtype)

        def direction(wanted_parts: Any, excess: Array, pull: Array) -> PrimalDual:
            """Newton's step to these parts, cut to what keeps the duals and the parts positive."""
            d_params = root @ ((pull - missing) @ root)
            d_residuals = -design.data.weights * design.apply(d_params)
            d_duals = signs * (scaling * (excess + d_residuals))[None]
            relative = d_duals / duals
            d_parts = wanted_parts - parts * (1 + relative)
            dual_room, room = self._room(relative), self._room(d_parts / parts)
            return PrimalDual(
                room * d_params, room * d_residuals, dual_room * d_duals, room * d_parts
            )

        def advanced() -> PrimalDual:
            step = direction(0, residuals, pull)
            hoped = self._dot(duals + step.duals, parts + step.parts)
            aim = (hoped / gap) ** 3 * gap / (2 * design.data.length)
            wanted_parts = (aim - step.duals * step.parts) / duals
            excess = residuals + wanted_parts[0] - wanted_parts[1]
            step = direction(wanted_parts, excess, design.moment(scaling * excess))
            return PrimalDual(*(old + change for old, change in zip(current, step, strict=True)))

        later = xp.when(gap > self.tol, advanced, current, cheap=True)
        status = first_that_holds(
            xp,
            (gap <= self.tol, CONVERGED),
            (~xp.isfinite(gap + later.params.sum()), STALLED),
            (progress.steps >= _MAX_STEPS, MAX_STEPS),
            otherwise=RUNNING,
        )
        going = status == RUNNING
        polished, imbalance = params + root @ (pull @ root), xp.sqrt(missing @ missing)
        return _Progress(
            xp.select(going, later, current), polished, imbalance, progress.steps + going, status
        )

    def _inverse_root(self, scaling: Array, params: Array) -> Array:
        """Of the normal equations."""
        design, xp = self.design, self.design.xp
        gram = design.gram(scaling * design.data.weights, exacting=True)
        # Along a flat optimum only rounding moves the params. The second term stops that, so that
        # the order of the rows does not choose the point.
        ridge = _RIDGE * design.eps * gram.trace() + design.eps**0.5 / (
            self.scale + abs(params).sum()
        )
        return xp.inverse_root(gram + ridge * xp.identity_like(params))

    def _residuals(self, params: Array) -> Array:
        return self.design.data.weights * (self.design.data.y - self.design.apply(params))

    def _parts(self, residuals: Array) -> Array:
        xp = self.design.xp
        return xp.maximum(xp.array([-residuals, residuals]), 0)

    def _dot(self, a: Array, b: Array) -> Array:
        return self.design.data.total(self.design.xp.vdot(a, b))

    def _room(self, relative_changes: Array) -> Array:
        """The longest share of a step, up to 1, that keeps every entry positive."""
        worst = self.design.data.largest(-relative_changes.min())
        return 1 / self.design.xp.maximum(_STEP_BACK * worst, 1)
