"""Columns as users hold them give the fit of clean ones, or an error that names the cause."""

import datetime
import functools
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from smoothjax.formula import quantreg, rlm
from tests.oracles import with_ones

ols = functools.partial(rlm, delta=1e9)


def assert_least_squares(result, y, *columns):
    """On the rows where none of the columns is NaN."""
    table = np.column_stack([y, *columns]).astype(float)
    table = table[~np.isnan(table).any(axis=1)]
    X = with_ones(table[:, 1:] / abs(table[:, 1:]).max(axis=0))
    assert_allclose(result.fittedvalues, X @ np.linalg.lstsq(X, table[:, 0])[0], atol=1e-6)
    dropped = f"Dropped {len(y) - len(table)} rows with missing values."
    assert (dropped in result.notes) == (len(table) < len(y))


@pytest.mark.parametrize(
    "term", ["I(n**3)", "I(n * n * n)", "np.power(n, 3)", "cube(n)", "n:m:I(+n)", "I(n.abs()**3)"]
)
@pytest.mark.parametrize("dtype", ["int64", "int32", "Int64", "uint64"])
def test_integers_do_not_wrap_round(term, dtype, rng):
    def cube(values):
        return values**3

    n = rng.integers(9_000_000, size=200)
    data = pd.DataFrame({"n": n, "m": n}, dtype=dtype).assign(y=1e-18 * n.astype(float) ** 3)
    assert_allclose(ols(f"y ~ {term}", data).params.iloc[1], 1e-18)


def test_integers_stay_whole_where_code_needs_them(data):
    prices, start = np.sqrt(np.arange(25.0)), 1_700_000_000_000_000_000
    data = data.assign(t=start + data.index, day=pd.to_datetime(data.firm * 400, unit="D"))
    terms = "I(prices[firm]) + I(firm & 1) + I(t - start) + C(firm // 13) + I(day.dt.year**3)"
    result = ols(f"y ~ {terms} + I(firm.astype(str).str.len())", data)
    assert "C(firm // 13)[T.1]" in result.terms
    firm, years = data.firm, data.day.dt.year.astype(float)
    columns = prices[firm], firm % 2, data.index, firm > 12, years**3, firm > 9
    assert_least_squares(result, data.y, *columns)


HOLDERS = {
    "pandas": lambda columns: pd.DataFrame(columns).assign(id=pd.array(columns["id"], "Int64")),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "lists": dict,
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_long_ids_stay_apart_beside_a_missing_one(hold, rng):
    codes, y = np.arange(400) % 40, rng.normal(size=400)
    ids = [None, *(10**16 + codes[1:]).tolist()]
    data = hold({"id": ids, "y": y.tolist()})
    for cluster in ("id", data["id"], ids, np.ma.masked_array(10**16 + codes, np.arange(400) == 0)):
        assert ols("y ~ 1", data, cluster=cluster).clusters == 40
    result = ols("y ~ 0 + C(id)", data)
    assert result.terms[1] == "C(id)[10000000000000001]"
    assert_allclose(result.params, pd.Series(y[1:]).groupby(codes[1:]).mean(), atol=1e-9)
    assert_allclose(result.predict(data)[1:], result.fittedvalues)


def test_ids_that_have_lost_their_digits_are_refused(data):
    data["id"] = (10**16 + data.firm).mask(data.index == 0)
    for formula, cluster in (("y ~ C(id)", None), ("y ~ x", "id")):
        with pytest.raises(ValueError, match="Int64"):
            quantreg(formula, data, cluster=cluster)


BY_TERM = {
    "z.fillna(0) + z.isna()": lambda d: [d.z.fillna(0), d.z.isna()],
    "np.where(np.isnan(z), 0, z)": lambda d: [d.z.fillna(0)],
    "h.fillna('none')": lambda d: [d.h == "a", d.h == "b", d.h == "c"],
    "lag(y)": lambda d: [d.y.shift()],
    "center(lag(z, 2)) + x": lambda d: [d.z.shift(2), d.x],
    "I(y.groupby(g).shift())": lambda d: [d.y.groupby(d.g).shift()],
    "log(x - 0.2)": lambda d: [np.log((d.x - 0.2).where(d.x > 0.2))],
    "scale(np.sqrt(z - 2))": lambda d: [np.sqrt((d.z - 2).where(d.z > 2))],
    "I(z > 2)": lambda d: [(d.z > 2).where(d.z.notna())],
    "np.where(h == 'a', x, 0)": lambda d: [(d.x * (d.h == "a")).where(d.h.notna())],
    "h.isin(['a']) + z.between(1, 2)": lambda d: [
        (d.h == "a").where(d.h.notna()),
        (d.z <= 2).where(d.z.notna()),
    ],
    "h.str.startswith('a')": lambda d: [(d.h == "a").where(d.h.notna())],
    "bs(z, knots=[2], degree=0)": lambda d: [(d.z >= 2).where(d.z.notna())],
    "z.astype(int)": lambda d: [np.floor(d.z)],
    "h.map(lambda label: ord(label))": lambda d: [d.h.map({"a": 0, "b": 1, "c": 2})],
}


@pytest.mark.parametrize("terms", BY_TERM)
def test_a_row_is_dropped_only_where_a_term_is_missing(terms, data):
    data = data.assign(z=data.w.mask(data.firm < 2), h=data.g.mask(data.firm == 7))
    data.index //= 2  # repeated labels must not drop their rows together
    assert_least_squares(ols(f"y ~ {terms}", data), data.y, *BY_TERM[terms](data))


def test_a_vector_of_the_callers_loses_the_same_rows(data):
    vector, matrix, backwards = data.w.tolist(), data[["x", "firm"]].to_numpy(), data.x[::-1] ** 2
    data.loc[:4, "y"] = np.nan
    result = ols("y ~ vector + matrix + backwards", data)
    assert_least_squares(result, data.y, vector, matrix, backwards[::-1])


@pytest.mark.parametrize(
    ("spell", "odd"),
    [
        ("{:.2f}".format, "."),
        ("{:.0f}".format, "n/a"),
        (lambda value: value, "?"),
        ("{:,.1f}".format, "1,530.0"),
        (lambda value: f"{value:.1f}".replace(".", ","), "25,5"),
        ("${:.0f}".format, "$12"),
        ("{:.3f}".format, "0.125"),
    ],
)
def test_numbers_held_as_text_are_refused(spell, odd, data):
    data["pay"] = [odd, *(spell(1000.5 + 100 * firm) for firm in data.firm[1:])]
    for formula in ("y ~ pay", "pay ~ x", "y ~ log(pay)", "y ~ x:pay"):
        with pytest.raises(ValueError, match="pay holds numbers as text") as caught:
            quantreg(formula, data)
        assert repr(odd) in str(caught.value)
    assert len(ols("y ~ C(pay)", data[1:]).terms) == 25


def test_codes_held_as_text_are_categories(data):
    data["grade"] = (data.firm % 4).astype(str).replace("3", "3+")
    data["zip"] = data.firm.map("{:05}".format)
    counts = [len(ols(f"y ~ {term}", data).terms) for term in ("grade", "zip", "firm.astype(str)")]
    assert counts == [4, 25, 25]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("term", ["g", "C(g):x"])
def test_labels_that_look_alike_are_named(term, dtype, data):
    data["g"] = data.g.map({"a": "North", "b": "north ", "c": "South"}).astype(dtype)
    with pytest.warns(UserWarning, match="'North' and 'north '") as caught:
        quantreg(f"y ~ {term}", data)
    assert caught[0].filename == __file__


TIMES = {
    "datetime": lambda days: days,
    "date": lambda days: days.dt.date,
    "zone": lambda days: days.dt.tz_localize("Asia/Tokyo"),
    "period": lambda days: days.dt.to_period("D"),
    "timedelta": lambda days: days - days.min(),
}


@pytest.mark.parametrize("hold", TIMES.values(), ids=TIMES)
def test_times_are_refused_with_the_way_to_convert_them(hold, data):
    data["t"] = hold(pd.to_datetime(data.firm, unit="D"))
    for formula, weights in (("y ~ t", None), ("t ~ x", None), ("y ~ x", "t")):
        with pytest.raises(ValueError, match=r"dates or times.*Timedelta"):
            quantreg(formula, data, weights=weights)
    assert_allclose(ols("y ~ C(t)", data).params, ols("y ~ C(firm)", data).params)


def test_times_in_polars_are_converted_as_in_pandas(data):
    start = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    times = [None, *(start + datetime.timedelta(hours=7 * firm) for firm in data.firm[1:])]
    frame = pl.DataFrame({"y": data.y.to_numpy(), "t": times})
    frame = frame.with_columns(
        pl.col("t").dt.convert_time_zone("Asia/Tokyo"), d=pl.col("t").dt.date()
    )
    result = ols("y ~ I((t - t.min()) / pd.Timedelta(days=1)) + I(t.dt.hour)", frame)
    hours = 7 * data.firm.mask(data.index == 0)
    assert_least_squares(result, data.y, hours, (hours + 9) % 24)
    assert_allclose(result.predict(frame[1:3]), result.fittedvalues[:2])
    with pytest.raises(ValueError, match="dates or times"):
        quantreg("y ~ d", frame)


@pytest.mark.parametrize(
    ("number", "label", "terms"),
    [
        ("yield", "class", "log(`yield`) + C(`class`)"),
        ("lambda", "in", "log(Q('lambda')) + `in`"),
        ("log", "C", "log(log) + C(C)"),
        ("exp", "I", "I(log(exp)) + I"),
        ("a b", "a_b", "I(log(`a b`) + 0 * a_b.str.len()) + a_b"),
    ],
)
def test_a_column_may_have_any_name(number, label, terms, data):
    renamed = data.rename(columns={"w": number, "g": label})
    result = quantreg(f"y ~ {terms}", renamed)
    assert_allclose(result.params, quantreg("y ~ log(w) + g", data).params)
    assert_allclose(result.predict(renamed[:3]), result.fittedvalues[:3])
    assert all("reserved" not in term for term in result.terms)


@pytest.mark.parametrize("name", ["Intercept", 1, "class"])
def test_no_column_is_taken_for_the_intercept(name, data):
    expected = quantreg("y ~ x", data)
    for formula in ("y ~ .", f"y ~ `{name}`"):
        result = quantreg(formula, data[["y", "x"]].rename(columns={"x": name}))
        assert result.terms.is_unique
        assert_allclose(result.tidy().iloc[:, 2:], expected.tidy().iloc[:, 2:])


def test_a_variable_hides_no_transform(data):
    C, scale, log = 1.0, 2.0, "run.log"  # noqa: F841
    result = ols("y ~ C(g) + scale(x) + log(w * scale + C)", data)
    assert_least_squares(
        result, data.y, data.g == "b", data.g == "c", data.x, np.log(2 * data.w + 1)
    )


def test_the_dot_leaves_out_every_column_of_the_response(data):
    for response in ("scale(y)", "{(y - w).abs()}"):
        terms = quantreg(f"{response} ~ . - w", data[["y", "x", "w"]]).terms
        assert list(terms) == ["Intercept", "x"]


@pytest.mark.parametrize(("term", "rows"), [("id", 5000), ("C(half)", 30_000), ("a:b", 30_000)])
def test_an_id_is_refused_at_once(term, rows):
    number = np.arange(rows)
    data = pd.DataFrame({"y": 1.0, "id": [f"u{i}" for i in number], "half": number // 2})
    data = data.assign(a=pd.Categorical(number % 150), b=pd.Categorical(number // 200))
    start = time.process_time()
    with pytest.raises(ValueError, match="If it is an id, leave it out"):
        quantreg(f"y ~ {term}", data)
    assert time.process_time() - start < 1
