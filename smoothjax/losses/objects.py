"""The losses that `fit` takes. Each is a pytree whose numbers may be traced."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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
from smoothjax._pytree import Node, as_pytree
from smoothjax.losses.elementwise import hinge, signs
from smoothjax.smoothing import closed_forms
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel


class BaseLoss(Node):
    """An elementwise loss of predictions and targets.

    Subclasses define `__call__`, and name their numbers in `leaves`. A leaf that is a list stands
    for that many losses, to be fitted together.
    """

    takes_labels: ClassVar[bool] = False
    """Whether y holds two classes. Otherwise the loss depends on the residual alone."""
    width_name: ClassVar[str | None] = None
    """The leaf that sets how wide the curved part is. A solver narrows it step by step."""
    bandwidth: Any = 0.0
    exact: bool = False
    """Whether the loss keeps a kink, because its bandwidth is a plain 0."""

    def __call__(self, predictions: Array, targets: Array) -> Array:
        raise NotImplementedError

    @property
    def width(self) -> Any:
        return getattr(self, self.width_name) if self.width_name else 0.0

    @property
    def reach(self) -> float:
        """How far the curved part extends, for each unit of width."""
        return 1.0

    def with_width(self, width: Any) -> Self:
        return self.replace(**{self.width_name: width}) if self.width_name else self

    def valid(self) -> Any:
        """Whether every number is in its range; for those that were traced when given."""
        checks = [_RANGES[name](value) for name, value in self.numbers().items()]
        return jnp.all(jnp.array(checks, bool))

    def numbers(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in self.leaves if name in _RANGES}
        return {name: value for name, value in named.items() if value is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one loss, and (k,) for k of them."""
        shapes = {name: np.shape(value) for name, value in self.numbers().items()}
        distinct = set(shapes.values()) - {()}
        if len(distinct) > 1 or any(len(shape) > 1 or 0 in shape for shape in distinct):
            raise ValueError(f"Pass numbers, or lists of one length that are not empty: {shapes}.")
        return distinct.pop() if distinct else ()


_RANGES: dict[str, Callable[[Any], Any]] = {
    "quantile": is_level,
    "level": is_level,
    "bandwidth": is_nonnegative,
    "delta": is_positive,
    "cutoff": is_positive,
}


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

    @property
    def reach(self) -> float:
        return self.kernel.std

    @property
    def quantile_level(self) -> Any:
        left, right = self.slopes
        return right / (right - left)

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return closed_forms.wedge(self.kernel, targets - predictions, self.bandwidth, *self.slopes)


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

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return hinge(self.kernel, predictions, targets, self.bandwidth)

    def slopes_at(self, targets: Array) -> tuple[Any, Any]:
        return (targets - 1) / 2, (targets + 1) / 2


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


class Expectile(BaseLoss):
    """Asymmetric least squares: level * u^2 for u >= 0, and (1 - level) * u^2 below.

    Examples
    --------
    >>> print(sj.fit(np.empty((2, 0)), [0, 10], sj.Expectile(0.9)).intercept.round(3))
    9.0
    """

    leaves = ("level",)

    def __init__(self, level: ArrayLike) -> None:
        self.level = _level("level", level)

    def __call__(self, predictions: Array, targets: Array) -> Array:
        residual = targets - predictions
        return jnp.where(residual < 0, 1 - self.level, self.level) * residual**2


class Squared(BaseLoss):
    """Least squares: half the squared residual.

    Examples
    --------
    >>> print(sj.fit([0, 1, 2], [1, 3, 5], sj.Squared()).params.round(3))
    [1. 2.]
    """

    def __call__(self, predictions: Array, targets: Array) -> Array:
        return (targets - predictions) ** 2 / 2


class Logistic(BaseLoss):
    """Logistic regression: log(1 + exp(-label * score)). Labels are -1 and +1, or 0 and 1.

    Examples
    --------
    >>> print(sj.fit(np.empty((4, 0)), [0, 1, 1, 1], sj.Logistic()).intercept.round(3))  # log 3
    1.099
    """

    takes_labels = True

    def __call__(self, predictions: Array, targets: Array) -> Array:
        one = jnp.ones((), predictions.dtype)
        return closed_forms.ramp(get_kernel("logistic"), -signs(targets) * predictions, one)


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
