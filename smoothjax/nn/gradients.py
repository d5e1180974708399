"""Penalties on a network's gradient with respect to its input, and adversarial inputs.

A `model` maps one example to its outputs, and a `loss` maps one example and its target to a number.
Both close over the parameters, which gradients reach. Batches run along the first axis.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    PyTree,
    as_array,
    require_choice,
    require_nonnegative,
    require_unmasked,
    working_dtype,
)
from smoothjax.losses.residuals import require_resolved

Model = Callable[[Array], Array]
ExampleLoss = Callable[[Array, PyTree], Array]


def _batch(x: ArrayLike) -> Array:
    x = as_array(x)
    if not jnp.ndim(x):
        raise ValueError("x must be a batch, with examples along its first axis; pass x[None].")
    require_resolved("x", x)
    return jnp.asarray(x, jnp.result_type(float, x))


def _squares(rows: Array) -> Array:
    return (rows.astype(working_dtype(rows)) ** 2).reshape(len(rows), -1).sum(axis=1)


def _norms(rows: Array) -> Array:
    """With gradient 0, not NaN, at 0."""
    squares = _squares(rows)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _jacobian_penalty(
    size: Any, draw: Any, model: Model, x: ArrayLike, projections: int | None, key: Any
) -> Array:
    if (projections is None) != (key is None) or (projections is not None and projections < 1):
        raise ValueError("For an estimate, pass both a positive number of projections and a key.")

    def one(example: Array, key: Any) -> Array:
        outputs, pull_back = jax.vjp(lambda x: jnp.ravel(model(x)), example)
        count = len(outputs)
        directions, factor = (jnp.eye(count), 1) if key is None else draw(key, projections, count)
        return factor * size(jax.vmap(pull_back)(directions.astype(outputs.dtype))[0]).sum()

    batch = _batch(x)
    return jax.vmap(one)(batch, None if key is None else jax.random.split(key, len(batch))).mean()


def tv_penalty(
    model: Model, x: ArrayLike, *, projections: int | None = None, key: Array | None = None
) -> Array:
    """Total variation: the mean over examples of sum_k norm(grad_x f_k).

    It takes one backward pass for each output. Given `projections` and a `key`, it takes that many,
    for outputs picked at random, and is an unbiased estimate.

    Examples
    --------
    >>> print(sj.nn.tv_penalty(lambda x: x @ jnp.array([3.0, 4.0]), np.ones((5, 2))))
    5.0
    """

    def outputs(key: Array, draws: int, count: int) -> tuple[Array, float]:
        return jax.nn.one_hot(jax.random.randint(key, (draws,), 0, count), count), count / draws

    return _jacobian_penalty(_norms, outputs, model, x, projections, key)


def tikhonov_penalty(
    model: Model, x: ArrayLike, *, projections: int | None = None, key: Array | None = None
) -> Array:
    """Double backpropagation: the mean over examples of sum_k norm(grad_x f_k)^2.

    Given `projections` and a `key`, it is an unbiased estimate from that many backward passes, each
    for a sum of the outputs with random signs.

    Examples
    --------
    >>> print(sj.nn.tikhonov_penalty(lambda x: 3 * x, np.ones((5, 2))))
    18.0
    """

    def signs(key: Array, draws: int, count: int) -> tuple[Array, float]:
        return jax.random.rademacher(key, (draws, count)), 1 / draws

    return _jacobian_penalty(_squares, signs, model, x, projections, key)


def loss_gradient_penalty(
    loss: ExampleLoss, x: ArrayLike, y: PyTree, *, squared: bool = False
) -> Array:
    """The mean of norm(grad_x loss), or of its square: adversarial training to first order.

    Examples
    --------
    >>> print(sj.nn.loss_gradient_penalty(lambda x, y: (x - y) ** 2, np.array([3.0]), np.ones(1)))
    4.0
    """
    require_unmasked(y)
    require_resolved("y", y)
    return (_squares if squared else _norms)(jax.vmap(jax.grad(loss))(_batch(x), y)).mean()


def logit_pairing(model: Model, x: ArrayLike, perturbed: ArrayLike) -> Array:
    """The mean of norm(f(perturbed) - f(x)), for inputs such as those from `pgd`.

    Examples
    --------
    >>> print(sj.nn.logit_pairing(lambda x: x, [[0.0, 0.0]], [[3.0, 4.0]]))
    5.0
    """
    x, perturbed = _batch(x), _batch(perturbed)
    if x.shape != perturbed.shape:
        raise ValueError(f"x has shape {x.shape}, but perturbed has {perturbed.shape}.")
    return _norms(jax.vmap(model)(perturbed) - jax.vmap(model)(x)).mean()


def fgsm(
    loss: ExampleLoss,
    x: ArrayLike,
    y: PyTree,
    *,
    epsilon: ArrayLike,
    norm: str = "inf",
    bounds: tuple[Any, Any] = (None, None),
) -> Array:
    """The inputs after one step of length `epsilon` up each one's loss. Options are as in `pgd`.

    Examples
    --------
    >>> print(sj.nn.fgsm(lambda x, y: x @ y, [[0.0, 0.0]], np.array([[2.0, -7]]), epsilon=0.5))
    [[ 0.5 -0.5]]
    """
    attack = _Attack(loss, x, y, epsilon, norm, bounds)
    return attack.step(attack.x, epsilon)[1].astype(attack.dtype)


def pgd(
    loss: ExampleLoss,
    x: ArrayLike,
    y: PyTree,
    *,
    epsilon: ArrayLike,
    steps: int = 10,
    step_size: ArrayLike | None = None,
    norm: str = "inf",
    bounds: tuple[Any, Any] = (None, None),
    key: Array | None = None,
) -> Array:
    """Adversarial inputs x + d, by projected gradient ascent. No gradient flows through them.

    Each example gets the worst point that its steps met. Train on these, or score a model on them.

    Parameters
    ----------
    epsilon, norm
        The bound on d, in the norm "inf" or "l2".
    step_size
        By default 2.5 epsilon / steps.
    bounds
        The least and greatest valid input, such as (0, 1) for pixels.
    key
        If given, start from a random point within the bound.

    Examples
    --------
    >>> print(sj.nn.pgd(jnp.dot, [[0.0]], np.ones((1, 1)), epsilon=0.5, bounds=(0, 0.25)))
    [[0.25]]
    """
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, but got {steps}.")
    attack = _Attack(loss, x, y, epsilon, norm, bounds)
    size, start = 2.5 * epsilon / steps if step_size is None else step_size, attack.x
    if key is not None:
        start = attack.project(
            start + epsilon * jax.random.uniform(key, start.shape, start.dtype, -1, 1)
        )

    def advance(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        here, worst, highest = state
        values, onward = attack.step(here, size)
        higher = jnp.expand_dims(values > highest, range(1, here.ndim))
        return (
            onward,
            jnp.where(higher, here, worst),
            jnp.maximum(values.astype(highest.dtype), highest),
        )

    lowest = jnp.full_like(_squares(start), -jnp.inf)
    return jax.lax.fori_loop(0, steps + 1, advance, (start, start, lowest))[1].astype(attack.dtype)


class _Attack:
    def __init__(
        self, loss: ExampleLoss, x: Any, y: PyTree, epsilon: Any, norm: str, bounds: Any
    ) -> None:
        require_choice("norm", norm, ("inf", "l2"))
        require_nonnegative("epsilon", epsilon)
        require_unmasked(y, epsilon, bounds)
        require_resolved("y", y)
        x = jax.lax.stop_gradient(_batch(x))
        # In half precision, a short step would round to no step.
        self.x, self.y, self.dtype = x.astype(working_dtype(x)), y, x.dtype
        self.loss, self.epsilon, self.norm, self.bounds = loss, epsilon, norm, bounds

    def step(self, here: Array, size: Any) -> tuple[Array, Array]:
        """The losses here, and the next point."""
        values, slopes = jax.lax.stop_gradient(
            jax.vmap(jax.value_and_grad(self.loss))(here.astype(self.dtype), self.y)
        )
        slopes = slopes.astype(here.dtype)
        direction = jnp.sign(slopes) if self.norm == "inf" else slopes / self._lengths(slopes)
        return values, self.project(here + size * direction)

    def project(self, point: Array) -> Array:
        move = point - self.x
        if self.norm == "inf":
            move = jnp.clip(move, -self.epsilon, self.epsilon)
        else:
            move *= jnp.minimum(1, self.epsilon / self._lengths(move))
        return jax.lax.stop_gradient(jnp.clip(self.x + move, *self.bounds).astype(self.x.dtype))

    def _lengths(self, rows: Array) -> Array:
        """Never 0. The squares of a confident model's slopes would underflow unscaled."""
        axes = tuple(range(1, rows.ndim))
        unit = jnp.maximum(abs(rows).max(axes, keepdims=True), jnp.finfo(rows.dtype).tiny)
        return unit * jnp.expand_dims(jnp.maximum(_norms(rows / unit), 1), axes)
