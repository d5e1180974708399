"""The type of a container changes neither a fit nor a formula's result."""

import itertools
import pickle
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj
from smoothjax.formula import quantreg

ARROW = find_spec("pyarrow") is not None


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def vectors():
    holders = [list, np.int16, np.ma.masked_array, read_only, pd.Series, pl.Series]
    holders += [lambda v: v[:, None], lambda v: pd.Series(v, dtype="Float64")]
    return holders + [lambda v: pd.Series(v, dtype="int64[pyarrow]")] * ARROW


def matrices(X, y, path):
    np.save(path, X)
    frame = pd.DataFrame(X).add_prefix("x")
    yield from (X.tolist(), X.astype(np.int16), X.astype(object), np.asfortranarray(X))
    yield from (np.repeat(X, 2, axis=1)[:, ::2], X.astype(">f8"), np.ma.masked_array(X))
    yield from (frame, frame.convert_dtypes(), frame.astype({"x0": int, "x2": bool}))
    yield from (frame.astype(pd.SparseDtype(float, 0)), pl.DataFrame(X.astype(int)))
    yield from (sparse.coo_matrix(X), sparse.csc_array(X.astype(int)), np.load(path, mmap_mode="r"))
    yield sj.Chunks(lambda: ((frame[i : i + 70], y[i : i + 70]) for i in range(0, len(y), 70)))
    if ARROW:
        yield from (frame.convert_dtypes(dtype_backend="pyarrow"), pl.DataFrame(X).to_arrow())


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [(sj.Quantile(0.7), None), (sj.Quantile(0.7003, 0), None), (sj.Huber(500.0), sj.L1(0.02))],
    ids=["smoothed", "exact", "penalised"],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_fit_is_that_of_a_float_array(loss, penalty, tmp_path, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.integers(-999, 999, (150, 2)), rng.integers(2, size=150)].astype(float)
    y, weights = (X @ [2, 0, 900] + 500 * rng.normal(size=150)).round(), rng.integers(4, size=150)

    def answers(X, hold):
        fit = sj.fit(X, hold(y), loss, weights=hold(weights), penalty=penalty, tol=1e-9)
        if penalty:
            return np.r_[fit.params, fit.predict(X)]
        errors = np.diag(sj.covariance(fit, X, hold(y), weights=hold(weights)))
        return np.r_[fit.params, errors, fit.predict(X)]

    expected, holders = answers(X, np.float64), itertools.cycle(rng.permutation(vectors()))
    for held in matrices(X, y, tmp_path / "X.npy"):
        assert_allclose(answers(held, next(holders)), expected, 1e-5, 1e-6, err_msg=str(type(held)))


def tables(columns):
    frame = pd.DataFrame(columns)
    yield from (columns, pd.DataFrame(columns, dtype=object), frame.convert_dtypes())
    yield frame.astype({"g": "category", "x": np.float32, "w": np.uint8}).set_axis(frame.index // 3)
    yield frame.astype({"x": pd.SparseDtype(float), "g": object})[frame.columns[::-1]]
    yield pl.DataFrame(columns)
    yield pl.DataFrame(columns).cast({"g": pl.Categorical, "n": pl.Int8, "x": pl.Float32})
    yield pl.DataFrame(columns).cast({"g": pl.Enum(list("abcz")), "x": pl.Decimal(9, 4)})
    yield {name: np.ma.masked_invalid(frame[name]) for name in "xnyw"} | {
        name: columns[name] for name in ("g", "flag", "firm")
    }
    if ARROW:
        import pyarrow as pa

        dictionary = pa.table(columns | {"g": pa.array(columns["g"]).dictionary_encode()})
        yield from (dictionary, dictionary.to_pandas(types_mapper=pd.ArrowDtype))
        yield frame.convert_dtypes(dtype_backend="pyarrow")


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_gives_the_result_of_a_clean_frame(seed):
    rng, rows = np.random.default_rng(seed), 300
    clean = pd.DataFrame({"x": rng.integers(16, 999, rows) / 16, "g": rng.choice([*"bca"], rows)})
    clean = clean.assign(n=rng.integers(100, size=rows), flag=rng.random(rows) < 0.5)
    clean = clean.assign(w=rng.integers(1, 4, rows), firm=[f"f{i % 30}" for i in range(rows)])
    clean["y"] = clean.x + clean.n + 20 * rng.normal(size=rows)
    columns, gaps = clean.to_dict("list"), rng.permutation(rows)[:6]
    for row, name in zip(gaps, ("x", "g", "n", "flag", "firm", "y"), strict=True):
        columns[name][row] = None

    formula = "y ~ center(log(x)) * g + I(n**2) + n:flag + C(flag)"
    expected = quantreg(formula, clean.drop(gaps), 0.6, weights="w", cluster="firm")
    for table in tables(columns):
        result = quantreg(formula, table, 0.6, weights="w", cluster="firm")
        assert result.notes[0] == "Dropped 6 rows with missing values."
        assert_allclose(result.tidy().iloc[:, 2:], expected.tidy().iloc[:, 2:], rtol=1e-6)
        assert list(result.terms) == list(expected.terms)
        for fitted in (expected, pickle.loads(pickle.dumps(result))):
            predicted = fitted.predict(table).to_numpy()
            assert np.isnan(predicted[gaps[:4]]).all()
            assert_allclose(np.delete(predicted, gaps), expected.fittedvalues, rtol=1e-6)
