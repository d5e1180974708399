"""Data that arrive in pieces."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from smoothjax.data.containers import column_names, matrix, require_same_order, vector
from smoothjax.data.source import Source
from smoothjax.data.sparse import is_sparse

_HASHED_ROWS = 4096  # at a time, since a data frame's must be copied into row order


class Chunks(Source):
    """Rows that are too many for memory. Pass it as X, with its `y` and `weights`.

    It reads everything once, and keeps only y and the weights. X is read again for each pass.

    Parameters
    ----------
    read
        Each call gives the same chunks in the same order: tuples (X, y) or (X, y, weights).
        The columns of data frames are matched by name.

    Examples
    --------
    >>> chunks = sj.Chunks(lambda: (([x, x + 1], [2 * x, 2 * x + 2]) for x in range(5)))
    >>> print(sj.fit(chunks, chunks.y, sj.Squared()).coef.round(3))
    [2.]
    """

    def __init__(self, read: Callable[[], Iterable[tuple[Any, ...]]]) -> None:
        if not callable(read):
            raise ValueError(
                "Pass a function that gives the chunks, so that they can be read again."
            )
        self._read = read
        self.columns: tuple[Any, ...] | None = None
        vectors, dtypes, self._checksum = [], set(), 0
        for X, rest in self._chunks():
            vectors.append([np.array(values) for values in rest])
            dtypes.add(X.dtype)
            self._checksum = _checksum(X, self._checksum)
        if not vectors:
            raise ValueError("There are no chunks.")
        self._vectors = list(map(np.concatenate, zip(*vectors, strict=True)))
        self.y, self.weights, *_ = (*self._vectors, None)
        super().__init__(self._pieces, (len(self.y), X.shape[1]), np.result_type(*dtypes))

    def _chunks(self) -> Iterator[tuple[Any, list[Any]]]:
        """Each X, with its columns in the order of the very first; and its y and any weights."""
        layouts = set()
        for X, *rest in self._read():
            given = dict(zip(("y", "weights"), rest, strict=False))
            require_same_order(X=X, **given)
            names, X = column_names(X), matrix(X)
            layouts.add((X.shape[1], names is None, len(rest)))
            if len(layouts) > 1 or len(rest) not in (1, 2) or is_sparse(X):
                raise ValueError(
                    "Chunks must all be (X, y) or all (X, y, weights), with the same dense columns."
                )
            self.columns = self.columns or names
            X = np.asarray(X)[:, _column_order(names, self.columns)]
            yield X, [np.asarray(vector(name, values, len(X))) for name, values in given.items()]

    def _pieces(self) -> Iterator[Any]:
        """X again, with an error as soon as it is seen to differ."""
        first, checksum = 0, 0
        for X, rest in self._chunks():
            before = [values[first : first + len(X)] for values in self._vectors]
            first, checksum = first + len(X), _checksum(X, checksum)
            same = X.shape[1] == self.shape[1] and np.array_equal(rest, before, equal_nan=True)
            if not same or (first == len(self.y) and checksum != self._checksum):
                raise ValueError(
                    "The chunks changed when they were read again. Give the same rows in the same "
                    "order each time: sort any query, and seed any random numbers."
                )
            yield X


def _column_order(names: Any, wanted: Any) -> Any:
    """The index that puts columns in the order of `wanted`. Unnamed ones keep their places."""
    if names is None or names == wanted:
        return slice(None)
    if set(names) != set(wanted) or not len(set(names)) == len(names) == len(wanted):
        raise ValueError(f"One chunk has the columns {wanted}, and another has {names}.")
    return [names.index(name) for name in wanted]


def _checksum(X: Any, so_far: int) -> int:
    """Of all rows up to these, however they were cut into chunks."""
    for start in range(0, len(X), _HASHED_ROWS):
        so_far = zlib.crc32(np.ascontiguousarray(X[start : start + _HASHED_ROWS]).data, so_far)
    return so_far
