import contextlib
import itertools
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import heavy_tailed

X, Y = heavy_tailed(600, 4)
LOSS, W = sj.Quantile(0.7), 1 + np.arange(600) % 3


def cut(size, *arrays):
    return [[a[start : start + size] for a in arrays] for start in range(0, len(arrays[0]), size)]


def nudged(array):
    array = array.astype(float)
    array.flat[-3] += 1e-9
    return array


CHANGES = {
    "one entry": (nudged(X), Y, W),
    "signs": (-X, Y, W),
    "rows of X": (X[::-1], Y, W),
    "unnamed columns": (X[:, ::-1], Y, W),
    "fewer columns": (X[:, :3], Y, W),
    "weights": (X, Y, nudged(W)),
    "no weights": (X, Y),
    "more rows": [np.r_[a, a[:100]] for a in (X, Y, W)],
    "fewer rows": (X[:500], Y[:500], W[:500]),
}


@pytest.mark.parametrize("later", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("faithful", [1, 4])
def test_a_change_on_any_later_pass_is_an_error(later, faithful):
    passes = itertools.count()
    chunks = sj.Chunks(lambda: cut(100, *((X, Y, W) if next(passes) < faithful else later)))
    with pytest.raises(ValueError, match="when they were read again"):
        sj.fit(chunks, chunks.y, LOSS, weights=chunks.weights)


def test_frames_may_change_their_order_of_columns_and_their_sizes(rng):
    frame = pd.DataFrame(X, columns=list("abcd"))

    def read():
        for rows, y in cut(rng.integers(50, 300), frame, Y):
            yield rows[rng.permutation(rows.columns)], y

    chunks = sj.Chunks(read)
    fit = sj.fit(chunks, chunks.y, LOSS)
    assert_allclose(fit.coef, sj.fit(frame[list(fit.columns)], Y, LOSS).coef, rtol=1e-6)


def test_a_reader_may_use_the_callers_sqlite_connection():
    """Which refuses any other thread."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        pd.DataFrame(X).assign(y=Y).to_sql("rows", connection, index=False)

        def read():
            for frame in pd.read_sql("select * from rows", connection, chunksize=250):
                yield frame.drop(columns="y"), frame.y

        chunks = sj.Chunks(read)
        fit = sj.fit(chunks, chunks.y, LOSS)
        assert_allclose(fit.params, sj.fit(X, Y, LOSS).params, rtol=1e-6)
        assert_allclose(sj.covariance(fit, chunks, Y), sj.covariance(fit, X, Y), rtol=1e-6)
