"""Quantiles that cannot cross, and intervals with guaranteed coverage."""

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import ArrayLike, require_level, unsharded
from smoothjax.nn.metrics import alike


def monotone_quantiles(raw: ArrayLike) -> Array:
    """Turn a layer's k outputs, on the last axis, into quantiles that never fall.

    The middle output is its own quantile. Each other one gives, through softplus, the gap to its
    inner neighbour. The result is at least float32.

    Examples
    --------
    >>> print(sj.nn.monotone_quantiles([20.0, 1.0, 30.0]))
    [-19.   1.  31.]
    """
    (values,) = alike(raw=raw)
    if values.ndim == 0:
        raise ValueError("raw needs a last axis with one entry for each level.")
    middle, gaps, axis = values.shape[-1] // 2, jax.nn.softplus(values), values.ndim - 1
    below = -jax.lax.cumsum(gaps[..., :middle], axis, reverse=True)
    offsets = jnp.concatenate(
        [below, jnp.zeros_like(values[..., :1]), gaps[..., middle + 1 :].cumsum(axis)], axis
    )
    # A parallel running sum may fall by a rounding error; the running maximum cannot.
    fixed = jax.lax.stop_gradient(offsets)
    return values[..., middle, None] + (jax.lax.cummax(fixed, axis) + (offsets - fixed))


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
    The margin. It is negative if the intervals were too wide, and infinite if n is too small.

    Examples
    --------
    >>> print(sj.nn.conformalize(np.zeros(9), np.ones(9), np.arange(9.0), coverage=0.8))
    6.0
    """
    require_level("coverage", coverage)
    low, high, y, where = unsharded(alike(lower=lower, upper=upper, targets=targets, where=where))
    used = jnp.ones(y.shape, bool) if where is None else where != 0
    axes = tuple(range(y.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis
    scores = jnp.where(used, jnp.maximum(low - y, y - high), jnp.inf)
    rows = jax.lax.collapse(jnp.moveaxis(scores, axes, range(len(axes))), 0, len(axes))
    rows = jnp.concatenate(
        [jnp.sort(rows, axis=0), jnp.full((1, *rows.shape[1:]), jnp.inf, y.dtype)]
    )
    wanted = (used.sum(axes) + 1).astype(y.dtype) * coverage
    # Rounding must not lift a whole number to the next. Where it hides a fraction, err upward.
    rounding = jnp.finfo(y.dtype).eps * wanted
    wanted += jnp.where(rounding < 1e-3, -rounding, rounding)
    margin = jnp.take_along_axis(rows, jnp.ceil(wanted).astype(int)[None] - 1, axis=0)[0]
    return jnp.where(jnp.isnan(scores).any(axes), jnp.nan, margin)
