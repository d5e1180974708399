"""Differences of values that JAX's float type cannot hold, such as timestamps.

Near 1.7e9, float32 has a step of 128. So subtract first, and round the result.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import PyTree, is_host, working_dtype

_LOW_BITS = 0xFF  # without them, an int32 fits the 24 bits of a float32
_HALF_WORD = 2**31  # splits an int64 into two parts that float64 holds
_FEWEST_STEPS = 256  # a column that spans fewer of float32's steps keeps under three digits
_ROUNDING = 1e-13  # a column whose relative spread is less than this was constant to begin with


def is_wide(array: Any) -> bool:
    """Whether it may have more digits than the float type in which JAX computes with it."""
    if not hasattr(array, "dtype"):  # a Python number, which takes the type of its neighbour
        return False
    if array.dtype.kind in "iu":
        return array.dtype.itemsize >= 4
    return array.dtype == np.float64 and is_host(array)


def two_terms(array: Any, dtype: Any) -> tuple[Any, Any]:
    """Two arrays of this float type: the bulk of `array`, and what rounding would lose."""
    if not is_wide(array):
        return jnp.asarray(array, dtype), 0.0
    if isinstance(array, jax.Array):
        low = array & _LOW_BITS
        return (array - low).astype(dtype), low.astype(dtype)
    with np.errstate(invalid="ignore"):
        high = array.astype(dtype)
        return high, np.where(np.isfinite(high), array - high, 0).astype(dtype)


def difference(a: Any, b: Any) -> Any:
    """a - b in the working type, with an error that is small beside the difference itself."""
    dtype = working_dtype(a, b)
    if is_host(a, b):
        return host_difference(a, b).astype(dtype)
    (a, rest_of_a), (b, rest_of_b) = two_terms(a, dtype), two_terms(b, dtype)
    return (a - b) + (rest_of_a - rest_of_b)


def host_difference(a: Any, b: Any) -> Any:
    """a - b in float64, which cannot itself hold integers such as times in nanoseconds."""
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        (a, rest_of_a), (b, rest_of_b) = (np.divmod(x, np.uint32(_HALF_WORD)) for x in (a, b))
        bulk = _HALF_WORD * np.subtract(a, b, dtype=float)
        return bulk + np.subtract(rest_of_a, rest_of_b, dtype=float)
    with np.errstate(invalid="ignore"):
        return np.subtract(a, b, dtype=float)


def require_resolved(name: str, tree: PyTree) -> None:
    """For host data bound for a caller's own function, where no difference can be taken first."""
    for leaf in jax.tree.leaves(tree):
        narrowed = isinstance(leaf, np.ndarray) and leaf.dtype != jnp.result_type(leaf)
        if narrowed and is_wide(leaf) and leaf.size and (lost := _lost(np.atleast_1d(leaf))).any():
            column = leaf.reshape(-1, lost.size)[:, lost.argmax()]
            raise ValueError(
                f"{name} has values from {np.nanmin(column):.12g} to {np.nanmax(column):.12g}, "
                "which 32 bits cannot tell apart. Subtract their offset, or work in float64."
            )


def _lost(rows: np.ndarray) -> np.ndarray:
    """Which columns float32 would flatten, or int32 would wrap."""
    low, high = np.fmin.reduce(rows).astype(float), np.fmax.reduce(rows).astype(float)
    with np.errstate(all="ignore"):
        spread = (high - low) / np.maximum(abs(low), abs(high))
        lost = (spread > _ROUNDING) & (spread < _FEWEST_STEPS * np.finfo(np.float32).eps)
        if lost.any():
            lost &= (rows.astype(np.float32) != rows).any(axis=0)
    if rows.dtype.kind in "iu":
        limits = np.iinfo(jnp.result_type(rows))
        lost |= (low < limits.min) | (high > limits.max)
    return lost
