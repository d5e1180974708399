"""Newton's method along a path of ever sharper losses.

A narrow loss is nearly piecewise linear, and Newton's method crawls on it from afar. So the fit
starts wide, and the loss is narrowed whenever the next step is about as short as its width. The
passes that this takes are the ones that the fit would need anyway.
"""

import functools
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from smoothjax.solvers import newton
from smoothjax.solvers.design import Design, slack_of
from smoothjax.solvers.driver import run, select, when
from smoothjax.solvers.objective import Objective, Point
from smoothjax.solvers.status import DOUBTFUL, RUNNING, Status, first_that_holds

NARROWEST_STEP = 1 / 4
NARROWEST_SHARE = 1e-10  # of the first width; below it, rows of high leverage are lost to rounding


class Rule(Protocol):
    """Chooses each width along the path."""

    @property
    def start(self) -> Any: ...

    def watch(self, width: Array, predictions: Array, targets: Array) -> Any:
        """Values whose means the rule wants in `point.watched`."""

    def next(
        self, objective: Objective, point: Point, width: Array, distance: Array
    ) -> tuple[Array, Array]:
        """The next width, or 0 to give up smoothing, and whether it is the last.

        `distance` is the next step, in widths.
        """


class Toward(NamedTuple):
    """Narrow to a width that is known beforehand."""

    target: Any
    widest: Any

    @property
    def start(self) -> Array:
        return jnp.maximum(self.target, self.widest)

    def watch(self, width: Array, predictions: Array, targets: Array) -> tuple[()]:
        return ()

    def next(
        self, objective: Objective, point: Point, width: Array, distance: Array
    ) -> tuple[Array, Array]:
        width = jnp.maximum(width * NARROWEST_STEP, self.target)
        return width, width == self.target


class State(NamedTuple):
    inner: newton.State
    width: Array
    settled: Array
    """The mean curvature when the rule called this width the last, or else -1."""
    anchor: tuple[Array, Array]
    """The solution at the width before this one, and that width."""

    @property
    def status(self) -> Array:
        return self.inner.status


class Path(NamedTuple):
    design: Design
    loss: Any
    rule: Rule
    limits: newton.Limits
    typical: tuple[Array, Array] | None = None

    @property
    def narrowest(self) -> Array:
        rounding = 8 * slack_of(self.limits.resolution) / self.loss.reach
        return jnp.maximum(rounding, NARROWEST_SHARE * self.rule.start)

    def objective(self, width: Array) -> Objective:
        watch = functools.partial(self.rule.watch, width)
        return Objective(self.design, self.loss.with_width(width), watch, self.typical)

    def init(self, params: Array, radius: Array, status: Array) -> State:
        width = jnp.maximum(self.rule.start, self.narrowest).astype(params.dtype)
        inner = newton.init(self.objective(width), params, radius, status)
        settled = jnp.full_like(width, jnp.inf if self.loss.width_name is None else -1)
        return State(inner, width, settled, (params, width))

    def step(self, state: State) -> State:
        objective, reach = self.objective(state.width), state.width * self.loss.reach
        # Far down the path, curvature differs hugely by direction: some hold ties, some few rows.
        deep = state.width < self.rule.start / 24
        inner = newton.step(objective, self.limits, state.inner, careful=deep)
        solved = (inner.status == Status.CONVERGED) | (inner.status == Status.STALLED)
        distance = jnp.where(solved, 0, jnp.sqrt(inner.move @ inner.move) / reach)
        crowd = self._crowd(inner.point, reach)
        # The fewer rows hold the fit in place, the closer it must stay to the path.
        leeway = jnp.clip(crowd**2 / 60, 0.02, jnp.where(deep, 0.05, 1))
        close = solved | (inner.accepted & (distance <= leeway))
        # If the window has filled since, the rule judged it at a point far from the solution.
        curvature = jnp.maximum(inner.point.curvature, 0)
        stands = curvature <= 1.5 * state.settled
        width, last = when(
            close & ~stands & (state.status == RUNNING),
            lambda: self.rule.next(objective, inner.point, state.width, distance),
            (state.width, stands),
        )
        given_up = (width == 0) & (self.loss.width is None)
        settled = jnp.where(stands, state.settled, jnp.where(last, curvature, -1))
        settled = jnp.where(width <= self.narrowest, jnp.inf, settled)
        width = jnp.maximum(width, self.narrowest)
        changed = width != state.width
        status = first_that_holds(
            (given_up, DOUBTFUL),
            (solved & changed & (inner.steps >= self.limits.max_steps), Status.MAX_STEPS),
            (solved & changed, RUNNING),
            otherwise=inner.status,
        )
        # With ties or few rows in the curved part the path is nearly straight; follow it onward.
        here, (there, wider) = inner.point.params + inner.move, state.anchor
        onward = (here - there) * ((state.width - width) / (wider - state.width))
        straight = changed & (deep | (crowd < 10)) & (onward @ onward < (10 * reach) ** 2)
        move = inner.move + jnp.where(straight, onward, 0)
        anchor = select(changed, (here, state.width), state.anchor)
        return State(
            inner._replace(move=move, fresh=changed, status=status), width, settled, anchor
        )

    def params(self, state: State) -> Array:
        """The best estimate. A last step that is short beside the width needs no check."""
        inner = state.inner
        short = (
            self.loss.width_name is None
            or inner.move @ inner.move <= (0.1 * state.width * self.loss.reach) ** 2
        )
        polish = inner.accepted & (inner.status == Status.CONVERGED) & short
        return inner.point.params + jnp.where(polish, inner.move, 0)

    def _crowd(self, point: Point, width: Array) -> Array:
        """About how many rows for each coefficient lie in the curved part of the loss."""
        share = point.curvature * width / jnp.sqrt(point.slope_square)
        return share * self.design.effective_rows / self.design.size

    def solve(
        self, params: Array, radius: Array, status: Array, shape: Array | None = None
    ) -> State:
        """`shape` is a guess at the inverse Hessian, times the mean curvature."""
        state = self.init(params, radius, status)
        if shape is not None:
            state = state._replace(inner=state.inner._replace(shape=shape))
        return run(self.step, state)
