"""How well a fitted line is known, and how much of y it explains."""

from typing import Any

import numpy as np


def _pinball(residuals: Any, level: float, weights: Any) -> Any:
    return np.average(residuals * (level - (residuals < 0)), weights=weights)


def pseudo_r_squared(y: Any, predictions: Any, level: float, weights: Any = None) -> float:
    """Koenker and Machado's: 1 minus the loss over that of the best constant."""
    constant = np.quantile(y, level, weights=weights, method="inverted_cdf")
    baseline = _pinball(y - constant, level, weights)
    return float(1 - _pinball(y - predictions, level, weights) / baseline) if baseline else np.nan


def fitted_variance(X: Any, covariance: Any) -> Any:
    """The variance of each row's fitted value. `covariance` may start with an intercept."""
    if len(covariance) == X.shape[1]:
        return np.maximum((X * (X @ covariance)).sum(axis=1), 0)
    slopes = (X * (X @ covariance[1:, 1:])).sum(axis=1)
    return np.maximum(covariance[0, 0] + 2 * (X @ covariance[0, 1:]) + slopes, 0)
