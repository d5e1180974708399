import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV

import smoothjax as sj
from benchmarks.problems import overlapping, sparse_model

X, Y = sparse_model(120, 200)


def test_the_path_and_its_scores_are_those_of_scikit_learn():
    result = sj.cross_validate(
        X, Y, sj.Squared(), folds=np.arange(120) // 24, strengths=20, tol=1e-7
    )
    expected = LassoCV(alphas=20, eps=0.01, tol=1e-10, max_iter=10**6).fit(X, Y)
    assert_allclose(result.strengths, expected.alphas_, rtol=2e-3)
    expected.set_params(alphas=result.strengths).fit(X, Y)
    assert_allclose(2 * result.fold_losses, expected.mse_path_.T, rtol=1e-3)
    assert_allclose(result.fit.coef, expected.coef_, atol=1e-5)
    assert result.strength_1se > result.strength
    assert (
        result.losses[result.best_1se] <= result.losses.min() + result.standard_errors[result.best]
    )
    plt.close(result.plot())


def test_the_grid_starts_where_everything_penalised_is_zero():
    penalty = sj.GroupLasso(1.0, overlapping(6, 40, 10))  # the last ten columns are free
    path = sj.fit_path(X, Y, sj.Quantile(0.7), penalty, 100)
    assert not path.coef[0, :190].any()
    assert path.coef[0, 190:].all()
    assert path.coef[1, :190].any()
    single = sj.fit(X, Y, sj.Quantile(0.7), penalty=path.strengths[40] * penalty)
    assert_allclose(path[40].predict(X), single.predict(X), atol=1e-3)


def test_the_pivotal_strength_is_the_simulated_one(rng):
    noise = (0.8 - (rng.uniform(size=(4000, 120)) < 0.8)) @ (X - X.mean(axis=0)) / 120
    expected = 1.1 * np.quantile(abs(noise).max(axis=1), 0.9)
    assert_allclose(sj.pivotal_strength(jax.random.key(0), X, 0.8), expected, rtol=0.03)


@pytest.mark.parametrize("folds", [1, 121, np.zeros(120), np.arange(7)])
def test_bad_folds_are_refused(folds):
    with pytest.raises(ValueError, match="folds"):
        sj.cross_validate(X, Y, sj.Squared(), folds=folds)


@pytest.mark.parametrize("penalty", [sj.SCAD(1.0), sj.MCP(1.0)])
def test_folded_paths_start_where_the_lasso_does(penalty):
    x, y = 30 * X[:, :20], 50 * Y
    folded, lasso = (sj.fit_path(x, y, sj.Quantile(0.5), p, 3) for p in (penalty, sj.L1(1.0)))
    assert not folded.coef[0].any()
    assert_allclose(folded.strengths, lasso.strengths, rtol=1e-3)


def test_the_grid_reaches_columns_in_small_units():
    x = X[:, :20] * np.r_[np.ones(19), 1e8]
    assert sj.fit_path(x, Y, sj.Quantile(0.5), strengths=3).coef[-1, :19:2].all()


@pytest.mark.parametrize("loss", [sj.Squared(), sj.Huber()], ids=["squared", "huber"])
@pytest.mark.parametrize("signal", [1e3, 1e6])
def test_the_grid_goes_on_until_a_strong_signal_is_no_longer_shrunk(loss, signal, rng):
    X = rng.normal(size=(200, 4))
    result = sj.cross_validate(X, signal * X.sum(axis=1) + rng.normal(size=200), loss, strengths=20)
    assert abs(result.fit.coef - signal).max() < 0.3
