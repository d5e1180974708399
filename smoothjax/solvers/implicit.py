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
from smoothjax.solvers.multipliers import Shifted

# An empty window takes in rows up to this many times as far out as the nearest.
_WIDENING, _MAX_WIDENINGS = 1.5, 64
# A row moves with a direction if it does by this share of what a typical row could.
_MOVING = 1e-3


class WidthEquation(NamedTuple):
    """`of_means(design, loss, means, free)` stays constant, for the means of the `terms`."""

    terms: Callable[[BaseLoss, Array], list[Array]]
    of_means: Callable[[Design, BaseLoss, Any, Any], Array]


class Conditions(NamedTuple):
    """Which equations a minimiser solves."""

    equation: WidthEquation | None
    """With one, the width in the loss is ignored."""
    composite: Callable[[Any, BaseLoss, Any], Composite] | None = None
    """The penalty on the params, from a standardized design, the loss and the caller's penalty."""
    refusal: str | None = None
    """Why there are no derivatives."""


class Minimiser(NamedTuple):
    params: Array
    width: Array
    failed: Array
    """If so, its derivative is 0."""
    width_is_fixed: Array
    """Whether the width stays as it is, in spite of any equation."""
    free: Any
    """The number of coefficients that the equation allows for."""
    duals: Shifted | None = None


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(
    conditions: Conditions,
    found: Minimiser,
    frame: Design,
    data: Data,
    loss: BaseLoss,
    penalty: Any,
) -> tuple[Array, Array]:
    """The params and width of `found`, with the derivatives that its `conditions` imply.

    The `frame` gives the centre and the basis. Any would give the same coefficients, so it is held
    constant.
    """
    return found.params, found.width


@differentiable.defjvp
def _differentiable_jvp(conditions: Conditions, primals: Any, tangents: Any) -> Any:
    if conditions.refusal:
        raise ValueError(conditions.refusal)
    found, frame, *inputs = primals
    params, width = result = differentiable(conditions, *primals)
    failed, size = found.failed, len(params)
    # A failed member of a batch gets a cotangent of 0, which any NaN would carry to shared inputs.
    found, frame = harmless(failed, (found._replace(params=params, width=width), frame))
    problem = functools.partial(_Problem.of, conditions, found, frame)

    with jax.default_matmul_precision("highest"):
        here = problem(*inputs)
        curvatures = derivative(derivative(here.loss))(here.fitted, here.design.data.y)
        hessian = here.design.gram(curvatures)
        metric = jax.lax.stop_gradient(here.typical_curvature(hessian))
        trace, extra = _curvature_where_flat(
            conditions, *jax.lax.stop_gradient((here, hessian, metric))
        )
        change = jax.jvp(
            lambda *x: problem(*x).residuals(conditions, trace, metric), tuple(inputs), tangents[2:]
        )[1]
        jacobian = here.jacobian(conditions, hessian + extra, metric)
        constant = failed | (jnp.arange(len(change)) == size) & found.width_is_fixed
        jacobian = jnp.where(constant[:, None], jnp.eye(len(change), dtype=change.dtype), jacobian)
        move = -jnp.linalg.inv(jacobian) @ jnp.where(constant, 0, change)
    return result, (move[:size], found.width * move[size:].sum())


class _Problem(NamedTuple):
    found: Minimiser
    design: Any
    loss: BaseLoss
    penalty: Any
    fitted: Array

    @classmethod
    def of(cls, conditions: Conditions, found: Minimiser, frame: Any, *inputs: Any) -> "_Problem":
        data, loss, penalty = harmless(found.failed, inputs)
        design = frame.on(_awake(data))
        design = design.replace(
            data=design.data._replace(X=design.data.X.stored(design.data.weights))
        )
        design = design.remeasured() if conditions.composite else design
        loss = loss.with_width(found.width) if conditions.equation else loss
        fitted = design.apply(found.params)
        if found.duals:
            fitted -= jax.lax.stop_gradient(found.duals.at_width(loss, design.data.y - fitted))
        return cls(found, design, loss, penalty, fitted)

    def typical_curvature(self, hessian: Array) -> Array:
        """The mean, but at least what one row adds at the bend of the loss."""
        one = jnp.ones((), self.design.dtype)
        peak = derivative(derivative(self.loss))(one, one) if self.loss.width_name else 0
        least = peak / self.design.effective_rows + jnp.finfo(one.dtype).tiny ** 0.25
        return jnp.maximum(hessian.trace() / len(hessian), least)

    def residuals(self, conditions: Conditions, trace: Array, metric: Array) -> Array:
        """What is 0 or constant at the solution."""
        errors = self.fitted - self.design.data.y
        gradient = self._gradient(trace * (errors - jax.lax.stop_gradient(errors)))
        stationarity = self._stationarity(conditions, self.found.params, gradient, metric)
        if conditions.equation is None:
            return stationarity
        terms, of_means = conditions.equation
        value = of_means(self.design, self.loss, self._means(terms), self.found.free)
        return jnp.append(stationarity, value)

    def jacobian(self, conditions: Conditions, hessian: Array, metric: Array) -> Array:
        """Of `residuals`, in the params and the log of any automatic width."""
        equation, size = conditions.equation, len(hessian)
        smooth = self._bordered(equation, hessian) if equation else hessian
        if conditions.composite is None:
            return smooth
        gradient = self._gradient(0)

        def moved(move: Array) -> Array:
            change, loss = smooth @ move, self.loss
            loss = loss.with_width(loss.width * (1 + move[size])) if equation else loss
            stationarity = self._replace(loss=loss)._stationarity(
                conditions, self.found.params + move[:size], gradient + change[:size], metric
            )
            return jnp.append(stationarity, change[size:])

        return jax.jacfwd(moved)(jnp.zeros_like(smooth[0]))

    def _bordered(self, equation: WidthEquation, hessian: Array) -> Array:
        """The Hessian, with a column for the log width and a row for its equation."""
        design, (terms, of_means) = self.design, equation
        residuals, width = design.data.y - self.fitted, self.loss.width
        factors = jax.grad(of_means, 2)(design, self.loss, self._means(terms), self.found.free)

        def linearised(residuals: Array) -> Array:
            return sum(a * b for a, b in zip(factors, terms(self.loss, residuals), strict=True))

        def slopes(width: Array) -> Array:
            return derivative(self.loss.with_width(width))(self.fitted, design.data.y)

        # The terms depend on residual / width alone, so one derivative serves for both.
        by_fitted = -derivative(linearised)(residuals)
        row, column = design.moments(by_fitted, jax.jvp(slopes, (width,), (width,))[1])
        (corner,) = design.data.weighted_sums(by_fitted * residuals)
        return jnp.block([[hessian, column[:, None]], [row[None], corner[None, None]]])

    def _gradient(self, extra_slopes: Any) -> Array:
        slopes = derivative(self.loss)(self.fitted, self.design.data.y)
        return self.design.moment(slopes + extra_slopes)

    def _means(self, terms: Callable[[BaseLoss, Array], list[Array]]) -> tuple[Array, ...]:
        data = self.design.data
        return data.weighted_sums(*terms(self.loss, data.y - self.fitted))

    def _stationarity(
        self, conditions: Conditions, params: Array, gradient: Array, metric: Array
    ) -> Array:
        if conditions.composite is None:
            return gradient
        convex = conditions.composite(self.design, self.loss, self.penalty).tangent(params)
        return params - convex.prox(params - gradient / metric, metric, convex.memory(), 0)[0]


def _curvature_where_flat(
    conditions: Conditions, here: _Problem, hessian: Array, metric: Array
) -> tuple[Array, Array]:
    """A trace of curvature for each row, and the Hessian of that; 0 unless the minimum is flat.

    It is flat along a direction that moves no row in the curved part of the loss. The fit then
    follows the nearest rows on either side, as the far tails of a kernel would make it. Along a
    direction that moves no row at all, as between equal columns, it makes the shortest move.
    """
    design, size = here.design, len(hessian)
    data, eps, identity = design.data, design.eps, jnp.eye(size, dtype=design.dtype)
    sides, amount = jnp.stack([data.y - here.fitted, here.fitted - data.y]), eps**0.5 * metric

    def flat_direction(extra: Array) -> tuple[Array, Array]:
        """Whether there is one, and a mixture of all that there are."""
        jacobian = here.jacobian(conditions._replace(equation=None), hessian + extra, metric)
        jacobian /= 1 if conditions.composite else metric
        mixture = jnp.cos(jnp.arange(size, dtype=design.dtype) ** 2)
        direction = jnp.linalg.solve(jacobian + eps**0.875 * identity, mixture)
        return abs(direction).max() > eps**-0.75, direction / abs(direction).max()

    def widen(state: tuple[Any, ...]) -> tuple[Any, ...]:
        trace, extra, _, _, rounds = state
        flat, direction = flat_direction(extra)

        def wider() -> tuple[Array, Array, Array]:
            moving = (abs(design.apply(direction)) > _MOVING) & (data.weights > 0) & (trace == 0)
            distances = jnp.where(moving[None] & (sides >= 0), sides, jnp.inf)
            reach = -_WIDENING * data.largest(-distances.min(axis=1, keepdims=True))
            near = (trace > 0) | moving & (sides <= reach).all(axis=0)
            (share,) = data.weighted_sums(near.astype(design.dtype))
            more = jnp.where(near, amount / share, 0)
            return more, design.gram(more), jnp.isfinite(reach).any()

        trace, extra, widened = design.xp.when(flat, wider, (trace, extra, flat))
        return trace, extra, flat, widened, rounds + 1

    start = (jnp.zeros_like(data.y), jnp.zeros_like(hessian), False, ~here.found.failed, 0)
    trace, extra, flat, *_ = jax.lax.while_loop(
        lambda state: state[3] & (state[4] < _MAX_WIDENINGS), widen, start
    )
    return trace, extra + flat * amount * identity


def harmless(failed: Array, tree: Any) -> Any:
    """With ones in place of all the numbers of a fit that has `failed`."""
    return jax.tree.map(lambda leaf: jnp.where(failed, jnp.ones_like(leaf), leaf), tree)


def _awake(data: Data) -> Data:
    """Drop rows with a NaN. Give others a trace of weight, so a weight of 0 has its derivative."""
    if data.X.sparse or not isinstance(data.X, DeviceMatrix):
        return data
    finite = jnp.isfinite(data.X.X.array).all(axis=1) & jnp.isfinite(data.y + data.weights)
    trace = jnp.finfo(data.y.dtype).tiny ** 0.75
    return data._replace(weights=jnp.where(finite, data.weights + trace, 0))
