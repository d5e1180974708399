"""What a penalised fit chooses for itself follows the noise, and not the signal or the units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model

import smoothjax as sj
from benchmarks.penalised_accuracy import Setting
from smoothjax.sklearn import HuberRegressor, QuantileRegressor, QuantileRegressorCV


def linear_program(X, y, level, strength):
    model = linear_model.QuantileRegressor(quantile=level, alpha=strength).fit(X, y)
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.parametrize(
    ("setting", "strength"),
    [
        (Setting(100, 100, 0.9, 100), 0.06),
        (Setting(100, 60, 0.02, 1e4), 0.01),
        (Setting(100, 60, 0.5, 1e3, used=33), 0.01),  # too many for the pilot
    ],
)
def test_the_bandwidth_follows_the_noise(setting, strength):
    X, y = setting.draw(0)
    model = QuantileRegressor(quantile=setting.level, alpha=strength).fit(X, y)
    assert model.bandwidth_ < 0.5
    assert_allclose(model.fit_.params, linear_program(X, y, setting.level, strength), atol=0.4)


@pytest.mark.parametrize(
    "penalty",
    [sj.FusedLasso(0.05), sj.GroupLasso(0.01, np.arange(160).reshape(-1, 10))],
    ids=["fused", "groups"],
)
def test_signal_that_no_lasso_could_find_is_not_taken_for_noise(penalty):
    X, y = Setting(80, 160, 0.8, 1e3, used=30).draw(0)
    found, exact = (sj.fit(X, y, sj.Quantile(0.8, h), penalty=penalty) for h in (None, 0))
    assert_allclose(exact.coef[:30], 1e3, atol=2)
    assert_allclose(found.params, exact.params, atol=0.1)


@pytest.mark.parametrize("used", [3, 40])
def test_hubers_threshold_follows_the_noise(used):
    X, y = Setting(100, 60, 0.5, 1e4, used=used).draw(0)
    assert 0.7 < HuberRegressor(penalty=sj.L1(0.02)).fit(X, y).scale_ < 3


@pytest.mark.parametrize(
    ("setting", "method"),
    [
        (Setting(30, 120, 0.9, 1e3), Setting.path),
        (Setting(30, 30, 0.02, 1e3, unequal=True), Setting.path),
        (Setting(30, 30, 0.5, 3, used=6), Setting.path),
        (Setting(60, 5, 0.1, 1e3), Setting.cross_validated),
    ],
)
def test_the_default_predicts_as_well_as_the_exact_fit(setting, method):
    assert setting.ratio(method, seeds=3 if method is Setting.path else 1) <= 1.05


@pytest.mark.parametrize(("signal", "dtype"), [(1e5, "f8"), (1e8, "f8"), (1e3, "f4")])
@pytest.mark.parametrize("loss", [sj.Quantile(0.5), sj.Absolute(0), sj.Huber()], ids=repr)
def test_a_strong_signal_is_not_taken_for_ties(loss, signal, dtype, rng):
    X = rng.normal(size=(2000, 2))
    y = 0.5 + X @ [signal, 0.5] + rng.normal(size=2000)
    fit = sj.fit(X.astype(dtype), y.astype(dtype), loss, penalty=sj.L1(1e-4))
    assert_allclose(fit.params, [0.5, signal, 0.5], rtol=0, atol=0.07)
    assert loss.exact or 0.05 < fit.loss.width < 1.5


def test_an_exact_fit_resolves_the_noise_beside_a_strong_signal_and_outliers(rng):
    X, noise = rng.normal(size=(200, 3)), rng.normal(size=200) + 1e12 * (np.arange(200) < 10)
    expected = linear_program(X, X @ [50, 0.2, 0] + np.minimum(noise, 100), 0.5, 0.02)
    fit = sj.fit(X, X @ [1e6 + 50, 0.2, 0] + noise, sj.Quantile(0.5, 0), penalty=sj.L1(0.02))
    assert_allclose(fit.params - [0, 1e6, 0, 0], expected, atol=5e-3)


@pytest.mark.parametrize("loss", [sj.Quantile(0.5), sj.Quantile(0.8, 0), sj.Huber()], ids=repr)
def test_the_size_of_an_outlier_does_not_decide_cross_validation(loss, rng):
    X = rng.normal(size=(200, 6))
    y = X[:, 0] + 2 * X[:, 1] + rng.normal(size=200)
    clean, *spoilt = (
        sj.cross_validate(X, np.r_[first, y[1:]], loss, strengths=12)
        for first in (y[0], 1e3, 1e200)
    )
    assert len({(result.best, result.best_1se) for result in spoilt}) == 1
    assert abs(spoilt[0].best_1se - clean.best_1se) <= 1
    assert_allclose(spoilt[0].fit.coef, [1, 2, 0, 0, 0, 0], atol=0.3)


def test_the_estimator_survives_outliers_in_every_fold(rng):
    X = rng.normal(size=(200, 4))
    y = X[:, 0] + rng.normal(size=200) - 1e3 * (rng.uniform(size=200) < 0.15)
    model = QuantileRegressorCV(alphas=12, rule="1se").fit(X, y)
    assert_allclose(model.coef_, [1, 0, 0, 0], atol=0.5)


@pytest.mark.parametrize(("kind", "loss"), [(sj.SCAD, sj.Quantile(0.5)), (sj.MCP, sj.Huber())])
def test_folded_penalties_find_the_oracle_in_any_units(kind, loss):
    X, y = Setting(200, 100, 0.5, 2).draw(0)
    oracle = np.r_[sj.fit(X[:, :3], y, loss).coef, np.zeros(97)]
    for unit in (0.01, 1e4):
        strengths = np.r_[0.4, 0.2, 0.13, 0.09] * (1 if loss.piecewise_linear else 2 * unit)
        result = sj.cross_validate(X, unit * y, loss, kind(1.0), 3, strengths=strengths)
        assert_allclose(result.fit_1se.coef / unit, oracle, atol=0.05)


def test_the_bends_are_in_the_scale_that_the_fit_reports():
    X, y = Setting(300, 30, 0.7, 1).draw(0)
    fit = sj.fit(X, 40 * y, sj.Quantile(0.7, 10.0), penalty=sj.MCP(0.05, 30))
    scale, used = fit.penalty.scale, fit.coef != 0
    assert scale == pytest.approx(40, rel=0.15)
    pull = (0.7 - stats.norm.cdf((fit.predict(X) - 40 * y) / 10)) @ X / 300
    slopes = np.maximum(0.05 - abs(fit.coef) / (30 * scale), 0) * np.sign(fit.coef)
    assert_allclose(pull[used], slopes[used], atol=1e-4)
    assert_allclose(fit.penalty(fit.coef), scale * sj.MCP(0.05, 30)(fit.coef / scale), rtol=1e-5)
    twice = sj.fit(X, 40 * y, sj.Absolute(10.0), penalty=sj.MCP(0.1, 30))
    median = sj.fit(X, 40 * y, sj.Quantile(0.5, 10.0), penalty=sj.MCP(0.05, 30, scale=scale))
    assert_allclose(twice.params, median.params, atol=0.01)


def test_least_squares_keeps_the_textbook_threshold():
    X, z = 2 * np.eye(4), np.array([0.5, 1.5, 2.5, 4])
    fit = sj.fit(X, 2 * z, sj.Squared(), penalty=sj.MCP(1.0, 3), intercept=False, tol=1e-9)
    assert_allclose(fit.coef, [0, 0.75, 2.25, 4], atol=1e-6)


def test_a_path_converges_where_its_residuals_are_far_wider_than_the_noise():
    setting = Setting(2000, 50, 0.02, 1e3, used=50)
    X, y = setting.draw(0)
    path = sj.fit_path(X, y, sj.Quantile(0.02), strengths=[0.0095, 0.0067])
    assert path.converged.all()
