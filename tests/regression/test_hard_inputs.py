"""Inputs of the kinds that break other tools."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from tests.oracles import DENSITIES, FOOD, INCOME, exact_quantile_fit

X, Y = heavy_tailed(200, 2)
LOSSES = pytest.mark.parametrize("loss", [sj.Quantile(0.8), sj.Huber()], ids=["quantile", "huber"])


def location(y, loss, **options):
    return sj.fit(np.empty((len(y), 0)), y, loss, **options).intercept


@LOSSES
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_fit_follows_units_and_offsets(loss, unit):
    fit = sj.fit(X, Y, loss)
    moved = X * [1e-5, 1e4] + [3, -1e6]
    other = sj.fit(moved, unit * (Y + 500), loss)
    assert_allclose(other.predict(moved) / unit - 500, fit.predict(X), atol=1e-7)
    assert_allclose(other.loss.width / unit, fit.loss.width, rtol=1e-6)


def test_a_huge_offset_keeps_the_slope_and_float32_admits_losing_it():
    k = np.arange(200.0)
    x, y = 2e12 + 1000 * k, 3 + 0.5 * k
    assert_allclose(sj.fit(x, y, sj.Quantile(0.5)).coef, 5e-4, rtol=1e-9)
    assert jax.jit(sj.fit)(x, y, sj.Quantile(0.5)).status == sj.Status.COLLINEAR


@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-9])
def test_nearly_parallel_columns_give_the_fitted_values_of_separate_ones(gap):
    parallel = np.column_stack([X[:, 0], X[:, 0] + gap * X[:, 1]])
    expected = sj.fit(X, Y, sj.Quantile(0.8, 0.3)).predict(X)
    found = sj.fit(parallel, Y, sj.Quantile(0.8, 0.3)).predict(parallel)
    assert_allclose(found, expected, atol=1e-8 + 1e-13 / gap)


def test_collinear_columns_are_named():
    days = pd.get_dummies(pd.Series(np.arange(200) % 7).map("day{}".format))
    with pytest.raises(ValueError, match=r"intercept: 'day6'\.$"):
        sj.fit(days.assign(x=X[:, 0]), Y, sj.Squared())
    for column in (np.full(200, 0.1), np.zeros(200), 0.3 * X[:, 0] + 7):
        with pytest.raises(ValueError, match=r"intercept: 1\.$"):
            sj.fit(np.column_stack([X[:, 0], column]), Y, sj.Quantile(0.8))


@LOSSES
@pytest.mark.parametrize("params", [(0, 0, 0), (7, 0, 0), (1, 2, -3)])
@pytest.mark.parametrize("outlier", [0, 1000])
def test_data_with_no_spread_give_their_line(loss, params, outlier):
    y = params[0] + X @ params[1:]
    y[5] += outlier
    fit = sj.fit(X, y, loss)
    assert_allclose(fit.params, params, atol=1e-8)
    assert fit.steps < 100


@pytest.mark.parametrize("kernel", DENSITIES)
def test_no_curvature_at_the_start(kernel):
    assert_allclose(location([50, 400, 9000], sj.Quantile(0.5, 1.0, kernel)), 400, atol=1e-3)


def test_a_flat_optimum_does_not_depend_on_row_order():
    found = [location(y, sj.Quantile(0.5)) for y in ([1, 2, 8, 9], [9, 1, 8, 2])]
    assert 2 <= found[0] <= 8
    assert_allclose(*found)


def test_sorted_rows_and_a_rare_dummy_give_the_fit_of_shuffled_rows(rng):
    x, y = heavy_tailed(50_000, 1)
    design = np.column_stack([x, np.arange(len(y)) < 5])
    y[:5] += 300
    fits = [
        sj.fit(design[i], y[i], sj.Quantile(0.7)) for i in (y.argsort(), rng.permutation(len(y)))
    ]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-7)
    assert_allclose(np.sort(y[:5] - fits[0].predict(design[:5]))[3], 0, atol=0.05)


@LOSSES
def test_a_gross_outlier_counts_as_a_large_one(loss):
    fits = [sj.fit(X, np.r_[size, Y[1:]], loss) for size in (1e5, 1e15)]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-6)


@LOSSES
def test_weights_have_no_scale_and_zero_deletes_a_row(loss, rng):
    weights = rng.exponential(size=200)
    expected = sj.fit(X[9:], Y[9:], loss, weights=weights[9:])
    spoilt, weights[:9] = np.where(np.arange(200) < 9, np.nan, 1), 0
    found = sj.fit(X * spoilt[:, None], Y * spoilt, loss, weights=1000 * weights)
    assert_allclose(found.params, expected.params, rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.Quantile(0), "strictly between"),
        (lambda: sj.Quantile(75), "0.75 for 75%"),
        (lambda: sj.Quantile(0.5, -1), "bandwidth must be"),
        (lambda: sj.Huber(0), "delta must be"),
        (lambda: sj.fit(X, Y, sj.Quantile(0.8), weights=X[:, 0]), "weights must be"),
        (lambda: sj.fit(X, Y, sj.Quantile(0.8), weights=0 * Y), "not all zero"),
        (lambda: sj.fit(X, Y, sj.Quantile(0.8), weights=np.arange(200) < 2), "fewer rows"),
        (lambda: sj.fit(X, np.r_[Y[:-1], np.inf], sj.Quantile(0.8)), "y is inf in row 199"),
        (lambda: sj.fit(X * [1, np.nan], Y, sj.Quantile(0.8)), "nan in row 0, column 1"),
        (lambda: sj.fit(X, np.ma.masked_less(Y, 0), sj.Quantile(0.8)), "y is nan"),
        (lambda: sj.fit(X[:2], Y[:2], sj.Squared()), "add a penalty"),
        (lambda: sj.fit(X[:0], Y[:0], sj.Squared()), "no rows"),
        (lambda: sj.fit(X, Y[1:], sj.Squared()), "X has 200 rows"),
        (lambda: sj.fit(["a"] * 200, Y, sj.Squared()), "Encode categories"),
        (lambda: sj.fit(X, Y, sj.Squared(), start=[0, 0]), "start has shape"),
    ],
)
def test_impossible_requests_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_ordinary_containers_give_the_result_of_a_float_array():
    x, y = INCOME.round(), FOOD.round()
    frozen = np.repeat(x, 2)[::2]
    frozen.flags.writeable = False
    expected = sj.fit(x[:, None], y, sj.Quantile(0.5)).params
    for pair in [
        (x.tolist(), y.tolist()),
        (x.astype(int), y.astype(np.int16)),
        (frozen, y[:, None]),
        (pd.DataFrame({"x": x}, dtype="Int64"), pd.Series(y)),
        (pl.DataFrame({"x": x}), pl.Series(y)),
    ]:
        assert_allclose(sj.fit(*pair, sj.Quantile(0.5)).params, expected, rtol=1e-12)


def test_predict_refuses_reordered_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="the fit had"):
        sj.fit(frame, Y, sj.Quantile(0.8)).predict(frame[["b", "a"]])


def test_compilations_do_not_pile_up(compilations):
    big_X, big_y = heavy_tailed(600, 3)
    for rows in range(100, 600):
        sj.fit(big_X[:rows], big_y[:rows], sj.Quantile(rows / 700))
    assert not compilations
    arrays = jax.device_put((X, Y))
    for rows in range(100, 600):
        sj.fit(*arrays, sj.Quantile(rows / 700, rows / 1000))
    assert 1 <= len(compilations) <= 3


def test_global_state_is_left_alone():
    program = """
import sys, jax, pytest
before = dict(jax.config.values)
import smoothjax as sj
assert not {"pandas", "sklearn", "formulaic", "matplotlib", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 1)  # raises if a device has started
before["jax_num_cpu_devices"] = 1
sj.fit([0.0, 1, 2], [0.0, 1, 3], sj.Squared())
with pytest.raises(ValueError):
    sj.fit([1.0, 1, 1], [0.0, 1, 3], sj.Squared())
assert jax.config.values == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_float32_with_no_residual_in_the_tails(rng):
    for rows in range(17_000, 23_000, 500):
        x, noise = rng.uniform(size=(2, rows)).astype(np.float32)
        assert_allclose(sj.fit(x, 1 + 2 * x + noise, sj.Quantile(0.9)).params, [1.9, 2], atol=0.03)


@LOSSES
@pytest.mark.parametrize("signal", [1e3, 3e4])
def test_float32_resolves_noise_far_below_the_signal(loss, signal):
    x, y = X.astype(np.float32), (signal * X.sum(axis=1) + Y).astype(np.float32)
    assert abs(sj.fit(x, y, loss).intercept - sj.fit(X, Y, loss).intercept) < 0.05


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_float32_weights_have_no_scale(unit):
    x, y = X.astype(np.float32), Y.astype(np.float32)
    plain, scaled = (sj.fit(x, y, sj.Huber(), weights=np.full(200, w)) for w in (1, unit))
    assert_allclose(scaled.params, plain.params, rtol=1e-4)


def test_a_level_far_out_in_a_skewed_tail():
    for rng in map(np.random.default_rng, range(8)):
        x = rng.normal(size=(20_000, 6))
        y = rng.lognormal(0, 2, 20_000) * (rng.uniform(size=20_000) < 0.3)
        share = np.mean(y < sj.fit(x, y, sj.Quantile(0.99)).predict(x))
        assert abs(share - 0.99) < 1e-3


@pytest.mark.parametrize("level", [0.5, 0.99])
def test_a_response_that_is_nearly_all_zeros(level):
    y = np.where(np.arange(200) < 193, 0, abs(Y))
    fit = sj.fit(X, y, sj.Quantile(level, 0))
    assert_allclose(fit.params, exact_quantile_fit(X, y, level), atol=1e-9)
    if level == 0.5:
        with pytest.warns(sj.InferenceWarning, match="tied"):
            assert not sj.covariance(fit, X, y).any()


def test_huber_finds_a_line_that_holds_just_over_half_of_the_rows():
    noise = np.where(np.arange(200) < 106, 0, (-1) ** np.arange(200) * (1 + abs(Y)))
    fit = sj.fit(X, 2 * X[:, 0] + noise, sj.Huber())
    assert_allclose(fit.params, [0, 2, 0], atol=1e-8)
    with pytest.warns(sj.InferenceWarning, match="tied"):
        assert_allclose(sj.covariance(fit, X, 2 * X[:, 0] + noise), 0, atol=1e-12)


def test_an_overshoot_past_all_rows_does_not_settle_the_bandwidth():
    for rng in map(np.random.default_rng, [771, 1356, 1543]):
        x = rng.standard_cauchy((1500, 6))
        y = x @ rng.normal(size=6) + rng.normal(size=1500)
        assert sj.fit(x, y, sj.Quantile(0.99)).intercept < 3  # the quantile is 2.33
