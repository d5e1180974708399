"""One step of an optax optimizer, in a form that a compiled loop can carry."""

import functools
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
    _require_plain_steps(memory)
    at = lambda params: jax.value_and_grad(value_fn)(params)  # noqa: E731
    _, later = jax.eval_shape(lambda: update(optimizer, value_fn, params, memory, at(params)))
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), memory, later)


def final_params(memory: Any, params: Any) -> Any:
    """The answer of an optimizer. For a schedule-free one it is not the last iterate."""
    import optax

    def averaged(state: Any, z: Any, iterate: Any) -> Any:
        if isinstance(z, optax.MaskedNode):  # left to another optimizer
            return iterate
        average = optax.contrib.schedule_free_eval_params(state._replace(z=z), iterate)
        return average.astype(iterate.dtype)

    for state in _states(memory, optax.contrib.ScheduleFreeState):
        params = jax.tree.map(
            functools.partial(averaged, state),
            state.z,
            params,
            is_leaf=lambda node: isinstance(node, optax.MaskedNode),
        )
    return params


def _require_plain_steps(memory: Any) -> None:
    import optax

    needs = {
        optax.LookaheadState: "optax.lookahead needs fast and slow params",
        optax.contrib.SAMState: "optax.contrib.sam needs gradients at a second point",
        optax.contrib.DifferentiallyPrivateAggregateState: (
            "optax.contrib.dpsgd needs a gradient for each example"
        ),
    }
    for kind, need in needs.items():
        if _states(memory, kind):
            raise ValueError(
                f"{need}. Pass the optimizer that it wraps, or write its loop in optax."
            )


def _states(memory: Any, kind: type) -> list[Any]:
    """Those of this kind, however deep in a chain or a wrapper."""
    nodes = jax.tree.leaves(memory, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
