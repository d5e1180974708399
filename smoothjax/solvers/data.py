"""The one way that solvers reach the data: summing a function over blocks of rows.

The rows may be dense, sparse, streamed from the host, or one device's share of them all.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from smoothjax.solvers.matrices import Matrix, Sparse
from smoothjax.solvers.streams import Streamed

Sums = TypeVar("Sums")


class Rows(NamedTuple):
    """A block of rows. Where the weight is 0, the other entries may be anything, NaN included."""

    X: Matrix
    y: Array
    weights: Array
    ids: Array
    """The cluster of each row, or else its position."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shards:
    """The mesh axes over which rows are spread."""

    mesh: Any
    axes: tuple[str, ...]

    @property
    def count(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def run(self, function: Callable[..., Any], data: "Data", *args: Any) -> Any:
        """Every device runs the whole function on its own rows, and all get the same result."""
        specs = jax.tree.map(
            lambda leaf: PartitionSpec(self.axes if jnp.ndim(leaf) else None), data
        )
        specs = specs._replace(counted=PartitionSpec())
        options: Any = {"mesh": self.mesh, "out_specs": PartitionSpec(), "check_vma": False}
        return jax.shard_map(function, in_specs=(specs, *[PartitionSpec()] * len(args)), **options)(
            data, *args
        )


class Data(NamedTuple):
    """All rows, as the caller gave them."""

    X: Matrix
    y: Array
    weights: Array | None = None
    used: Any = None
    """How many of the rows are in use, if not all. The rest let nearby sizes share a program."""
    counted: Any = False
    """Whether the weights count repeated rows, so that their scale matters."""
    clusters: Array | None = None
    """Codes from 0."""
    shards: Shards | None = None

    @property
    def capacity(self) -> int:
        """The length of the arrays here."""
        return len(self.y)

    @property
    def length(self) -> int:
        """Their length on all devices together."""
        return self.capacity * (self.shards.count if self.shards else 1)

    def sum(self, function: Callable[..., Sums], *values: Array) -> Sums:
        """Add up `function` of a block of rows, and of their part of any `values` from `sweep`.

        Rows of weight 0 must contribute 0.
        """
        return self.sweep(lambda *block: (function(*block), ()), *values)[0]

    def sweep(self, function: Callable[..., tuple[Sums, Any]], *given: Array) -> tuple[Sums, Any]:
        """Like `sum`, for a function that also gives values for each row, 0 at weight 0."""
        sums, values = self._sweep(function, given)
        return self.total(sums), values

    def total(self, value: Any) -> Any:
        """Complete a sum of values from `sweep`."""
        return jax.lax.psum(value, self.shards.axes) if self.shards else value

    def largest(self, value: Array) -> Array:
        """Complete a maximum of values from `sweep`."""
        return jax.lax.pmax(value, self.shards.axes) if self.shards else value

    def gathered(self, values: Array) -> Array:
        """All rows' values from `sweep`, in order."""
        return jax.lax.all_gather(values, self.shards.axes, tiled=True) if self.shards else values

    def top(self, priorities: Array, count: int) -> Rows:
        """The rows that come first by `priorities`, which `sweep` gave."""
        best, positions = jax.lax.top_k(priorities, min(count, self.capacity))
        if not self.shards:
            return self.take(positions)
        device, place = jnp.divmod(jax.lax.top_k(self.gathered(best), count)[1], len(best))
        mine = device == jax.lax.axis_index(self.shards.axes)
        rows = self.take(positions[place])
        return self.total(
            jax.tree.map(lambda a: jnp.where(mine.reshape(-1, *[1] * (a.ndim - 1)), a, 0), rows)
        )

    def all_rows(self) -> Rows:
        return self._block(0, self.capacity, ())[0]

    def _sweep(self, function: Callable[..., Any], given: Any) -> tuple[Any, Any]:
        blocks = -(-self.capacity // _block_rows(self.X))
        if blocks == 1:
            return function(*self._block(0, self.capacity, given))
        # XLA's CPU loops are far slower on a length that its threads do not divide evenly.
        size = -(-self.capacity // (64 * blocks)) * 64
        blocks = -(-self.capacity // size)
        # Tracing is a large share of the first call, and jit does it once for both uses.
        summand = jax.jit(lambda i: function(*self._block(i, size, given)))

        def add(index: Array, totals: tuple[Any, Any]) -> tuple[Any, Any]:
            (sums, values), start = summand(jnp.int32(index)), self._start(index, size)

            def place(whole: Array, part: Array) -> Array:
                part += _slice(whole, start, size)
                return jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0)

            return jax.tree.map(jnp.add, totals[0], sums), jax.tree.map(place, totals[1], values)

        sums, values = summand.eval_shape(jnp.int32(0))
        zeros = (
            jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), sums),
            jax.tree.map(
                lambda like: jnp.zeros((self.capacity, *like.shape[1:]), like.dtype), values
            ),
        )
        if self.used is None:
            return jax.lax.fori_loop(0, blocks, add, zeros)
        return jax.lax.fori_loop(jnp.int32(0), -(-self.used // size), add, zeros)

    def _start(self, index: Array | int, size: int) -> Array:
        """The last block slides back to fit, and gives weight 0 to the rows that it repeats."""
        return jnp.minimum(index * size, self.capacity - size).astype(jnp.int32)

    def _block(self, index: Array | int, size: int, given: Any) -> tuple[Any, ...]:
        start = self._start(index, size)
        positions = start + jnp.arange(size, dtype=start.dtype)

        def take(array: Any) -> Array:
            return (
                array.read(start, size)
                if isinstance(array, Streamed)
                else _slice(array, start, size)
            )

        return self._rows(take, positions, positions >= index * size), *map(take, given)

    def take(self, positions: Array) -> Rows:
        return self._rows(
            lambda a: a.take(positions) if isinstance(a, Streamed) else a[positions],
            positions,
            True,
        )

    def _rows(self, take: Callable[[Any], Array], positions: Array, used: Any) -> Rows:
        if self.used is not None:
            used &= positions < self.used
        if self.shards:
            positions += self.capacity * jax.lax.axis_index(self.shards.axes)
        X, y = jax.tree.map(take, self[:2], is_leaf=lambda node: isinstance(node, Streamed))
        weights = jnp.ones_like(y) if self.weights is None else take(self.weights)
        ids = positions if self.clusters is None else take(self.clusters)
        return Rows(X, y, jnp.where(used, weights, 0), ids)


def _slice(array: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def _block_rows(X: Matrix) -> int:
    """Enough to share among a CPU's threads, yet to skip most padding; or to fill a GPU."""
    rows, columns = X.shape
    if isinstance(X, Streamed):  # each block costs a call to the host
        return max(256, 2**20 // max(columns, 1))
    if isinstance(X, Sparse):  # each block adds a whole matrix to a Gram matrix, so take many rows
        return max(256, min(2**15, 2**24 // max(min(columns, 10_000), 1)))
    if jax.default_backend() == "cpu":
        return max(1024, min(rows // 8, 2**19 // max(columns, 8)))
    return max(1024, 2**24 // max(columns, 1))
