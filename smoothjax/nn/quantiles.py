"""Quantiles that cannot cross, and intervals with guaranteed coverage."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    as_mask,
    is_host,
    nan_unless_mask,
    require_level,
    unsharded,
    working_dtype,
)
from smoothjax._backend import Array, namespace
from smoothjax.losses.residuals import difference, host_difference
from smoothjax.nn.metrics import alike


def monotone_quantiles(raw: ArrayLike) -> Array:
    """Turn a layer's k outputs, on the last axis, into quantiles that never fall.

    The middle output is its own quantile. Each other one gives, through softplus, the gap to its
    inner neighbour. The result is at least float32, and NumPy's for host data.

    Examples
    --------
    >>> print(sj.nn.monotone_quantiles([20.0, 1.0, 30.0]))
    [-19.   1.  31.]
    """
    raw = as_array(raw)
    if not np.ndim(raw):
        raise ValueError("raw needs a last axis with one entry for each level.")
    xp, middle = namespace(raw), raw.shape[-1] // 2
    values = raw.astype(working_dtype(raw) if xp.compiles else np.result_type(raw, np.float32))
    with np.errstate(invalid="ignore"):
        gaps = xp.logaddexp(values, 0)
    below = -xp.flip(xp.flip(gaps[..., :middle], -1).cumsum(-1), -1)
    above = gaps[..., middle + 1 :].cumsum(-1)
    offsets = xp.concatenate([below, xp.zeros_like(values[..., :1]), above], -1)
    if xp.compiles:  # a parallel running sum may fall by a rounding; the running maximum cannot
        fixed = jax.lax.stop_gradient(offsets)
        offsets = jax.lax.cummax(fixed, raw.ndim - 1) + (offsets - fixed)
    return values[..., middle, None] + offsets


def conformalize(
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike,
    *,
    coverage: ArrayLike = 0.9,
    where: ArrayLike | None = None,
    axis: int | tuple[int, ...] | None = None,
) -> Array:
    """The margin m that makes [lower - m, upper + m] cover (Romano, Patterson and Candès).

    Pass predictions for n calibration examples that training never saw. The margin is the
    ceil((n + 1) coverage)-th smallest of max(lower - y, y - upper). A new example that is
    exchangeable with them is then covered with at least that probability, for any model and any n.

    Parameters
    ----------
    lower, upper, targets
        Of one shape.
    where
        Which entries count; the others may be NaN.
    axis
        The axes that run over examples; all by default. The others get margins of their own.

    Returns
    -------
    The margin. It is negative if the intervals were too wide, and infinite if n is too small. For
    host data it is NumPy's, in float64, so that adding it to the bounds does not round them.

    Examples
    --------
    >>> print(sj.nn.conformalize(np.zeros(9), np.ones(9), np.arange(9.0), coverage=0.8))
    6.0
    """
    require_level("coverage", coverage)
    low, high, y, where = unsharded(alike(lower=lower, upper=upper, targets=targets, where=where))
    where = np.ones(np.shape(y), bool) if where is None else as_mask(where)
    host = is_host(low, high, y, where, coverage)
    xp, subtract = (np, host_difference) if host else (jnp, difference)
    scores = nan_unless_mask(where, xp.maximum(subtract(low, y), subtract(y, high)))
    axes = tuple(range(scores.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())
    scores = xp.where(where, scores, xp.inf)
    rank = _rank(xp, xp.sum(where != 0, axes).astype(scores.dtype), coverage)
    return xp.where(xp.isnan(scores).any(axes), xp.nan, _ranked(xp, scores, axes, rank))[()]


def _rank(xp: Any, count: Array, coverage: ArrayLike) -> Array:
    """ceil((count + 1) coverage)."""
    wanted = (count + 1) * coverage
    # Rounding must not lift a whole number to the next. Where it hides a fraction, err upward.
    coarsest = np.float32 if xp.asarray(coverage).dtype.itemsize < 8 else wanted.dtype
    rounding = np.finfo(coarsest).eps * wanted
    return xp.ceil(wanted + xp.where(rounding < 1e-3, -rounding, rounding)).astype(int)


def _ranked(xp: Any, scores: Array, axes: tuple[int, ...], rank: Array) -> Array:
    """The rank-th smallest over these axes, or infinity if there are fewer."""
    count = math.prod(scores.shape[axis] for axis in axes)
    rows = xp.moveaxis(scores, axes, range(len(axes))).reshape(count, *rank.shape)
    rows = xp.concatenate([xp.sort(rows, axis=0), xp.full((1, *rank.shape), xp.inf, rows.dtype)])
    return xp.take_along_axis(rows, xp.minimum(rank[None] - 1, count), axis=0)[0]
