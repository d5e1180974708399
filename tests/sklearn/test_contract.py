"""What scikit-learn's users expect of an estimator, beyond its own checks."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from smoothjax.data.inputs import Inputs
from smoothjax.sklearn import HuberRegressor, LinearSVC, QuantileRegressor, QuantileRegressorCV

X, Y = heavy_tailed(60, 3)
GROUPS, ALPHAS = np.arange(60) % 7, [0.1, 0.01]
SPLITS = list(GroupKFold(3).split(X, Y, GROUPS))
ESTIMATORS = [QuantileRegressor(), QuantileRegressorCV(alphas=2), HuberRegressor(), LinearSVC()]


def has_the_folds_of_the_groups(model):
    expected = sj.cross_validate(X, Y, sj.Quantile(0.5), folds=SPLITS, strengths=ALPHAS)
    return np.allclose(model.cross_validation_.fold_losses, expected.fold_losses, rtol=1e-3)


def test_a_splitter_gets_the_rows_and_the_targets():
    class Checking(KFold):
        def split(self, rows, targets):
            assert_array_equal(rows, X)
            assert_array_equal(targets, Y)
            return iter(SPLITS)

    assert has_the_folds_of_the_groups(QuantileRegressorCV(alphas=ALPHAS, cv=Checking()).fit(X, Y))


@pytest.mark.parametrize("routing", [False, True])
def test_splits_come_from_groups_or_a_generator_inside_a_pipeline(routing):
    def last_step(cv, **metadata):
        pipeline = make_pipeline("passthrough", QuantileRegressorCV(alphas=ALPHAS, cv=cv))
        return pipeline.fit(X, Y, **metadata)[-1]

    name = "groups" if routing else "quantileregressorcv__groups"
    with sklearn.config_context(enable_metadata_routing=routing):
        assert has_the_folds_of_the_groups(last_step(GroupKFold(3), **{name: GROUPS}))
        assert has_the_folds_of_the_groups(last_step([list(a), list(b)] for a, b in SPLITS))


@pytest.mark.parametrize("inner", [GroupKFold(2), 2])
def test_nested_validation_routes_groups_and_weights(inner):
    with sklearn.config_context(enable_metadata_routing=True):
        model = QuantileRegressorCV(alphas=ALPHAS, cv=inner).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        params = {"groups": GROUPS, "sample_weight": 1 + GROUPS}
        scores = cross_validate(model, X, Y, cv=GroupKFold(2), params=params, error_score="raise")
    assert np.isfinite(scores["test_score"]).all()


def test_several_levels_are_scored_by_the_pinball_loss_that_they_explain():
    levels = np.array([0.2, 0.7])
    model = QuantileRegressor(quantile=levels)

    def pinball(predictions):
        residuals = Y[:, None] - predictions
        return (residuals * (levels - (residuals < 0))).mean(axis=0)

    null = pinball(np.quantile(Y, levels, method="inverted_cdf"))
    explained = 1 - pinball(model.fit(X, Y).predict(X)) / null
    assert_allclose(model.score(X, Y), explained.mean(), rtol=1e-6)
    assert GridSearchCV(model, {"alpha": [9, 0]}, cv=2).fit(X, Y).best_params_ == {"alpha": 0}


@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_masks_and_rows_in_different_orders_are_refused(model):
    frame, y = pd.DataFrame(X), pd.Series(1.0 * (Y > 1))
    shuffled, masked = y.sort_values(), np.ma.masked_greater(X, 1)
    model.fit(frame, y.set_axis(range(100, 160)))
    for call in (model.score, model.fit):
        with pytest.raises(
            ValueError, match="X and y have the same row labels in different orders"
        ):
            call(frame.sort_values(0), y)
        with pytest.raises(ValueError, match="y and sample_weight have the same row"):
            call(X, y, shuffled)
        with pytest.raises(ValueError, match="masked entries"):
            call(X, np.ma.masked_equal(y.to_numpy(), 1))
    with pytest.raises(ValueError, match="masked entries"):
        model.predict(masked)


@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_a_fit_warns_as_scikit_learn_does_and_leaves_the_filters_alone(model, monkeypatch):
    def solve(*args, **options):
        assert warnings.filters is filters  # which every thread shares
        return run(*args, **options)

    run, model = Inputs.run, sklearn.clone(model).set_params(max_iter=1)
    monkeypatch.setattr(Inputs, "run", solve)
    with pytest.warns(ConvergenceWarning, match="max_steps"):  # noqa: PT031
        filters = warnings.filters
        model.fit(X, Y > 1 if sklearn.base.is_classifier(model) else Y)
    monkeypatch.undo()
    with pytest.warns(sj.ConvergenceWarning) as caught:
        sj.fit(X, Y, sj.Huber(), max_steps=1)
    assert caught[0].category is sj.ConvergenceWarning
