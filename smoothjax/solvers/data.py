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
    ids: Array
    """The cluster of each row, or else its position."""


class Data(NamedTuple):
    """All rows, as the caller gave them."""

    X: Array
    y: Array
    weights: Array | None = None
    used: Any = None
    """How many of the rows are in use, if not all. The rest let nearby sizes share a program."""
    counted: Any = False
    """Whether the weights count repeated rows, so that their scale matters."""
    clusters: Array | None = None
    """Codes from 0."""

    @property
    def capacity(self) -> int:
        return self.X.shape[0]

    def sum(self, function: Callable[..., Sums], *values: Array) -> Sums:
        """Add up `function` of a block of rows, and of their part of any `values` from `sweep`.

        Rows of weight 0 must contribute 0.
        """
        return self.sweep(lambda *block: (function(*block), ()), *values)[0]

    def sweep(self, function: Callable[..., tuple[Sums, Any]], *given: Array) -> tuple[Sums, Any]:
        """Like `sum`, for a function that also gives values for each row, 0 at weight 0."""
        capacity = self.capacity
        blocks = -(-capacity // _block_rows(*self.X.shape))
        size = -(-capacity // blocks)
        if blocks == 1:
            return function(*self._block(0, size, given))
        # Tracing is a large share of the first call, and jit does it once for both uses.
        summand = jax.jit(lambda i: function(*self._block(i, size, given)))

        def add(index: Array, totals: tuple[Sums, Any]) -> tuple[Sums, Any]:
            sums, values = summand(jnp.int32(index))
            start = jnp.minimum(index * size, capacity - size)

            def place(whole: Array, part: Array) -> Array:
                part += _slice(whole, start, size)
                return jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0)

            return jax.tree.map(jnp.add, totals[0], sums), jax.tree.map(place, totals[1], values)

        sums, values = summand.eval_shape(jnp.int32(0))
        zeros = (
            jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), sums),
            jax.tree.map(lambda like: jnp.zeros((capacity, *like.shape[1:]), like.dtype), values),
        )
        if self.used is None:
            return jax.lax.fori_loop(0, blocks, add, zeros)
        return jax.lax.fori_loop(jnp.int32(0), -(-self.used // size), add, zeros)

    def total(self, value: Any) -> Any:
        """Complete a sum of values from `sweep`."""
        return value

    def largest(self, value: Array) -> Array:
        """Complete a maximum of values from `sweep`."""
        return value

    def gathered(self, values: Array) -> Array:
        """All rows' values from `sweep`, in order."""
        return values

    def top(self, priorities: Array, count: int) -> Rows:
        """The rows that come first by `priorities`, which `sweep` gave."""
        return self.take(jax.lax.top_k(priorities, count)[1])

    def take(self, positions: Array) -> Rows:
        return self._rows(lambda array: array[positions], positions, True)

    def all_rows(self) -> Rows:
        return self._block(0, self.capacity, ())[0]

    def _block(self, index: Array | int, size: int, given: Any) -> tuple[Any, ...]:
        # The last block slides back to fit, and gives weight 0 to the rows that it repeats.
        start = jnp.minimum(index * size, self.capacity - size)
        positions = start + jnp.arange(size, dtype=start.dtype)
        take = functools.partial(_slice, start=start, size=size)
        return self._rows(take, positions, positions >= index * size), *map(take, given)

    def _rows(self, take: Callable[[Array], Array], positions: Array, used: Any) -> Rows:
        if self.used is not None:
            used &= positions < self.used
        y = take(self.y)
        weights = jnp.ones_like(y) if self.weights is None else take(self.weights)
        ids = positions if self.clusters is None else take(self.clusters)
        return Rows(take(self.X), y, jnp.where(used, weights, 0), ids)


def _slice(array: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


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
