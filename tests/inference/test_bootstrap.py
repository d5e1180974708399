import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from tests.oracles import exact_quantile_fit

KEY = jax.random.key(0)


@pytest.mark.parametrize(("bandwidth", "method"), [(None, "refit"), (0, "refit"), (None, "score")])
def test_draws_spread_as_exact_refits_with_exponential_weights_do(bandwidth, method, rng):
    X, y = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    fit = sj.fit(X, y, sj.Quantile(0.7, bandwidth))
    draws = sj.bootstrap(KEY, fit, X, y, draws=400, method=method)
    expected = np.std(
        [exact_quantile_fit(X, y, 0.7, rng.exponential(size=3000)) for _ in range(100)], 0
    )
    assert_allclose(draws.std(axis=0).mean(), expected.mean(), rtol=0.12)
    assert_allclose(draws.mean(axis=0), fit.params, atol=0.01)
    assert_array_equal(sj.bootstrap(KEY, fit, X, y, draws=400, method=method), draws)


def test_clusters_share_multipliers_and_so_do_levels():
    X, y = heavy_tailed(100, 1)
    loss, thrice = sj.Expectile([0.5, 0.51]), (np.repeat(X, 3, axis=0), np.repeat(y, 3))
    by_row = sj.bootstrap(KEY, sj.fit(X, y, loss), X, y, draws=50)
    by_cluster = sj.bootstrap(
        KEY, sj.fit(*thrice, loss), *thrice, draws=50, clusters=np.arange(300) // 3
    )
    assert by_row.shape == (50, 2, 2)
    assert_allclose(by_cluster, by_row, atol=0.01)
    assert np.corrcoef(by_row[:, 0, 1], by_row[:, 1, 1])[0, 1] > 0.99


def test_intervals_of_each_kind_and_failed_draws(rng):
    draws, params = rng.normal(size=(40_000, 3, 1)), np.zeros((3, 1))
    for kind in ("percentile", "pivotal", "normal"):
        assert_allclose(sj.intervals(params, draws, kind=kind)[0, 0], [-1.96, 1.96], atol=0.04)
    band = stats.norm.ppf((1 + 0.95 ** (1 / 3)) / 2)
    assert_allclose(sj.intervals(params, draws, uniform=True)[..., 1], band, atol=0.04)
    draws[:7] = np.nan
    with pytest.warns(sj.InferenceWarning, match="7 of 40000"):
        assert np.isfinite(sj.intervals(params, draws)).all()


def test_what_one_row_decides_has_no_draws_and_spoils_no_other_interval():
    X, y = heavy_tailed(100, 1)
    X = np.column_stack([X, np.arange(100) == 0])
    fit = sj.fit(X, y, sj.Huber())
    with pytest.warns(sj.InferenceWarning, match=r"decide params\[2\]"):
        draws = sj.bootstrap(KEY, fit, X, y, draws=50)
    assert np.isnan(sj.intervals(fit.params, draws)).any(axis=1).tolist() == [False, False, True]
