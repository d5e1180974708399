"""X on a JAX device. It is never copied: each block is masked and centred as it is used."""

import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from smoothjax._backend import Array
from smoothjax.data.blocks import Dense
from smoothjax.data.matrix import BlockFunction, Matrix, OneBlock, Transform
from smoothjax.data.sparse import Bucketed, Padded

# XLA's CPU loops are far slower on a length that its threads do not divide evenly.
_EVEN = 64
# Gathering rows pays if they are at most this share, and the Gram matrix is large enough.
_GATHERED_SHARE = 1 / 6
_GATHERED_ENTRIES = 2**23


class DeviceMatrix(Matrix):
    leaves = ("X", "center")

    def __init__(self, X: Dense, masked: bool = True) -> None:
        """Unless `masked`, the rows are known to be finite."""
        self.X, self.sparse, self.masked, self.ones = X, X.sparse, masked, False
        self.center: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.X.shape[1] + self.ones

    def sweep(self, function: BlockFunction, weights: Array, *values: Array) -> Any:
        if isinstance(self.X, Bucketed):
            results = [part.sweep(function, *own) for part, own in self._buckets(weights, *values)]
            sums, each = zip(*results, strict=True)
            return jax.tree.map(lambda *terms: sum(terms), *sums), jax.tree.map(
                self.X.joined, *each
            )
        length = len(weights)
        blocks = -(-length // _block_rows(self.X))
        if blocks == 1:
            return function(self._prepared(self.X, weights), weights, *values)
        size = -(-length // (_EVEN * blocks)) * _EVEN
        blocks = -(-length // size)

        @jax.jit  # tracing is a large share of a first call, and this does it once for both uses
        def summand(index: Array) -> Any:
            # The last block slides back to fit, and gives weight 0 to the rows that it repeats.
            start = jnp.minimum(index * size, length - size)
            X, w, *rest = jax.tree.map(
                lambda a: jax.lax.dynamic_slice_in_dim(
                    a, start, size, allow_negative_indices=False
                ),
                (self.X, weights, *values),
            )
            w = jnp.where(jnp.arange(size, dtype=start.dtype) < index * size - start, 0, w)
            return start, *function(self._prepared(X, w), w, *rest)

        def add(count: Array, totals: Any) -> Any:
            # From the last block back, so that the true values of repeated rows are written later.
            start, sums, each = summand(jnp.int32(blocks - 1 - count))

            def place(whole: Array, part: Array) -> Array:
                return jax.lax.dynamic_update_slice_in_dim(
                    whole, part, start, 0, allow_negative_indices=False
                )

            return jax.tree.map(jnp.add, totals[0], sums), jax.tree.map(place, totals[1], each)

        _, sums, each = summand.eval_shape(jnp.int32(0))
        zeros = (
            jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), sums),
            jax.tree.map(lambda like: jnp.zeros((length, *like.shape[1:]), like.dtype), each),
        )
        return jax.lax.fori_loop(0, blocks, add, zeros)

    def rows(self, positions: Array, weights: Array) -> Dense:
        return self._prepared(self.X.rows(positions), weights)

    def centred(self, center: Array, intercept: bool) -> Matrix:
        return self.replace(center=center, ones=True) if intercept else self

    def stored(self, weights: Array) -> Matrix:
        return self if isinstance(self.X, Bucketed) else _Stored(self._prepared(self.X, weights))

    def gram(self, weights: Array, transform: Transform, mostly_zero: bool) -> Array:
        if isinstance(self.X, Bucketed):
            return sum(
                part.gram(w, transform, mostly_zero) for part, (w,) in self._buckets(weights)
            )
        return _gram(self, weights, transform, mostly_zero)

    def _buckets(self, *values: Array) -> Iterator[tuple[Matrix, Any]]:
        """Each as a matrix, with its own rows of `values`."""
        X: Any = self.X
        for part, rows in zip(X.parts, X.positions, strict=True):
            yield self.replace(X=part), jax.tree.map(operator.itemgetter(rows), values)

    def _prepared(self, X: Any, weights: Array) -> Dense:
        if not self.masked:
            return X
        used, first = (weights != 0)[:, None], ((0, 0), (int(self.ones), 0))
        if not self.sparse:
            array = X.array if self.center is None else X.array - self.center[None]
            return Dense(jnp.pad(jnp.where(used, array, 0), first, constant_values=1))
        values = X.values if self.center is None else X.values - X.pick(self.center)
        values = jnp.pad(jnp.where(used & (X.values != 0), values, 0), first, constant_values=1)
        return Padded(values, jnp.pad(X.columns + int(self.ones), first), self.shape[1])


class _Stored(OneBlock):
    def gram(self, weights: Array, transform: Transform, mostly_zero: bool) -> Array:
        return _gram(self, weights, transform, mostly_zero)


def _gram(X: Matrix, weights: Array, transform: Transform, mostly_zero: bool) -> Array:
    """Shapes are static, so the rows that count are gathered only if they fit a fixed room."""

    def of_all_rows() -> Array:
        return Matrix.gram(X, weights, transform, False)

    room = min(int(_GATHERED_SHARE * len(weights)), _GATHERED_ENTRIES // X.shape[1])
    if not mostly_zero or not room:
        return of_all_rows()
    count = (weights != 0).sum()

    def of_gathered_rows() -> Array:
        (positions,) = jnp.nonzero(weights, size=room)
        counted = jnp.where(jnp.arange(room) < count, weights[positions], 0)
        return transform(X.rows(positions, counted)).gram(counted)

    return jax.lax.cond(count <= room, of_gathered_rows, of_all_rows)


def _block_rows(X: Dense) -> int:
    """Enough to share among a CPU's threads and stay in its cache; or to fill a GPU."""
    columns = X.shape[1]
    if X.sparse:  # each block adds a whole matrix to a Gram matrix, so take many rows
        return max(256, min(2**15, 2**24 // max(min(columns, 10_000), 1)))
    if jax.default_backend() == "cpu":
        return 2**19 // max(min(columns, 512), 8)
    return max(1024, 2**24 // max(columns, 1))
