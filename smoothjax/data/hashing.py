"""Random numbers for rows, as a hash of their ids, so that both array libraries agree on them."""

from typing import Any

import jax
import numpy as np

from smoothjax._backend import Array, namespace

# The multipliers of MurmurHash3's last step and of Fibonacci hashing, each with its shift.
_ROUNDS = ((0x85EBCA6B, 13), (0xC2B2AE35, 16), (0x9E3779B1, 15))


def seeds_of(key: Any, count: int) -> Array:
    """`count` pairs of 32-bit seeds, from a JAX key or an integer. Neither compiles anything."""
    words: Array
    if isinstance(key, int | np.integer):
        words = np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    else:
        words = jax.random.key_data(key)
        words = words if isinstance(words, jax.core.Tracer) else np.asarray(words)
    return _hashed(words[-2:], np.arange(2 * count, dtype=np.uint32)).reshape(count, 2)


def uniforms(seed: Array, ids: Array, dtype: Any) -> Array:
    """A uniform number for each id. On the host, a batch of seeds gives a column for each."""
    bits = _hashed(seed[..., None], ids.astype(np.uint32)[(None,) * (seed.ndim - 1)]).T
    return (bits >> 8).astype(np.int32).astype(dtype) * 2.0**-24


def _hashed(seed: Array, ids: Array) -> Array:
    bits = namespace(seed).bitwise_xor(ids, seed[0])
    for factor, shift in _ROUNDS:
        bits ^= bits >> 16  # in place, where the array is NumPy's
        bits *= np.uint32(factor)
        bits += seed[1]
        bits ^= bits >> shift
    return bits
