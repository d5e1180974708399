"""A proximal Newton method on working sets, for a smooth loss and any convex penalty.

Each step makes one pass for the gradient, and one for the Hessian of the columns that are or may
become nonzero. The penalised quadratic in those columns is then minimised away from the data.
"""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.prepare import PreparedData
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.objective import Limits, Objective, Point
from smoothjax.solvers.working_set import QuadraticModel
from smoothjax.status import (
    CONVERGED,
    MAX_STEPS,
    NOT_FINITE,
    RUNNING,
    STALLED,
    first_that_holds,
    is_running,
)

_ARMIJO, _RETREAT = 1e-4, 0.3
# The change in a mean loss, and that in a penalty, are off by about this many roundings.
_LOSS_ROUNDINGS, _PENALTY_ROUNDINGS = 1e3, 16
# Levenberg and Marquardt's damping, relative to the mean curvature. A perfect model earns half of
# its promise; the damping falls above the first share, and rises below the second.
_FIRST_DAMPING, _MOST_DAMPING, _DAMPING_FACTOR = 0.03, 1e6, 4
_GOOD_SHARE, _POOR_SHARE = 0.4, 0.15
# Optimality is measured by a proximal step this much shorter than Newton's, which is safe to take.
_CAUTION = 4
# Along a direction with less than this share of the mean curvature, the tolerance tightens.
_FLAT = 1 / 400
# The model is solved to this share of the residual, as in an inexact Newton method.
_LEAST_FORCING, _MOST_FORCING = 0.01, 0.1
# Neither it nor an iterated proximal step need be finer than these shares of the tolerance.
_MODEL_SHARE, _PROX_SHARE = 1 / 3, 1 / 30
# The stand-in for the curvature is this share of what a loss as wide as y would have.
_LEAST_CURVATURE = 0.01


class ProximalIterate(NamedTuple):
    point: Point
    """The last point accepted."""
    move: Array
    promise: Array
    """The fall in the objective that its slope predicts for `move`."""
    sparse: Array
    """A proximal step from `point`: as good once that has converged, and with exact zeros."""
    damping: Array
    flatness: Array
    """The least curvature met along a step, relative to the mean."""
    lipschitz: Array
    duals: Array
    steps: Array
    status: Array


class PenalisedProblem(NamedTuple):
    prepared: PreparedData
    objective: Objective
    penalty: Composite
    limits: Limits
    """Its `tol` bounds the error in the optimality conditions, over the root mean square slope."""

    def at(self, params: Array) -> Point:
        return self.objective.at(self.prepared.design, params)[0]

    def curvature(self, point: Point) -> Array:
        """The mean curvature, or a stand-in where no row is in the curved part of the loss."""
        xp = self.prepared.design.xp
        least = _LEAST_CURVATURE * xp.sqrt(point.slope_square) / self.prepared.scale
        return xp.maximum(point.curvature, least + xp.finfo(point.value.dtype).tiny ** 0.25)

    def solve(self, params: Array, status: Array) -> tuple[Point, Array, Array]:
        """The solution's point, the steps taken, and the status."""
        xp = self.prepared.design.xp
        point = Point.blank(xp, params)
        zero, one = point.value, point.value + 1
        start = (point, point.gradient, zero, params, _FIRST_DAMPING * one, one, one)
        iterate = ProximalIterate(*start, self.penalty.memory(), xp.int32(0), status)
        iterate = xp.while_loop(is_running, self._step, iterate, "steps")
        return iterate.point._replace(params=iterate.sparse), iterate.steps, iterate.status

    def _step(self, old: ProximalIterate) -> ProximalIterate:
        design, xp = self.prepared.design, self.prepared.design.xp
        move, limits = old.move, self.limits
        new, curved = self.objective.at(design, old.point.params + move)
        accepted, damping = self._judge(old, new)

        convex, curvature = self.penalty.tangent(new.params), self.curvature(new)
        metric, slope = _CAUTION * curvature, xp.sqrt(new.slope_square)
        # Between nearly parallel columns, a small gradient still leaves far to go.
        bend = move @ (new.gradient - old.point.gradient + self.penalty.l2 * move) / (move @ move)
        flatness = xp.fmin(old.flatness, xp.maximum(bend / curvature, design.eps**0.5))
        tol = limits.tol * xp.minimum(1, xp.sqrt(flatness / _FLAT))
        allowed = tol * slope + _CAUTION * metric * limits.resolution
        sparse, duals = convex.prox(
            new.params - new.gradient / metric, metric, old.duals, _PROX_SHARE * allowed
        )
        residual = metric * abs(sparse - new.params).max()
        if not convex.direct:  # an iterated step only approaches some of its zeros
            sparse = xp.where(metric * abs(sparse) <= allowed, 0, sparse)
        status = first_that_holds(
            xp,
            (accepted & ~xp.isfinite(residual), NOT_FINITE),
            (accepted & (residual <= allowed), CONVERGED),
            (accepted & limits.reached(new.value + self.penalty.value(new.params)), CONVERGED),
            (~accepted & (abs(move).max() <= limits.resolution), STALLED),
            (old.steps + 1 >= limits.max_steps, MAX_STEPS),
            otherwise=RUNNING,
        )

        def propose() -> tuple[Array, Array, Array]:
            forcing = xp.minimum(xp.maximum(residual / slope, _LEAST_FORCING), _MOST_FORCING)
            model = QuadraticModel(
                curved.design,
                new.params,
                new.gradient / curvature,
                xp.maximum(curved.values, 0) / curvature,
                convex.times(1 / curvature),
                damping,
                xp.maximum(residual * forcing, _MODEL_SHARE * allowed) / curvature,
                design.data.length,
            )
            move, lipschitz = model.minimise(sparse, duals / curvature, old.lipschitz)
            gain = convex.value(new.params) - convex.value(new.params + move)
            return move, gain - new.gradient @ move, lipschitz

        back = (_RETREAT * move, _RETREAT * old.promise, old.lipschitz)
        move, promise, lipschitz = xp.when(accepted & (status == RUNNING), propose, back)
        point, sparse = xp.select(accepted, (new, sparse), (old.point, old.sparse))
        rest = (damping, flatness, lipschitz, duals, old.steps + 1, status)
        return ProximalIterate(point, move, promise, sparse, *rest)

    def _judge(self, old: ProximalIterate, new: Point) -> tuple[Array, Array]:
        """Whether to accept the new point, and the damping that its model has earned."""
        xp, eps, before = self.prepared.design.xp, self.prepared.design.eps, old.point
        change = new.value - before.value
        # Where rounding hides the change in value, the slopes at both ends tell it.
        of_residuals = self.limits.resolution * xp.sqrt(before.slope_square)
        hidden = abs(change) <= _LOSS_ROUNDINGS * eps * abs(before.value) + of_residuals
        change = xp.select(hidden, (before.gradient + new.gradient) @ old.move / 2, change)
        change += self.penalty.value(new.params) - self.penalty.value(before.params)
        # Equal neighbours cancel in a fused penalty, but their rounding errors do not.
        alternating = abs(new.params) * (1 - xp.arange(len(new.params)) % 2 * 2).astype(
            new.params.dtype
        )
        noise = _PENALTY_ROUNDINGS * eps * self.penalty.value(alternating)
        accepted = (old.steps == 0) | (change <= noise - _ARMIJO * old.promise)
        share = xp.select(old.promise > noise, -change / old.promise, 0.5)
        poor = xp.select(share > _POOR_SHARE, 1, _DAMPING_FACTOR)
        factor = xp.select(share > _GOOD_SHARE, 1 / _DAMPING_FACTOR, poor)
        damping = xp.minimum(xp.maximum(old.damping * factor, eps**0.6), _MOST_DAMPING)
        return accepted, xp.select(old.steps > 0, damping, old.damping)
