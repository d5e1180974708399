"""A loss and a design together: the mean loss and its derivatives at given params."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import derivative
from smoothjax.solvers.design import Design


class Point(NamedTuple):
    """What one pass over the data tells about `params`. All are weighted means over the rows."""

    params: Array
    value: Array
    gradient: Array
    slope_square: Array
    curvature: Array
    watched: Any

    def score(self, design: Design) -> Array:
        """The length of the gradient, in units of its sampling noise.

        It is about each coefficient's distance from the minimiser, in standard errors.
        """
        square = design.effective_rows / design.size * (self.gradient @ self.gradient)
        return jnp.sqrt(square / jnp.maximum(self.slope_square, jnp.finfo(square.dtype).tiny))


class Objective(NamedTuple):
    design: Design
    loss: Any
    """A `RowFunction`."""
    watch: Callable[[Array, Array], Any] = lambda predictions, targets: ()
    """Further values to average in each pass, at no cost in memory traffic."""
    typical: tuple[Array, Array] | None = None
    """A mean squared slope and curvature to assume. A pass then finds only the gradient, at half
    the cost, and steps are judged by their slopes."""

    def at(self, params: Array) -> Point:
        if self.typical is not None:
            return Point(
                params, jnp.zeros_like(params[0]), self.gradient(params), *self.typical, ()
            )

        def terms(x: Array, y: Array) -> Any:
            slope = derivative(self.loss)(x, y)
            value, curvature = self.loss(x, y), derivative(derivative(self.loss))(x, y)
            return slope, (value, slope * slope, curvature, self.watch(x, y))

        gradient, (value, *rest) = self.design.means(params, terms)
        if (ridge := self.design.ridge) is not None:
            value, gradient = value + params @ ridge @ params / 2, gradient + ridge @ params
        return Point(params, value, gradient, *rest)

    def gradient(self, params: Array) -> Array:
        gradient = self.design.means(params, lambda x, y: (derivative(self.loss)(x, y), ()))[0]
        return gradient if self.design.ridge is None else gradient + self.design.ridge @ params

    def hessian(self, params: Array) -> Array:
        return self.design.with_ridge(
            self.design.mean_gram(params, derivative(derivative(self.loss)))
        )
