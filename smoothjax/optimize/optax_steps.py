"""One step of any optax optimizer, in a form that a compiled loop can carry."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Optimizer = Any
"""An `optax.GradientTransformation`."""


def update(
    optimizer: Optimizer, value_fn: Callable[[Any], Array], params: Any, memory: Any, at: Any
) -> tuple[Any, Any]:
    """One step from `at`, the value and gradient. Line searches take `value_fn` as well."""
    import optax  # slow to import, and the caller has done so by now

    value, gradient = at
    updates, memory = optax.with_extra_args_support(optimizer).update(
        gradient, memory, params, value=value, grad=gradient, value_fn=value_fn
    )
    return optax.apply_updates(params, updates), memory


def first_memory(optimizer: Optimizer, value_fn: Callable[[Any], Array], params: Any) -> Any:
    """The optimizer's first state, in the types that its steps produce, as a loop demands."""
    memory = optimizer.init(params)
    at = lambda params: jax.value_and_grad(value_fn)(params)  # noqa: E731
    _, later = jax.eval_shape(lambda: update(optimizer, value_fn, params, memory, at(params)))
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), memory, later)
