"""Huber regression with the scale of R's MASS and of statsmodels: the median absolute residual."""

from statistics import NormalDist
from typing import Any

import numpy as np

from smoothjax.data.inputs import Inputs
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options

_NORMAL_MAD = NormalDist().inv_cdf(0.75)
# Of the log threshold, times the root of the rows: with more, each refit costs more and moves less.
_TOL = 1e-6
_MAX_REFITS = 100


def with_mad_threshold(fit: Fit, inputs: Inputs) -> Fit:
    """From a nearby Huber fit of host data, the one whose threshold is `cutoff` such scales.

    If most residuals are 0, that is the limit which an automatic threshold has reached already.
    """
    for _ in range(_MAX_REFITS):
        loss: Any = fit.loss
        residuals = abs(inputs.y - fit.predict(inputs.X))
        delta = loss.cutoff * _median(residuals, inputs.weights) / _NORMAL_MAD
        if delta == 0 or abs(np.log(delta / loss.delta)) < _TOL * np.sqrt(len(residuals)):
            break
        options = Options(start=fit.params)
        fit = fit_inputs(inputs, loss.with_width(delta), fit.has_intercept, options=options)
    return fit


def _median(values: Any, weights: Any) -> Any:
    if weights is None:
        return np.median(values)
    low, high = (
        np.quantile(x, 0.5, weights=weights, method="inverted_cdf") for x in (values, -values)
    )
    return (low - high) / 2
