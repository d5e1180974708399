"""The two ways to solve one smooth, penalised problem.

Each gives the point that it ends near, the solution, its steps and its status.
"""

import jax.numpy as jnp
from jax import Array

from smoothjax.penalties.composite import Composite
from smoothjax.solvers import slin
from smoothjax.solvers.blocks import Block, TermBlock
from smoothjax.solvers.driver import run
from smoothjax.solvers.proximal import Point, Problem
from smoothjax.solvers.status import RUNNING, Status, first_that_holds


def by_newton(problem: Problem, params: Array) -> tuple[Point, Array, Array, Array]:
    state = problem.solve(params, jnp.int32(RUNNING))
    return (
        state.point,
        jnp.where(jnp.isinf(problem.limits.tol), params, state.sparse),
        state.steps,
        state.status,
    )


def by_slin(problem: Problem, params: Array) -> tuple[Point, Array, Array, Array]:
    """SLIN on the tangent penalty, repeated until that is the tangent at its own solution."""
    tol = problem.limits.tol

    def step(state: slin.SlinResult) -> slin.SlinResult:
        convex = problem.penalty.tangent(state.x)
        blocks = [_LossBlock(problem._replace(penalty=convex)), *map(TermBlock, convex.kinked)]
        new = slin.minimise(
            blocks,
            state.x,
            None,
            jnp.minimum(tol, 1) ** 2,
            40 * problem.limits.max_steps,
            state.status,
        )
        moved = bool(problem.penalty.folded) & (
            abs(new.x - state.x).max() > tol * problem.found.scale
        )
        steps = state.steps + new.steps
        again = moved & (new.status == Status.CONVERGED)
        status = first_that_holds(
            (again & (steps < 40 * problem.limits.max_steps), RUNNING),
            (again, Status.MAX_STEPS),
            otherwise=new.status,
        )
        return new._replace(steps=steps, status=status)

    zero, status = (
        jnp.int32(0),
        first_that_holds((jnp.isinf(tol), Status.CONVERGED), otherwise=RUNNING),
    )
    result = run(step, slin.SlinResult(params, 0 * params[0], zero, zero, status))
    return problem.at(result.x), result.x, result.steps, result.status


class _LossBlock(Block):
    """The loss and any ridge, as a block. Its proximal step is itself a ridge fit."""

    leaves = ("problem",)

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def value(self, x: Array) -> Array:
        return self.problem.at(x).value + self.problem.penalty.l2 @ x**2 / 2

    def curvature(self, x: Array) -> Array:
        return self.problem.stiffness(self.problem.at(x)) + self.problem.penalty.l2

    def memory(self, x: Array, metric: Array) -> Array:
        return x

    def prox(self, center: Array, metric: Array, memory: Array) -> tuple[Array, Array]:
        l2, limits = self.problem.penalty.l2 + metric, self.problem.limits
        ridge = Composite(l2, metric * center / l2)
        inner = self.problem._replace(penalty=ridge, limits=limits._replace(tol=limits.tol / 1e4))
        z = inner.solve(memory, jnp.int32(RUNNING)).point.params
        return z, z
