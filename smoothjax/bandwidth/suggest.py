"""`suggest_bandwidth`: the window of a fit's automatic bandwidth, for a training loop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    as_mask,
    nan_unless_mask,
    require_share,
    working_dtype,
)
from smoothjax.losses.base import rate
from smoothjax.losses.objects import quantile_window_share
from smoothjax.losses.residuals import is_wide, two_terms
from smoothjax.smoothing.kernels import KernelLike, get_kernel

_MOST_RATE = 0.5  # which only a few dozen residuals reach


def suggest_bandwidth(
    residuals: ArrayLike,
    *,
    quantile: ArrayLike = 0.5,
    where: ArrayLike | None = None,
    axis: int | tuple[int, ...] | None = None,
    kernel: KernelLike = "gaussian",
) -> Array:
    """A bandwidth for `quantile_loss`, in the units of the residuals.

    It is the width h at which a Gaussian window around the residuals' own q-quantile holds about
    2.8 q (1 - q) ((1 + log n) / n)^0.4 of them, much as in `fit`. It is
    jittable, and no gradient flows through it.

    Parameters
    ----------
    residuals
        Targets minus predictions. Before training, the targets themselves will do.
    quantile
        A level, or k levels. For k levels the last axis of `residuals` has length k, and is
        never reduced.
    where
        Which residuals count. It may leave out the axis of levels.
    axis
        The axes to reduce; all of them by default.
    kernel
        The kernel that the bandwidth is for.

    Returns
    -------
    A scalar for one level and no `axis`. Otherwise reduced axes stay, with length 1, so that the
    result can be passed straight to a loss. It is 0, the exact loss, where the quantile falls on
    a heap of equal residuals or no residual counts.

    Examples
    --------
    >>> residuals = np.random.default_rng(0).normal(scale=100, size=1000)
    >>> print(sj.suggest_bandwidth(residuals, quantile=0.9).round())
    8.0
    """
    residuals, quantile = as_array(residuals), as_array(quantile)
    require_share("quantile", quantile)
    shape, levels = jnp.shape(residuals), jnp.shape(quantile)
    if levels and shape[-1:] != levels:
        raise ValueError(
            f"residuals has shape {shape}, but with {levels[0]} levels its last axis needs that "
            "length; pass targets[..., None] - predictions."
        )
    where = None if where is None else as_mask(where)
    if where is not None and jnp.shape(where) not in (shape, shape[: len(shape) - len(levels)]):
        raise ValueError(f"where has shape {jnp.shape(where)} but residuals has {shape}.")
    axes = tuple(range(len(shape) - len(levels))) if axis is None else axis
    bulk, rest = (
        two_terms(residuals, working_dtype(residuals)) if is_wide(residuals) else (residuals, None)
    )
    width = _suggest(bulk, rest, quantile, where, axes) / get_kernel(kernel).std
    return width.reshape(()) if axis is None and not levels else width


@functools.partial(jax.jit, static_argnums=4)
def _suggest(
    residuals: Array, rest: Array | None, quantile: Array, where: Array | None, axis: Any
) -> Array:
    """`rest` is what rounding took from the residuals, if anything."""
    r = jax.lax.stop_gradient(residuals).astype(working_dtype(residuals))
    q = jax.lax.broadcast_to_rank(jax.lax.stop_gradient(quantile).astype(r.dtype), r.ndim)
    where = jnp.ones(r.shape, bool) if where is None else where
    where = jnp.expand_dims(where, range(where.ndim, r.ndim))
    r, keep = nan_unless_mask(where, r), jnp.broadcast_to(where != 0, r.shape)
    total = functools.partial(jnp.sum, axis=axis, keepdims=True)
    rows = jnp.maximum(total(keep), 1).astype(r.dtype)

    def share(values: Array) -> Array:
        return total(jnp.where(keep, values, 0).astype(r.dtype)) / rows

    def quantile_of(r: Array) -> Array:
        return _smallest(lambda t: share(r <= t) >= jnp.maximum(q, 0.5 / rows), share(r))

    if rest is not None:
        r = (r - quantile_of(r)) + rest
    center = quantile_of(r)
    wanted = quantile_window_share(q, jnp.minimum(rate(rows, 1), _MOST_RATE))
    wanted += 1 / rows  # the quantile is itself one of the residuals

    def mass(width: Array) -> Array:
        return share(jnp.exp(-(((r - center) / width) ** 2) / 2))

    width = _smallest(lambda width: (width > 0) & (mass(width) >= wanted), center)
    usable = (width > 4 * jnp.finfo(r.dtype).tiny) & (width < jnp.finfo(r.dtype).max)
    return jnp.where(share(jnp.isnan(r)) > 0, jnp.nan, jnp.where(usable, width, 0))


def _smallest(holds: Any, like: Array) -> Array:
    """The smallest float at which a monotone condition holds, found bit by bit with no sort."""
    bits = 8 * like.dtype.itemsize
    integer = jnp.dtype(f"int{bits}")
    largest = jax.lax.bitcast_convert_type(jnp.finfo(like.dtype).max, integer)

    def number(rank: Array) -> Array:
        return jnp.sign(rank).astype(like.dtype) * jax.lax.bitcast_convert_type(
            abs(rank), like.dtype
        )

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        below = holds(number(middle))
        return jnp.where(below, low, middle), jnp.where(below, middle, high)

    high = jnp.full_like(like, largest, integer)
    return number(jax.lax.fori_loop(0, bits, halve, (-high, high))[1])
