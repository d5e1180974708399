"""`quantreg` and `rlm`: fit a formula, and work out its standard errors."""

import warnings
from typing import Any

import numpy as np
from formulaic.utils.context import capture_context

from smoothjax._arrays import ArrayLike, require_choice
from smoothjax.data.inputs import Inputs
from smoothjax.formula.frames import Sample, sample
from smoothjax.formula.results import Model, Results
from smoothjax.inference.bootstrap import draws_of
from smoothjax.inference.cautions import InferenceWarning, level_cautions, term_cautions
from smoothjax.inference.covariance import KINDS, errors_of
from smoothjax.losses.base import BaseLoss
from smoothjax.losses.objects import Huber, Quantile
from smoothjax.regression.mad import with_mad_threshold
from smoothjax.regression.rank import RowSpace, independent_fit
from smoothjax.smoothing.kernels import KernelLike

_RESAMPLING = {"bootstrap": "refit", "score": "score"}


def quantreg(
    formula: str,
    data: Any,
    quantile: ArrayLike = 0.5,
    *,
    weights: Any = None,
    weight_type: str = "sampling",
    cluster: Any = None,
    bandwidth: ArrayLike | None = None,
    kernel: KernelLike = "gaussian",
    vcov: str = "robust",
    lags: int | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Results:
    """Quantile regression with standard errors.

    Rows with a missing value and columns that add nothing are dropped, and the summary says so.

    Parameters
    ----------
    formula
        Such as "log(wage) ~ education * C(region) + bs(age, df=4)", in formulaic's language.
    data
        A pandas or polars data frame, or a dict of columns.
    quantile
        A level, or a list of levels.
    weights, cluster
        A column's name, or one value for each row.
    weight_type
        "sampling", or "frequency" for weights that count repeated rows.
    bandwidth, kernel
        As in `smoothjax.Quantile`. A bandwidth of 0 gives the exact fit.
    vcov, lags
        A `kind` of `smoothjax.covariance`, or "bootstrap", or "score" for the score bootstrap.
    draws, seed
        For either bootstrap.

    Examples
    --------
    >>> x = np.linspace(0, 1, 5000)
    >>> data = {"x": x, "y": 3 * x + np.random.default_rng(0).normal(size=5000)}
    >>> print(quantreg("y ~ x", data).params.round().x)
    3.0
    """
    loss, rows = (
        Quantile(quantile, bandwidth, kernel),
        sample(formula, data, weights, cluster, capture_context(1) or {}),
    )
    if loss.shape and len(np.unique(quantile)) != loss.shape[0]:
        raise ValueError("quantile must list each level once.")
    return _analyse(rows, loss, weight_type, vcov, lags, draws, seed)


def rlm(
    formula: str,
    data: Any,
    *,
    delta: float | None = None,
    weights: Any = None,
    weight_type: str = "sampling",
    cluster: Any = None,
    vcov: str = "robust",
    lags: int | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Results:
    """Huber regression with standard errors.

    `delta` is the threshold, in the units of y. By default it is 1.345 times the scale of MASS and
    statsmodels, the median absolute residual over 0.6745. The rest is as in `quantreg`.

    Examples
    --------
    >>> y = np.r_[1e6, np.random.default_rng(0).normal(7, size=999)]
    >>> print(rlm("y ~ 1", {"y": y}).params.round().Intercept)
    7.0
    """
    rows = sample(formula, data, weights, cluster, capture_context(1) or {})
    return _analyse(rows, Huber(delta), weight_type, vcov, lags, draws, seed)


def _analyse(
    rows: Sample,
    loss: BaseLoss,
    weight_type: str,
    vcov: str,
    lags: int | None,
    draws: int,
    seed: int,
) -> Results:
    require_choice("vcov", vcov, (*KINDS, *_RESAMPLING))
    intercept, kind = rows.encoding.intercept, "robust" if vcov in _RESAMPLING else vcov
    names = np.array(rows.encoding.names, object)
    inputs = Inputs.of(rows.X, rows.y, rows.weights, weight_type, rows.clusters)._replace(
        columns=tuple(names)
    )
    fit, kept, null = independent_fit(inputs, loss, intercept)
    if not kept.all() and len(rows.y) <= fit.params.shape[-1]:
        raise ValueError(
            f"There are only {len(rows.y)} rows for {len(names) + intercept} coefficients."
        )
    inputs = inputs if kept.all() else inputs.only(kept)
    if isinstance(loss, Huber) and loss.delta is None:
        fit = with_mad_threshold(fit, inputs)
    errors = errors_of(fit, inputs, kind, lags)
    enough, tied = np.atleast_1d(errors.diagnosis.enough, errors.diagnosis.tied)

    notes = [
        *[f"Dropped {rows.missing:,} rows with missing values."] * bool(rows.missing),
        *[f"Dropped {rows.weightless:,} rows of weight 0."] * bool(rows.weightless),
        *[f"Dropped as collinear: {', '.join(names[~kept])}."] * (not kept.all()),
        *[fit.message] * (not np.all(fit.converged)),
    ]
    levels = np.atleast_1d(getattr(loss, "quantile", np.nan))
    for index, level in enumerate(levels):
        where = f"At level {level:g}: " if loss.shape else ""
        notes += [where + message for message in level_cautions(enough[index], tied[index])]
        if not enough[index]:
            warnings.warn(notes[-1], InferenceWarning, stacklevel=3)
    terms = ["Intercept"] * intercept + list(names[kept])
    notes += term_cautions(errors.lonely, terms, rows.clusters is not None)
    drawn = None
    if vcov in _RESAMPLING and enough.any():
        drawn, _ = draws_of(seed, fit, inputs, draws, _RESAMPLING[vcov])
        drawn = drawn.reshape(draws, len(levels), -1)
        failed = np.isnan(drawn[:, enough]).any(axis=(1, 2))
        notes += [f"Left out {failed.sum()} of {draws} draws that failed."] * bool(failed.any())
        drawn = drawn[~failed]
    row_space = None if null is None else RowSpace.of(rows.X, null)
    model = Model(rows, inputs, kept, row_space, vcov, lags)
    return Results(fit, model, errors, drawn, notes)
