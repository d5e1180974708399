"""`covariance`: sandwich standard errors for a fit."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, is_traced, require_choice
from smoothjax.inference.cautions import backing, is_lonely, require_solved, warn_about
from smoothjax.inference.influence import (
    Diagnosis,
    Influence,
    hall_sheather,
    influence,
    kernel_density,
    quotient_density,
)
from smoothjax.inference.noise import Noise
from smoothjax.losses.objects import BaseLoss, Kinked, Quantile
from smoothjax.penalties.objects import Penalty
from smoothjax.penalties.terms import Squares
from smoothjax.regression.estimate import each_level, prepare
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.inputs import Inputs
from smoothjax.regression.placement import on_host
from smoothjax.regression.result import Fit
from smoothjax.solvers.data import Data
from smoothjax.solvers.driver import program
from smoothjax.solvers.survey import Survey, effective_rows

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
    """Also each coefficient's `backing`."""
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
    plain = isinstance(fit.loss, Kinked) and not fit.loss.takes_labels and fit.penalty is None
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


@program()
def _nearby_levels(data: Data, loss: Kinked) -> Array:
    total = data.sum(lambda rows: rows.weights.sum())
    level = jnp.broadcast_to(jnp.asarray(loss.quantile_level, total.dtype), loss.shape)
    half = hall_sheather(level, effective_rows(data, total))
    return jnp.stack([level - half, level + half], axis=-1).ravel()


@program("intercept", "noise", "joint")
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
    found, dtype = surveyed(data, loss, penalty, intercept), data.y.dtype

    def examine(single: BaseLoss, given: Any) -> Influence:
        fit = influence(
            found, single, given[0].astype(dtype), coarseness, pooled=noise.kind == "iid"
        )
        if noise.kind not in ("nid", "ker"):
            return fit
        ker = noise.kind == "ker"
        inverse = (
            kernel_density(found.design, fit) if ker else quotient_density(found, fit, *given[1])
        )
        return fit._replace(inverse=inverse, inflation=jnp.ones_like(fit.inflation))

    def between(a: Influence, b: Influence) -> Array:
        matrix = bread(found, a) @ noise.between(found.design, a, b) @ bread(found, b).T
        # With a dummy for each cluster, some variances are 0 but for rounding.
        own = jnp.eye(len(matrix), dtype=bool) & (a.params == b.params).all()
        return jnp.where(own, jnp.maximum(matrix, 0), matrix)

    fits = each_level(examine, loss, dtype, (coefficients, nearby), 1)
    if not loss.shape:
        matrix = between(fits, fits)
    elif not joint:
        matrix = jax.lax.map(lambda a: between(a, a), fits)
    else:
        blocks = jax.lax.map(lambda a: jax.lax.map(lambda b: between(a, b), fits), fits)
        matrix = blocks.swapaxes(1, 2).reshape(coefficients.size, -1)
    pooled = noise.kind not in ("robust", "hac") or penalty is not None
    rows = jnp.full_like(found.guess, jnp.inf) if pooled else backing(found.design)
    return matrix, fits.diagnosis, rows


def surveyed(data: Data, loss: BaseLoss, penalty: Penalty | None, intercept: bool) -> Survey:
    """With any ridge penalty in its design."""
    found = prepare(data, loss, intercept)
    if penalty is None:
        return found
    penalty = jax.tree.map(lambda leaf: leaf[0], penalty) if loss.shape else penalty
    basis, first = found.design.basis, int(intercept)
    columns = jnp.linalg.inv(basis)[first:, first:]  # the centred columns, in the basis
    ridge = sum(
        term.curvature
        for part in penalty.parts
        for term in part.terms(jnp.linalg.norm(columns, axis=0) ** part.standardize)
        if isinstance(term, Squares)
    )
    ridge = basis[first:].T @ (jnp.asarray(ridge)[:, None] * basis[first:])
    return found._replace(design=dataclasses.replace(found.design, ridge=ridge))


def bread(found: Survey, fit: Influence) -> Array:
    """Maps noise in the mean gradient to errors in the caller's coefficients."""
    to_caller, diagnosis = found.design.uncentred(found.design.basis), fit.diagnosis
    matrix = fit.inflation * to_caller @ fit.inverse
    least = jnp.finfo(matrix.dtype).eps ** 0.3 * found.scale * abs(to_caller).max(axis=1)
    held = diagnosis.tied & (abs(matrix).max(axis=1) < least * jnp.sqrt(diagnosis.support))
    usable = diagnosis.solves & (diagnosis.support >= 1)
    return jnp.where(usable, jnp.where(held[:, None], 0, matrix), jnp.nan)
