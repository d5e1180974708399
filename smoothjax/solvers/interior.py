"""An interior point method for the linear program behind a piecewise linear loss.

It minimises sum_i w_i max(r_i, 0) + target'params, where r = y - Z params. The dual problem
maximises sum_i w_i a_i y_i over 0 <= a <= 1 with sum_i w_i a_i z_i = target. Mehrotra's predictor
and corrector follow the central path of the pair, so ties do no harm, and a flat optimum gives a
point in its middle.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Rows
from smoothjax.solvers.design import Design
from smoothjax.solvers.driver import run, select
from smoothjax.solvers.matrices import inverse_root, product
from smoothjax.solvers.status import RUNNING, Status, first_that_holds

_MAX_STEPS = 200


class State(NamedTuple):
    params: Array
    residuals: Array
    """Times the weights."""
    duals: Array
    """a and 1 - a, in two rows, so that neither loses digits near its bound."""
    parts: Array
    """The negative and the positive part of each residual. Each times its dual tends to 0."""
    steps: Array
    status: Array

    @property
    def stiffness(self) -> Array:
        """Each row's weight in the normal equations: vast on the fit, and slight off it."""
        ratios = self.parts / self.duals
        return 1 / (ratios[0] + ratios[1])


class Solution(NamedTuple):
    params: Array
    duals: Array
    gap: Array
    imbalance: Array
    """By how much the duals miss their target."""
    steps: Array


class Program(NamedTuple):
    design: Design
    target: Array
    tol: Array
    """The duality gap to reach."""

    def solve(self, params: Array, share: Any, typical: Array, status: Array) -> Solution:
        """Start from a = `share`, where a weighted residual is of `typical` size."""
        residuals = self._residuals(params)
        share = jnp.broadcast_to(share, residuals.shape).astype(residuals.dtype)
        duals = jnp.stack([share, 1 - share])
        # Every product of a dual and a part starts near the same size, as on the central path.
        parts = _parts(residuals) + typical * duals.min(axis=0, keepdims=True) / duals
        state = run(self._step, State(params, residuals, duals, parts, jnp.int32(0), status))

        # Pass exactly through the rows that the fit nearly touches.
        root, missing, pull = self._normal_equations(state)
        polished = state.params + root @ (pull @ root)
        gaps = [
            self._dot(state.duals, _parts(r)) for r in (self._residuals(polished), state.residuals)
        ]
        params, gap = select(
            gaps[0] <= gaps[1] + self.tol, (polished, gaps[0]), (state.params, gaps[1])
        )
        return Solution(params, state.duals[0], gap, jnp.linalg.norm(missing), state.steps)

    def _step(self, state: State) -> State:
        params, residuals, duals, parts, steps, _ = state
        stiffness, (root, missing, pull) = state.stiffness, self._normal_equations(state)

        def direction(pulls: Array, pull: Array) -> tuple[Array, ...]:
            """Newton's step for parts = pulls, and how much of it each side can take."""
            d_params = root @ ((pull - missing) @ root)
            d_residuals = self._residuals(d_params, y=0)
            change = stiffness * (residuals + d_residuals + pulls[0] - pulls[1])
            d_duals = jnp.stack([change, -change])
            d_parts = pulls - parts * (1 + d_duals / duals)
            rooms = self._room(duals, d_duals), self._room(parts, d_parts)
            return d_params, d_residuals, d_duals, d_parts, *rooms

        _, _, d_duals, d_parts, dual_room, room = direction(jnp.zeros_like(duals), pull)
        gap, hoped = (
            self._dot(duals, parts),
            self._dot(duals + dual_room * d_duals, parts + room * d_parts),
        )
        aim = (hoped / gap) ** 3 * gap / (2 * self.design.data.length)
        pulls = (aim - dual_room * room * d_duals * d_parts) / duals
        pull += self._project(stiffness * (pulls[0] - pulls[1]))
        d_params, d_residuals, d_duals, d_parts, dual_room, room = direction(pulls, pull)
        params, residuals = params + room * d_params, residuals + room * d_residuals
        duals, parts = duals + dual_room * d_duals, parts + room * d_parts
        gap = self._dot(duals, parts)
        status = first_that_holds(
            (~jnp.isfinite(gap + params.sum()), Status.STALLED),
            (gap <= self.tol, Status.CONVERGED),
            (steps + 1 >= _MAX_STEPS, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        kept = select(status == Status.STALLED, state[:4], (params, residuals, duals, parts))
        return State(*kept, steps + 1, status)

    def _residuals(self, params: Array, y: int = 1) -> Array:
        coef = self.design.basis @ params
        return self.design.map(lambda rows: rows.weights * (y * rows.y - product(rows.X, coef)))

    def _project(self, values: Array) -> Array:
        moment = self.design.sum(lambda rows, v: product(rows.weights * v, rows.X), values)
        return moment @ self.design.basis

    def _normal_equations(self, state: State) -> tuple[Array, Array, Array]:
        """Their inverse root, what the duals lack of their target, and the residuals' pull."""

        def block(rows: Rows, stiffness: Array, duals: Array, residuals: Array) -> Any:
            moments = [product(rows.weights * v, rows.X) for v in (duals, stiffness * residuals)]
            return stiffness * rows.weights**2, moments

        values = (state.stiffness, state.duals[0], state.residuals)
        gram, moments = self.design.gram(block, *values, exacting=True)
        met, pull = (moment @ self.design.basis for moment in moments)
        # Along a flat optimum the matrix is singular to rounding.
        ridge = (
            4 * jnp.finfo(gram.dtype).eps * jnp.trace(gram) * jnp.eye(len(gram), dtype=gram.dtype)
        )
        return (inverse_root(gram + ridge), self.target - met, pull)

    def _dot(self, a: Array, b: Array) -> Array:
        return self.design.data.total(jnp.vdot(a, b))

    def _room(self, positive: Array, change: Array) -> Array:
        """The longest share of a step, up to 1, that keeps every entry positive."""
        return 1 / jnp.maximum(1.001 * self.design.data.largest((-change / positive).max()), 1)


def _parts(residuals: Array) -> Array:
    return jnp.maximum(jnp.stack([-residuals, residuals]), 0)
