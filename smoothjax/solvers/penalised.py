"""A penalised solver as continuation sees it: each of its steps solves one smooth problem."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.continuation import NARROWING, Continuation, Review
from smoothjax.solvers.objective import Limits, Objective, Point
from smoothjax.solvers.proximal_newton import PenalisedProblem
from smoothjax.status import BAD_PARAMETER, MAX_STEPS, RUNNING, first_that_holds

ROUGH_TOL = 1e-2
# Enough to go from the scale of y to its rounding, at the slowest pace of any rule.
_MAX_ROUNDS = 60
# With this many rows for each coefficient, a narrow loss is still smooth in the mean, and the width
# can fall faster in proportion, down to this factor.
_TALL, _LEAST_FACTOR = 1000, 0.05


class Round(NamedTuple):
    point: Point
    steps: Array
    rounds: Array
    status: Array


class PenalisedSolver(NamedTuple):
    prepared: PreparedData
    penalty: Callable[[BaseLoss], Composite]
    """It may follow the width of the loss."""
    limits: Limits
    method: Callable[..., tuple[Point, Array, Array]] = PenalisedProblem.solve
    rough_tol: Any = ROUGH_TOL
    """For a width that is only a step on the way."""
    free: Any = None
    """What to report as the number of free coefficients, if not the number that are nonzero."""

    @property
    def design(self) -> Any:
        return self.prepared.design

    @property
    def tallness(self) -> Array:
        """1, or more where rows are so many that a narrow loss is easy."""
        return self.design.xp.maximum(self.design.effective_rows / (_TALL * self.design.size), 1)

    def problem(self, objective: Objective, tol: Any) -> PenalisedProblem:
        limits = self.limits._replace(tol=tol)
        return PenalisedProblem(self.prepared, objective, self.penalty(objective.loss), limits)

    def follow(self, objective: Objective, rule: Any, params: Array, status: Array) -> Continuation:
        xp = self.design.xp
        point = Point.blank(xp, params, rule if rule and rule.watches else None)
        return Continuation(objective, rule, Round(point, xp.int32(0), xp.int32(0), status)).run(
            self
        )

    def step(self, objective: Objective, rule: Any, old: Round) -> Round:
        tol = self.limits.tol
        tol = self.design.xp.select(rule.is_rough(objective), self.rough_tol, tol) if rule else tol
        point, steps, status = self.method(
            self.problem(objective, tol), old.point.params, old.status
        )
        if rule and rule.watches:
            point = objective.at(self.design, point.params, rule, rule.needs_drift)[0]
        return Round(point, old.steps + steps, old.rounds + 1, status)

    def review(self, objective: Objective, iterate: Round) -> Review:
        xp, point = self.design.xp, iterate.point
        factor = xp.maximum(NARROWING / self.tallness, _LEAST_FACTOR)
        free = xp.count_nonzero(point.params) if self.free is None else self.free
        return Review(point, iterate.status < BAD_PARAMETER, factor, free, math.inf)

    def restart(self, objective: Objective, iterate: Round, factor: Array) -> Round:
        spent = iterate.rounds >= _MAX_ROUNDS
        status = first_that_holds(self.design.xp, (spent, MAX_STEPS), otherwise=RUNNING)
        return iterate._replace(status=status)
