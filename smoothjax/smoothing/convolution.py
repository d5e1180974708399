"""`smooth`: convolve any scalar function with a kernel, by FFT."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    derivative,
    entries,
    fence,
    in_float64,
    is_host,
    is_traced,
    require,
    require_positive,
    unwrapped,
    working_dtype,
)
from smoothjax._backend import DEVICE, HOST, namespace
from smoothjax._pytree import Node, as_pytree
from smoothjax.smoothing.closed_forms import scaled_tail
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel
from smoothjax.smoothing.kinks import nan_if_a_kink_is_outside, require_no_kink_outside
from smoothjax.smoothing.sampling import cell_slopes, sample

MAX_GRID = 2**23
_SLACK = 1.01  # the tables reach this many kernel radii past the domain


class SmoothFunction(Node):
    """What `smooth` returns: an elementwise function, and a pytree."""

    leaves = ("fn", "variance", "start", "spacing", "ends", "tables")

    fn: Any
    variance: Any
    """Of the kernel at this bandwidth."""
    start: Any
    spacing: Any
    ends: tuple[Any, Any]
    """Where the tables give way to `fn` itself."""
    tables: tuple[Any, Any, Any]
    """The value, slope and curvature at each node."""

    def __call__(self, u: ArrayLike) -> Array:
        u = unwrapped(as_array(u))
        if not is_host(u) or is_traced(self) or np.result_type(u) != np.float64:
            return _evaluate(self, u)
        # Round the result and not the argument, which may be far from 0.
        return jnp.asarray(in_float64(lambda: _evaluate(self, u)))

    def __repr__(self) -> str:
        return f"SmoothFunction({self.tables[0].shape[-1]} nodes)"


def smooth(
    fn: Callable[[Array], Array],
    *,
    bandwidth: ArrayLike,
    domain: tuple[float, float],
    kernel: KernelLike = "gaussian",
    min_bandwidth: float | None = None,
    tol: float = 1e-6,
) -> SmoothFunction:
    """Smooth any scalar function: u -> E fn(u + h V), with bandwidth h and V drawn from a kernel.

    Parameters
    ----------
    fn
        A JAX function of one number. First derivatives reach the values that it closes over,
        unless they move a step.
    bandwidth
        A positive scalar. It may be traced if `min_bandwidth` is given.
    domain
        An interval that holds every kink and step of `fn`. One found outside it raises
        `ValueError`, or gives NaN where jit or vmap traces the bandwidth or `fn`. Out of the
        kernel's reach of the domain, the result is fn + fn'' h^2 E V^2 / 2, which is exact where
        `fn` is a polynomial of degree 3 or less.
    kernel
        A kernel's name, or a `Kernel`.
    min_bandwidth
        The smallest bandwidth that will be used; it sizes the grid. A traced bandwidth below it
        gives NaN.
    tol
        The error in value, as a share of the bandwidth, for each unit jump in slope. The grid's
        spacing is sqrt(tol) bandwidths, and it may have up to 8,388,608 nodes.

    Returns
    -------
    An elementwise function that works under jit, vmap and grad, and can be passed to them.

    Examples
    --------
    >>> capped = sj.smooth(lambda u: jnp.minimum(jnp.abs(u), 2), bandwidth=0.1, domain=(-2, 2))
    >>> print([round(float(jax.grad(capped)(u)), 2) for u in (1.0, 2.0, 50.0)])
    [1.0, 0.5, 0.0]
    """
    kernel, bandwidth = get_kernel(kernel), as_array(bandwidth)
    low, high = (float(end) for end in domain)
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"domain must be a finite interval (low, high), but got {domain}.")
    smallest = _smallest_bandwidth(bandwidth, min_bandwidth)
    size = _grid_size(high - low, kernel, smallest, tol)
    function = as_pytree(fn)
    return _build(function, (low, high), kernel, size, smallest, bandwidth, tol)


def _smallest_bandwidth(bandwidth: Any, min_bandwidth: float | None) -> float:
    require_positive("bandwidth", bandwidth)
    if np.ndim(bandwidth):
        raise ValueError("bandwidth must be a scalar; use vmap for several.")
    if is_traced(bandwidth if min_bandwidth is None else min_bandwidth):
        raise ValueError(
            "A traced bandwidth needs min_bandwidth, a plain number, to size the grid."
        )
    smallest = float(bandwidth if min_bandwidth is None else min_bandwidth)
    require_positive("min_bandwidth", smallest)
    require("bandwidth", bandwidth, lambda h: h >= 0.999 * smallest, f"at least {smallest}")
    return smallest


def _grid_size(width: float, kernel: BaseKernel, bandwidth: float, tol: float) -> int:
    """The tables reach one kernel radius past the domain, and so the samples reach two."""
    require("tol", tol, lambda tol: (tol > 0) & (tol <= 0.01), "positive, and at most 0.01")
    needed = (width / bandwidth + 4 * kernel.radius) / (math.sqrt(tol) * min(2 * kernel.std, 1))
    if needed > MAX_GRID:
        raise ValueError(
            f"The grid would need {needed:,.0f} nodes, and the limit is {MAX_GRID:,}. Narrow the "
            "domain to the kinks, widen the bandwidth, raise tol, or give a long-tailed Kernel a "
            "support."
        )
    quarter = 2 ** (math.ceil(math.log2(needed)) - 2)  # the FFT is quickest at 3 or 4 of these
    return quarter * math.ceil(needed / quarter)


def _build(
    fn: Any,
    domain: tuple[float, float],
    kernel: BaseKernel,
    size: int,
    smallest: float,
    bandwidth: Any,
    tol: float,
) -> SmoothFunction:
    """Unless something is traced, NumPy makes the tables, and JAX only evaluates `fn`."""
    xp = DEVICE if is_traced(fn, bandwidth) else HOST
    h = xp.asarray(bandwidth, float)
    h = h * xp.where(h >= 0.999 * smallest, 1, xp.nan)
    # The grid stretches with the bandwidth, so one size serves all from the smallest up.
    reach = _SLACK * kernel.radius * xp.stop_gradient(h)
    start, spacing = domain[0] - 2 * reach, (domain[1] - domain[0] + 4 * reach) / (size - 1)
    nodes = start + spacing * xp.arange(size)
    sampled = functools.partial(sample, fn, nodes, domain)
    values, tangents = sampled() if xp.compiles else in_float64(sampled)
    if not is_traced(values, tangents):
        _require_digits(np.asarray(values), np.asarray(tangents), tol * smallest)
    # The tables reach far enough for a kink that is this little outside the domain.
    margin = (_SLACK * kernel.radius - kernel.cutoff) * smallest
    fixed, fixed_h = xp.stop_gradient((fn, h))  # which are plain values under grad alone
    if is_traced(fixed, fixed_h):
        h = h * nan_if_a_kink_is_outside(fixed, domain, margin, smallest, tol)
    else:
        require_no_kink_outside(fixed, domain, margin, smallest, tol)
    convolve = _compiled_convolve if xp.compiles else _convolve
    return SmoothFunction().replace(
        fn=fn,
        variance=(kernel.std * h) ** 2,
        start=start,
        spacing=spacing,
        ends=(domain[0] - reach, domain[1] + reach),
        tables=convolve(kernel, nodes, values, tangents, spacing, h),
    )


def _require_digits(values: Any, slopes: Any, error: float) -> None:
    """An FFT spreads the rounding of the largest value over all the others."""
    largest, steep = abs(values).max(), np.r_[1, abs(slopes[slopes != 0])]
    rounding = largest * np.finfo(np.float64).eps / 100
    if rounding > error and rounding > error * np.median(steep):
        raise ValueError(
            f"fn reaches {largest:.3g}, and the rounding of that would swamp its smaller values. "
            "Narrow the domain to the kinks; beyond it, fn itself is used."
        )


def _convolve(
    kernel: BaseKernel,
    nodes: Array,
    values: Array,
    tangents: Array,
    spacing: Array,
    bandwidth: Array,
) -> tuple[Array, ...]:
    """Convolve the samples and their differences with the kernel's mass in each cell.

    Only nodes outside the tables' ends see the FFT wrap round.
    """
    xp, size = namespace(values), len(values)
    # The cells and the spline add spacing^2 / 3 to the variance; take it from the kernel.
    h = xp.sqrt(bandwidth**2 - spacing**2 / (3 * kernel.std**2))
    centers = spacing * xp.arange(size // 2 + 2)
    edges = centers + spacing / 2
    survival = scaled_tail(kernel, 0, edges, h)
    density = -cell_slopes(edges, survival, -scaled_tail(kernel, -1, centers[1:], h), 0.5)
    side = spacing * density[: size // 2]
    spectrum = xp.fft.rfft(xp.concatenate([1 - 2 * side.sum()[None], side, side[-2::-1]])).real

    padded = xp.pad(cell_slopes(nodes, values, tangents), 1, mode="edge")
    bends = xp.diff(padded) / spacing
    rows = xp.stack([values + bends * spacing**2 / 8, (padded[1:] + padded[:-1]) / 2, bends])
    value, slope, curvature = xp.fft.irfft(xp.fft.rfft(rows) * spectrum[None], size)
    convex = (bends >= 0).all()
    return value, slope, xp.where(convex & (curvature < 0), 0, curvature)


_compiled_convolve = jax.jit(_convolve, static_argnums=0)


@jax.jit
def _evaluate(function: SmoothFunction, u: Array) -> Array:
    dtype = working_dtype(u)
    numbers = (function.variance, function.start, function.spacing, function.ends, function.tables)
    variance, start, spacing, (low, high), tables = jax.tree.map(lambda x: x.astype(dtype), numbers)
    x = u.astype(dtype)
    inside = ~((x <= low) | (x >= high))
    near = _look_up(0, tables, start, spacing, jnp.where(inside, x, low))
    fn, away = (
        jnp.vectorize(lambda x: jnp.asarray(function.fn(x), dtype)),
        jnp.where(inside, high, x),
    )
    far = fn(away) + variance / 2 * derivative(derivative(fn))(away)
    return fence(jnp.where(inside, near, far)).astype(jnp.result_type(float, u))


def _interpolate(order: int, tables: Any, start: Array, spacing: Array, u: Array) -> Array:
    """Value and slope come from one quadratic spline, which is convex if the table is."""
    position = (u - start) * (1 / spacing)
    # Value and slope round to the nearest node in different ways. Were their look-ups the same,
    # XLA would share them through memory, which takes four times as long as repeating them.
    node = (jnp.floor(position + 0.5), jnp.ceil(position - 0.5), jnp.floor(position))[order]

    def entry(table: Array, offset: int = 0) -> Array:
        return entries(table, node.astype(jnp.int32) + offset)

    value, slope, curvature = tables
    if order == 2:
        return entry(curvature) + (position - node) * (entry(curvature, 1) - entry(curvature))
    d = u - (start + node * spacing)
    if order == 1:
        return entry(slope) + d * entry(curvature)
    return entry(value) + d * (entry(slope) + d / 2 * entry(curvature))


_look_up = jax.custom_jvp(_interpolate, nondiff_argnums=(0,))


@functools.partial(_look_up.defjvp, symbolic_zeros=True)
def _look_up_jvp(order: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Each derivative reads its own table; differentiating an interpolant magnifies rounding."""
    (tables, start, spacing, u), (d_tables, _, _, d_u) = primals, tangents
    zero = jax.custom_derivatives.SymbolicZero
    lower = (_look_up if order < 1 else _interpolate)(order + 1, *primals)
    terms = [] if isinstance(d_u, zero) else [lower * d_u]
    if not all(isinstance(d, zero) for d in d_tables):
        filled = [jnp.zeros_like(tables[0]) if isinstance(d, zero) else d for d in d_tables]
        terms.append(_interpolate(order, filled, start, spacing, u))
    return _look_up(order, *primals), sum(terms, jnp.zeros_like(u))
