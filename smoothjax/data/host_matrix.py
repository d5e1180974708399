"""X on the host: an array, a SciPy sparse matrix, or pieces that are read again for each pass."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from smoothjax._backend import Array
from smoothjax._backend.progress import Progress
from smoothjax.data.blocks import Dense, WithOnes, with_ones
from smoothjax.data.matrix import BlockFunction, Matrix, Transform
from smoothjax.data.source import Source
from smoothjax.data.sparse import Compressed, is_sparse, with_values

# A few arrays of this many values stay in the second-level cache.
_BLOCK_VALUES = 2**15
# A block should stay in the third-level cache. Smaller ones leave BLAS on one thread.
_BLOCK_ENTRIES = 2**19
_FEWEST_BLOCK_ROWS = 512
# A pass that keeps only a few values for each row can take more rows at a time.
_LIGHT_VALUES = 2 * _BLOCK_VALUES
# A piece that is read or converted is held beside the caller's memory, so it is kept smaller.
_PIECE_ENTRIES = 2**18
# The most that a sparse block may take when it is made dense, or the rows copied out of a stream.
_STORED_ENTRIES = 2**24
# Up to this many entries, a copy with its own column of ones costs less than working round one.
_COPIED_ENTRIES = 2**14
# Copying out the rows that matter pays with this many rows in all and for each column, if it takes
# at most this share of them.
_FEWEST_SCREENED, _SCREENED_FOR_EACH, _SCREENED_SHARE = 8192, 8, 0.6
# A column whose mean is this many deviations from 0 loses one digit of a Gram matrix.
_HARMLESS_OFFSET = 4


class HostMatrix(Matrix):
    """Rows of weight 0 are left out altogether, so that nothing needs to mask them."""

    def __init__(self, X: Any, dtype: Any, used: Array | None = None) -> None:
        """`used` lists the rows to keep, if not all."""
        self.dtype, self.sparse, self.in_memory = dtype, is_sparse(X), not isinstance(X, Source)
        self.length = X.shape[0] if used is None else len(used)
        self.center: Array | None = None
        self.ones = False
        if self.in_memory:
            X, used = (X if used is None else X[used]).astype(dtype, copy=False), None
        if self.sparse:  # a slice of these is a copy, so it is made once
            step = max(min(_LIGHT_VALUES, _STORED_ENTRIES // max(X.shape[1], 1)), 4096)
            self.parts = [X[start : start + step] for start in range(0, self.length, step)]
        elif self.in_memory and X.itemsize not in X.strides:  # BLAS needs one unit stride
            X = np.ascontiguousarray(X)
        self.X: Any = None if self.sparse else X
        self.used, self.width = used, X.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, self.width + self.ones

    def sweep(self, function: BlockFunction, weights: Array, *values: Array) -> Any:
        members = weights.size // len(weights)
        sums: Any = None
        for span, block in self._blocks(members, _BLOCK_VALUES):
            more, each = function(block, weights[span], *[array[span] for array in values])
            if block.shape[0] == self.length:
                return more, each
            if sums is None:
                sums = more
                wholes = [np.empty_like(a, shape=(self.length, *a.shape[1:])) for a in each]
            else:
                sums = tuple([total + part for total, part in zip(sums, more, strict=True)])
            for whole, part in zip(wholes, each, strict=True):
                whole[span] = part
        return sums, tuple(wholes)

    def sums_beside(self, function: Callable[..., Any], weights: Array, *values: Array) -> Any:
        spans = [
            slice(start, start + _BLOCK_VALUES) for start in range(0, self.length, _BLOCK_VALUES)
        ]
        parts = [function(weights[span], *[array[span] for array in values]) for span in spans]
        return parts[0] if len(parts) == 1 else np.sum(parts, axis=0)

    def screen(self, function: Callable[..., Any], weights: Array, *values: Array) -> Any:
        if self.length < max(_FEWEST_SCREENED, _SCREENED_FOR_EACH * self.width):
            return None
        room = self.length if self.in_memory else _STORED_ENTRIES // max(self.width, 1)
        room = min(int(_SCREENED_SHARE * self.length), room)
        # Memory that is never written costs nothing.
        array = None if self.sparse else np.empty((room, self.width), self.dtype)
        sums, parts, positions, count = [], [], [], 0
        for span, block in self._blocks(weights.size // len(weights)):
            more, mask = function(block, weights[span], *[array[span] for array in values])
            (chosen,) = mask.nonzero()
            start, count = count, count + len(chosen)
            if count > min(_SCREENED_SHARE * span.stop, room):
                return None
            sums.append(more)
            positions.append(span.start + chosen)
            rows = block.rows(chosen)
            if array is not None:
                array[start:count] = rows.slopes if self.ones else rows.array
            elif len(chosen):
                parts.append(rows.matrix)
        if not count:
            return None
        X = None if array is None else array[:count]
        kept = self.replace(X=X, parts=parts, length=count, in_memory=True, center=None, used=None)
        return [sum(terms) for terms in zip(*sums, strict=True)], kept, np.concatenate(positions)

    def gram(self, weights: Array, transform: Transform, mostly_zero: bool) -> Array:
        def of_counted_rows(block: Dense, weights: Array) -> Array:
            (counted,) = (weights != 0).nonzero()
            if 2 * len(counted) < len(weights):
                block, weights = block.rows(counted), weights[counted]
            return transform(block).gram(weights)

        total = 0
        for span, block in self._blocks():
            if weights.ndim == 1:
                total += of_counted_rows(block, weights[span])
            else:
                total += np.array([of_counted_rows(block, w) for w in weights[span].T]).T
        return total

    def rows(self, positions: Array, weights: Array) -> Dense:
        chosen = np.empty((len(positions), self.shape[1]), self.dtype)
        for span, block in self._blocks():
            here = (positions >= span.start) & (positions < span.stop)
            chosen[here] = block.rows(positions[here] - span.start).array
        return Dense(chosen)

    @property
    def needs_centring(self) -> bool:
        if self.sparse or self.dtype != np.float64 or self.length * self.width <= _COPIED_ENTRIES:
            return True
        # If the first rows straddle 0, the mean of all is within a few of their deviations of it.
        first = next(self._blocks(values=0))[1].array
        return not (abs(first.mean(axis=0)) <= _HARMLESS_OFFSET * first.std(axis=0)).all()

    def centred(self, center: Array, intercept: bool) -> Matrix:
        if not intercept:
            return self
        if self.sparse:
            parts = [_centred_sparse(part, center) for part in self.parts]
            return self.replace(parts=parts, width=self.width + 1)
        if not self.in_memory:
            return self.replace(center=center if center.any() else None, ones=True)
        if self.length * self.width > _COPIED_ENTRIES:
            return self.replace(X=self.X - center if center.any() else self.X, ones=True)
        X = with_ones(self.X)
        X[:, 1:] -= center
        return self.replace(X=X, width=self.width + 1)

    def _blocks(self, members: int = 1, values: int = _LIGHT_VALUES) -> Iterator[tuple[slice, Any]]:
        """Each block with its span of rows, for a batch of this many `members`."""
        kind = Compressed if self.sparse else WithOnes if self.ones else Dense
        rows = min(values // members, _BLOCK_ENTRIES // max(self.width, 1))
        rows, start = max(rows, _FEWEST_BLOCK_ROWS), 0
        if self.sparse:
            parts = self.parts
        elif self.in_memory:
            rows = -(-self.length // max(self.length // rows, 1))  # with no short block at the end
            parts = [self.X[first : first + rows] for first in range(0, self.length, rows)]
        else:
            parts = self._read(min(rows, max(_PIECE_ENTRIES // max(self.width, 1), 1)))
        for part in parts:
            yield slice(start, start + part.shape[0]), kind(part)
            start += part.shape[0]

    def _read(self, rows: int) -> Any:
        start = 0
        with Progress("blocks read") as progress:
            for piece in self.X.in_pieces_of(rows):
                first, start = start, start + len(piece)
                if self.used is not None:
                    low, high = self.used.searchsorted([first, start])
                    piece = piece[self.used[low:high] - first]
                piece = np.asarray(piece, self.dtype)
                if len(piece):
                    yield piece if self.center is None else piece - self.center
                progress.advance()


def _centred_sparse(X: Any, center: Array) -> Any:
    from scipy import sparse

    ones = sparse.csr_array(np.ones((X.shape[0], 1), X.dtype))
    return sparse.hstack([ones, with_values(X, X.data - center[X.indices])], format="csr")
