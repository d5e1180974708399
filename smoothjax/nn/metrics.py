"""Scores for predicted quantiles and intervals.

Each is a mean over the entries of the targets. `where` masks entries, which may then be NaN, and
`weights` weighs them; both have the targets' shape. With nothing left, the mean is NaN.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    as_mask,
    nan_unless_mask,
    require_nonnegative,
    working_dtype,
)
from smoothjax._backend import namespace
from smoothjax.losses.elementwise import quantile_loss
from smoothjax.losses.residuals import difference


def alike(**arrays: ArrayLike) -> list[Any]:
    """The arrays, which must have one shape. None stays None."""
    given = {name: as_array(value) for name, value in arrays.items() if value is not None}
    if len({np.shape(value) for value in given.values()}) > 1:
        shapes = ", ".join(f"{name} {np.shape(value)}" for name, value in given.items())
        raise ValueError(f"These need one shape, and are never broadcast: {shapes}.")
    return [given.get(name) for name in arrays]


def _shares(shape: tuple[int, ...], where: Any, weights: Any) -> Array:
    shares, where, weights = alike(
        targets=jnp.ones(shape, jnp.float32), where=where, weights=weights
    )
    if weights is not None:
        require_nonnegative("weights", weights)
        shares = jnp.asarray(weights, working_dtype(weights))
    if where is not None:
        where = as_mask(where)
        shares = nan_unless_mask(where, jnp.where(where, shares, 0))
    return shares / shares.sum()


def _mean(values: Array, where: Any, weights: Any) -> Array:
    shares = _shares(values.shape, where, weights)
    return (shares * jnp.where(shares == 0, 0, values)).sum()


def _by_level(predictions: Any, targets: Any, quantile: Any, where: Any, weights: Any) -> Array:
    shares = _shares(jnp.shape(as_array(targets)), where, weights)
    losses = quantile_loss(predictions, targets, quantile=quantile, bandwidth=0, where=shares != 0)
    return (jnp.expand_dims(shares, range(shares.ndim, losses.ndim)) * losses).sum(
        range(shares.ndim)
    )


def _is_nan(values: Any) -> Any:
    return namespace(values).isnan(values)


def pinball(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    quantile: ArrayLike,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean unsmoothed quantile loss, over any levels too. Shapes are as in `quantile_loss`.

    Examples
    --------
    >>> print(sj.nn.pinball([8.0, 12.0], [10.0, 10.0], quantile=0.75))
    1.0
    """
    return _by_level(predictions, targets, quantile, where, weights).mean()


def crps(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    quantile: ArrayLike,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The continuous ranked probability score: twice the pinball loss, integrated over levels.

    Each of the k levels stands for the part of (0, 1) that is nearest to it.

    Examples
    --------
    >>> print(sj.nn.crps([[1.0, 1.0]], [4.0], quantile=[0.25, 0.75]))
    3.0
    """
    losses = jnp.atleast_1d(_by_level(predictions, targets, quantile, where, weights))
    levels = jnp.atleast_1d(jnp.asarray(quantile, losses.dtype))
    order = levels.argsort()
    edges = (levels[order][1:] + levels[order][:-1]) / 2
    return 2 * (jnp.diff(edges, prepend=0, append=1) * losses[order]).sum()


def coverage(
    lower: ArrayLike,
    upper: ArrayLike,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of targets from `lower` to `upper`, ends included.

    Examples
    --------
    >>> print(sj.nn.coverage([0, 0], [1, 1], [0.5, 2.0]))
    0.5
    """
    low, high, y = alike(lower=lower, upper=upper, targets=targets)
    unknown = _is_nan(low) | _is_nan(high) | _is_nan(y)
    outside = (difference(y, low) < 0) | (difference(high, y) < 0)
    return _mean(jnp.where(unknown, jnp.nan, ~outside), where, weights)


def interval_width(
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean of upper - lower, where an empty interval counts as 0.

    Examples
    --------
    >>> print(sj.nn.interval_width([0, 0], [1, 3]))
    2.0
    """
    low, high = alike(lower=lower, upper=upper)
    return _mean(jnp.maximum(difference(high, low), 0), where, weights)


def crossing_rate(
    predictions: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The share of entries whose quantiles, along the last axis, fall somewhere.

    Examples
    --------
    >>> print(sj.nn.crossing_rate([[1, 2, 3], [1, 3, 2]]))
    0.5
    """
    values = as_array(predictions)
    if not np.ndim(values):
        raise ValueError("predictions needs a last axis with one entry for each level.")
    crossed = (values[..., 1:] < values[..., :-1]).any(axis=-1)
    return _mean(jnp.where(_is_nan(values).any(axis=-1), jnp.nan, crossed), where, weights)
