"""Accelerated proximal gradient steps on a quadratic, with restarts and backtracking."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.driver import select


class State(NamedTuple):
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

    def minimise(self, memory: Any, lipschitz: Array, tol: Array, max_steps: int) -> State:
        """Until no entry of the proximal gradient exceeds `tol`. `lipschitz` is a low guess."""
        zeros = jnp.zeros((2, len(self.start)), self.start.dtype)
        state = State(zeros, zeros, memory, lipschitz, 0 * tol, jnp.inf + tol, jnp.int32(0))
        return jax.lax.while_loop(
            lambda state: (state.residual > tol) & (state.steps < max_steps),
            lambda state: self._step(state, tol),
            state,
        )

    def _step(self, state: State, tol: Array) -> State:
        ahead = state.here + state.run / (state.run + 3) * (state.here - state.before)
        metric = state.lipschitz * self.metric
        target = self.start + ahead[0] - (self.gradient + ahead[1]) / metric
        point, memory = self.prox(
            target, metric, state.memory, jnp.minimum(state.residual / 30, 30 * tol)
        )
        move = point - self.start
        new = jnp.stack([move, self.times(move)])
        change, bend = new - ahead
        # The product is linear, so the curvature along the step costs nothing more.
        curvature = change @ bend / (change @ (self.metric * change))
        too_long = curvature > state.lipschitz
        uphill = (metric * change) @ (move - state.here[0]) < 0
        run, residual = jnp.where(uphill, 0, state.run + 1), abs(metric * change).max()
        kept = (state.here, state.before, state.run, state.residual)
        here, before, run, residual = select(too_long, kept, (new, state.here, run, residual))
        lipschitz = jnp.where(
            too_long, jnp.minimum(1.2 * curvature, 10 * state.lipschitz), state.lipschitz
        )
        return State(here, before, memory, lipschitz, run, residual, state.steps + 1)
