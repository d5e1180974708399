"""A safeguarded Newton method that makes one pass over X for each step.

In the design's basis the Hessian is close to the mean curvature times the identity, and that is
the first model of it. BFGS updates correct the model, and the true Hessian replaces it when that is
cheap or progress is slow. A bound on the step and backtracking make any start safe.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.design import Design
from smoothjax.solvers.driver import select, when
from smoothjax.solvers.kept import Kept
from smoothjax.solvers.matrices import inverse_root
from smoothjax.solvers.objective import Objective, Point
from smoothjax.solvers.status import RUNNING, Status, first_that_holds


class Limits(NamedTuple):
    tol: Any
    """Stop within about this many standard errors of the minimiser."""
    max_steps: Any
    resolution: Array
    """A step shorter than this is lost to rounding."""
    goal: float = -float("inf")
    """Stop as well if the mean loss falls below this."""


class State(NamedTuple):
    point: Point
    """The last point accepted."""
    move: Array
    """The step to try next."""
    shape: Array
    """The inverse Hessian, times `stiffness`."""
    stiffness: Array
    radius: Array
    fresh: Array
    """Whether the objective has changed since `point`, so that nothing can be compared with it."""
    accepted: Array
    steps: Array
    status: Array


def is_small(design: Design) -> Array:
    """Whether a Hessian costs so little that every step should have one."""
    return design.effective_rows * design.size**2 <= 2e5


def init(objective: Objective, params: Array, radius: Array, status: Array) -> State:
    zero = jnp.zeros_like(radius)
    watched = jax.tree.map(lambda _: zero, jax.eval_shape(objective.watch, params, params))
    point = Point(params, zero, jnp.zeros_like(params), zero, zero, watched)
    shape, yes = jnp.eye(len(params), dtype=params.dtype), jnp.array(True)
    return State(point, point.gradient, shape, zero, radius, yes, yes, jnp.int32(0), status)


def step(objective: Objective, limits: Limits, state: State, careful: Any = False) -> State:
    """One pass over the data; and another for the Hessian, if it is due or `careful` is set."""
    old, move = state.point, state.move
    new = objective.at(old.params + move)
    length, steps = jnp.sqrt(move @ move), state.steps + 1
    before, after = old.gradient @ move, new.gradient @ move
    accepted = state.fresh | _descends(old, new, before, after, limits.resolution)

    radius = jnp.where(state.accepted, 8, 2) * length
    radius = jnp.where(state.fresh, jnp.maximum(state.radius, radius), radius)
    radius = jnp.maximum(radius, 64 * limits.resolution)
    size = jnp.sqrt(new.gradient @ new.gradient)
    damping = size / radius + jnp.finfo(size.dtype).tiny ** 0.5
    stiffness = jnp.maximum(new.curvature, damping)
    shape = stiffness * _bfgs(
        state.shape / stiffness, move, new.gradient - old.gradient, state.fresh
    )

    precise = new.score(objective.design) <= limits.tol
    slow = ~state.accepted | (size * size > 0.1 * (old.gradient @ old.gradient)) & ~state.fresh
    # All members of a batch take their turn on the same steps, so they share the cost.
    turn = steps % min(max(objective.design.size // 2, 1), 16) == 0
    due = careful | is_small(objective.design) | (slow & turn & ~precise)
    refresh = due & accepted & (state.status == RUNNING)
    invert = functools.partial(_invert, objective, new, damping, stiffness, shape)
    # Outside a branch, the Hessian of a tiny problem shares the work of the pass before it.
    tiny = isinstance(objective.design, Kept)
    shape = select(refresh, invert(), shape) if tiny else when(refresh, invert, shape)

    direction = -(shape @ new.gradient) / stiffness
    reach = jnp.sqrt(direction @ direction)
    forward = direction * jnp.minimum(1, radius / reach)
    # The root of the slope along the step, by the secant rule, kept away from both ends.
    back = move * jnp.clip(jnp.nan_to_num(before / (before - after)), 0.1, 0.5)
    floor = limits.resolution + jnp.finfo(size.dtype).eps * jnp.sqrt(new.params @ new.params)
    stuck = ~accepted & (length <= floor)
    status = first_that_holds(
        (accepted & ~jnp.isfinite(size), Status.NOT_FINITE),
        (accepted & (precise | (reach <= floor) | (new.value < limits.goal)), Status.CONVERGED),
        (stuck & (old.score(objective.design) <= 0.1), Status.CONVERGED),
        (stuck, Status.STALLED),
        (steps >= limits.max_steps, Status.MAX_STEPS),
        otherwise=RUNNING,
    )
    kept = (old, back, state.shape, state.stiffness, state.radius)
    chosen = select(accepted, (new, forward, shape, stiffness, radius), kept)
    return State(*chosen, jnp.array(False), accepted, steps, status)


def _descends(old: Point, new: Point, before: Array, after: Array, resolution: Array) -> Array:
    """Armijo's test; and where rounding hides the change in value, the same test by slopes."""
    change = new.value - old.value
    rounding = 64 * jnp.finfo(change.dtype).eps * abs(old.value)
    hidden = abs(change) <= rounding + resolution * jnp.sqrt(old.slope_square)
    return jnp.where(hidden, (before + after) / 2, change) <= 1e-4 * before


def _bfgs(inverse: Array, move: Array, change: Array, skip: Array) -> Array:
    """Update an inverse Hessian so that it maps the `change` in the gradient to `move`."""
    image, product = inverse @ change, move @ change
    usable = ~skip & (product > 1e-4 * jnp.sqrt(move @ move) * jnp.sqrt(change @ change))
    unit = move / jnp.where(usable, product, 1)
    half = jnp.outer(unit, (product + change @ image) / 2 * unit - image)
    return jnp.where(usable, inverse + half + half.T, inverse)


def _invert(
    objective: Objective, point: Point, damping: Array, stiffness: Array, fallback: Array
) -> Array:
    """The damped Hessian's shape, or `fallback` where the loss is not convex."""
    identity = jnp.eye(len(fallback), dtype=fallback.dtype)
    hessian = (objective.hessian(point.params) + damping * identity) / stiffness
    root = inverse_root(hessian)
    return jnp.where(jnp.isfinite(root[-1, -1]), root @ root.T, fallback)
