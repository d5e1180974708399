import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import smoothjax as sj
from benchmarks.problems import location_scale, real_data, two_groups
from tests.oracles import exact_quantile_fit


@pytest.mark.parametrize(
    ("draw", "level", "limit"),
    [
        (lambda rng, q: location_scale(rng, "exponential", q, 1000), 0.05, 1.02),
        (lambda rng, q: location_scale(rng, "t(2)", q, 1000), 0.9, 1.02),
        (lambda rng, q: two_groups(rng, 100, q, 1000), 0.05, 1.1),
    ],
    ids=["exponential", "t2", "two groups"],
)
def test_the_default_is_as_accurate_as_the_exact_fit(draw, level, limit, rng):
    errors = []
    for _ in range(60):
        X, y, truth = draw(rng, level)
        fits = sj.fit(X, y, sj.Quantile(level)).params, exact_quantile_fit(X, y, level)
        errors.append((fits - truth) ** 2)
    smoothed, exact = np.mean(errors, axis=0)
    assert smoothed.sum() <= limit**2 * exact.sum()
    assert smoothed[0] <= 1.1**2 * exact[0]


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_splines_on_real_data_stay_within_half_an_error_of_the_exact_fit(level, rng):
    X, y = real_data("mcycle")
    draws = [exact_quantile_fit(X, y, level, rng.exponential(size=len(y))) for _ in range(100)]
    gap = sj.fit(X, y, sj.Quantile(level)).params - exact_quantile_fit(X, y, level)
    assert (abs(gap) < 0.5 * np.std(draws, axis=0)).all()


def test_the_huber_threshold_is_robust_standard_deviations(rng):
    x, noise = rng.normal(size=(2, 20_000))
    assert_allclose(sj.fit(x, x + 7 * noise, sj.Huber()).loss.delta, 1.345 * 7, rtol=0.04)
    noise[:5000] = 1e6
    assert sj.fit(x, x + 7 * noise, sj.Huber()).loss.delta < 3 * 1.345 * 7


@pytest.mark.parametrize("name", ["quantile", "huber"])
def test_an_automatic_width_solves_the_equation_in_the_manual(name, rng):
    X, y = rng.normal(size=(5000, 3)), rng.normal(size=5000)
    fit = sj.fit(X, y, sj.Quantile(0.5) if name == "quantile" else sj.Huber(), tol=1e-10)
    z = (y - fit.predict(X)) / (fit.bandwidth or fit.loss.delta / 1.345 / 3**0.5)
    w, ratio = np.exp(-(z**2) / 2), 4 / 5000
    share = (w.mean() - ratio * (w @ w) / w.sum()) / (1 - ratio)
    share *= np.exp(np.average(z, weights=w) ** 2 / 2)
    wanted = 1.1 * (2 * np.pi) ** 0.5 / 4 * ((4 + np.log(5000)) / 5000) ** 0.4
    assert_allclose(share, wanted if name == "quantile" else 0.5, rtol=1e-8)


def test_the_suggested_bandwidth_follows_its_formula_and_the_units(rng):
    residuals = rng.normal(size=50_000)
    rate = ((1 + np.log(50_000)) / 50_000) ** 0.4
    expected = 1.1 * 0.09 * rate / stats.norm.pdf(stats.norm.ppf(0.9))
    assert_allclose(sj.suggest_bandwidth(residuals, quantile=0.9), expected, rtol=0.1)
    moved = sj.suggest_bandwidth(1e4 * residuals + 3e4, quantile=0.9)
    assert_allclose(moved, 1e4 * sj.suggest_bandwidth(residuals, quantile=0.9), rtol=1e-3)


def test_suggestions_take_masks_axes_and_levels_and_stop_gradients(rng):
    residuals, levels = rng.normal(size=(300, 2)).astype("f4"), [0.2, 0.5]
    expected = [sj.suggest_bandwidth(residuals[50:, k], quantile=q) for k, q in enumerate(levels)]
    residuals[:50], where = np.nan, np.arange(300) >= 50
    suggest = jax.jit(lambda r: sj.suggest_bandwidth(r, quantile=levels, where=where))
    assert_allclose(suggest(residuals), [expected], rtol=1e-5)
    assert_allclose(sj.suggest_bandwidth(residuals[50:], axis=0)[0, 1], expected[1], rtol=1e-5)
    assert not jax.grad(lambda r: suggest(r).sum())(residuals).any()
    assert sj.suggest_bandwidth(jnp.ones(10)) == 0
