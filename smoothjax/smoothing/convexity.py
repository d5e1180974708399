"""A search for points at which a function is not convex."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from smoothjax._arrays import PyTree, direct_call, require_positive

_DIRECTIONS = 24


@dataclasses.dataclass(frozen=True)
class ConvexityReport:
    """What `check_convexity` found. It is true if no failure was found."""

    samples: int
    condition: str | None = None
    """The one that fails: "second-order" or "first-order"."""
    point: PyTree = None
    """Where the curvature is negative, or where the tangent is taken."""
    witness: PyTree = None
    """The direction of negative curvature, or the point that lies below the tangent."""
    violation: float = 0.0
    """That curvature, or the function minus the tangent. It is negative."""

    @property
    def convex(self) -> bool:
        return self.condition is None

    def __bool__(self) -> bool:
        return self.convex

    def __str__(self) -> str:
        if self.convex:
            return f"No failure of convexity at {self.samples} points. That is evidence, not proof."
        failure = f"the {self.condition} condition fails by {-self.violation:.3g}"
        return f"Not convex: {failure} at {self.point}."


def check_convexity(
    fn: Callable[[Any], Array],
    params: PyTree = None,
    *,
    domain: tuple[float, float] | None = None,
    radius: float = 1.0,
    samples: int = 256,
    key: Array | None = None,
) -> ConvexityReport:
    """Look for a failure of convexity. Passing is evidence, not proof.

    At each sampled point x it checks that the Hessian has no negative eigenvalue (second order),
    and that f(y) >= f(x) + f'(x) (y - x) at every other point y (first order). The second of these
    also catches kinks and steps.

    Parameters
    ----------
    fn
        A function with a scalar result, of one number or of a pytree.
    params
        For a function of a pytree, the centre of the search.
    domain
        For a function of one number, the interval to search instead.
    radius
        The largest standard deviation of the samples around `params`.
    samples
        The number of points.
    key
        Seeds the samples.

    Examples
    --------
    >>> print(sj.check_convexity(sj.relu, domain=(-3, 3)))
    No failure of convexity at 256 points. That is evidence, not proof.
    >>> sj.check_convexity(lambda p: p["a"] * p["b"], {"a": 0.0, "b": 0.0}).condition
    'second-order'
    """
    if (params is None) == (domain is None):
        raise ValueError("Pass either params, for a pytree, or domain=(low, high), for a scalar.")
    require_positive("radius", radius)
    require_positive("samples", samples)
    leaves = jax.tree.leaves(params)
    on_device = any(isinstance(leaf, jax.Array) for leaf in leaves)
    with direct_call(None if on_device else np.result_type(0.0, *leaves)):
        floats = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(float, x)), params)
        center, unravel = ravel_pytree(floats if domain is None else jnp.zeros(()))
        key = jax.random.key(0) if key is None else key
        noise = jax.random.normal(key, (2, samples, len(center)), center.dtype)
        if domain is None:
            spreads = radius * jnp.geomspace(1e-2, 1, samples, dtype=center.dtype)
            points = center[None] + spreads[:, None] * noise[0]
        else:
            points = jnp.linspace(*domain, samples)[:, None]

        def examine(pair: tuple[Array, Array]) -> tuple[Array, ...]:
            return _local(lambda x: jnp.asarray(fn(unravel(x)), x.dtype), *pair)

        local = jax.device_get(jax.lax.map(examine, (points, noise[1]), batch_size=16))
        return _judge(np.asarray(points), local, lambda x: jax.device_get(unravel(x)))


def _local(fn: Callable[[Array], Array], x: Array, seed: Array) -> tuple[Array, ...]:
    """Value, gradient, and the extreme curvatures within a Krylov space of the Hessian."""
    value = fn(x)
    gradient, times_hessian = jax.linearize(jax.grad(fn), x)

    def advance(v: Array, _: None) -> tuple[Array, Array]:
        image = times_hessian(v)
        return jnp.nan_to_num(image / jnp.linalg.norm(image)), v

    powers = jax.lax.scan(advance, seed, length=min(len(x), _DIRECTIONS))[1]
    basis = jnp.linalg.qr(powers.T)[0]
    reduced = jnp.matmul(jax.vmap(times_hessian)(basis.T), basis, precision="highest")
    curvatures, directions = jnp.linalg.eigh(reduced)
    return value, gradient, curvatures, basis @ directions[:, 0]


def _judge(points: Any, local: Any, unravel: Any) -> ConvexityReport:
    values, gradients, curvatures, directions = local
    if not np.isfinite(values).all():
        raise ValueError(f"fn is not finite at {unravel(points[np.argmin(np.isfinite(values))])}.")
    slack = np.finfo(values.dtype).eps ** 0.6
    curvatures = np.nan_to_num(curvatures, posinf=0, neginf=0)
    worst = np.argmin(curvatures[:, 0])
    gradients = np.where(np.isfinite(gradients), gradients, np.nan)
    # Where the function is linear, every curvature is rounding, and the slopes give its size.
    bend = abs(np.nan_to_num(gradients)).max() / (np.ptp(points, axis=0).max() or 1)
    if curvatures[worst, 0] < -slack * (abs(curvatures).max() + bend):
        found = unravel(points[worst]), unravel(directions[worst]), float(curvatures[worst, 0])
        return ConvexityReport(len(points), "second-order", *found)
    rises = gradients @ (points - points.mean(axis=0)).T
    gaps = values[None] - values[:, None] - (rises - np.diag(rises)[:, None])
    gaps = np.nan_to_num(gaps)  # a point with no gradient has no tangent
    base, other = np.unravel_index(np.argmin(gaps), gaps.shape)
    if gaps[base, other] < -slack * (abs(values).max() + abs(np.nan_to_num(rises)).max()):
        found = unravel(points[base]), unravel(points[other]), float(gaps[base, other])
        return ConvexityReport(len(points), "first-order", *found)
    return ConvexityReport(len(points))
