"""Convolutions in closed form: the exact function plus a correction that dies away.

Each formula picks the side of a kink that its input is on, and 0 counts as the right side. The
formula for either side is a smooth identity, so its derivatives are right at the kink too, where
those of `abs` or `maximum` are not.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from smoothjax._backend import Array, namespace
from smoothjax.smoothing.kernels import BaseKernel


class Derivatives(NamedTuple):
    """A function's value, and its first two derivatives."""

    value: Array
    slope: Array
    curvature: Array


def scaled_tail(kernel: BaseKernel, order: int, distance: Array, bandwidth: Array) -> Array:
    """h^k T_k(distance / h): the tail of order k of the kernel at bandwidth h."""
    tail = _scaled_tail if namespace(distance).compiles else _scaled_tail.fun
    return tail(kernel, order, distance, bandwidth)


def _sharpness(xp: Any, bandwidth: Array) -> Array:
    """1 / h, which stays finite at h = 0."""
    return 1 / xp.maximum(bandwidth, 4 * xp.finfo(bandwidth.dtype).tiny)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _scaled_tail(kernel: BaseKernel, order: int, distance: Array, bandwidth: Array) -> Array:
    xp = namespace(distance)
    sharpness = _sharpness(xp, bandwidth)
    z = distance * sharpness
    if order >= 0:
        return bandwidth**order * kernel.tail(order, z)
    if kernel.radius == 1:  # the product can miss the edge, where these orders jump, by a rounding
        z = xp.where(z > 0.5, 1 + (distance - bandwidth) * sharpness, z)
    tail = kernel.tail(order, z)
    if order % 2 == 0:  # an odd function, so the mean of its sides at 0 is 0
        tail = xp.where(distance == 0, 0, tail)
    for _ in range(-order):  # a power of h could overflow where the tail is 0
        tail = tail * sharpness
    return xp.where(bandwidth == 0, 0, tail)


@functools.partial(_scaled_tail.defjvp, symbolic_zeros=True)
def _scaled_tail_jvp(kernel: BaseKernel, order: int, primals: Any, tangents: Any) -> Any:
    (distance, bandwidth), (d_distance, d_bandwidth) = primals, tangents
    tail = scaled_tail(kernel, order, distance, bandwidth)
    lower = scaled_tail(kernel, order - 1, distance, bandwidth)
    terms = [] if isinstance(d_distance, SymbolicZero) else [-lower * d_distance]
    if not isinstance(d_bandwidth, SymbolicZero):
        # Euler's identity: the tail is homogeneous of degree k in (distance, h).
        reciprocal = 1 / jnp.where(bandwidth == 0, 1, bandwidth)
        finite = jnp.where(jnp.isinf(distance), 0, distance)
        terms.append((order * tail + finite * lower) * reciprocal * d_bandwidth)
    return tail, sum(terms[1:], terms[0])


def _side(u: Array) -> Array:
    xp = namespace(u)
    return xp.where(u < 0, -xp.ones_like(u), 1)


def excess(kernel: BaseKernel, u: Array, bandwidth: Array) -> Array:
    """What smoothing adds to a function whose slope jumps by 1 at u = 0."""
    return scaled_tail(kernel, 1, _side(u) * u, bandwidth)


def excess_at(kernel: BaseKernel, u: Array, bandwidth: Array, kink: Array) -> Array:
    """The same for a kink anywhere. One at infinity adds nothing, even to an infinite u."""
    xp = namespace(u)
    return excess(kernel, xp.where(xp.isinf(kink), kink, u - kink), bandwidth)


def ramp(kernel: BaseKernel, u: Array, bandwidth: Array) -> Array:
    """Smoothed max(u, 0)."""
    return namespace(u).where(u < 0, 0, u) + excess(kernel, u, bandwidth)


def wedge(kernel: BaseKernel, u: Array, bandwidth: Array, left: Any, right: Any) -> Array:
    """Smoothed function through 0 with slope `left` below it and `right` above."""
    linear = namespace(u).where(u < 0, left, right) * u
    return linear + (right - left) * excess(kernel, u, bandwidth)


def wedge_derivatives(
    kernel: BaseKernel, u: Array, bandwidth: Array, left: Any, right: Any
) -> Derivatives:
    """Those of `wedge`, from one evaluation of the kernel. They are not for differentiating."""
    xp = namespace(u)
    jump, sharpness = right - left, _sharpness(xp, bandwidth)
    z = abs(u) * sharpness
    first, survival, density = xp.apply_where(z <= kernel.radius, kernel.tails, z)
    side = xp.where(xp.signbit(u), left, right).astype(u.dtype, copy=False)
    return Derivatives(
        side * u + jump * bandwidth * first,
        side - jump * xp.copysign(survival, u),
        jump * sharpness * (bandwidth > 0) * density,
    )


def tube(kernel: BaseKernel, u: Array, bandwidth: Array, epsilon: Array) -> Array:
    """Smoothed max(|u| - epsilon, 0)."""
    return ramp(kernel, u - epsilon, bandwidth) + ramp(kernel, -u - epsilon, bandwidth)


def clipped(kernel: BaseKernel, u: Array, bandwidth: Array, low: Array, high: Array) -> Array:
    """Smoothed min(max(u, low), high). Either bound may be infinite."""
    xp = namespace(u)
    exact = xp.where(u < low, low, xp.where(u < high, u, high))
    return exact + excess_at(kernel, u, bandwidth, low) - excess_at(kernel, u, bandwidth, high)


def plain_huber(u: Array, delta: Array) -> Array:
    size = _side(u) * u
    core = namespace(u).where(size < delta, size, delta)
    return core * (size - core / 2)


def huber(kernel: BaseKernel, u: Array, bandwidth: Array, delta: Array) -> Array:
    """Smoothed Huber function. Its curvature, not its slope, jumps, so it takes T_2."""
    size = _side(u) * u
    beyond = size - delta
    near = scaled_tail(kernel, 2, _side(beyond) * beyond, bandwidth)
    near = namespace(u).where(beyond < 0, (kernel.std * bandwidth) ** 2 / 2 - near, near)
    return plain_huber(u, delta) + (near - scaled_tail(kernel, 2, size + delta, bandwidth))


def huber_derivatives(
    kernel: BaseKernel | None, u: Array, bandwidth: Array, delta: Array
) -> Derivatives:
    """Those of `huber`, or with no kernel those of `plain_huber`."""
    xp = namespace(u)
    if kernel is None:
        slope = xp.clip(u, -delta, delta)
        return Derivatives(slope * (u - 0.5 * slope), slope, (slope == u).astype(u.dtype))
    low, high = (
        wedge_derivatives(kernel, end - abs(u), bandwidth, 0, 1) for end in (-delta, delta)
    )
    slope = clipped(kernel, u, bandwidth, -delta, delta)
    return Derivatives(huber(kernel, u, bandwidth, delta), slope, high.slope - low.slope)
