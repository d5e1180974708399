"""`covariance` and `confidence_intervals`: sandwich standard errors for a fit."""

import functools
from typing import Any, NamedTuple

import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced, require_choice, require_level
from smoothjax._backend import DEVICE, Array, namespace
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.inference.carriers import Carriers, Freedom
from smoothjax.inference.cautions import require_solved, warn_about_levels, warn_about_terms
from smoothjax.inference.classic import (
    hall_sheather,
    observations,
    powell_hessian,
    quotient_hessian,
)
from smoothjax.inference.noise import AtQuantile, Clustered, Identical, Noise, Serial, Unequal
from smoothjax.inference.scores import Diagnosis, Examiner, FittedData, thinner_side
from smoothjax.losses.base import BaseLoss
from smoothjax.losses.objects import Quantile
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.levels import each_level
from smoothjax.regression.result import Fit
from smoothjax.status import SEPARATED, Status

KINDS = ("robust", "hc0", "iid", "hac", "nid", "ker")
_POOLING = ("iid", "nid", "ker")  # they borrow from other rows, so that even one row has an error
_FEWEST_CLUSTER_SLOTS = 64  # JAX rounds their number up, so that similar data share a program


class Errors(NamedTuple):
    covariance: Any
    """With numbers even for the `lonely` params, which some combinations of them need."""
    diagnosis: Diagnosis
    freedom: Freedom
    lonely: Any
    """Which params have no standard error."""


def covariance(
    fit: Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    kind: str = "robust",
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    joint: bool = False,
) -> Any:
    """The covariance of `fit.params`: H^-1 V H^-1, for the Hessian H and gradient variance V.

    Parameters
    ----------
    fit
        From `fit`, smoothed or exact.
    X, y, weights, weight_type
        As they were given to `fit`. Data that the fit does not solve raise `ValueError`, or give
        NaN under jit.
    kind
        "robust" allows noise that differs from row to row, and corrects for leverage as the
        jackknife does; "hc0" is the same uncorrected. "iid" takes all noise to be alike. "hac"
        allows correlation between rows that are near in order (Newey and West). For quantiles,
        "nid" and "ker" are the estimates of those names in R's quantreg.
    clusters
        A label of any type for each row; rows with one label may be correlated.
    lags
        For "hac". By default they are chosen from the data.
    joint
        For k levels, whether to include the covariances between them.

    Returns
    -------
    Shape (m, m) for m params. For k levels (k, m, m), or if `joint` (k m, k m), in the order of
    `fit.params.ravel()`. A coefficient that one or two rows decide, or one cluster, has NaN, with
    a warning. Use `confidence_intervals` for intervals: they widen where few rows or clusters
    carry a coefficient.

    Examples
    --------
    >>> y = np.random.default_rng(0).normal(size=10_000)
    >>> fit = sj.fit(np.empty((10_000, 0)), y, sj.Quantile(0.5))
    >>> print(np.sqrt(sj.covariance(fit, np.empty((10_000, 0)), y)).round(2))  # 1.25 / sqrt(n)
    [[0.01]]
    """
    inputs = Inputs.of(X, y, weights, weight_type, clusters)
    errors = _reported(fit, inputs, kind, lags, joint)
    return without(errors.covariance, errors.lonely)


def confidence_intervals(
    fit: Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    coverage: float = 0.95,
    kind: str = "robust",
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    clusters: ArrayLike | None = None,
    lags: int | None = None,
) -> Any:
    """Intervals for `fit.params`: the errors of `covariance` times a quantile of Student's t.

    Each coefficient has its own degrees of freedom, from the rows or clusters that carry it. The
    other arguments are those of `covariance`.

    Returns
    -------
    The shape of `fit.params` and one more axis, last, with the lower and the upper end.

    Examples
    --------
    >>> X, y = np.empty((5, 0)), [1.0, 2, 3, 4, 5]
    >>> print(sj.confidence_intervals(sj.fit(X, y, sj.Squared()), X, y, kind="iid").round(2))
    [[1.04 4.96]]
    """
    require_level("coverage", coverage)
    errors = _reported(fit, Inputs.of(X, y, weights, weight_type, clusters), kind, lags, False)
    xp, matrix = namespace(errors.covariance), errors.covariance
    with direct_call(None if is_traced(matrix) else matrix.dtype):
        critical = xp.student_quantile(errors.freedom.degrees(xp), (1 + coverage) / 2)
        half = critical * xp.sqrt(xp.diagonal(matrix, axis1=-2, axis2=-1))
        return xp.stack([fit.params - half, fit.params + half], axis=-1).astype(matrix.dtype)


def _reported(fit: Fit, inputs: Inputs, kind: str, lags: int | None, joint: bool) -> Errors:
    errors = errors_of(fit, inputs, kind, lags, joint)
    warn_about_levels(errors.diagnosis, stacklevel=4)
    warn_about_terms(errors.lonely, inputs.clusters is not None, stacklevel=4)
    return errors


def without(matrix: Any, unknown: Any) -> Any:
    """A covariance with NaN for the `unknown` params, at every level."""
    xp = matrix.__array_namespace__()
    unknown = xp.tile(unknown, matrix.shape[-1] // len(unknown))
    return xp.where(xp.broadcast_to(unknown[:, None] | unknown[None], matrix.shape), xp.nan, matrix)


def errors_of(
    fit: Fit, inputs: Inputs, kind: str, lags: int | None = None, joint: bool = False
) -> Errors:
    coarseness, noise = check_fit(fit, inputs), _noise(fit, inputs, kind, lags)
    nearby = _nearby_fits(fit, inputs) if kind == "nid" else None
    errors = inputs.run(
        _errors,
        fit.loss,
        fit.penalty,
        minimiser(fit),
        nearby,
        coarseness,
        intercept=fit.has_intercept,
        kind=kind,
        noise=noise,
        joint=bool(joint and fit.loss.shape),
    )
    require_solved(errors.diagnosis)
    return errors


def check_fit(fit: Fit, inputs: Inputs) -> float:
    """Refuse a fit of the wrong shape. Returns how much coarser its type is than the data's."""
    if fit.penalty is not None and (fit.loss.exact or not all(p.smooth for p in fit.penalty.parts)):
        raise ValueError(
            "A penalised fit has standard errors only with L2 and a smoothed loss. Other penalties "
            "select and shrink, so the estimate is neither normal nor centred on the truth. Refit "
            "the chosen columns, with no penalty, on other rows."
        )
    expected = (*fit.loss.shape, inputs.X.shape[1] + fit.has_intercept)
    if fit.params.shape != expected:
        raise ValueError(
            f"fit.params has shape {fit.params.shape}, but X calls for {expected}. Pass the X "
            "that was fitted; for a batch of fits, use vmap."
        )
    return max(float(np.finfo(fit.params.dtype).eps / np.finfo(inputs.dtype).eps), 1.0)


def minimiser(fit: Fit) -> Any:
    """The params. Where classes separate there are none: an error, or under jit NaN."""
    if fit.loss.attains_zero:
        return fit.params
    separated = fit.status == SEPARATED
    if is_traced(separated):
        return DEVICE.where(separated[..., None], np.nan, fit.params)
    if np.any(separated):
        raise ValueError(f"There are no standard errors. {Status.SEPARATED.message}")
    return fit.params


def _noise(fit: Fit, inputs: Inputs, kind: str, lags: int | None) -> Noise:
    require_choice("kind", kind, KINDS)
    plain = fit.loss.quantile_level is not None and fit.penalty is None
    if kind in ("nid", "ker") and not plain:
        raise ValueError(f"kind={kind!r} is for unpenalised quantile regression; use 'robust'.")
    if lags is not None and (kind != "hac" or not 0 <= lags < len(inputs.y)):
        raise ValueError(f"lags goes with kind='hac', and is from 0 to n - 1, but got {lags}.")
    if inputs.clusters is not None:
        if kind not in ("robust", "hc0"):
            raise ValueError(f"clusters go with kind='robust' or 'hc0', not {kind!r}.")
        return Clustered(kind == "robust", cluster_room(inputs))
    if kind in ("robust", "hc0"):
        return Unequal(kind == "robust")
    return Serial(lags) if kind == "hac" else Identical() if kind == "iid" else AtQuantile()


def cluster_room(inputs: Inputs) -> int:
    """At least the number of clusters; 0 if there are none."""
    if inputs.clusters is None:
        return 0
    count = len(inputs.y) if is_traced(inputs.clusters) else int(inputs.clusters.max()) + 1
    return count if inputs.on_host else max(_FEWEST_CLUSTER_SLOTS, 1 << (count - 1).bit_length())


def _nearby_fits(fit: Fit, inputs: Inputs) -> Any:
    """The params of exact fits a little below and above each level."""
    loss = Quantile(inputs.run(_nearby_levels, fit.loss), bandwidth=0)
    params = fit_inputs(inputs, loss, intercept=fit.has_intercept).params
    return params.reshape(*fit.loss.shape, 2, -1)


def _nearby_levels(data: Data, loss: BaseLoss) -> Array:
    xp = data.xp
    level = xp.broadcast_to(xp.asarray(loss.quantile_level, data.y.dtype), loss.shape)
    half = hall_sheather(xp, level, observations(data))
    return xp.stack([level - half, level + half], axis=-1).ravel()


class _Level(NamedTuple):
    bread: Array
    scores: Any
    jumps: Array


def _errors(
    data: Data,
    loss: BaseLoss,
    penalty: Penalty | None,
    coefficients: Array,
    nearby: Array | None,
    coarseness: float,
    *,
    intercept: bool,
    kind: str,
    noise: Noise,
    joint: bool,
) -> Errors:
    xp, loss = data.xp, loss.cast(data.xp, data.y.dtype)
    examiner = Examiner.of(
        FittedData.of(data, loss, penalty, intercept), loss, coarseness, kind == "iid"
    )
    between = functools.partial(_between, examiner.prepared.design, noise)

    def examine(single: BaseLoss, coefficients: Array, nearby: Any) -> Any:
        level, *rest = _level(examiner, kind, noise, single, coefficients, nearby)
        return level if joint else between(level, level), *rest

    found, diagnosis, most = each_level(examine, xp, loss, coefficients, nearby)
    if joint:
        blocks = xp.map(
            lambda a: xp.map(lambda b: between(a, b), found, 1, None), found, 1, "levels"
        )
        found = blocks.swapaxes(1, 2).reshape(coefficients.size, -1)
    freedom = _freedom(data, examiner, loss, most, kind, noise, penalty is not None)
    lonely = xp.zeros(coefficients.shape[-1], bool)
    if freedom.carriers is not None:
        lonely = xp.isnan(freedom.carriers.rows)
    return Errors(found, diagnosis, freedom, lonely)


def _level(
    examiner: Examiner, kind: str, noise: Noise, loss: BaseLoss, coefficients: Array, nearby: Any
) -> tuple[_Level, Diagnosis, Array]:
    """With the degrees of freedom that the noise allows."""
    prepared, design = examiner.prepared, examiner.prepared.design
    fit, rows = examiner.examine(loss, coefficients)
    if kind == "ker":
        fit = fit.with_hessian(powell_hessian(design, loss, fit.params))
    elif kind == "nid":
        fit = fit.with_hessian(quotient_hessian(prepared, loss, *nearby))
    scores, freedom = noise.scores(design, examiner.leverage, fit, rows)
    bread = fit.bread(design)
    jumps = design.changes(fit.jumps) * (bread != 0).any(axis=1, keepdims=True)  # unless held
    return _Level(bread, scores, jumps), fit.diagnosis, freedom


def _between(design: Any, noise: Noise, a: _Level, b: _Level) -> Array:
    sandwich = a.bread @ noise.between(design, a.scores, b.scores) @ b.bread.T
    xp = design.xp
    matrix = (sandwich + a.jumps @ b.jumps.T).astype(design.dtype)
    # Some variances are 0 but for rounding, as that of a cluster's own dummy is.
    own = xp.eye(len(matrix), dtype=bool) & (a.bread == b.bread).all()
    return xp.where(own, xp.maximum(matrix, 0), matrix)


def _freedom(
    data: Data,
    examiner: Examiner,
    loss: BaseLoss,
    most: Array,
    kind: str,
    noise: Noise,
    ridge: bool,
) -> Freedom:
    """For each level, there are no more degrees than `most`."""
    design, xp = examiner.prepared.design, data.xp
    most = xp.minimum(most, xp.maximum(observations(data) - (1 if ridge else design.size), 1))
    if ridge or kind in _POOLING:
        return Freedom(None, most, None)
    side = xp.broadcast_to(thinner_side(xp, loss), loss.shape).astype(design.dtype)
    room = noise.room if isinstance(noise, Clustered) else 0
    carriers = Carriers.of(design, examiner.leverage, side.min(), room)
    return Freedom(carriers, most, None if kind == "hc0" else side)
