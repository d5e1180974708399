import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, svm
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.problems import heavy_tailed
from smoothjax.sklearn import HuberRegressor, LinearSVC, QuantileRegressor, QuantileRegressorCV
from tests.oracles import exact_quantile_fit, with_ones

X, Y = heavy_tailed(200, 4)


@parametrize_with_checks(
    [QuantileRegressor(), HuberRegressor(), QuantileRegressorCV(alphas=5), LinearSVC()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("alpha", [0, 0.05])
def test_the_exact_regressor_solves_scikit_learns_problem(alpha, rng):
    weights, options = rng.exponential(size=200), {"quantile": 0.8, "alpha": alpha}
    expected = linear_model.QuantileRegressor(**options).fit(X, Y, weights)
    found = QuantileRegressor(**options, bandwidth=0).fit(X, Y, weights)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-5)


def test_the_exact_classifier_is_libsvms():
    expected = svm.SVC(kernel="linear", C=0.3, tol=1e-9).fit(X, Y > 1)
    assert_allclose(LinearSVC(C=0.3, bandwidth=0).fit(X, Y > 1).coef_, expected.coef_, atol=1e-4)


def test_all_dummies_of_a_sparse_encoding_get_the_fit_of_least_norm():
    groups = np.arange(200)[:, None] % 8
    model = make_pipeline(OneHotEncoder(), QuantileRegressor(quantile=0.3, bandwidth=0)).fit(
        groups, Y
    )
    dummies = np.eye(8)[groups[:, 0], 1:]
    assert_allclose(model.predict(groups), with_ones(dummies) @ exact_quantile_fit(dummies, Y, 0.3))
    assert_allclose(model[-1].coef_.sum(), 0, atol=1e-9)


def test_more_columns_than_rows_get_the_fit_of_least_norm():
    wide, y = heavy_tailed(15, 30)
    assert_allclose(
        QuantileRegressor().fit(wide, y).coef_,
        linear_model.LinearRegression().fit(wide, y).coef_,
        atol=1e-7,
    )


def test_a_parallel_search_over_a_pipeline_with_names():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), QuantileRegressor())
    search = GridSearchCV(pipeline, {"quantileregressor__alpha": [0.001, 10.0]}, cv=2, n_jobs=2)
    best = pickle.loads(pickle.dumps(search.fit(frame, Y).best_estimator_))
    assert best[-1].alpha == 0.001
    assert best[-1].feature_names_in_.tolist() == list("abcd")
    assert_allclose(best.predict(frame), search.predict(frame))


def test_new_levels_penalties_and_row_counts_compile_nothing(compilations):
    wide, y = heavy_tailed(250, 7)
    for i in range(500):
        QuantileRegressor(quantile=0.1 + i / 700, alpha=0.01 + i / 1e4).fit(
            wide[i % 99 :], y[i % 99 :]
        )
    assert not compilations


def test_weights_that_sum_to_one_count_every_row():
    plain, shares = (
        QuantileRegressor(quantile=0.9).fit(X, Y, w) for w in (None, np.full(200, 1 / 200))
    )
    assert_allclose(shares.predict(X), plain.predict(X))
