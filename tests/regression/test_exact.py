import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import smoothjax as sj
from benchmarks.problems import counts, heavy_tailed
from tests.oracles import ENGEL, FOOD, INCOME, exact_quantile_fit, pinball, with_ones


def test_exact_fits_match_quantreg():
    fit = sj.fit(INCOME, FOOD, sj.Quantile([case["quantile"] for case in ENGEL["exact"]], 0))
    assert_allclose(fit.params, [case["coef"] for case in ENGEL["exact"]], rtol=1e-10)
    assert (fit.gap < 1e-10).all()
    assert not fit.bandwidth.any()
    assert_allclose(sj.fit(INCOME, FOOD, sj.Absolute(0)).params, fit.params[2])


@pytest.mark.parametrize("sizes", [(4, 5, 9, 40, 250), (2100, 4000)], ids=["all rows", "doubtful"])
@given(
    seed=st.integers(0, 10**6),
    level=st.sampled_from([0.01, 0.25, 0.5, 0.99]),
    ties=st.booleans(),
    dummies=st.booleans(),
    weighted=st.booleans(),
)
def test_the_objective_is_that_of_the_linear_program(sizes, seed, level, ties, dummies, weighted):
    rng = np.random.default_rng(seed)
    rows = rng.choice(sizes)
    X = rng.normal(size=(rows, 3))
    if dummies:
        X = np.eye(4)[np.r_[0:4, rng.choice(4, rows - 4, p=[0.6, 0.3, 0.097, 0.003])], 1:]
    y = X.sum(axis=1) + rng.standard_t(2, rows)
    y, weights = y.round() if ties else y, rng.lognormal(0, 2 * weighted, rows)
    fit = sj.fit(X, y, sj.Quantile(level, 0), weights=weights)
    best = pinball(X, y, exact_quantile_fit(X, y, level, weights), level, weights)
    assert pinball(X, y, fit.params, level, weights) <= best * (1 + 1e-9) + 1e-14


def test_sorted_rows_with_a_rare_dummy_among_a_million(rng):
    y = np.sort(rng.standard_t(2, 1_000_006))
    rare = np.isin(np.arange(len(y)), [10, 300_000, 500_000, 700_000, 999_999])
    fit = sj.fit(rare, y, sj.Quantile(0.7, 0))
    expected = [np.quantile(y[part], 0.7, method="inverted_cdf") for part in (~rare, rare)]
    assert_allclose(fit.predict([0, 1]), expected, rtol=1e-12)


def test_small_hard_cases():
    def median(y, **options):
        return sj.fit(np.empty((len(y), 0)), y, sj.Quantile(0.5, 0), **options).intercept

    assert median([1, 2, 10], weights=[1, 1, 5]) == 10
    assert median([7, 7, 7]) == 7
    assert median([1, 2, 1e15]) == 2
    assert 2 <= median([1, 2, 8, 9]) <= 8
    assert_allclose(median([1, 2, 8, 9]), median([9, 1, 8, 2]))


@pytest.mark.parametrize("fit", [sj.fit, jax.jit(sj.fit)], ids=["direct", "jit"])
def test_a_mass_point_gives_its_value_by_default(fit, rng):
    X = rng.normal(size=(3000, 3))
    y = np.where(rng.uniform(size=3000) < 0.35, 0, rng.lognormal(X[:, 0]))
    found = fit(X, y, sj.Quantile(0.2))
    assert found.converged
    assert_array_equal(found.params, 0)


@pytest.mark.parametrize("level", [0.05, 0.5])
def test_counts_are_not_biased_by_smoothing(level):
    X, y = counts(3001, 4)
    expected = exact_quantile_fit(X, y, level).round(9)
    assert_array_equal(sj.fit(X, y, sj.Quantile(level)).params, expected)


def test_exact_fits_work_under_vmap_in_float32():
    X, y = heavy_tailed(3000, 3)
    fits = jax.vmap(lambda y: sj.fit(X, y, sj.Quantile(0.8, 0)))(np.stack([y, np.nan * y]))
    assert fits.status.tolist() == [0, sj.Status.NOT_FINITE]
    assert_allclose(fits.params[0], exact_quantile_fit(X, y, 0.8), atol=2e-3)


def test_the_exact_hinge_matches_its_linear_program(rng):
    X = rng.normal(size=(200, 3))
    labels = np.sign(X.sum(axis=1) + rng.normal(size=200))
    Z = labels[:, None] * with_ones(X)
    best = -optimize.linprog(-np.ones(200), A_eq=Z.T, b_eq=np.zeros(4), bounds=(0, 1)).fun
    fit = sj.fit(X, labels, sj.Hinge(0))
    assert_allclose(np.maximum(1 - Z @ fit.params, 0).sum(), best, rtol=1e-10)
