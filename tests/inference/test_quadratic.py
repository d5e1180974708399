import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import smoothjax as sj
from tests.oracles import with_ones


def test_least_squares_is_its_own_approximation(rng):
    X, noise, beta = rng.normal(size=(50, 2)), rng.normal(size=50), rng.normal(size=3)
    approximation = sj.quadratic_approximation(X, noise, sj.Squared())
    moved = noise - with_ones(X) @ beta / 50**0.5
    assert_allclose(approximation(beta), (moved @ moved - noise @ noise) / 2)
    assert_allclose(approximation.minimizer, 50**0.5 * np.linalg.lstsq(with_ones(X), noise)[0])


def test_a_quantile_fit_is_near_the_minimiser_and_a_is_the_density(rng):
    rows, at = 100_000, stats.norm.ppf(0.7)
    X, noise = rng.normal(size=(rows, 1)), rng.normal(size=rows) - at
    approximation = sj.quadratic_approximation(X, noise, sj.Quantile(0.7))
    assert_allclose(approximation.curvature, stats.norm.pdf(at), rtol=0.04)
    assert_allclose(np.diag(approximation.covariance), 0.21 / stats.norm.pdf(at) ** 2, rtol=0.08)
    fit = sj.fit(X, noise, sj.Quantile(0.7))
    assert_allclose(rows**0.5 * fit.params, approximation.minimizer, atol=0.25)
