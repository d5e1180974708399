"""Derivatives of a minimiser, from the equations that it solves and not from a solver's steps.

They are that the gradient is 0, or with a penalty that a proximal gradient step goes nowhere; and
that an automatic width solves its own equation. Only JAX differentiates, so this is JAX alone.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from smoothjax._arrays import derivative
from smoothjax._backend import Array
from smoothjax.data.device_matrix import DeviceMatrix
from smoothjax.data.rows import Data
from smoothjax.design.base import Design
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite


class WidthEquation(NamedTuple):
    """`of_means(design, loss, means)` stays constant, for the means of `terms(loss, residuals)`."""

    terms: Callable[[BaseLoss, Array], list[Array]]
    of_means: Callable[[Design, BaseLoss, Any], Array]


class Minimiser(NamedTuple):
    params: Array
    width: Array
    failed: Array
    """If so, its derivative is 0."""
    width_is_fixed: Array
    """Whether the width stays as it is, in spite of any equation."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(
    equation: WidthEquation | None,
    refusal: str | None,
    found: Minimiser,
    frame: Design,
    data: Data,
    loss: BaseLoss,
    penalty: Composite | None,
) -> tuple[Array, Array]:
    """The params and width of `found`, with the derivatives that its equations imply.

    The `frame` gives the centre and the basis. Any would give the same coefficients, so it is held
    constant. With an `equation`, the width in `loss` is ignored. A `refusal` says why there are no
    derivatives.
    """
    return found.params, found.width


@differentiable.defjvp
def _differentiable_jvp(
    equation: WidthEquation | None, refusal: str | None, primals: Any, tangents: Any
) -> Any:
    if refusal:
        raise ValueError(refusal)
    found, frame, *inputs = primals
    params, width = result = differentiable(equation, refusal, *primals)
    # A failed member of a batch gets a cotangent of 0, which any NaN would carry to shared inputs.
    params, width, frame = _harmless(found.failed, (params, width, frame))

    def problem(data: Data, loss: BaseLoss, penalty: Any) -> _Problem:
        data, loss, penalty = _harmless(found.failed, (data, loss, penalty))
        design = frame.on(_awake(data))
        design = design.replace(
            data=design.data._replace(X=design.data.X.stored(design.data.weights))
        )
        loss = loss.with_width(width) if equation else loss
        return _Problem(design, loss, penalty, equation, params, design.apply(params))

    with jax.default_matmul_precision("highest"):
        here = problem(*inputs)
        curvatures = derivative(derivative(here.loss))(here.fitted, here.design.data.y)
        hessian = here.design.gram(curvatures)
        metric = jax.lax.stop_gradient(jnp.maximum(hessian.trace(), here.design.eps) / len(params))
        residuals = functools.partial(_Problem.residuals, metric=metric)
        change = jax.jvp(lambda *x: residuals(problem(*x)), tuple(inputs), tangents[2:])[1]
        jacobian = here.jacobian(hessian, metric)
        constant = found.failed | (jnp.arange(len(change)) == len(params)) & found.width_is_fixed
        jacobian = jnp.where(constant[:, None], jnp.eye(len(change), dtype=change.dtype), jacobian)
        move = -jnp.linalg.inv(jacobian) @ jnp.where(constant, 0, change)
    return result, (move[: len(params)], width * move[len(params) :].sum())


class _Problem(NamedTuple):
    design: Design
    loss: BaseLoss
    penalty: Composite | None
    equation: WidthEquation | None
    params: Array
    fitted: Array

    def residuals(self, metric: Array) -> Array:
        """What is 0 or constant at the solution."""
        stationarity = self._stationarity(self.params, self._gradient(), metric)
        if self.equation is None:
            return stationarity
        value = self.equation.of_means(self.design, self.loss, self._means())
        return jnp.append(stationarity, value)

    def jacobian(self, hessian: Array, metric: Array) -> Array:
        """Of `residuals`, in the params and the log of any automatic width."""
        if self.penalty is not None:
            gradient = self._gradient()
            return jax.jacfwd(
                lambda move: self._stationarity(
                    self.params + move, gradient + hessian @ move, metric
                )
            )(jnp.zeros_like(gradient))
        if self.equation is None:
            return hessian
        design, (terms, of_means) = self.design, self.equation
        residuals, width = design.data.y - self.fitted, self.loss.width
        factors = jax.grad(functools.partial(of_means, design, self.loss))(self._means())

        def linearised(residuals: Array) -> Array:
            return sum(a * b for a, b in zip(factors, terms(self.loss, residuals), strict=True))

        def slopes(width: Array) -> Array:
            return derivative(self.loss.with_width(width))(self.fitted, design.data.y)

        # The terms depend on residual / width alone, so one derivative serves for both.
        by_fitted = -derivative(linearised)(residuals)
        row, column = design.moments(by_fitted, jax.jvp(slopes, (width,), (width,))[1])
        (corner,) = design.data.weighted_sums(by_fitted * residuals)
        return jnp.block([[hessian, column[:, None]], [row[None], corner[None, None]]])

    def _gradient(self) -> Array:
        return self.design.moment(derivative(self.loss)(self.fitted, self.design.data.y))

    def _means(self) -> tuple[Array, ...]:
        assert self.equation is not None
        data = self.design.data
        return data.weighted_sums(*self.equation.terms(self.loss, data.y - self.fitted))

    def _stationarity(self, params: Array, gradient: Array, metric: Array) -> Array:
        if self.penalty is None:
            return gradient
        convex = self.penalty.tangent(params)
        return params - convex.prox(params - gradient / metric, metric, convex.memory(), 0)[0]


def _harmless(failed: Array, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(failed, jnp.ones_like(leaf), leaf), tree)


def _awake(data: Data) -> Data:
    """Drop rows with a NaN. Give others a trace of weight, so a weight of 0 has its derivative."""
    if data.X.sparse or not isinstance(data.X, DeviceMatrix):
        return data
    finite = jnp.isfinite(data.X.X.array).all(axis=1) & jnp.isfinite(data.y + data.weights)
    trace = jnp.finfo(data.y.dtype).tiny ** 0.75
    return data._replace(weights=jnp.where(finite, data.weights + trace, 0))
