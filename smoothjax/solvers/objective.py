"""The mean loss over a design, and its derivatives at given params."""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design, Terms
from smoothjax.losses.base import BaseLoss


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


class Objective(NamedTuple):
    """What may differ between problems that share a design."""

    loss: BaseLoss
    weights: Array | None = None
    """In place of the design's own, as in a bootstrap draw."""
    shifts: Array | None = None
    """An amount to take from each row's prediction, as the method of multipliers does."""

    def with_width(self, width: Array) -> "Objective":
        return Objective(self.loss.with_width(width), *self[1:])

    def at(self, design: Design, params: Array, rule: Any = None) -> tuple[Point, Array]:
        """The point, with what `rule` needs of it, and the curvature of each row."""
        needs_drift = bool(rule and rule.needs_drift)

        def terms(fitted: Array, y: Array, *shifts: Array) -> Terms:
            fitted = fitted - shifts[0] if shifts else fitted
            value, slope, curvature = self.loss.derivatives(fitted, y)
            means, moments = [value, slope * slope, curvature], [slope]
            if rule and (needs_drift or rule.watches):
                residuals = y - fitted
                if needs_drift:
                    moments.append(residuals * curvature)
                    means.append(residuals * moments[1])
                means += rule.watch(self.loss, residuals)
            return Terms(means, moments, [curvature])

        shifts = () if self.shifts is None else (self.shifts,)
        means, moments, (curvatures,) = design.reweighted(self.weights).sweep(
            params, terms, *shifts
        )
        value, slope_square, curvature, *watched = means
        drift, drift_square = (moments[1], watched.pop(0)) if needs_drift else (None, None)
        point = Point(
            params, value, moments[0], slope_square, curvature, drift, drift_square, tuple(watched)
        )
        return point, curvatures
