"""Continuation: follow the minimiser along a path of ever sharper losses.

A narrow loss is nearly piecewise linear, and a solver crawls on it from afar. So a fit starts wide,
and a *rule* changes the width whenever the solver is close to the path. The solver may be Newton's
method or a penalised one. The rule may head for a given width, solve an equation for one, or be the
method of multipliers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from smoothjax._backend import Array
from smoothjax.solvers.objective import Objective, Point
from smoothjax.status import is_running

NARROWING = 1 / 4
"""The usual factor from one width to the next. With a smaller one, more steps are rejected."""


class Review(NamedTuple):
    """What a solver tells a rule about its latest iterate."""

    point: Point
    close: Array
    """Whether the minimiser is near enough for the width to change."""
    least_factor: Array
    """How much narrower a width the solver could follow."""
    free: Any
    """The number of coefficients that the fit can move."""
    unexplained: Array
    """The variance, in the curved part of the loss, of the residuals that no such move removes.
    At 0 the path is straight from here to width 0."""


class Solver(Protocol):
    """Its iterates have a `status`."""

    @property
    def design(self) -> Any: ...

    def step(self, objective: Objective, rule: "Rule", iterate: Any) -> Any: ...

    def review(self, objective: Objective, iterate: Any) -> Review: ...

    def restart(self, objective: Objective, iterate: Any, factor: Array) -> Any:
        """The iterate to go on from, once the width of `objective` is multiplied by `factor`."""


class Rule(Protocol):
    """A pytree, which carries its own memory from step to step."""

    @property
    def needs_drift(self) -> bool: ...

    @property
    def watches(self) -> int:
        """The number of arrays that `watch` gives."""

    def watch(self, loss: Any, residuals: Array) -> list[Array]:
        """Values for each row, whose means the rule wants in `Point.watched`."""

    def is_rough(self, objective: Objective) -> Any:
        """Whether the minimiser of this objective is only a step on the way."""

    def propose(self, solver: Any, objective: Objective, review: Review) -> tuple[Any, ...]:
        """The next objective and rule, and whether the present ones are final instead."""


class Toward(NamedTuple):
    """Narrow to a width that is known beforehand."""

    target: Any

    @property
    def needs_drift(self) -> bool:
        return True

    @property
    def watches(self) -> int:
        return 0

    def watch(self, loss: Any, residuals: Array) -> list[Array]:
        return []

    def is_rough(self, objective: Objective) -> Any:
        return objective.loss.width > self.target

    def propose(self, solver: Any, objective: Objective, review: Review) -> tuple[Any, ...]:
        width = objective.loss.width
        narrower = solver.design.xp.maximum(width * review.least_factor, self.target)
        return objective.with_width(narrower), self, width <= self.target


def never(state: "Continuation") -> Any:
    return np.False_


class Continuation(NamedTuple):
    objective: Objective
    rule: Any
    """None for a loss that has no width."""
    iterate: Any

    @property
    def status(self) -> Array:
        return self.iterate.status

    def run(
        self, solver: Solver, label: str | None = None, until: Callable[..., Any] = never
    ) -> "Continuation":
        """Until the solver has converged at a width that the rule calls final, or gives up.

        It also ends once `until(state)` holds.
        """
        xp = solver.design.xp

        def step(state: Continuation) -> Continuation:
            objective, rule, iterate = state
            iterate = solver.step(objective, rule, iterate)
            state = Continuation(objective, rule, iterate)
            if rule is None:
                return state
            review = solver.review(objective, iterate)

            def onward() -> Continuation:
                proposed, later, final = rule.propose(solver, objective, review)
                factor = proposed.loss.width / objective.loss.width
                restarted = solver.restart(objective, iterate, factor)
                proposed, restarted = xp.select(final, (objective, iterate), (proposed, restarted))
                return Continuation(proposed, later, restarted)

            return xp.when(review.close, onward, state)

        def running(state: Continuation) -> Array:
            return is_running(state) & ~until(state)

        return xp.while_loop(running, step, self, label)
