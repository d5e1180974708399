"""`covariance`: sandwich standard errors for a fit."""

from typing import Any

import numpy as np

from smoothjax._arrays import ArrayLike, is_traced, require_choice
from smoothjax._backend import Array
from smoothjax.data.inputs import Inputs
from smoothjax.data.placement import on_host
from smoothjax.data.rows import Data
from smoothjax.design.base import as_shares
from smoothjax.inference.cautions import is_lonely, require_solved, rows_per_coefficient, warn_about
from smoothjax.inference.density import hall_sheather, powell_hessian, quotient_hessian
from smoothjax.inference.noise import Noise
from smoothjax.inference.scores import Diagnosis, Influence, as_fitted, influence
from smoothjax.losses.base import BaseLoss
from smoothjax.losses.objects import Quantile
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.levels import each_level
from smoothjax.regression.result import Fit

KINDS = ("robust", "iid", "hac", "nid", "ker")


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
        "robust" allows noise that differs from row to row, and "iid" does not. "hac" also allows
        correlation between rows that are near in order (Newey and West). For quantiles, "nid" and
        "ker" are the estimates of those names in R's quantreg.
    clusters
        A label of any type for each row; rows with one label may be correlated. With G clusters,
        use Student's t with G - 1 degrees of freedom.
    lags
        For "hac". By default 4 (n / 100)^(2/9), rounded down.
    joint
        For k levels, whether to include the covariances between them.

    Returns
    -------
    Shape (m, m) for m params. For k levels (k, m, m), or if `joint` (k m, k m), in the order of
    `fit.params.ravel()`. A coefficient that one or two rows decide has NaN, with a warning.

    Examples
    --------
    >>> y = np.random.default_rng(0).normal(size=10_000)
    >>> fit = sj.fit(np.empty((10_000, 0)), y, sj.Quantile(0.5))
    >>> print(np.sqrt(sj.covariance(fit, np.empty((10_000, 0)), y)).round(2))  # 1.25 / sqrt(n)
    [[0.01]]
    """
    inputs = Inputs.of(X, y, weights, weight_type, clusters)
    matrix, diagnosis, rows = diagnosed_covariance(fit, inputs, kind, lags, joint)
    warn_about(diagnosis, rows)
    return without(matrix, is_lonely(rows))


def without(matrix: Any, unknown: Any) -> Any:
    """A covariance with NaN for the `unknown` params, at every level."""
    xp = matrix.__array_namespace__()
    unknown = xp.tile(unknown, matrix.shape[-1] // len(unknown))
    return xp.where(xp.broadcast_to(unknown[:, None] | unknown[None], matrix.shape), xp.nan, matrix)


def diagnosed_covariance(
    fit: Fit, inputs: Inputs, kind: str, lags: int | None = None, joint: bool = False
) -> tuple[Any, Diagnosis, Any]:
    """Also each coefficient's `rows_per_coefficient`."""
    coarseness, noise = check_fit(fit, inputs), _noise(fit, inputs, kind, lags)
    nearby = _nearby_fits(fit, inputs) if kind == "nid" else None
    options: Any = {
        "intercept": fit.has_intercept,
        "noise": noise,
        "joint": bool(joint and fit.loss.shape),
    }
    matrix, diagnosis, rows = inputs.run(
        _covariance, fit.loss, fit.penalty, fit.params, nearby, coarseness, **options
    )
    require_solved(diagnosis)
    return matrix, diagnosis, rows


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


def _noise(fit: Fit, inputs: Inputs, kind: str, lags: int | None) -> Noise:
    require_choice("kind", kind, KINDS)
    plain = fit.loss.quantile_level is not None and fit.penalty is None
    if kind in ("nid", "ker") and not plain:
        raise ValueError(f"kind={kind!r} is for unpenalised quantile regression; use 'robust'.")
    if lags is not None and (kind != "hac" or not 0 <= lags < len(inputs.y)):
        raise ValueError(f"lags goes with kind='hac', and is from 0 to n - 1, but got {lags}.")
    if inputs.clusters is not None:
        if kind != "robust":
            raise ValueError(f"clusters go with kind='robust', not {kind!r}.")
        count = len(inputs.y) if is_traced(inputs.clusters) else int(inputs.clusters.max()) + 1
        return Noise(kind, clusters=max(64, 1 << (count - 1).bit_length()))
    if kind == "hac" and lags is None:
        known = inputs.weights is not None and not is_traced(inputs.weights)
        lags = int(
            4
            * ((np.count_nonzero(on_host(inputs.weights)) if known else len(inputs.y)) / 100)
            ** (2 / 9)
        )
    return Noise(kind, lags or 0)


def _nearby_fits(fit: Fit, inputs: Inputs) -> Any:
    """The params of exact fits a little below and above each level."""
    loss = Quantile(inputs.run(_nearby_levels, fit.loss), bandwidth=0)
    params = fit_inputs(inputs, loss, intercept=fit.has_intercept).params
    return params.reshape(*fit.loss.shape, 2, -1)


def _nearby_levels(data: Data, loss: BaseLoss) -> Array:
    xp = data.xp
    level = xp.broadcast_to(xp.asarray(loss.quantile_level, data.y.dtype), loss.shape)
    half = hall_sheather(xp, level, as_shares(data)[2])
    return xp.stack([level - half, level + half], axis=-1).ravel()


def _covariance(
    data: Data,
    loss: BaseLoss,
    penalty: Penalty | None,
    coefficients: Array,
    nearby: Array | None,
    coarseness: float,
    *,
    intercept: bool,
    noise: Noise,
    joint: bool,
) -> tuple[Array, Diagnosis, Array]:
    xp, (prepared, ridge) = data.xp, as_fitted(data, loss, penalty, intercept)
    design = prepared.design

    def examine(single: BaseLoss, coefficients: Array, nearby: Any) -> Influence:
        fit = influence(prepared, ridge, single, coefficients, coarseness, noise.kind == "iid")
        if noise.kind == "ker":
            hessian = powell_hessian(design, single, fit.params)
        elif noise.kind == "nid":
            hessian = quotient_hessian(prepared, single, *nearby)
        else:
            return fit
        return fit._replace(
            inverse_hessian=xp.inverse(hessian), inflation=xp.ones_like(fit.inflation)
        )

    def between(a: Influence, b: Influence) -> Array:
        left = a.bread(prepared)
        matrix = left @ noise.between(design, a, b) @ (left if a is b else b.bread(prepared)).T
        # With a dummy for each cluster, some variances are 0 but for rounding.
        own = xp.eye(len(matrix), dtype=bool) & (a.params == b.params).all()
        return xp.where(own, xp.maximum(matrix, 0), matrix).astype(design.dtype)

    fits = each_level(examine, xp, loss.cast(xp, design.dtype), coefficients, nearby)
    if not loss.shape:
        matrix = between(fits, fits)
    elif not joint:
        matrix = xp.map(lambda a: between(a, a), fits, 1, "levels")
    else:
        blocks = xp.map(lambda a: xp.map(lambda b: between(a, b), fits, 1, None), fits, 1, "levels")
        matrix = blocks.swapaxes(1, 2).reshape(coefficients.size, -1)
    pooled = noise.kind not in ("robust", "hac") or penalty is not None
    rows = xp.full_like(prepared.guess, xp.inf) if pooled else rows_per_coefficient(design)
    return matrix, fits.diagnosis, rows
