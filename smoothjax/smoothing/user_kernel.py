"""A kernel from a user's own density: its tail integrals, tabulated once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from smoothjax._arrays import entries, in_float64, require_positive
from smoothjax._backend import namespace
from smoothjax.smoothing.kernels import BaseKernel, below_density

_CELLS = 4096


class Kernel(BaseKernel):
    """A kernel from any symmetric density, for use wherever a kernel's name is.

    Parameters
    ----------
    density
        A JAX function of one number: symmetric about 0, never negative, with a finite variance.
        It need not integrate to 1.
    support
        Take the density to be 0 outside (-support, support). By default the edge is found.

    Examples
    --------
    >>> cosine = sj.Kernel(lambda v: jnp.cos(jnp.pi * v / 2), support=1)
    >>> print(f"{sj.abs(0.0, bandwidth=1.0, kernel=cosine):.5f}")  # 1 - 2 / pi
    0.36338
    """

    def __init__(self, density: Callable[[Array], Array], *, support: float | None = None) -> None:
        def heights(v: Any) -> Any:
            flat = in_float64(lambda: jax.vmap(density)(jnp.ravel(jnp.asarray(v, float))))
            return flat.astype(float).reshape(np.shape(v))

        if support is not None:
            require_positive("support", support)
        core, edge = _extent(heights, support)
        # The cells are even across the core, and grow geometrically along any tail.
        pace = math.asinh(edge / core) / _CELLS
        nodes = np.minimum(core * np.sinh(pace * np.arange(_CELLS + 1)), edge)
        mass, tables = _tabulate(heights, nodes)

        @below_density
        def tabulated(order: int, z: Array) -> Array:
            if order == -1:
                inner = np.nextafter(z.dtype.type(edge), z.dtype.type(0))
                inside = jnp.vectorize(density)(jnp.where(z > inner, inner, z)).astype(z.dtype)
                return inside / mass * (1 + jnp.sign(edge - z)) / 2
            z = jnp.minimum(z, edge)
            cell = jnp.minimum((jnp.arcsinh(z / core) / pace).astype(jnp.int32), _CELLS - 1)
            return _hermite(nodes, tables[order], -tables[order - 1], cell, z)

        compiled = jax.jit(tabulated, static_argnums=0)

        def tail(order: int, z: Array) -> Array:
            return namespace(z).by_jax(compiled, order, z)

        super().__init__("custom", tail, std=math.sqrt(4 * tables[2][0]), radius=edge)
        self.recipe = functools.partial(Kernel, density, support=support)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, ()


def _extent(heights: Callable[[Any], Any], support: float | None) -> tuple[float, float]:
    """The width of the density's core, and the point past which it is 0 or negligible."""
    v = np.geomspace(1e-9, 1e9, 4001)
    v = v if support is None else support * v[v < 1]
    sides = heights([v, -v])
    for point, height in zip(np.r_[v, -v], sides.ravel(), strict=True):
        if height < -1e-12 * np.nanmax(abs(sides)):
            raise ValueError(
                f"density must not be negative, but it is {height:.3g} at {point:.3g}. If it "
                "should end before there, pass support."
            )
    # A formula may overflow to NaN far out in its tail.
    both = np.where(np.isfinite(sides), sides, 0).max(axis=0)
    if not both.any():
        raise ValueError("density must be positive somewhere.")
    core, moments = v[np.argmax(v * both)], v**3 * both
    if support is not None:
        return core, float(support)
    if moments[-1] > 1e-6 * moments.max():
        raise ValueError("density must have a finite variance; cut it off with support.")
    last = min(int(np.flatnonzero(moments > 1e-17 * moments.max())[-1]), len(v) - 2)
    low, high = v[last], v[last + 1]
    for _ in range(3):  # if the density ends in between, find where
        v = np.linspace(low, high, 4001)
        last = min(int(np.flatnonzero((heights([v, -v]) > 0).any(axis=0))[-1]), len(v) - 2)
        low, high = v[last], v[last + 1]
    return core, float(f"{high:.11g}")


def _tabulate(heights: Callable[[Any], Any], nodes: Any) -> tuple[float, dict[int, Any]]:
    """The density's integral, and each tail T_k of the normalised density at the nodes."""
    points, weights = legendre.leggauss(6)
    widths = np.diff(nodes)
    offsets = np.outer(widths, (points + 1) / 2)
    v = nodes[:-1, None] + offsets
    right, left = heights([v, -v])
    if not np.isfinite(right + left).all():
        raise ValueError(
            f"density must be finite, but is not at {v[~np.isfinite(right + left)][0]:.3g}."
        )
    gaps = abs(right - left)
    if gaps.max() > 1e-6 * right.max():
        at = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"density must be symmetric about 0, but it is {right[at]:.6g} at {v[at]:.3g} and "
            f"{left[at]:.6g} at {-v[at]:.3g}."
        )

    def from_the_right(order: int, carried: Any) -> Any:
        own = (right * offsets**order) @ weights * widths / 2 / math.factorial(order)
        return np.r_[np.cumsum((own + carried)[::-1])[::-1], 0]

    tails = {-1: heights(np.clip(nodes, 1e-15 * nodes[1], nodes[-1] * (1 - 1e-15)))}
    tails[0] = from_the_right(0, 0)
    tails[1] = from_the_right(1, widths * tails[0][1:])
    tails[2] = from_the_right(2, widths * (tails[1][1:] + widths / 2 * tails[0][1:]))
    mass = float(2 * tails[0][0])
    return mass, {order: table / mass for order, table in tails.items()}


def _hermite(nodes: Any, values: Any, slopes: Any, cell: Array, z: Array) -> Array:
    """The cubic through the values and slopes at both ends of each cell."""
    (low, high), (first, last), (rise, end_rise) = (
        [entries(jnp.asarray(table, z.dtype), cell + shift) for shift in (0, 1)]
        for table in (nodes, values, slopes)
    )
    width, gain = high - low, last - first
    t = (z - low) / width
    bend = (1 - t) * (width * rise - gain) + t * (gain - width * end_rise)
    return (1 - t) * first + t * last + t * (1 - t) * bend
