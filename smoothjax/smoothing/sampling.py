"""Samples of a user's function on a grid, and what may be differentiated through them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from smoothjax._arrays import derivative, is_traced
from smoothjax._backend import Array, namespace


def sample(fn: Any, nodes: Array, domain: tuple[float, float]) -> tuple[Array, Array]:
    """The values of `fn` at the nodes, and its slope midway between each two."""
    values = _values(fn, nodes)
    fixed = functools.partial(_call, jax.lax.stop_gradient(fn))
    # A pole is most likely at a round number, which the grid may step over.
    round_numbers = np.r_[0, np.round(np.linspace(*domain, 63), 1)].clip(*domain)
    _require_finite(round_numbers, fixed(jnp.asarray(round_numbers)))
    _require_finite(nodes, values)
    return values, derivative(fixed)((nodes[1:] + nodes[:-1]) / 2)


def cell_slopes(nodes: Array, values: Array, tangents: Array, floor: float = 0.0) -> Array:
    """Secant slopes, with the exact slope at the midpoint where the two agree within rounding.

    Secants place a kink or a step within its cell, but elsewhere their rounding would pass for
    curvature. `floor` is the size that the error of a small value is relative to.
    """
    xp = namespace(values)
    widths = xp.diff(nodes)
    secants = xp.diff(values) / widths
    sizes = floor + abs(values[1:]) + abs(nodes[1:] * secants)
    agree = abs(secants - tangents) * widths <= 8 * xp.finfo(values.dtype).eps * sizes
    exact = xp.stop_gradient(xp.where(agree, tangents, secants))
    return exact + (secants - xp.stop_gradient(secants))


def _call(fn: Any, points: Array) -> Array:
    values = jax.vmap(fn)(points)
    if jnp.shape(values) != points.shape:
        raise ValueError(f"fn must give one number, but gave shape {jnp.shape(values)[1:]}.")
    return values.astype(points.dtype)


def _require_finite(points: Any, values: Array) -> None:
    if is_traced(points, values) or (finite := np.isfinite(np.asarray(values))).all():
        return
    index = np.argmin(finite)
    raise ValueError(
        f"fn must be finite on the domain and within the kernel's reach of it, but "
        f"fn({points[index]:.6g}) is {values[index]}."
    )


_values = jax.custom_jvp(_call)


@functools.partial(_values.defjvp, symbolic_zeros=True)
def _values_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Samples give first derivatives of a continuous function. Refuse any other."""
    (fn, nodes), (d_fn, _) = primals, tangents
    leaves, structure = jax.tree.flatten(fn)
    total = jnp.zeros_like(nodes)
    for index, tangent in enumerate(jax.tree.leaves(d_fn)):
        if isinstance(tangent, SymbolicZero):
            continue

        def varied(leaf: Array, index: int = index) -> Any:
            return jax.tree.unflatten(structure, [*leaves[:index], leaf, *leaves[index + 1 :]])

        leaf = _only_once(leaves[index])
        change = jax.jvp(lambda leaf: _call(varied(leaf), nodes), (leaf,), (tangent,))[1]
        total += change + jnp.sum(tangent) * _nan_if_a_step_moves(
            fn, varied(_nudged(leaf, nodes)), nodes
        )
    return _values(fn, nodes), total


@jax.custom_jvp
def _only_once(value: Array) -> Array:
    return value


@_only_once.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise ValueError(
        "smooth gives only first derivatives with respect to the values that fn closes over. "
        "Apply a shift or a scale to the argument of the smoothed function instead."
    )


def _nudged(leaf: Array, nodes: Array) -> Array:
    """Far enough to move a step by many cells, and by a different amount in each entry."""
    leaf = jnp.asarray(leaf)
    uneven = 1 + np.sin(np.arange(leaf.size)).reshape(leaf.shape) / 2
    return (leaf + uneven * (0.05 * abs(leaf) + 64 * (nodes[1] - nodes[0]))).astype(leaf.dtype)


def _steps(fn: Any, nodes: Array) -> Array:
    """The cells across which `fn` changes far more than its slopes explain."""
    values, slopes = _call(fn, nodes), derivative(functools.partial(_call, fn))(nodes)
    widths, eps = jnp.diff(nodes), jnp.finfo(values.dtype).eps
    unexplained = abs(jnp.diff(values) - widths * (slopes[1:] + slopes[:-1]) / 2)
    turns = jnp.pad(abs(jnp.diff(slopes)), 1)
    rounding = eps**0.6 * (abs(values) + abs(nodes * slopes))[1:] + 16 * eps * abs(values).max()
    return unexplained > 4 * widths * (turns[:-2] + turns[1:-1] + turns[2:]) + rounding


def _nan_if_a_step_moves(fn: Any, nudged: Any, nodes: Array) -> Array:
    before, after = (_steps(jax.lax.stop_gradient(f), nodes) for f in (fn, nudged))
    moves = (before & ~after).any()
    if not is_traced(moves) and moves:
        raise ValueError(
            "smooth cannot differentiate with respect to the location of a step. Smooth the step "
            "at a fixed place, and shift the argument: smoothed(u - location)."
        )
    return jnp.where(moves, jnp.nan, 0)
