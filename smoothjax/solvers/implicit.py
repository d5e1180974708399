"""Derivatives of a minimiser, from its optimality condition and not from a solver's steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Data
from smoothjax.solvers.design import Design
from smoothjax.solvers.objective import Objective


@jax.custom_jvp
def differentiable(params: Array, frame: Design, data: Data, loss: Any) -> Array:
    """The `params` that minimise `loss` on `data`, with the derivatives that this implies.

    The `frame` gives the centre and the basis. Any would give the same coefficients, so it is
    held constant.
    """
    return params


@differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, frame, data, loss = primals
    params = differentiable(*primals)

    def objective(data: Data, loss: Any) -> Objective:
        return Objective(frame.on(_awake(data)), loss)

    def gradient(data: Data, loss: Any) -> Array:
        return objective(data, loss).gradient(params)

    with jax.default_matmul_precision("highest"):
        change = jax.jvp(gradient, (data, loss), tangents[2:])[1]
        return params, -jnp.linalg.solve(objective(data, loss).hessian(params), change)


def _awake(data: Data) -> Data:
    """Give finite rows of weight 0 a trace of weight, so that this weight has its derivative."""
    if data.weights is None or not isinstance(data.X, Array):
        return data
    finite = jnp.isfinite(data.X).all(axis=1) & jnp.isfinite(data.y)
    trace = jnp.finfo(data.y.dtype).tiny ** 0.75
    return data._replace(weights=jnp.where(finite, data.weights + trace, data.weights))
