"""The one way that solvers reach the data: summing a function over blocks of rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Sums = TypeVar("Sums")


class Rows(NamedTuple):
    """A block of rows. Where the weight is 0, the other entries may be anything, NaN included."""

    X: Array
    y: Array
    weights: Array


class Data(NamedTuple):
    """All rows, as the caller gave them."""

    X: Array
    y: Array
    weights: Array | None = None
    used: Any = None
    """How many of the rows are in use, if not all. The rest let nearby sizes share a program."""

    def sum(self, function: Callable[[Rows], Sums]) -> Sums:
        """Add up `function` over blocks of rows. Rows of weight 0 must contribute 0."""
        capacity, columns = self.X.shape
        blocks = -(-capacity // _block_rows(capacity, columns))
        size = -(-capacity // blocks)
        if blocks == 1:
            return function(self._block(0, size))
        # Tracing is a large share of the first call, and jit does it once for both uses.
        summand = jax.jit(lambda i: function(self._block(i, size)))
        shapes = summand.eval_shape(jnp.int32(0))
        return jax.lax.fori_loop(
            jnp.int32(0) if self.used is not None else 0,
            blocks if self.used is None else -(-self.used // size),
            lambda i, total: jax.tree.map(jnp.add, total, summand(jnp.int32(i))),
            jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes),
        )

    def row_weights(self) -> Array:
        """The weight of every row."""
        return self._block(0, len(self.y)).weights

    def _block(self, index: Array | int, size: int) -> Rows:
        # The last block slides back to fit, and gives weight 0 to the rows that it repeats.
        start = jnp.minimum(index * size, len(self.y) - size)
        position = start + jnp.arange(size, dtype=start.dtype)
        used = position >= index * size
        if self.used is not None:
            used &= position < self.used

        def take(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)

        weights = jnp.ones(size, self.y.dtype) if self.weights is None else take(self.weights)
        return Rows(take(self.X), take(self.y), jnp.where(used, weights, 0))


@jax.jit
def product(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, for a block of rows and a vector.

    Accelerators round float32 products unless told not to. A CPU never does, but telling it so
    takes XLA off its tiled kernel, and makes the product ten times slower.
    """
    return jax.lax.platform_dependent(
        a,
        b,
        cpu=functools.partial(jnp.matmul, precision="default"),
        default=functools.partial(jnp.matmul, precision="highest"),
    )


def _block_rows(rows: int, columns: int) -> int:
    """What fits a CPU's cache and skips most of any padding, or keeps an accelerator busy."""
    if jax.default_backend() == "cpu":
        return max(1024, min(rows // 8, 2**17 // max(columns, 8)))
    return max(1024, 2**24 // max(columns, 1))
