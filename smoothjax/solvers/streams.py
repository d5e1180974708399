"""Rows that stay on the host, or on disk, and reach a compiled program one chunk at a time."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from jax import Array

from smoothjax._pytree import Node

_readers: dict[int, "_Reader"] = {}
_handles = itertools.count()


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

    def only(self, kept: Any) -> "Source":
        step = max(2**20 // self.shape[1], 1)

        def pieces() -> Iterator[Any]:
            for piece in self.pieces():
                yield from (piece[i : i + step][:, kept] for i in range(0, len(piece), step))

        return Source(pieces, (self.shape[0], int(np.sum(kept))), self.dtype)

    def run(self, dtype: np.dtype, function: Callable[["Streamed"], Any]) -> Any:
        """`function` of these rows. It runs in a thread, so that this one can hear Ctrl-C."""
        handle = next(_handles)
        reader = _readers[handle] = _Reader(self, dtype)
        streamed = Streamed(np.int32(handle), self.shape, dtype)
        with ThreadPoolExecutor(1) as pool, _progress() as reader.bar:
            try:
                job = pool.submit(lambda: jax.block_until_ready(function(streamed)))
                while not wait([job], timeout=0.1).done:  # a signal may not wake an endless wait
                    pass
            finally:
                del _readers[handle]
        if reader.error:
            raise reader.error
        return job.result()


def _progress() -> Any:
    if find_spec("tqdm") is None:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    return tqdm(desc="read", unit=" rows", unit_scale=True, disable=None, delay=1, leave=False)


class _Reader:
    def __init__(self, source: Source, dtype: np.dtype) -> None:
        self.source, self.dtype = source, dtype
        self.bar: Any = None
        self.error: BaseException | None = None
        self.lock = threading.Lock()  # XLA may run two passes at once
        self._rewind()

    def _rewind(self) -> None:
        self.pieces = iter(self.source.pieces())
        self.piece, self.first = np.empty((0, self.source.shape[1])), 0

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """The parts of the pieces that hold these rows, each with its first row."""
        if start < self.first:
            self._rewind()
        while start < stop:
            if len(part := self.piece[start - self.first : stop - self.first]):
                yield start, part
                start += len(part)
                continue
            self.first += len(self.piece)
            if (piece := next(self.pieces, None)) is None:
                raise ValueError("The chunks gave fewer rows when they were read again.")
            self.piece = piece

    def read(self, start: int, size: int) -> Any:
        parts = [part for _, part in self._spans(start, min(start + size, self.source.shape[0]))]
        if self.bar is not None:
            self.bar.update(size)
        if missing := size - sum(map(len, parts)):
            parts.append(np.zeros((missing, self.source.shape[1]), self.dtype))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, positions: Any, size: int) -> Any:
        rows = np.zeros((size, self.source.shape[1]), self.dtype)
        for first, part in self._spans(0, self.source.shape[0]):
            here = (positions >= first) & (positions < first + len(part))
            rows[here] = part[positions[here] - first]
        return rows


class Streamed(Node):
    """An open `Source`, inside a program. Its handle is traced, so that sources share programs."""

    leaves = ("handle",)

    def __init__(self, handle: Any, shape: tuple[int, int], dtype: np.dtype) -> None:
        self.handle, self.shape, self.dtype, self.size = handle, shape, dtype, shape[0] * shape[1]

    def read(self, start: Array, size: int) -> Array:
        """`size` rows from `start` on; zeros past the end."""
        return self._fetch(lambda reader, start: reader.read(int(start), size), start, size)

    def take(self, positions: Array) -> Array:
        size = len(positions)
        return self._fetch(
            lambda reader, rows: reader.take(np.asarray(rows), size), positions, size
        )

    def _fetch(self, get: Callable[[_Reader, Any], Any], where: Array, size: int) -> Array:
        shape, dtype = (size, self.shape[1]), self.dtype

        def callback(handle: Any, where: Any) -> Any:
            # After an error or Ctrl-C, NaN brings every solver to a quick end.
            reader, rows = _readers.get(int(handle)), np.broadcast_to(np.nan, shape)
            if reader is not None and reader.error is None:
                try:
                    with reader.lock:
                        rows = get(reader, where)
                except BaseException as error:
                    reader.error = error
            # As 32-bit words, because the thread that runs this may have x64 off.
            return np.ascontiguousarray(rows, dtype).view(np.uint32)

        words = jax.ShapeDtypeStruct((size, shape[1] * dtype.itemsize // 4), np.uint32)
        raw = jax.pure_callback(callback, words, self.handle, where, vmap_method="sequential")
        return raw.view(dtype)
