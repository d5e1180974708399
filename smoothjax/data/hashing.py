"""Random numbers for rows, as a hash of their ids, so that both array libraries agree on them."""

from typing import Any

import jax
import numpy as np

from smoothjax._backend import Array

# The multipliers of MurmurHash3's last step, and 2^32 over the golden ratio.
_MURMUR, _GOLDEN = (np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)), np.uint32(0x9E3779B1)


def seeds_of(key: Any, count: int) -> Array:
    """`count` pairs of 32-bit seeds, from a JAX key or an integer. Neither compiles anything."""
    words: Array
    if isinstance(key, int | np.integer):
        words = np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    else:
        words = jax.random.key_data(key)
        words = words if isinstance(words, jax.core.Tracer) else np.asarray(words)
    return scrambled(_mixed(scrambled(np.arange(2 * count)), words[-2], words[-1])).reshape(
        count, 2
    )


def scrambled(ids: Array) -> Array:
    """A 32-bit hash of each id, which all seeds share."""
    bits = _mixed(ids.astype(np.uint32), _GOLDEN, _GOLDEN)
    return bits ^ (bits >> 16)


def uniforms(seed: Array, hashes: Array, dtype: Any) -> Array:
    """A uniform number for each scrambled id. On the host, a batch of seeds gives columns."""
    bits = _mixed(hashes[(None,) * (seed.ndim - 1)], seed[0][..., None], seed[1][..., None]).T
    bits >>= 8  # the high bits are the best mixed
    return bits.view(np.int32).astype(dtype) * 2.0**-24


def _mixed(bits: Array, first: Array, second: Array) -> Array:
    bits = bits ^ first
    bits *= _MURMUR[0]  # in place, where the array is NumPy's
    bits ^= bits >> 15
    bits += second
    bits *= _MURMUR[1]
    return bits
