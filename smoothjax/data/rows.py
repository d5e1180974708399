"""X, y and the weights together, on the host or as one device's share of them all."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from smoothjax._backend import Array, namespace
from smoothjax.data.blocks import Dense
from smoothjax.data.matrix import BlockFunction, Matrix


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
    """Where a weight is 0, the rest of its row may be anything, NaN included."""

    X: Matrix
    y: Array
    weights: Array
    counted: Any = False
    """Whether the weights count repeated rows, so that their scale matters."""
    clusters: Array | None = None
    """Codes from 0."""
    positions: Array | None = None
    """Each row's place among the caller's, if some of those were left out."""
    shards: Shards | None = None

    @property
    def xp(self) -> Any:
        return namespace(self.y)

    @property
    def length(self) -> int:
        """The number of rows on all devices together."""
        return len(self.y) * (self.shards.count if self.shards else 1)

    @property
    def ids(self) -> Array:
        """The cluster of each row, or else its position."""
        for known in (self.clusters, self.positions):
            if known is not None:
                return known
        first = len(self.y) * jax.lax.axis_index(self.shards.axes) if self.shards else 0
        return first + self.xp.arange(len(self.y), dtype="int32")

    def masked(self, values: Array) -> Array:
        """With 0 where the weight is 0. The host holds no such rows."""
        return self.xp.where(self.weights != 0, values, 0) if self.xp.compiles else values

    def sweep(self, function: BlockFunction, weights: Array, *values: Array) -> Any:
        """As `Matrix.sweep`, with the sums taken over all devices."""
        sums, each = self.X.sweep(function, weights, *values)
        return self.total(sums), each

    def sum(self, function: Callable[..., Array], *values: Array) -> Array:
        """The sum of `function(block, weights, *values)` over the blocks."""
        return self.sweep(lambda *block: ((function(*block),), ()), self.weights, *values)[0][0]

    def map(self, function: Callable[[Dense], Array]) -> Array:
        """The values that `function` of a block gives for each of its rows."""
        return self.sweep(lambda X, _: ((), (function(X),)), self.weights)[1][0]

    def weighted_sums(self, *terms: Array) -> tuple[Array, ...]:
        """Of arrays with a value for each row."""
        return self.total(self.xp.weighted_sums(self.weights, terms))

    def total(self, value: Any) -> Any:
        """Complete a sum over this device's rows."""
        return jax.lax.psum(value, self.shards.axes) if self.shards else value

    def largest(self, value: Array) -> Array:
        """Complete a maximum over this device's rows."""
        return jax.lax.pmax(value, self.shards.axes) if self.shards else value

    def gathered(self, values: Array) -> Array:
        """The values of all devices' rows, in order."""
        return jax.lax.all_gather(values, self.shards.axes, tiled=True) if self.shards else values

    def own(self, values: Array) -> Array:
        """This device's part of values for all rows: the inverse of `gathered`."""
        if not self.shards:
            return values
        return values.reshape(self.shards.count, -1)[jax.lax.axis_index(self.shards.axes)]

    def top(self, priorities: Array, count: int, *values: Array) -> tuple[Array, ...]:
        """The rows of X with the highest priorities, dense; their weights; and their `values`."""
        positions, mine = self.xp.top_k(priorities, min(count, len(self.y))), None
        if self.shards:
            winners = self.xp.top_k(self.gathered(priorities[positions]), count)
            device, place = jnp.divmod(winners, len(positions))
            positions, mine = positions[place], device == jax.lax.axis_index(self.shards.axes)
        weights = self.weights[positions]
        taken = (self.X.rows(positions, weights).array, weights, *(v[positions] for v in values))
        if mine is None:
            return taken
        return self.total(tuple(jnp.where(mine[:, *[None] * (a.ndim - 1)], a, 0) for a in taken))
