"""A prediction depends on the fit and on the new row, and on nothing else."""

import copy
import pickle
import subprocess
import sys
import threading
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smoothjax.formula import quantreg, rlm


@pytest.mark.parametrize("empty", [("a", 0), ("a", 1), ("c", 0), ("c", 1)])
@pytest.mark.parametrize("levels", [2, 45], ids=["dense", "sparse"])
def test_an_empty_cell_has_no_prediction(empty, levels, rng):
    cells = pd.MultiIndex.from_product([list("abc"), range(levels)], names=["g", "h"])
    rows = cells.drop(empty).repeat(8).to_frame(index=False)
    rows["y"] = rng.normal(size=len(rows))
    result = pickle.loads(pickle.dumps(rlm("y ~ g * C(h)", rows, delta=1e6)))
    found = result.predict(cells.to_frame(), interval=True)
    assert_allclose(found.fit, rows.groupby(["g", "h"]).y.mean().reindex(cells), atol=1e-6)
    assert found.loc[empty].isna().all()


@pytest.mark.parametrize("terms", ["start + w + end + one + firm", "one + start + w + end + firm"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_row_that_breaks_a_collinearity_has_no_prediction(offset, terms, data):
    def with_total(rows):
        return rows.assign(start=offset + 1000 * rows.x, end=offset + 1000 * rows.x + rows.w, one=1)

    result = quantreg(f"y ~ {terms}", with_total(data))
    new = with_total(data[:5].assign(x=[0, 1, 1, 1e4, 1], firm=[0, 1, 1, 1, 1e6]))
    new.loc[1, "end"] += 10
    new.loc[2, "one"] = 2
    expected = quantreg("y ~ start + w + firm", with_total(data)).predict(new)
    assert_allclose(result.predict(new), expected.mask(new.index.isin([1, 2])), rtol=1e-6)
    assert_allclose(result.predict(with_total(data)), result.fittedvalues)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_data(duplicate, data):
    result = quantreg("y ~ bs(x, df=4) + g", data, [0.3, 0.6])
    twin = duplicate(result)
    assert_array_equal(twin.resid, result.resid)
    assert_array_equal(twin.predict(data), result.predict())
    assert np.shares_memory(twin.fit.params, result.fit.params) == (duplicate is copy.copy)


def restored(result):
    return pickle.loads(pickle.dumps(result))


def test_variables_keep_their_values_from_the_fit(data):
    results, knots = [], [0.5, 1.2]
    for k in (2, 3):
        settings = types.SimpleNamespace(shift=k, lock=threading.Lock())

        def bend(values):
            return np.abs(values - k)  # noqa: B023

        formula = "y ~ I(w**k) + bend(w) + bs(x, knots=knots) + log(firm + settings.shift)"
        results.append(quantreg(formula, data))
    k, knots[0], settings.shift = 7, 0.1, 9
    for result in results:
        for held in (result, restored(result)):
            assert_allclose(held.predict(data.assign(k=5.0)[:7]), result.fittedvalues[:7])
    by_hand = "y ~ I(w**2) + abs(w - 2) + bs(x, knots=[0.5, 1.2]) + log(firm + 2)"
    assert_allclose(results[0].params, quantreg(by_hand, data).params)


def test_a_function_that_cannot_be_pickled_still_predicts(data):
    lock = threading.Lock()

    def guarded(values):
        with lock:
            return values**2

    result = quantreg("y ~ guarded(x)", data)
    assert_allclose(result.predict(data[:3]), result.fittedvalues[:3])


def test_a_missing_column_is_not_taken_from_the_caller(data):
    x, z = data.x[:3], data.w.to_numpy()  # noqa: F841
    result = quantreg("y ~ x + log(z)", data)
    with pytest.raises(ValueError, match=r"need the columns \['x'\]"):
        result.predict({"z": z[:3]})
    with pytest.raises(ValueError, match=r"need the columns \['z'\]"):
        result.predict(data)
    assert_allclose(result.predict({"x": data.x[:3], "z": z[:3]}), result.fittedvalues[:3])
    assert z[0].tobytes() not in pickle.dumps(result)


def test_a_pickle_predicts_in_a_process_with_no_pyarrow_and_none_of_its_variables(data, tmp_path):
    knots, half = [0.5, 1.2], lambda values: values / 2  # noqa: F841
    data = data.astype({"g": "string"})
    result = quantreg("y ~ bs(x, knots=knots) + half(w) + g", data, [0.3, 0.6])
    stored = pickle.dumps((result, data[:3].to_dict("list"), result.predict()[:3].to_numpy()))
    (tmp_path / "result").write_bytes(stored)
    assert b"pyarrow.lib" not in stored
    program = (
        "import sys, pickle; sys.modules['pyarrow'] = None;"
        "result, rows, fitted = pickle.load(open(sys.argv[1], 'rb'));"
        "assert abs(result.predict(rows).to_numpy() - fitted).max() < 1e-12"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "result"], check=True)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I((x - np.mean(x)) / np.std(x))",
        "{(x - x.iloc[0]).abs()}",
        "I(firm > firm.median())",
        "I(firm / max(firm))",
        "gappy.fillna(gappy.median())",
        "C(np.digitize(x, np.quantile(x, [0.3, 0.6])))",
        "g.map(w.groupby(g).mean())",
        "scale(log(x)) + poly(gappy, 2) + cr(w, df=3) + center(`a b`):I(`a b` * center(`a b`))",
        "hashed(g, levels=2)",
    ],
)
def test_a_term_keeps_what_it_learnt_from_the_fit(term, data):
    a_b = 1  # noqa: F841
    data = data.assign(gappy=data.firm.mask(data.index % 9 == 1), **{"a b": data.w**4})
    data.loc[5, "y"] = np.nan
    result = quantreg(f"y ~ {term}", data)
    for rows in ([0, 1], [3], slice(6, None)):
        expected = result.fittedvalues.reindex(data.index).iloc[rows]
        assert_allclose(restored(result).predict(data.iloc[rows]), expected)


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "{g.astype('category').cat.codes}",
        "zscore(x)",
        "pd.qcut(x, 3)",
        "x.cumsum()",
        "{x.groupby(g).transform('max')}",
    ],
)
def test_a_term_that_cannot_keep_it_predicts_only_the_rows_of_the_fit(term, data):
    def zscore(values):
        return (values - values.mean()) / values.std()

    result = restored(quantreg(f"y ~ {term}", data))
    assert_allclose(result.predict(data), quantreg(f"y ~ {term}", data).fittedvalues)
    with pytest.raises(ValueError, match="center"):
        result.predict(data[:40])


def test_a_lag_is_taken_within_the_new_rows(data):
    result = quantreg("y ~ lag(y) + x.diff()", data)
    assert_allclose(result.predict(data[10:14]), [np.nan, *result.fittedvalues.loc[11:13]])
    assert result.predict(data[:1]).isna().all()
    assert result.predict(data[:0]).empty


def test_new_columns_take_the_order_of_levels_and_the_unit_of_time_of_the_fit(data):
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.firm, "D")
    ordered = pd.CategoricalDtype(["c", "a", "b"], ordered=True)
    fitted = data.assign(t=times.dt.as_unit("s"), g=data.g.astype(ordered))
    result = quantreg("y ~ I(g > 'a') + I(g.cat.codes) + t.astype('int64')", fitted)
    new = data.assign(t=times.dt.as_unit("ns"))[:9]
    assert_allclose(result.predict(new), result.fittedvalues[:9])


def test_an_unknown_level_is_refused_without_touching_the_warning_filters(data, monkeypatch):
    """They belong to the process, so a change that is undone later still races other threads."""
    seen, filters = [], warnings.filters
    monkeypatch.setattr(np, "spy", lambda x: seen.append(warnings.filters) or x, raising=False)
    result = quantreg("y ~ np.spy(x) + g", data)
    with pytest.raises(ValueError, match="'north'"):
        result.predict(data.assign(g="north"))
    with pytest.raises(ValueError, match="'c'"):
        quantreg("y ~ C(g, levels=['b', 'a'])", data)
    assert {id(found) for found in seen} == {id(filters)}
