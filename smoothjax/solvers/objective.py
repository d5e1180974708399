"""The mean loss over a design, and its derivatives at given params."""

import math
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design, Terms
from smoothjax.losses.base import BaseLoss
from smoothjax.smoothing.kernels import GAUSSIAN_CUTOFF

# With more columns than this, copying out the curved rows for one pass costs more than it saves.
_NARROW = 32


class Limits(NamedTuple):
    tol: Any
    """Each solver says what this bounds."""
    max_steps: Any
    resolution: Array
    """A step shorter than this is lost to rounding."""
    goal: float | None = None
    """Stop as well if the objective falls below this."""

    def reached(self, value: Array) -> Any:
        return self.goal is not None and value < self.goal


class Point(NamedTuple):
    """What one pass over the data tells about `params`. All are weighted means over the rows."""

    params: Array
    value: Array
    gradient: Array
    slope_square: Array
    curvature: Array
    drift: Array | None = None
    """Of z times the residual times the curvature: the gradient's derivative in the log width."""
    drift_square: Array | None = None
    """Of the squared residual times the curvature."""
    watched: tuple[Array, ...] = ()
    """Of whatever a continuation's rule asked for."""

    @classmethod
    def blank(cls, xp: Any, params: Array, rule: Any = None) -> "Point":
        """With the shapes that `Objective.at` gives, for a loop to start from."""
        zeros = xp.zeros_like(params)
        zero = zeros[0]
        point = cls(
            params, zero, zeros, zero, zero, watched=(zero,) * (rule.watches if rule else 0)
        )
        return (
            point._replace(drift=zeros, drift_square=zero) if rule and rule.needs_drift else point
        )

    def in_standard_errors(self, design: Design, gradient: Array) -> Array:
        """About how far each coefficient would move to cancel this much gradient."""
        xp = design.xp
        square = design.effective_rows / design.size * xp.dot(gradient, gradient)
        return xp.sqrt(square / (self.slope_square + xp.finfo(design.dtype).tiny))


class Curvatures(NamedTuple):
    """`design.gram(values)` is the Hessian. The design may leave out rows that have none."""

    design: Any
    values: Array


class Objective(NamedTuple):
    """What may differ between problems that share a design."""

    loss: BaseLoss
    weights: Array | None = None
    """In place of the design's own, as in a bootstrap draw."""
    shifts: Array | None = None
    """An amount to take from each row's prediction, as the method of multipliers does."""
    straight: Point | None = None
    """What rows that the design leaves out add, as a linear function through this point."""

    def with_width(self, width: Array) -> "Objective":
        return Objective(self.loss.with_width(width), *self[1:])

    def at(
        self, design: Design, params: Array, rule: Any = None, drifts: bool = False
    ) -> tuple[Point, Curvatures]:
        """The point, with what `rule` watches and any drift, and the curvature of the rows."""
        narrow = design.size <= _NARROW and self.straight is None
        screened = self.screened(design, params, self.reach(rule)) if narrow else None
        objective, design = screened or (self, design.reweighted(self.weights))
        return objective._on_rows(design, params, rule, drifts)

    def reach(self, rule: Any) -> Array:
        """How far from a kink a row adds anything but a straight line to a `Point`."""
        if not self.loss.piecewise_linear:
            return math.inf
        watched = GAUSSIAN_CUTOFF * self.loss.reach if rule and rule.watches else 0
        return self.loss.width * max(self.loss.kernel.cutoff, watched)

    def screened(
        self, design: Design, params: Array, reach: Array
    ) -> tuple["Objective", Any] | None:
        """The same objective on the rows within `reach` of the kink, if that saves work.

        The other rows enter as the straight line that they add up to.
        """
        if design.xp.compiles or not self.loss.piecewise_linear:
            return None

        def split(fitted: Array, y: Array, *shifts: Array) -> tuple[Array, Terms]:
            errors = (fitted - shifts[0] if shifts else fitted) - y
            left, right = self.loss.slopes_at(y)
            slope = (errors > 0).astype(errors.dtype)
            slope *= right - left
            slope -= right
            return abs(errors) <= reach, Terms([slope * errors, slope * slope], [slope])

        found = design.reweighted(self.weights).screen(params, split, *self._shifts)
        if found is None:
            return None
        design, shifts, ((value, slope_square), (gradient,), _) = found
        straight = Point(params, value, gradient, slope_square, 0 * value)
        return Objective(self.loss, None, shifts[0] if shifts else None, straight), design

    @property
    def _shifts(self) -> list[Array]:
        return [] if self.shifts is None else [self.shifts]

    def _on_rows(
        self, design: Design, params: Array, rule: Any, drifts: bool
    ) -> tuple[Point, Curvatures]:

        def terms(fitted: Array, y: Array, *shifts: Array) -> Terms:
            fitted = fitted - shifts[0] if shifts else fitted
            value, slope, curvature = self.loss.derivatives(fitted, y)
            means, moments = [value, slope * slope, curvature], [slope]
            residuals = y - fitted
            if drifts:
                moments.append(residuals * curvature)
                means.append(residuals * moments[1])
            if rule and rule.watches:
                means += rule.watch(self.loss, residuals)
            return Terms(means, moments, [curvature])

        means, (gradient, *more), (curvatures,) = design.sweep(params, terms, *self._shifts)
        value, slope_square, curvature, *watched = means
        if (line := self.straight) is not None:
            value += line.value + design.xp.dot(line.gradient, params - line.params)
            gradient, slope_square = gradient + line.gradient, slope_square + line.slope_square
        drift, drift_square = (more[0], watched.pop(0)) if drifts else (None, None)
        point = Point(
            params, value, gradient, slope_square, curvature, drift, drift_square, tuple(watched)
        )
        return point, Curvatures(design, curvatures)
