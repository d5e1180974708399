"""Rows that stay on disk, or wherever the caller has them, and are read again for each pass."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

_SLICED_ENTRIES = 2**20  # how much of a piece is copied at a time to drop some of its columns


class Source:
    """A matrix that can be read again and again, in pieces, from its first row on."""

    def __init__(
        self, pieces: Callable[[], Iterable[Any]], shape: tuple[int, int], dtype: Any
    ) -> None:
        self.pieces, self.shape, self.dtype = pieces, shape, np.dtype(dtype)
        self.size = shape[0] * shape[1]

    @classmethod
    def of_array(cls, array: Any) -> "Source":
        return cls(lambda: [array], array.shape, array.dtype)

    def in_pieces_of(self, rows: int) -> Iterator[Any]:
        """All rows, at most this many at a time."""
        count = 0
        for piece in self.pieces():
            count += len(piece)
            yield from (piece[start : start + rows] for start in range(0, len(piece), rows))
        if count < self.shape[0]:
            raise ValueError("The chunks gave fewer rows when they were read again.")

    def only(self, kept: Any) -> "Source":
        """With only the columns that a mask keeps."""
        rows = max(_SLICED_ENTRIES // self.shape[1], 1)
        shape = (self.shape[0], int(np.sum(kept)))
        return Source(lambda: (X[:, kept] for X in self.in_pieces_of(rows)), shape, self.dtype)
