"""Casting and checking that every layer shares."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Anything that `numpy.asarray` reads, or a JAX array or tracer.
ArrayLike = Any
PyTree = Any


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf belongs to a running jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_host(*trees: PyTree) -> bool:
    """Whether no leaf is a JAX array or tracer."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def as_array(value: ArrayLike) -> Any:
    """An array for `value`, on the host unless it is JAX's already.

    Python numbers stay as they are, so that they widen no other argument's type.
    """
    if isinstance(value, jax.Array) or type(value) in (int, float):
        return value
    require_unmasked(value)
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def unwrapped(array: Any) -> Any:
    """An array that is bound for arithmetic. JAX would wrap NumPy's int64 into int32."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        return array.astype(float)
    return float(array) if type(array) is int else array


def as_mask(where: ArrayLike) -> Any:
    """Booleans, or numbers that are 0 and 1. Traced numbers are left to `nan_unless_mask`."""
    where = as_array(where)
    if is_traced(where) or jnp.result_type(where) == np.bool_:
        return where
    wanted = "true or false (to count an entry in part, use weights, or multiply its loss)"
    require("where", where, _is_binary, wanted)
    return where != 0


def nan_unless_mask(where: Any, values: Any) -> Any:
    """`values`, with NaN in them and in their gradient wherever `where` is neither 0 nor 1."""
    return values if jnp.result_type(where) == np.bool_ else values * nan_unless(_is_binary(where))


def nan_unless(valid: jax.Array) -> jax.Array:
    """A factor, so that the NaN of a bad traced parameter reaches the gradient as well."""
    return jnp.where(valid, 1.0, jnp.nan)


def direct_call(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """A context in which `dtype` is honoured, whatever JAX's x64 flag says. Not for tracers."""
    return jax.enable_x64(True) if dtype == np.float64 else contextlib.nullcontext()


def in_float64(compute: Callable[[], PyTree]) -> PyTree:
    """Run a caller's JAX code at once, even inside jit, and answer in NumPy."""
    with jax.enable_x64(True), jax.core.eval_context():
        return jax.device_get(compute())


def derivative(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The derivative of an elementwise function with respect to its first argument."""
    return lambda x, *rest: jax.jvp(lambda x: function(x, *rest), (x,), (jnp.ones_like(x),))[1]


def entries(table: jax.Array, positions: jax.Array) -> jax.Array:
    """`table[positions]`, clipped to its ends, and sharded as the positions are."""
    sharding = jax.typeof(positions).sharding
    return table.at[positions].get(
        mode="clip",
        wrap_negative_indices=False,
        out_sharding=sharding if any(sharding.spec) else None,
    )


def unsharded(tree: PyTree) -> PyTree:
    """With a whole copy on each device, as explicit mesh axes demand before a sort or a search."""

    def whole(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or not any((sharding := jax.typeof(leaf).sharding).spec):
            return leaf
        placed: Any = sharding if is_traced(leaf) else leaf.sharding
        return jax.reshard(leaf, placed.update(spec=()))

    return jax.tree.map(whole, tree)


def working_dtype(*arrays: ArrayLike) -> np.dtype:
    """The float type that holds all of `arrays`, and is at least float32."""
    return jnp.promote_types(jnp.result_type(float, *arrays), jnp.float32)


@jax.custom_jvp
def fence(value: jax.Array) -> jax.Array:
    """The identity, as a selection.

    XLA's CPU back end moves the sums and products that feed a reduction into it, and stores each
    of their operands; that makes `loss.mean()` five times slower. A selection ends the move, on
    every JAX version, where `optimization_barrier` does not.
    """
    return jnp.where(jnp.isnan(value), jnp.nan, value)


fence.defjvp(lambda primals, tangents: (fence(*primals), tangents[0]))


def require(name: str, value: ArrayLike, holds: Callable[[Any], Any], wanted: str) -> None:
    """Raise unless `holds` is true of every entry. A traced value cannot be read, and passes."""
    if is_traced(value):
        return
    entries = np.asarray(value)
    good = holds(entries)
    if not good.all():
        raise ValueError(f"{name} must be {wanted}, but got {entries[~good].flat[0]}.")


def require_unmasked(*trees: PyTree) -> None:
    """NumPy's and scikit-learn's conversions drop a mask, and keep the values under it."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
            raise ValueError(
                "An array has masked entries, and its mask would be ignored. Drop those entries; "
                "or pass array.filled(0), and leave them out with where=~array.mask or weights "
                "of 0."
            )


def is_nonnegative(value: Any) -> Any:
    return (value >= 0) & (value < np.inf)


def is_positive(value: Any) -> Any:
    return (value > 0) & (value < np.inf)


def is_level(value: Any) -> Any:
    return (value > 0) & (value < 1)


def is_share(value: Any) -> Any:
    return (value >= 0) & (value <= 1)


def _is_binary(value: Any) -> Any:
    return (value == 0) | (value == 1)


def is_label(value: Any) -> Any:
    return (value == 1) | (value == 0) | (value == -1)


def require_nonnegative(name: str, value: ArrayLike) -> None:
    require(name, value, is_nonnegative, "finite and not negative")


def require_positive(name: str, value: ArrayLike) -> None:
    require(name, value, is_positive, "finite and positive")


def require_level(name: str, value: ArrayLike) -> None:
    require(name, value, is_level, "strictly between 0 and 1 (write 0.75 for 75%)")


def require_share(name: str, value: ArrayLike) -> None:
    require(name, value, is_share, "between 0 and 1 (write 0.75 for 75%)")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, but got {value!r}."
        )


def run_like(inputs: PyTree, compute: Callable[[], PyTree]) -> PyTree:
    """`compute()`. With no JAX array in `inputs`, it keeps float64 and answers in NumPy."""
    if not is_host(inputs):
        return compute()
    leaves = jax.tree.leaves(inputs)
    floats = [leaf for leaf in leaves if jnp.issubdtype(np.result_type(leaf), jnp.floating)]
    with direct_call(np.result_type(0.0, *floats)):
        result = compute()
        return result if is_traced(result) else jax.device_get(result)
