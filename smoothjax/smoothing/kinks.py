"""A search for kinks and steps that `smooth` would leave as they are, outside its domain."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import derivative, nan_unless
from smoothjax._backend import DEVICE, HOST, Array, namespace

_GROWTH = 1.04  # from each cell to the next
_NOISE = 1e-5  # relative, and enough for a function that computes in float32


class _Points(NamedTuple):
    """A function and two derivatives, with one column for each side of the domain."""

    u: Array
    value: Array
    slope: Array
    curvature: Array


def nan_if_a_kink_is_outside(
    fn: Any, domain: tuple[float, float], margin: float, bandwidth: float, tol: float
) -> Array:
    """A factor of 1 if there is none beyond the margin, as a part of a compiled program."""
    nodes = jnp.asarray(_nodes(domain, margin, bandwidth, jnp.result_type(float)))
    return nan_unless(~_search(DEVICE, fn, nodes, bandwidth, tol)[0])


def require_no_kink_outside(
    fn: Any, domain: tuple[float, float], margin: float, bandwidth: float, tol: float
) -> None:
    nodes = _nodes(domain, margin, bandwidth, float)
    # Far out, `fn` may well overflow or be undefined.
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
        found, place = _search(HOST, fn, nodes, bandwidth, tol)
    if found:
        raise ValueError(
            f"fn has a kink or a step at {round(place / bandwidth, 3) * bandwidth:.9g}, outside "
            f"domain={domain}, which would stay unsmoothed. Widen the domain to hold them all; or, "
            "if no input goes there, smooth lambda u: fn(jnp.clip(u, *domain))."
        )


def _nodes(domain: tuple[float, float], margin: float, bandwidth: float, dtype: Any) -> Array:
    """They spread out until the rounding of u could pass for a step."""
    first, farthest = bandwidth / 10, bandwidth / math.sqrt(np.finfo(dtype).eps)
    distances = margin + first * (_GROWTH ** np.arange(math.log(farthest / first, _GROWTH)) - 1)
    return np.c_[domain[0] - distances, domain[1] + distances].astype(dtype)


def _search(xp: Any, fn: Any, u: Array, bandwidth: float, tol: float) -> tuple[Array, Array]:
    """Whether there is one, and the nearest. Only there does a jump outlast halving its cell."""
    nodes, precision = _at(fn, u), np.finfo(u.dtype)
    inner, outer = _Points(*(x[:-1] for x in nodes)), _Points(*(x[1:] for x in nodes))
    halvings = np.arange(precision.nmant * 2 // 3)
    (a, b), _ = xp.scan(lambda cell, _: (_halve(fn, *cell), None), (inner, outer), halvings, None)
    step, kink = _jumps(a, b)

    # Jumps count beside a slope of 1, as in `tol`, or beside the function's own if that is less.
    steepest = xp.fmax(xp.fmax(abs(inner.slope), abs(outer.slope)), step / bandwidth)
    unit = xp.minimum(xp.where(xp.isfinite(steepest), steepest, 0).max(), 1)
    rounding = 16 * math.sqrt(precision.eps)
    floor, noise = max(tol, rounding) * unit, max(_NOISE, rounding)
    _, value, slope, curvature = (xp.minimum(abs(x[:-1]), abs(x[1:])) for x in nodes)
    step_noise = floor * bandwidth + _NOISE * (value + abs(a.u) * slope)
    kink_noise = floor + noise * (slope + slope[:1] + abs(a.u) * curvature)
    found = (step > step_noise) | (kink > kink_noise)

    # From a pole or an overflow onward, no domain would help.
    span = abs(outer.value - inner.value) + 4 * abs(outer.u - inner.u) * slope + step_noise
    tame = xp.isfinite(span + step + kink) & (abs(a.value - inner.value) <= span)
    found &= xp.cumsum(~tame, axis=0) == 0
    return found.any(), a.u.ravel()[found.argmax()]


def _at(fn: Any, u: Array) -> _Points:
    return _Points(u, *namespace(u).by_jax(_derivatives, fn, u))


@jax.jit
def _derivatives(fn: Any, u: Array) -> tuple[Array, Array, Array]:
    value = jnp.vectorize(lambda u: jnp.asarray(fn(u), u.dtype))
    return value(u), *jax.jvp(derivative(value), (u,), (jnp.ones_like(u),))


def _jumps(a: _Points, b: _Points) -> tuple[Array, Array]:
    """The changes in value and in slope that the trapezoid rule does not explain."""
    width = b.u - a.u
    step = b.value - a.value - width * (a.slope + b.slope) / 2
    kink = b.slope - a.slope - width * (a.curvature + b.curvature) / 2
    return abs(step), abs(kink)


def _halve(fn: Any, a: _Points, b: _Points) -> tuple[_Points, _Points]:
    """The half of each cell with the larger jumps."""

    def score(start: _Points, end: _Points) -> Array:
        step, kink = _jumps(start, end)
        return step + kink * abs(end.u - start.u)

    xp, middle = namespace(a.u), _at(fn, (a.u + b.u) / 2)
    return xp.select(score(a, middle) > score(middle, b), (a, middle), (middle, b))
