"""What an array entry point makes of dates, masks and pandas' row labels."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import heavy_tailed

X, Y = heavy_tailed(200, 3)
FRAME, TARGET = pd.DataFrame(X, columns=list("abc")), pd.Series(Y)
FIT = sj.fit(FRAME, TARGET, sj.Huber())
DAYS = np.datetime64("2020-01-01") + np.arange(200).astype("m8[D]")
TIMES = {
    "numpy": DAYS,
    "with NaT": np.r_[np.datetime64("NaT", "D"), DAYS[1:]],
    "timedelta": DAYS - DAYS[0],
    "list": list(DAYS),
    "objects": np.array(list(DAYS), object),
    "dates": [datetime.date(2020, 1, 1)] * 200,
    "masked": np.ma.masked_array(DAYS),
    "pandas": pd.Series(DAYS),
    "index": pd.DatetimeIndex(DAYS),
    "zone": pd.Series(DAYS).dt.tz_localize("UTC"),
    "period": pd.Series(DAYS).dt.to_period("D"),
    "category": pd.Series(DAYS).astype("category"),
    "frame": pd.DataFrame({"t": DAYS, "x": Y}),
    "polars": pl.Series(DAYS),
    "polars frame": pl.DataFrame({"t": DAYS, "x": Y}),
    "polars duration": pl.DataFrame({"t": (DAYS - DAYS[0]).astype("m8[ms]"), "x": Y}),
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_times_are_refused_with_the_way_to_convert_them(times):
    calls = [
        lambda: sj.fit(times, Y, sj.Huber()),
        lambda: sj.fit(X, times, sj.Huber()),
        lambda: sj.fit(X, Y, sj.Huber(), weights=times),
        lambda: FIT.replace(columns=None).predict(times),
        lambda: sj.Chunks(lambda: [(times, Y)]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"dates or times.*timedelta64"):
            call()


def test_times_may_label_clusters():
    weeks = DAYS.astype("M8[W]")
    expected = sj.covariance(FIT, X, Y, clusters=weeks.astype(int))
    assert_allclose(sj.covariance(FIT, X, Y, clusters=weeks), expected)


def test_the_same_rows_in_another_order_are_refused():
    ordered, labels = FRAME.sort_values("a"), pd.Series(np.arange(200) // 5)[::-1]
    calls = [
        lambda: sj.fit(ordered, TARGET, sj.Huber()),
        lambda: sj.fit(ordered[:-1], TARGET[:-1], sj.Huber()),
        lambda: sj.fit(X, TARGET, sj.Huber(), weights=labels),
        lambda: sj.fit_path(ordered, TARGET, sj.Huber()),
        lambda: sj.cross_validate(ordered, TARGET, sj.Huber()),
        lambda: sj.covariance(FIT, FRAME, Y, clusters=labels),
        lambda: sj.bootstrap(0, FIT, FRAME, Y, clusters=labels),
        lambda: sj.Chunks(lambda: [(ordered, TARGET)]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="same row labels in different orders"):
            call()
    assert_allclose(sj.fit(ordered, TARGET.loc[ordered.index], sj.Huber()).params, FIT.params)


def test_rows_with_other_labels_are_paired_by_position():
    expected = sj.fit(X[:-1], Y[1:], sj.Huber()).params
    assert_allclose(sj.fit(FRAME[:-1], TARGET[1:], sj.Huber()).params, expected)


def test_predict_refuses_columns_in_another_order_in_any_table():
    shuffled = FRAME[["c", "a", "b"]]
    for held in (pl.DataFrame(shuffled.to_dict("list")), sj.Chunks(lambda: [(shuffled, Y)])):
        with pytest.raises(ValueError, match="but the fit had"):
            FIT.predict(held)


@pytest.mark.parametrize(
    "hold",
    [
        lambda X, mask: np.ma.masked_array(X, mask),
        lambda X, mask: list(np.ma.masked_array(X, mask)),
        lambda X, mask: pd.DataFrame(X, dtype="Float64").mask(mask),
        lambda X, mask: sj.Chunks(lambda: [(np.ma.masked_array(X, mask), Y)]),
    ],
    ids=["masked", "masked rows", "nullable", "chunks"],
)
def test_a_masked_entry_is_missing(hold):
    mask = np.zeros(X.shape, bool)
    mask[7, 1] = True
    held, used = hold(X, mask), ~mask.any(axis=1)
    with pytest.raises(ValueError, match="masked entry counts as NaN"):
        sj.fit(held, Y, sj.Huber())
    fit = sj.fit(held, Y, sj.Huber(), weights=used)
    assert_allclose(fit.params, sj.fit(X[used], Y[used], sj.Huber()).params, rtol=1e-6)
    assert (np.isnan(fit.predict(held)) == ~used).all()


def test_long_cluster_labels_stay_apart_beside_a_missing_one():
    codes, used = np.arange(200) % 40, np.arange(200) > 0
    ids = [None, *(10**16 + codes[1:]).tolist()]
    fit = sj.fit(X, Y, sj.Huber(), weights=used)
    expected = sj.covariance(fit, X, Y, weights=used, clusters=codes)
    masked = np.ma.masked_array(10**16 + codes, ~used)
    for labels in (pd.Series(ids, dtype="Int64"), pl.Series(ids), [np.nan, *ids[1:]], masked):
        assert_allclose(sj.covariance(fit, X, Y, weights=used, clusters=labels), expected)
        with pytest.raises(ValueError, match="none missing"):
            sj.covariance(FIT, X, Y, clusters=labels)
