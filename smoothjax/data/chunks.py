"""Data that arrive in pieces."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from smoothjax.data.containers import column_names, matrix, vector
from smoothjax.data.source import Source


class Chunks(Source):
    """Rows that are too many for memory. Pass it as X, with its `y` and `weights`.

    It reads everything once, and keeps only y and the weights. X is read again for each pass.

    Parameters
    ----------
    read
        Each call gives the same chunks in the same order: tuples (X, y) or (X, y, weights).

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
        vectors, layouts, dtypes = [], set(), set()
        for X, *rest in read():
            names, X = column_names(X), matrix(jax.device_get(X))
            layouts.add((X.shape[1], names, len(rest)))
            dtypes.add(X.dtype)
            if len(layouts) > 1 or len(rest) not in (1, 2) or not isinstance(X, np.ndarray):
                raise ValueError(
                    "Chunks must all be (X, y) or all (X, y, weights), with the same dense columns."
                )
            vectors.append(
                [
                    np.array(vector(name, v, len(X)))
                    for name, v in zip(("y", "weights"), rest, strict=False)
                ]
            )
        if not vectors:
            raise ValueError("There are no chunks.")
        self.y, self.weights, *_ = (*map(np.concatenate, zip(*vectors, strict=True)), None)
        width, self.columns, _ = layouts.pop()

        def pieces() -> Iterator[Any]:
            first = 0
            for X, y, *_ in read():
                X = matrix(jax.device_get(X))
                if not np.array_equal(
                    vector("y", y, len(X)), self.y[first : first + len(X)], equal_nan=True
                ):
                    raise ValueError(
                        "The chunks changed when they were read again; keep their order."
                    )
                first += len(X)
                yield X

        super().__init__(pieces, (len(self.y), width), np.result_type(*dtypes))
