"""SLIN as the solver of a penalised regression."""

from smoothjax._backend import Array
from smoothjax.optimize import slin
from smoothjax.optimize.blocks import Block, TermBlock
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.objective import Point
from smoothjax.solvers.proximal_newton import PenalisedProblem
from smoothjax.status import CONVERGED, MAX_STEPS, RUNNING, first_that_holds, is_running

_STEPS_FOR_EACH = 40  # SLIN's steps that count as one of Newton's, for `max_steps`
_INNER_SHARE = 1e-4  # of the tolerance; SLIN's minorants are valid only for exact proximal steps


def by_slin(problem: PenalisedProblem, params: Array, status: Array) -> tuple[Point, Array, Array]:
    """Like `problem.solve`. A folded penalty's tangent is solved until it stays the same."""
    xp, tol = problem.prepared.design.xp, problem.limits.tol
    max_steps = _STEPS_FOR_EACH * problem.limits.max_steps

    def step(old: slin.SlinResult) -> slin.SlinResult:
        convex = problem.penalty.tangent(old.x)
        blocks = [_LossBlock(problem._replace(penalty=convex)), *map(TermBlock, convex.kinked)]
        new = slin.minimise(blocks, old.x, None, xp.minimum(tol, 1) ** 2, max_steps, old.status)
        moved = abs(new.x - old.x).max() > tol * problem.prepared.scale
        again = bool(problem.penalty.folded) & moved & (new.status == CONVERGED)
        steps = old.steps + new.steps
        status = first_that_holds(
            xp, (again & (steps < max_steps), RUNNING), (again, MAX_STEPS), otherwise=new.status
        )
        return new._replace(steps=steps, status=status)

    zero = xp.int32(0)
    result = xp.while_loop(
        is_running, step, slin.SlinResult(params, 0 * params[0], zero, zero, status)
    )
    return problem.at(result.x), result.steps, result.status


class _LossBlock(Block):
    """The loss and any ridge, as a block. Its proximal step is itself a ridge fit."""

    leaves = ("problem",)

    def __init__(self, problem: PenalisedProblem) -> None:
        self.problem = problem

    def value(self, x: Array) -> Array:
        return self.problem.at(x).value + self.problem.penalty.l2 @ x**2 / 2

    def curvature(self, x: Array) -> Array:
        return self.problem.curvature(self.problem.at(x)) + self.problem.penalty.l2

    def memory(self, x: Array, metric: Array) -> Array:
        return x

    def prox(self, center: Array, metric: Array, memory: Array) -> tuple[Array, Array]:
        l2, limits = self.problem.penalty.l2 + metric, self.problem.limits
        inner = self.problem._replace(
            penalty=Composite(l2, metric * center / l2),
            limits=limits._replace(tol=_INNER_SHARE * limits.tol),
        )
        z = inner.solve(memory, self.problem.prepared.design.xp.int32(RUNNING))[0].params
        return z, z
