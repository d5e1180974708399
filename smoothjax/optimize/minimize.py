"""`minimize`: one compiled loop around any optax optimizer."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import PyTree, as_array, is_traced, run_like, unsharded
from smoothjax.optimize.optax_steps import Optimizer, first_memory, update


class Minimum(NamedTuple):
    """What `minimize` returns."""

    params: PyTree
    """The parameters after the last step."""
    losses: Any
    """The loss before each step, on that step's batch."""


def minimize(
    loss_fn: Callable[..., Array],
    params: PyTree,
    optimizer: Optimizer,
    *,
    args: tuple[PyTree, ...] = (),
    steps: int = 1000,
    batch_size: int | None = None,
    key: Array | None = None,
    schedules: Mapping[str, Callable[[Array], Any]] | None = None,
) -> Minimum:
    """Train any pytree with any optax optimizer, in one compiled loop.

    Parameters
    ----------
    loss_fn
        `loss_fn(params, *args)` gives a scalar.
    params
        The starting point: a pytree of arrays. Any functions among its leaves stay as they are.
    optimizer
        Such as `optax.sgd(0.1)`, `optax.adam(1e-3)`, or `optax.lbfgs()` with its line search.
        A call with the same `loss_fn` and `optimizer` objects as an earlier one does not compile.
    args
        The data. Arrays that `loss_fn` closes over instead would be compiled into the program.
    steps
        The number of updates.
    batch_size
        If given, each step sees this many rows of every array in `args`, drawn with replacement.
        Scalars in `args` pass through whole.
    key
        Seeds the batches; `jax.random.key(0)` by default.
    schedules
        Functions of the step count, such as optax's, whose values `loss_fn` gets as keywords. So
        `{"bandwidth": optax.exponential_decay(1.0, 1000, 0.01)}` anneals a bandwidth.

    Returns
    -------
    The final `params`, and `losses` of shape (steps,). With no JAX array among `params` and `args`
    they are NumPy arrays, and float64 stays float64.

    Examples
    --------
    >>> def loss(center, y):
    ...     return sj.absolute_loss(jnp.full(y.shape, center), y, bandwidth=0.1).mean()
    >>> result = sj.minimize(loss, 0.0, optax.lbfgs(), args=(np.array([1.0, 2, 90]),), steps=30)
    >>> print(result.params.round(3))
    2.0
    """
    if not isinstance(args, tuple | list):
        raise ValueError("args must be a tuple; for one array, write args=(array,).")
    if steps < 0:
        raise ValueError(f"steps must not be negative, but got {steps}.")
    # A model such as Equinox's may have its activation functions among its leaves.
    leaves, structure = jax.tree.flatten(params)
    template = (structure, tuple(leaf if callable(leaf) else None for leaf in leaves))
    params = jax.tree.map(lambda leaf: None if callable(leaf) else as_array(leaf), params)
    args = jax.tree.map(as_array, tuple(args))
    if batch_size is not None:
        lengths = {len(leaf) for leaf in jax.tree.leaves(args) if np.ndim(leaf)}
        if len(lengths) != 1 or not 0 < batch_size <= min(lengths):
            raise ValueError(
                f"batch_size={batch_size} needs arrays in args with one number of rows, at least "
                f"that many, but their lengths are {sorted(lengths)}."
            )
    static = (loss_fn, template, optimizer, steps, batch_size, tuple((schedules or {}).items()))
    train = functools.partial(_train, *static, params, args, key)
    result = train() if is_traced(key) else run_like((params, args), train)
    return result._replace(params=_with_functions(template, result.params))


def _with_functions(template: tuple[Any, tuple[Any, ...]], params: PyTree) -> PyTree:
    (structure, functions), numbers = template, iter(jax.tree.leaves(params))
    return structure.unflatten([next(numbers) if fn is None else fn for fn in functions])


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4, 5))
def _train(
    loss_fn: Callable[..., Array],
    template: Any,
    optimizer: Optimizer,
    steps: int,
    batch_size: int | None,
    schedules: tuple[tuple[str, Callable[[Array], Any]], ...],
    params: PyTree,
    args: tuple[PyTree, ...],
    key: Array | None,
) -> Minimum:
    key = jax.random.key(0) if key is None else key
    params = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(float, leaf)), params)

    whole = unsharded(args)

    def value_fn_at(index: Array) -> Callable[[PyTree], Array]:
        batch = args
        if batch_size is not None:
            rows = next(len(leaf) for leaf in jax.tree.leaves(args) if leaf.ndim)
            chosen = jax.random.randint(jax.random.fold_in(key, index), (batch_size,), 0, rows)
            batch = jax.tree.map(lambda leaf: leaf[chosen] if leaf.ndim else leaf, whole)
        scheduled = {name: schedule(index) for name, schedule in schedules}
        return lambda params: loss_fn(_with_functions(template, params), *batch, **scheduled)

    def step(carry: tuple[PyTree, Any], index: Array) -> tuple[Any, Array]:
        value_fn = value_fn_at(index)
        at = jax.value_and_grad(value_fn)(carry[0])
        return update(optimizer, value_fn, *carry, at), at[0]

    memory = first_memory(optimizer, value_fn_at(jnp.int32(0)), params)
    (params, _), losses = jax.lax.scan(step, (params, memory), jnp.arange(steps, dtype=jnp.int32))
    return Minimum(params, losses)
