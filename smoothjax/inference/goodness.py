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
    first = len(covariance) - X.shape[1]
    slopes, cross = covariance[first:, first:], covariance[:first, first:].sum(axis=0)
    blocks = (X[i : i + 4096] for i in range(0, max(X.shape[0], 1), 4096))
    squares = np.concatenate([(block * (block @ slopes)).sum(axis=1) for block in blocks])
    return np.maximum(covariance[:first, :first].sum() + 2 * (X @ cross) + squares, 0)
