"""FISTA: accelerated proximal gradient steps on a quadratic, with restarts and backtracking."""

from collections.abc import Callable
from typing import Any, NamedTuple

from smoothjax._backend import Array, namespace

# A proximal step that is itself iterated is solved to this share of the outer residual.
_INNER_SHARE = 1 / 30
# After a step that was too long, the Lipschitz constant rises a little above the curvature met.
_MARGIN, _MOST_RISE = 1.2, 10


class Momentum(NamedTuple):
    here: Array
    """The move from the start, and the Hessian times it, in two rows."""
    before: Array
    memory: Any
    lipschitz: Array
    run: Array
    """Steps since the last restart."""
    residual: Array
    steps: Array


class Quadratic(NamedTuple):
    """gradient'move + move' H move / 2, plus a convex function of start + move."""

    start: Array
    gradient: Array
    times: Callable[[Array], Array]
    """The product with H."""
    metric: Any
    """About the diagonal of H."""
    prox: Callable[[Array, Array, Any, Array], tuple[Array, Any]]
    """Takes a point, a metric, its memory and a tolerance."""

    def minimise(self, memory: Any, lipschitz: Array, tol: Array, max_steps: int) -> Momentum:
        """Until no entry of the proximal gradient exceeds `tol`. `lipschitz` is a low guess."""
        xp = namespace(self.start)
        zeros = xp.zeros((2, len(self.start)), self.start.dtype)
        state = Momentum(zeros, zeros, memory, lipschitz, 0 * tol, xp.inf + tol, xp.int32(0))
        return xp.while_loop(
            lambda state: (state.residual > tol) & (state.steps < max_steps),
            lambda state: self._step(xp, state, tol),
            state,
        )

    def _step(self, xp: Any, state: Momentum, tol: Array) -> Momentum:
        ahead = state.here + state.run / (state.run + 3) * (state.here - state.before)
        metric = state.lipschitz * self.metric
        target = self.start + ahead[0] - (self.gradient + ahead[1]) / metric
        inner_tol = xp.minimum(state.residual * _INNER_SHARE, tol / _INNER_SHARE)
        point, memory = self.prox(target, metric, state.memory, inner_tol)
        move = point - self.start
        new = xp.array([move, self.times(move)])
        change, bend = new - ahead
        scaled = metric * change
        # The product is linear, so the curvature along the step costs nothing more.
        excess = xp.dot(change, bend) / xp.dot(change, scaled)
        uphill = xp.dot(scaled, move - state.here[0]) < 0
        run = xp.select(uphill, 0 * state.run, state.run + 1)
        rise = xp.select(excess > 1, xp.minimum(_MARGIN * excess, _MOST_RISE), 1)
        here, before, run, residual = xp.select(
            excess > 1,
            (state.here, state.before, state.run, state.residual),
            (new, state.here, run, abs(scaled).max()),
        )
        return Momentum(
            here, before, memory, rise * state.lipschitz, run, residual, state.steps + 1
        )
