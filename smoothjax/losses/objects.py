"""The losses that `fit` takes. Each is a pytree whose numbers may be traced."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    is_level,
    is_nonnegative,
    is_positive,
    require_level,
    require_nonnegative,
    require_positive,
)
from smoothjax._backend import Array, namespace
from smoothjax._pytree import as_pytree
from smoothjax.losses.base import BaseLoss, rate
from smoothjax.losses.elementwise import hinge, signs
from smoothjax.smoothing import closed_forms
from smoothjax.smoothing.closed_forms import Derivatives
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel

# Measured over light, heavy and skewed noise: wider windows gain little more, and start to bias.
_WINDOW_CONSTANT = 1.1 * math.sqrt(2 * math.pi)


def _level(name: str, value: ArrayLike) -> Any:
    require_level(name, value)
    return as_array(value)


def _positive(name: str, value: ArrayLike | None) -> Any:
    if value is not None:
        require_positive(name, value)
    return None if value is None else as_array(value)


class Kinked(BaseLoss):
    """A piecewise linear loss with one kink, and the kernel that smooths it."""

    width_name = "bandwidth"
    piecewise_linear = linear_tails = True
    ranges: ClassVar = {"bandwidth": is_nonnegative, "quantile": is_level}
    kernel: BaseKernel

    def __init__(self, bandwidth: ArrayLike | None = None, kernel: KernelLike = "gaussian") -> None:
        if bandwidth is not None:
            require_nonnegative("bandwidth", bandwidth)
        self.bandwidth = None if bandwidth is None else as_array(bandwidth)
        self.kernel = get_kernel(kernel)
        self.exact = isinstance(bandwidth, int | float) and bandwidth == 0

    @property
    def slopes(self) -> tuple[Any, Any]:
        """The slopes left and right of the kink, as a function of the residual."""
        raise NotImplementedError

    def slopes_at(self, targets: Array) -> tuple[Any, Any]:
        return self.slopes

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return closed_forms.wedge(self.kernel, targets - predictions, self.bandwidth, *self.slopes)

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        left, right = self.slopes_at(targets)
        errors = predictions - targets
        return closed_forms.wedge_derivatives(self.kernel, errors, self.bandwidth, -right, -left)

    @property
    def reach(self) -> float:
        return self.kernel.std

    @property
    def quantile_level(self) -> Any:
        left, right = self.slopes
        return right / (right - left)

    @property
    def slope_variance(self) -> Any:
        left, right = self.slopes
        return -left * right

    @property
    def window_scale(self) -> Any:
        return self.kernel.std

    def window_share(self, rate: Any) -> Any:
        return quantile_window_share(self.quantile_level, rate)

    @property
    def unsmoothed(self) -> BaseLoss:
        return self.replace(bandwidth=0, exact=True)


def quantile_window_share(quantile: Any, rate: Any) -> Any:
    """The share at which the bias of smoothing is a small part of a standard error, at any level.

    The bias is about h^2 f' / 2f, and in a tail f' / f is about f / min(q, 1 - q). So h f, the
    share of rows within a bandwidth of the fit, must fall in step with q (1 - q).
    """
    return _WINDOW_CONSTANT * quantile * (1 - quantile) * rate


class Quantile(Kinked):
    """The quantile (pinball, check) loss, max(q u, (q - 1) u) of the residual u, smoothed.

    Parameters
    ----------
    quantile
        A level strictly between 0 and 1, or a list of levels to fit together.
    bandwidth
        In the units of y. None chooses one from the data, and checks it for bias. A plain 0 gives
        the exact fit.
    kernel
        A kernel's name, or a `Kernel`.

    Examples
    --------
    >>> fit = sj.fit(np.empty((5, 0)), [1, 2, 3, 4, 50], sj.Quantile(0.5, bandwidth=0.1))
    >>> print(fit.intercept.round(3))
    3.0
    """

    leaves = ("quantile", "bandwidth")

    def __init__(
        self,
        quantile: ArrayLike,
        bandwidth: ArrayLike | None = None,
        kernel: KernelLike = "gaussian",
    ) -> None:
        self.quantile = _level("quantile", quantile)
        super().__init__(bandwidth, kernel)

    @property
    def slopes(self) -> tuple[Any, Any]:
        return self.quantile - 1, self.quantile


class Absolute(Kinked):
    """The absolute residual, smoothed: twice `Quantile(0.5)`, with the same options.

    Examples
    --------
    >>> print(sj.fit([0, 1, 2, 3, 4], [0, 2, 4, 60, 8], sj.Absolute()).coef.round(3))
    [2.]
    """

    leaves = ("bandwidth",)

    @property
    def slopes(self) -> tuple[Any, Any]:
        return -1.0, 1.0


class Hinge(Kinked):
    """The hinge loss, max(1 - label * score, 0), smoothed. Labels are -1 and +1, or 0 and 1.

    The bandwidth is in units of the margin. None gives one that shrinks as rows are added.

    Examples
    --------
    >>> fit = sj.fit([0, 1, 2, 3, 4, 5], [0, 0, 1, 0, 1, 1], sj.Hinge())
    >>> print(fit.predict([0, 5]) > 0)
    [False  True]
    """

    leaves = ("bandwidth",)
    takes_labels = True
    quantile_level = None
    slope_variance = None

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return hinge(self.kernel, predictions, targets, self.bandwidth)

    def slopes_at(self, targets: Array) -> tuple[Any, Any]:
        return (targets - 1) / 2, (targets + 1) / 2

    def preset_width(self, rows: Array, size: int) -> Any:
        """A margin has no units, so its bandwidth needs no look at the residuals."""
        least, most = 0.02, 0.25  # narrower only costs steps; wider starts to move the boundary
        return namespace(rows).clip(rate(rows, size) / 2, least, most) / self.kernel.std


class Huber(BaseLoss):
    """Huber's loss: u^2 / 2 up to |u| = delta, and linear beyond.

    Parameters
    ----------
    delta
        The threshold, in the units of y. None gives `cutoff` robust standard deviations of the
        residuals, found together with the fit.
    bandwidth, kernel
        Smoothing of the jump in curvature. The solver needs none.
    cutoff
        The default keeps 95% of the efficiency of least squares on normal noise.

    Examples
    --------
    >>> print(sj.fit(np.empty((4, 0)), [0, 0, 0, 100], sj.Huber(delta=3.0)).intercept.round(3))
    1.0
    """

    leaves = ("delta", "bandwidth", "cutoff")
    width_name = "delta"
    linear_tails = True
    ranges: ClassVar = {"delta": is_positive, "bandwidth": is_nonnegative, "cutoff": is_positive}

    def __init__(
        self,
        delta: ArrayLike | None = None,
        bandwidth: ArrayLike = 0,
        kernel: KernelLike = "gaussian",
        *,
        cutoff: ArrayLike = 1.345,
    ) -> None:
        require_nonnegative("bandwidth", bandwidth)
        self.delta, self.cutoff = _positive("delta", delta), _positive("cutoff", cutoff)
        self.bandwidth = as_array(bandwidth)
        plain = isinstance(bandwidth, int | float) and bandwidth == 0
        self.kernel = None if plain else get_kernel(kernel)

    def __call__(self, predictions: Array, targets: Array) -> Array:
        if self.kernel is None:
            return closed_forms.plain_huber(targets - predictions, self.delta)
        return closed_forms.huber(self.kernel, targets - predictions, self.bandwidth, self.delta)

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        errors = predictions - targets
        return closed_forms.huber_derivatives(self.kernel, errors, self.bandwidth, self.delta)

    def slopes_at(self, targets: Array) -> tuple[Any, Any]:
        return -self.delta, self.delta

    @property
    def slope_variance(self) -> Any:
        return 0.4 * self.delta**2  # on normal noise, at the default cutoff

    @property
    def window_scale(self) -> Any:
        """A Gaussian window holds half of normal noise if it is 1 / sqrt(3) deviations wide."""
        return 1 / (math.sqrt(3) * self.cutoff)

    def window_share(self, rate: Any) -> Any:
        """Half, so that the scale holds up until nearly half of the rows are outliers."""
        return 0.5

    @property
    def unsmoothed(self) -> BaseLoss:
        return Absolute(0)


class Expectile(BaseLoss):
    """Asymmetric least squares: level * u^2 for u >= 0, and (1 - level) * u^2 below.

    Examples
    --------
    >>> print(sj.fit(np.empty((2, 0)), [0, 10], sj.Expectile(0.9)).intercept.round(3))
    9.0
    """

    leaves = ("level",)
    ranges: ClassVar = {"level": is_level}

    def __init__(self, level: ArrayLike) -> None:
        self.level = _level("level", level)

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return self.derivatives(predictions, targets).value

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        errors = predictions - targets
        weights = namespace(errors).where(errors > 0, 1 - self.level, self.level)
        return Derivatives(weights * errors**2, 2 * weights * errors, 2 * weights)


class Squared(BaseLoss):
    """Least squares: half the squared residual.

    Examples
    --------
    >>> print(sj.fit([0, 1, 2], [1, 3, 5], sj.Squared()).params.round(3))
    [1. 2.]
    """

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return (targets - predictions) ** 2 / 2

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        errors = predictions - targets
        return Derivatives(errors**2 / 2, errors, namespace(errors).ones_like(errors))


class Logistic(BaseLoss):
    """Logistic regression: log(1 + exp(-label * score)). Labels are -1 and +1, or 0 and 1.

    Examples
    --------
    >>> print(sj.fit(np.empty((4, 0)), [0, 1, 1, 1], sj.Logistic()).intercept.round(3))  # log 3
    1.099
    """

    takes_labels = True
    attains_zero = False

    def __call__(self, predictions: Array, targets: Array) -> Array:
        one = predictions.dtype.type(1)
        return closed_forms.ramp(get_kernel("logistic"), -signs(targets) * predictions, one)

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        """It is the hinge with its kink at 0, smoothed by the logistic kernel."""
        one, slopes = predictions.dtype.type(1), ((-targets - 1) / 2, (1 - targets) / 2)
        return closed_forms.wedge_derivatives(get_kernel("logistic"), predictions, one, *slopes)


class Loss(BaseLoss):
    """Any smooth function of the residual, such as one from `smooth`.

    It need not be convex. `fit` starts from the Huber fit, and finds the nearest minimum.

    Examples
    --------
    >>> capped = sj.smooth(lambda u: jnp.minimum(jnp.abs(u), 2), bandwidth=0.1, domain=(-2, 2))
    >>> print(sj.fit([0, 1, 2, 3, 4, 5], [1, 3, 5, 70, 9, 11], sj.Loss(capped)).params.round(3))
    [1. 2.]
    """

    leaves = ("fn",)

    def __init__(self, fn: Callable[[Array], Array]) -> None:
        self.fn = as_pytree(fn)

    def __call__(self, predictions: Array, targets: Array) -> Array:
        residuals = targets - predictions
        values = jax.vmap(self.fn)(residuals.ravel())
        return values.reshape(residuals.shape).astype(residuals.dtype)

    @property
    def convex_start(self) -> BaseLoss:
        return Huber()
