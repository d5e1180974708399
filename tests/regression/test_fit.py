import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from tests.oracles import ENGEL, FOOD, INCOME, exact_quantile_fit, with_ones


@pytest.mark.parametrize("case", ENGEL["smoothed"], ids=lambda c: f"{c['kernel']}-{c['quantile']}")
def test_smoothed_fits_match_conquer(case):
    fit = sj.fit(INCOME, FOOD, sj.Quantile(case["quantile"], case["bandwidth"], case["kernel"]))
    assert_allclose(fit.params, case["coef"], rtol=5e-7)
    assert fit.converged
    assert fit.bandwidth == case["bandwidth"]


SLOPES = {
    "quantile": (sj.Quantile(0.8, 0.3), lambda r: 0.8 - special.ndtr(-r / 0.3)),
    "absolute": (sj.Absolute(0.3, "logistic"), lambda r: np.tanh(r / 0.6)),
    "huber": (sj.Huber(0.7), lambda r: np.clip(r, -0.7, 0.7)),
    "expectile": (sj.Expectile(0.8), lambda r: r * np.where(r > 0, 0.8, 0.2)),
    "squared": (sj.Squared(), lambda r: r),
}


@pytest.mark.parametrize("name", SLOPES)
def test_weighted_fits_solve_their_equations(name, rng):
    (loss, slope), (X, y) = SLOPES[name], heavy_tailed(3000, 12)
    weights = rng.exponential(size=len(y))
    fit = sj.fit(X, y, loss, weights=weights)
    assert_allclose(weights * slope(y - fit.predict(X)) @ with_ones(X) / len(y), 0, atol=1e-7)


def test_logistic_matches_statsmodels_with_either_coding(rng):
    X = rng.normal(size=(200, 2))
    y = rng.uniform(size=200) < special.expit(X @ [1, -2] + 0.5)
    expected = sm.Logit(y, with_ones(X)).fit(disp=0).params
    for labels in (y, 2 * y - 1):
        assert_allclose(sj.fit(X, labels, sj.Logistic()).params, expected, rtol=1e-8)
    with pytest.raises(ValueError, match="labels"):
        sj.fit(X, y + 1, sj.Logistic())
    with pytest.warns(sj.ConvergenceWarning, match="separate"):
        sj.fit(X, X[:, 0] > 0, sj.Logistic())


def test_no_intercept():
    fit = sj.fit(INCOME, FOOD, sj.Squared(), intercept=False)
    assert_allclose(fit.params, [INCOME @ FOOD / (INCOME @ INCOME)])
    assert fit.intercept == 0
    assert_allclose(fit.predict([2.0]), 2 * fit.coef)


def test_a_tiny_bandwidth_reaches_the_linear_program():
    fit = sj.fit(INCOME, FOOD, sj.Quantile(0.25, 1e-6))
    assert_allclose(fit.params, exact_quantile_fit(INCOME, FOOD, 0.25), rtol=1e-7)


def test_the_default_tolerance_leaves_far_less_than_a_standard_error_in_few_passes():
    X, y = heavy_tailed(70_000, 40)
    fit = sj.fit(X, y, sj.Quantile(0.9))
    residuals = y - fit.predict(X)
    score = (special.ndtr(-residuals / fit.bandwidth) - 0.9) @ with_ones(X)
    assert abs(score).max() / np.sqrt(0.09 * len(y)) < 0.01
    assert fit.steps <= 10


def test_jit_and_vmap_give_the_direct_fit(x64):
    direct = sj.fit(INCOME, FOOD, sj.Quantile(0.9))
    batched = jax.jit(jax.vmap(lambda y, q: sj.fit(INCOME, y, sj.Quantile(q))))
    fits = batched(jnp.stack([FOOD, -FOOD, FOOD, FOOD * np.nan]), jnp.array([0.9, 0.1, 7, 0.5]))
    assert_allclose(fits.params[:2], [direct.params, -direct.params], rtol=1e-7)
    assert fits.status.tolist() == [0, 0, sj.Status.BAD_PARAMETER, sj.Status.NOT_FINITE]
    assert np.isnan(fits.params[2:]).all()


def test_types_follow_the_input():
    loss = sj.Quantile(0.5, 25)
    exact = sj.fit(INCOME, FOOD, loss)
    single = sj.fit(jnp.asarray(INCOME), jnp.asarray(FOOD), loss)
    assert (type(exact.params), exact.params.dtype) == (np.ndarray, np.float64)
    assert isinstance(single.params, jax.Array)
    assert single.params.dtype == single.predict(INCOME).dtype == np.float32
    assert_allclose(single.params, exact.params, rtol=1e-4)
    assert_allclose(jax.jit(lambda: sj.fit(INCOME, FOOD, loss).coef)(), exact.coef, rtol=1e-6)


@pytest.mark.parametrize("solver", [optax.adam(0.05), optax.sgd(0.3), optax.lbfgs()], ids="asl")
def test_any_optax_optimizer_reaches_the_same_fit(solver):
    fit = sj.fit(INCOME, FOOD, sj.Quantile(0.5, 25), solver=solver)
    assert_allclose(fit.params, ENGEL["smoothed"][1]["coef"], rtol=1e-5)


def test_a_start_saves_steps_and_running_out_of_them_warns():
    loss = sj.Quantile(0.9, 5.0)
    cold = sj.fit(INCOME, FOOD, loss)
    assert sj.fit(INCOME, FOOD, loss, start=cold.params).steps == 1
    assert_allclose(sj.fit(INCOME, FOOD, loss, start=[1e6, -50]).params, cold.params, rtol=1e-7)
    with pytest.warns(sj.ConvergenceWarning, match="max_steps"):
        assert not sj.fit(INCOME, FOOD, loss, max_steps=1).converged


def test_a_fit_survives_pickling():
    fit = sj.fit(INCOME, FOOD, sj.Quantile(0.5, 25))
    again = pickle.loads(pickle.dumps(fit))
    assert jax.tree.structure(again) == jax.tree.structure(fit)
    assert_allclose(again.predict(INCOME), fit.predict(INCOME))
