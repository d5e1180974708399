"""An interior point method for the linear program behind a piecewise linear loss.

It minimises sum_i w_i max(r_i, 0) + target'params, where r = y - Z params. The dual problem
maximises sum_i w_i a_i y_i over 0 <= a <= 1 with sum_i w_i a_i z_i = target. Mehrotra's predictor
and corrector follow the central path of the pair, so ties do no harm, and a flat optimum gives a
point in its middle.
"""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.orthonormal import Orthonormal
from smoothjax.status import CONVERGED, MAX_STEPS, RUNNING, STALLED, first_that_holds, is_running

# It takes 10 to 40 steps on any problem that rounding lets it solve.
_MAX_STEPS = 200
# A step stops this factor short of the boundary, to stay in the interior.
_STEP_BACK = 1.001
# Along a flat optimum the normal equations are singular to rounding, so they get a few roundings.
_RIDGE = 4
# Float64's rounding then moves the params by this share of the scale, and any real slope by more.
_PROXIMAL = 1.5e-8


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
    gap: Array
    polished: Array
    """The params that pass exactly through the rows which those of `current` nearly touch."""
    steps: Array
    status: Array


class _Round(NamedTuple):
    """The predictor, and then the corrector, are the same solve for different `wanted_parts`."""

    count: Array
    wanted_parts: Array
    trial: PrimalDual
    gap: Array
    predicted: Array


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
        gap = self._dot(duals, parts)
        start = _Progress(
            PrimalDual(params, residuals, duals, parts), gap, params, xp.int32(0), status
        )
        end = xp.while_loop(is_running, self._step, start, "interior point steps")
        params, residuals, duals, _ = end.current
        polished_gap = self._dot(duals, self._parts(self._residuals(end.polished)))
        params, gap = xp.select(
            polished_gap <= end.gap + self.tol, (end.polished, polished_gap), (params, end.gap)
        )
        missing = self.target - self.design.moment(duals[0])
        return Optimum(params, gap, xp.sqrt(missing @ missing), end.steps)

    def _step(self, old: _Progress) -> _Progress:
        design, xp = self.design, self.design.xp
        params, residuals, duals, parts = old.current
        # Each row's weight in the normal equations is vast on the fit, and slight off it.
        ratios = parts / duals
        scaling = 1 / (ratios[0] + ratios[1])
        root, signs = self._inverse_root(scaling, params), xp.array([[1], [-1]], design.dtype)

        def solve(last: _Round) -> _Round:
            """Newton's step, cut to what keeps the duals and the parts positive."""
            excess = residuals + last.wanted_parts[0] - last.wanted_parts[1]
            move = root @ ((design.moment(duals[0] + scaling * excess) - self.target) @ root)
            d_residuals = -design.data.weights * design.apply(move)
            d_duals = signs * (scaling * (excess + d_residuals))[None]
            relative = d_duals / duals
            d_parts = last.wanted_parts - parts * (1 + relative)
            dual_room, room = self._room(relative), self._room(d_parts / parts)
            d_duals, d_parts = dual_room * d_duals, room * d_parts
            trial = PrimalDual(
                params + room * move,
                residuals + room * d_residuals,
                duals + d_duals,
                parts + d_parts,
            )
            gap = self._dot(trial.duals, trial.parts)
            # The less the predictor gains, the more the corrector aims for the central path.
            aim = (gap / old.gap) ** 3 * old.gap / (2 * design.data.length)
            predicted = xp.select(last.count == 0, params + move, last.predicted)
            return _Round(last.count + 1, (aim - d_duals * d_parts) / duals, trial, gap, predicted)

        first = _Round(xp.int32(0), xp.zeros_like(parts), old.current, old.gap, params)
        # Once the gap has closed, one more predictor is all that is wanted.
        closed = old.gap <= self.tol
        last = xp.while_loop(lambda last: last.count + closed < 2, solve, first)
        status = first_that_holds(
            xp,
            (closed, CONVERGED),
            (~xp.isfinite(last.gap), STALLED),
            (old.steps >= _MAX_STEPS, MAX_STEPS),
            otherwise=RUNNING,
        )
        going = status == RUNNING
        current, gap = xp.select(going, (last.trial, last.gap), (old.current, old.gap))
        return _Progress(current, gap, last.predicted, old.steps + going, status)

    def _inverse_root(self, scaling: Array, params: Array) -> Array:
        """Of the normal equations."""
        design, xp = self.design, self.design.xp
        gram = design.gram(scaling * design.data.weights, exacting=True)
        # Along a flat optimum only rounding moves the params. The second term stops that, so that
        # the order of the rows does not choose the point.
        ridge = _RIDGE * design.eps * gram.trace() + _PROXIMAL / (self.scale + abs(params).sum())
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
