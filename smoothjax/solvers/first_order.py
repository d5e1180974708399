"""Any optax optimizer as the solver of a regression."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from smoothjax._backend import DEVICE, Array
from smoothjax.design.base import Design
from smoothjax.optimize.optax_steps import Optimizer, first_memory, update
from smoothjax.solvers.objective import Limits, Objective, Point
from smoothjax.status import CONVERGED, MAX_STEPS, RUNNING, STALLED, first_that_holds, is_running


class Descent(NamedTuple):
    x: Array
    """The move from the start, in units of the scale."""
    memory: Any
    steps: Array
    status: Array


def descend(
    design: Design,
    objective: Objective,
    optimizer: Optimizer,
    limits: Limits,
    start: Array,
    scale: Array,
    status: Array,
) -> tuple[Array, Array, Array]:
    """The params, steps and status. `limits.tol` is in standard errors.

    The optimizer sees a problem whose curvature is near 1 in every direction, so that a learning
    rate means the same whatever the units of the data.
    """
    xp = design.xp
    unit = scale * xp.sqrt(objective.at(design, start)[0].slope_square)
    unit = xp.select(unit > 0, unit, 1)

    def evaluate(x: Array) -> tuple[Point, Array, Array]:
        point = objective.at(design, start + scale * xp.asarray(x))[0]
        return point, jnp.asarray(point.value / unit), jnp.asarray(point.gradient * (scale / unit))

    @jax.custom_jvp
    def value_fn(x: Array) -> Array:
        return evaluate(x)[1]

    @value_fn.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        _, value, gradient = evaluate(*primals)
        return value, gradient @ tangents[0]

    def step(state: Descent) -> Descent:
        point, *at = evaluate(state.x)
        distance = point.in_standard_errors(design, point.gradient)
        status = first_that_holds(
            DEVICE,
            (distance <= limits.tol, CONVERGED),
            (~jnp.isfinite(distance), STALLED),
            (state.steps >= limits.max_steps, MAX_STEPS),
            otherwise=RUNNING,
        )
        x, memory = update(optimizer, value_fn, state.x, state.memory, at)
        x = jnp.where(status == RUNNING, x, state.x)
        return Descent(x, memory, state.steps + (status == RUNNING), status)

    with xp.calling_jax():
        origin = jnp.zeros_like(start)
        memory = first_memory(optimizer, jnp.sum, origin)
        # Streamed rows cannot be traced, so there even a line search runs as plain Python.
        with contextlib.nullcontext() if xp.compiles else jax.disable_jit():
            state = Descent(origin, memory, jnp.int32(0), status)
            x, _, steps, status = jax.lax.while_loop(is_running, step, state)
    return start + scale * xp.asarray(x), xp.asarray(steps), xp.asarray(status)
