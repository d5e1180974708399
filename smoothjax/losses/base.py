"""All that solvers, bandwidth rules and standard errors may ask of a loss."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from smoothjax._arrays import derivative
from smoothjax._backend import Array, namespace
from smoothjax._pytree import Node
from smoothjax.smoothing.closed_forms import Derivatives


class BaseLoss(Node):
    """An elementwise loss of predictions and targets.

    A subclass names its numbers in `leaves`, and defines `__call__` with JAX. The rest is optional.
    A leaf that is a list stands for that many losses, to be fitted together.
    """

    ranges: ClassVar[dict[str, Callable[[Any], Any]]] = {}
    """For each number, the test of a valid value."""
    takes_labels: ClassVar[bool] = False
    """Whether y holds two classes. Otherwise the loss depends on the residual alone."""
    attains_zero: ClassVar[bool] = True
    """If not, classes that separate leave it with no minimum."""
    width_name: ClassVar[str | None] = None
    """The leaf that sets how wide the curved part is. A solver narrows it step by step."""
    piecewise_linear: ClassVar[bool] = False
    """Whether it is a smoothed kink, with `slopes_at`, and so a linear program at width 0."""
    linear_tails: ClassVar[bool] = False
    """Whether it looks like such a kink from afar, with `slopes_at`, as Huber's loss does."""
    bandwidth: Any = 0.0
    kernel: Any
    exact: bool = False
    """Whether the loss keeps a kink, because its bandwidth is a plain 0."""

    def __call__(self, predictions: Array, targets: Array) -> Array:
        raise NotImplementedError

    def derivatives(self, predictions: Array, targets: Array) -> Derivatives:
        """With respect to the predictions, by automatic differentiation.

        A loss that gives them in closed form, for either array library, fits host data with
        nothing compiled.
        """
        return namespace(predictions).by_jax(_differentiated, self, predictions, targets)

    @property
    def in_closed_form(self) -> bool:
        return type(self).derivatives is not BaseLoss.derivatives

    @property
    def convex_start(self) -> "BaseLoss | None":
        """For a loss that may have several minima, the one whose fit to start from."""
        return None

    @property
    def width(self) -> Any:
        """None if it is automatic."""
        return getattr(self, self.width_name) if self.width_name else 0.0

    @property
    def reach(self) -> float:
        """How far the curved part extends, for each unit of width."""
        return 1.0

    def with_width(self, width: Any) -> Self:
        return self.replace(**{self.width_name: width}) if self.width_name else self

    @property
    def unsmoothed(self) -> "BaseLoss":
        """The piecewise linear loss that has the same minimiser as the width falls to 0."""
        raise NotImplementedError

    def slopes_at(self, targets: Array) -> tuple[Any, Any]:
        """The slopes left and right of a kink, as a function of the residual."""
        raise NotImplementedError

    @property
    def quantile_level(self) -> Any:
        """The level of the quantile that it estimates, or None."""
        return None

    @property
    def slope_variance(self) -> Any:
        """The mean squared slope at the truth, if the loss alone tells that; or else None."""
        return None

    def preset_width(self, rows: Array, size: int) -> Any:
        """An automatic width, if the number of rows and coefficients decides it; or else None."""
        return None

    @property
    def window_scale(self) -> Any:
        """For each unit of an automatic width, the deviation of the window that measures it."""
        raise NotImplementedError

    def window_share(self, rate: Any) -> Any:
        """The share of the residuals which that window is to hold."""
        raise NotImplementedError

    def numbers(self) -> dict[str, Any]:
        """The leaves that are numbers, or lists of them."""
        named = {name: getattr(self, name) for name in self.leaves}
        return {name: x for name, x in named.items() if x is not None and not callable(x)}

    def cast(self, xp: Any, dtype: Any) -> Self:
        """With its numbers in the type of the data."""
        return self.replace(
            **{name: xp.asarray(x, dtype)[()] for name, x in self.numbers().items()}
        )

    def valid(self) -> Any:
        """Whether every number is in its range; for those that were traced when given."""
        valid = np.True_
        for name, value in self.numbers().items():
            valid &= self.ranges[name](value) if name in self.ranges else True
        return valid

    @property
    def shape(self) -> tuple[int, ...]:
        """() for one loss, and (k,) for k of them."""
        shapes = {name: np.shape(value) for name, value in self.numbers().items()}
        distinct = set(shapes.values()) - {()}
        if len(distinct) > 1 or any(len(shape) > 1 or 0 in shape for shape in distinct):
            raise ValueError(f"Pass numbers, or lists of one length that are not empty: {shapes}.")
        return distinct.pop() if distinct else ()


def rate(rows: Array, size: Any) -> Array:
    """How a bandwidth falls with the rows and grows with the coefficients (He, Pan, Tan, Zhou)."""
    return ((size + namespace(rows).log(rows)) / rows) ** 0.4


@jax.jit
def _differentiated(loss: BaseLoss, predictions: Array, targets: Array) -> Derivatives:
    slope = derivative(loss)
    return Derivatives(*(f(predictions, targets) for f in (loss, slope, derivative(slope))))
