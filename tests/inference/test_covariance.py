import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from tests.oracles import ENGEL, FOOD, INCOME, with_ones

X, Y = heavy_tailed(400, 2)
CLUSTERS = np.arange(400) % 20


def errors(covariance):
    return np.sqrt(np.diagonal(covariance, axis1=-1, axis2=-2))


@pytest.mark.parametrize("kind", ["nid", "ker"])
def test_exact_fits_have_the_errors_of_quantreg(kind):
    fit = sj.fit(INCOME, FOOD, sj.Quantile([case["quantile"] for case in ENGEL["exact"]], 0))
    expected = [case[f"se_{kind}"] for case in ENGEL["exact"]]
    assert_allclose(errors(sj.covariance(fit, INCOME, FOOD, kind=kind)), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({}, {"cov_type": "HC3"}),
        ({"kind": "hc0"}, {"cov_type": "HC0"}),
        (
            {"kind": "hc0", "clusters": CLUSTERS},
            {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}},
        ),
        ({"kind": "hac", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    ],
    ids=["robust", "hc0", "cluster", "hac"],
)
def test_weighted_least_squares_matches_statsmodels_and_zero_deletes_a_row(options, theirs, rng):
    weights = rng.exponential(size=400)
    expected = sm.WLS(Y, with_ones(X), weights).fit(**theirs).cov_params()
    X0, y0, w0 = np.insert(X, 9, np.nan, 0), np.insert(Y, 9, np.nan), np.insert(weights, 9, 0)
    options = {k: np.insert(v, 9, 77) if k == "clusters" else v for k, v in options.items()}
    fit = sj.fit(X0, y0, sj.Squared(), weights=w0)
    assert_allclose(sj.covariance(fit, X0, y0, weights=w0, **options), expected, rtol=1e-7)


def test_the_iid_form_is_the_textbook_one(rng):
    found = sj.covariance(sj.fit(X, Y, sj.Squared()), X, Y, kind="iid")
    assert_allclose(found, sm.OLS(Y, with_ones(X)).fit().cov_params(), rtol=1e-7)
    x, y = rng.normal(size=(2, 50_000))
    joint = sj.covariance(sj.fit(x, y, sj.Quantile([0.25, 0.5])), x, y, kind="iid", joint=True)
    densities = stats.norm.pdf(stats.norm.ppf([0.25, 0.5]))
    between = np.array([[3 / 16, 1 / 8], [1 / 8, 1 / 4]]) / np.outer(densities, densities)
    assert_allclose(50_000 * joint, np.kron(between, np.eye(2)), atol=0.15)


def test_frequency_weights_are_repeated_rows(rng):
    counts = rng.integers(4, size=400)
    repeated = np.repeat(X, counts, axis=0), np.repeat(Y, counts)
    options = {"weights": counts, "weight_type": "frequency"}
    fit, expected = sj.fit(X, Y, sj.Quantile(0.7), **options), sj.fit(*repeated, sj.Quantile(0.7))
    assert_allclose(fit.params, expected.params, rtol=1e-8)
    assert_allclose(sj.covariance(fit, X, Y, **options), sj.covariance(expected, *repeated), 1e-6)


def test_cluster_labels_may_be_anything():
    fit = sj.fit(X, Y, sj.Squared())
    expected = sj.covariance(fit, X, Y, clusters=CLUSTERS)
    for labels in ([f"firm {c}" for c in CLUSTERS], 2**62 + CLUSTERS):
        assert_allclose(sj.covariance(fit, X, Y, clusters=labels), expected)
    traced = jax.jit(lambda c: sj.covariance(fit, X, Y, clusters=c))(7 * CLUSTERS)
    assert_allclose(traced, expected, rtol=1e-3)
    with pytest.raises(ValueError, match="none missing"):
        sj.covariance(fit, X, Y, clusters=np.where(CLUSTERS, CLUSTERS, np.nan))


@pytest.mark.parametrize("bandwidth", [None, 0])
def test_forgotten_weights_and_thin_tails_are_refused(bandwidth, rng):
    weighted = sj.fit(X, Y, sj.Quantile(0.5, bandwidth), weights=rng.uniform(1, 3, 400))
    with pytest.raises(ValueError, match="same X, y and weights"):
        sj.covariance(weighted, X, Y)
    with pytest.raises(ValueError, match="same X, y and weights"):
        sj.bootstrap(jax.random.key(0), weighted, X, Y)
    for rows, level in [(30, 0.01), (3, 0.5)]:
        thin = sj.fit(X[:rows], Y[:rows], sj.Quantile(level, bandwidth))
        with pytest.raises(ValueError, match="too few rows"):
            sj.covariance(thin, X[:rows], Y[:rows])


def test_classes_that_separate_in_one_group_have_no_errors():
    x = np.column_stack([X[:, 0], np.arange(400) < 9])
    labels = np.maximum(Y > 1, x[:, 1])
    with pytest.warns(sj.ConvergenceWarning, match="separate"):
        fit = sj.fit(x, labels, sj.Logistic())
    with pytest.raises(ValueError, match="no standard errors"):
        sj.covariance(fit, x, labels)
    with pytest.raises(ValueError, match="no standard errors"):
        sj.bootstrap(0, fit, x, labels)
