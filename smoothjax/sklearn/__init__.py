"""Estimators for scikit-learn's pipelines and searches."""

from smoothjax._extras import require_stats

require_stats("sklearn")

from smoothjax.sklearn.classifier import LinearSVC
from smoothjax.sklearn.regressors import HuberRegressor, QuantileRegressor, QuantileRegressorCV

__all__ = ["HuberRegressor", "LinearSVC", "QuantileRegressor", "QuantileRegressorCV"]
