"""Smoothed losses for training loops. They take optax's argument order; the caller reduces."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    as_mask,
    fence,
    is_host,
    is_label,
    is_nonnegative,
    is_share,
    is_traced,
    nan_unless,
    nan_unless_mask,
    require,
    require_nonnegative,
    require_share,
    working_dtype,
)
from smoothjax._backend import namespace
from smoothjax.losses.residuals import difference, is_wide
from smoothjax.smoothing import closed_forms
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel


def quantile_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    quantile: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
    where: ArrayLike | None = None,
) -> Array:
    """Smoothed quantile (pinball, check) loss.

    With the residual u = targets - predictions, bandwidth h and V drawn from the kernel, this is
    E rho(u + h V), where rho(u) = max(q u, (q - 1) u).

    Parameters
    ----------
    predictions
        The shape of `targets` for one level. For k levels, one more axis, last and of length k.
    targets
        Observed values.
    quantile
        A level from 0 to 1, or k of them.
    bandwidth
        Width of the smoothing, in the units of the targets; see `suggest_bandwidth`. A scalar, or
        an array with as many axes as `predictions`. 0 gives the exact loss.
    kernel
        "gaussian", "logistic", "laplace", "bump", "uniform", "epanechnikov", "triangular",
        "biweight", or a `Kernel`.
    where
        Mask with the shape of `targets`, of booleans or of 0 and 1. False gives 0 loss and 0
        gradient, even at a NaN.

    Returns
    -------
    The loss, with the shape of `predictions`, in at least float32. A traced parameter that is out
    of range gives NaN; any other raises `ValueError`.

    Examples
    --------
    >>> loss = sj.quantile_loss([8.0, 12.0], [10.0, 10.0], quantile=0.75, bandwidth=0.1)
    >>> print(loss)
    [1.5 0.5]
    """
    quantile = as_array(quantile)
    require_share("quantile", quantile)
    if np.ndim(quantile) > 1:
        raise ValueError(f"quantile has shape {quantile.shape}; pass a level or a list of levels.")
    # Subtract before the level is rounded to float32, or 1 - 0.999 keeps only four digits.
    slopes = (_at_least_float32(quantile) - 1, quantile)
    return _loss(_check, predictions, targets, bandwidth, kernel, where, slopes, np.shape(quantile))


def absolute_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
    where: ArrayLike | None = None,
) -> Array:
    """Smoothed absolute error, E |u + h V|. Shapes and options are as in `quantile_loss`.

    Examples
    --------
    >>> print(sj.absolute_loss([0.0, 3.0], [0.0, 0.0], bandwidth=1, kernel="uniform"))
    [0.5 3. ]
    """
    return _loss(_absolute, predictions, targets, bandwidth, kernel, where)


def huber_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    delta: ArrayLike = 1.0,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
    where: ArrayLike | None = None,
) -> Array:
    """Smoothed Huber loss: rho(u) is u^2 / 2 up to |u| = delta, and delta (|u| - delta / 2) beyond.

    Smoothing makes its curvature continuous. `delta` takes the shapes that `bandwidth` does, and
    the rest is as in `quantile_loss`.

    Examples
    --------
    >>> print(sj.huber_loss([0.5, 3.0], [0.0, 0.0], delta=1.0, bandwidth=0))
    [0.125 2.5  ]
    """
    delta = _width("delta", delta, predictions)
    return _loss(_huber, predictions, targets, bandwidth, kernel, where, (delta,))


def epsilon_insensitive_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    epsilon: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
    where: ArrayLike | None = None,
) -> Array:
    """Smoothed support vector regression loss: rho(u) = max(|u| - epsilon, 0).

    `epsilon` takes the shapes that `bandwidth` does, and the rest is as in `quantile_loss`.

    Examples
    --------
    >>> print(sj.epsilon_insensitive_loss([0, 3], [0, 0], epsilon=1, bandwidth=0.5, kernel="bump"))
    [0. 2.]
    """
    epsilon = _width("epsilon", epsilon, predictions)
    return _loss(_tube, predictions, targets, bandwidth, kernel, where, (epsilon,))


def hinge_loss(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
    where: ArrayLike | None = None,
) -> Array:
    """Smoothed hinge loss, E max(1 - label * score + h V, 0).

    Labels are -1 or +1, and 0 is read as -1. The rest is as in `quantile_loss`.

    Examples
    --------
    >>> print(sj.hinge_loss([2.0, 1.0, 2.0], [1, 1, -1], bandwidth=1, kernel="uniform"))
    [0.   0.25 3.  ]
    """
    scores, labels, where, bandwidth = _checked(scores, labels, where, bandwidth)
    if not is_traced(where):
        ignored = False if where is None else ~np.asarray(where)
        require("labels", labels, lambda y: is_label(y) | np.isnan(y) | ignored, "-1 or +1")
    return _evaluate(hinge, get_kernel(kernel), scores, labels, where, bandwidth)


def signs(labels: Array) -> Array:
    """Labels as -1 and +1, or NaN for anything but -1, 0 and 1."""
    xp = namespace(labels)
    return xp.where(is_label(labels), xp.where(labels == 0, -1, labels), xp.nan)


def hinge(kernel: BaseKernel, scores: Array, labels: Array, bandwidth: Array) -> Array:
    return closed_forms.ramp(kernel, 1 - signs(labels) * scores, bandwidth)


def _check(kernel: BaseKernel, x: Array, y: Array, h: Array, left: Array, right: Array) -> Array:
    left, right = (jax.lax.broadcast_to_rank(slope, y.ndim) for slope in (left, right))
    return closed_forms.wedge(kernel, y - x, h, left, right) * nan_unless(is_share(right))


def _absolute(kernel: BaseKernel, x: Array, y: Array, h: Array) -> Array:
    return closed_forms.wedge(kernel, y - x, h, -1.0, 1.0)


def _huber(kernel: BaseKernel, x: Array, y: Array, h: Array, delta: Array) -> Array:
    return closed_forms.huber(kernel, y - x, h, delta) * nan_unless(is_nonnegative(delta))


def _tube(kernel: BaseKernel, x: Array, y: Array, h: Array, epsilon: Array) -> Array:
    return closed_forms.tube(kernel, y - x, h, epsilon) * nan_unless(is_nonnegative(epsilon))


def _at_least_float32(level: ArrayLike) -> ArrayLike:
    half = hasattr(level, "dtype") and level.dtype.itemsize < 4
    return level.astype(np.float32) if half else level


def _width(name: str, value: ArrayLike, predictions: ArrayLike) -> ArrayLike:
    """Check a parameter that has the targets' units and may vary from entry to entry."""
    value, shape = as_array(value), np.shape(as_array(predictions))
    require_nonnegative(name, value)
    own = np.shape(value)
    fits = len(own) == len(shape) and all(a in (1, b) for a, b in zip(own, shape, strict=True))
    if own and not fits:
        raise ValueError(
            f"{name} has shape {own} but predictions has {shape}; pass a scalar, or an array with "
            f"{len(shape)} axes that each have that length or length 1."
        )
    return value


def check_shapes(
    predictions: tuple[int, ...], targets: tuple[int, ...], levels: tuple[int, ...] = ()
) -> None:
    """Refuse the shapes that would broadcast in silence."""
    if predictions == targets + levels:
        return
    everything = ":, " * min(len(predictions), len(targets))
    if levels:
        cure = f"with {levels[0]} levels, predictions needs shape {targets + levels}"
    elif predictions == (*targets, 1):
        cure = f"pass predictions[{everything}0]"
    elif targets == (*predictions, 1):
        cure = f"pass targets[{everything}0]"
    else:
        cure = "the two must be equal"
    raise ValueError(f"targets has shape {targets} but predictions has {predictions}; {cure}.")


def _loss(
    form: Callable[..., Array],
    predictions: ArrayLike,
    targets: ArrayLike,
    bandwidth: ArrayLike,
    kernel: KernelLike,
    where: ArrayLike | None,
    parameters: tuple[ArrayLike, ...] = (),
    levels: tuple[int, ...] = (),
) -> Array:
    """A loss of the residual."""
    x, y, where, bandwidth = _checked(predictions, targets, where, bandwidth, levels)
    if is_wide(x) or is_wide(y) or is_host(x, y):
        x, y = 0.0, difference(y[..., None] if levels and np.ndim(y) else y, x)
    return _evaluate(form, get_kernel(kernel), x, y, where, bandwidth, *parameters)


def _checked(
    predictions: ArrayLike,
    targets: ArrayLike,
    where: ArrayLike | None,
    bandwidth: ArrayLike,
    levels: tuple[int, ...] = (),
) -> tuple[ArrayLike, ...]:
    predictions, targets = as_array(predictions), as_array(targets)
    check_shapes(np.shape(predictions), np.shape(targets), levels)
    if where is not None:
        where = as_mask(where)
        if np.shape(where) != np.shape(targets):
            raise ValueError(
                f"where has shape {np.shape(where)} but needs that of targets, {np.shape(targets)}."
            )
    return predictions, targets, where, _width("bandwidth", bandwidth, predictions)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(
    form: Callable[..., Array],
    kernel: BaseKernel,
    predictions: Array,
    targets: Array,
    where: Array | None,
    *parameters: Array,
) -> Array:
    dtype = working_dtype(predictions, targets)
    y = jnp.expand_dims(targets.astype(dtype), range(targets.ndim, predictions.ndim))
    x = predictions.astype(dtype)
    bandwidth, *rest = (parameter.astype(dtype) for parameter in parameters)
    bandwidth *= nan_unless(is_nonnegative(bandwidth))
    if where is None:
        return fence(form(kernel, x, y, bandwidth, *rest))
    keep = jnp.expand_dims(where, range(where.ndim, y.ndim))
    loss = form(kernel, jnp.where(keep, x, 0), jnp.where(keep, y, 0), bandwidth, *rest)
    return nan_unless_mask(keep, jnp.where(keep, fence(loss), 0))
