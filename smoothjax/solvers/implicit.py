"""Derivatives of a minimiser, from its optimality condition and not from a solver's steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Data
from smoothjax.solvers.design import Design
from smoothjax.solvers.objective import Objective


@jax.custom_jvp
def differentiable(params: Array, frame: Design, data: Data, loss: Any, failed: Array) -> Array:
    """The `params` that minimise `loss` on `data`, with the derivatives that this implies.

    The `frame` gives the centre and the basis. Any would give the same coefficients, so it is
    held constant. A fit that `failed` has derivative 0.
    """
    return params


@differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, frame, data, loss, failed = primals
    params = differentiable(*primals)
    finite = jnp.where(failed, 0, params)

    def objective(data: Data, loss: Any) -> Objective:
        loss = jax.tree.map(lambda leaf: jnp.where(failed, jnp.ones_like(leaf), leaf), loss)
        return Objective(frame.on(_awake(data)), loss)

    def gradient(data: Data, loss: Any) -> Array:
        return objective(data, loss).gradient(finite)

    with jax.default_matmul_precision("highest"):
        change = jax.jvp(gradient, (data, loss), tangents[2:4])[1]
        identity = jnp.eye(len(params), dtype=params.dtype)
        hessian = jnp.where(failed, identity, objective(data, loss).hessian(finite))
        return params, jnp.where(failed, 0, -jnp.linalg.solve(hessian, change))


def _awake(data: Data) -> Data:
    """Drop rows with a NaN. Give others a trace of weight, so a weight of 0 has its derivative."""
    if not isinstance(data.X, Array):
        return data
    finite = jnp.isfinite(data.X).all(axis=1) & jnp.isfinite(data.y)
    trace = jnp.finfo(data.y.dtype).tiny ** 0.75
    weights = jnp.ones_like(data.y) if data.weights is None else data.weights + trace
    return data._replace(weights=jnp.where(finite & jnp.isfinite(weights), weights, 0))
