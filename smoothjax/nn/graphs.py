"""Penalties on the differences between outputs of examples that belong together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, as_array, require, require_nonnegative, unsharded
from smoothjax.nn.metrics import alike


def graph_tv_penalty(
    outputs: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    edges: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean over pairs i != j with the same label of sum_k |f_k(x_i) - f_k(x_j)|.

    It sorts, and builds no matrix of pairs. With no pairs it is 0.

    Parameters
    ----------
    outputs
        Shape (n, ...).
    labels
        Shape (n,).
    edges, weights
        Instead of labels: pairs of positions, of shape (m, 2), and a weight for each in the mean.

    Examples
    --------
    >>> print(sj.nn.graph_tv_penalty([0.0, 3.0, 9.0], [7, 7, 2]))
    3.0
    """
    return _graph_penalty(
        _absolute_by_class, lambda d: jnp.sign(d) * d, outputs, labels, edges, weights
    )


def graph_tikhonov_penalty(
    outputs: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    edges: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Like `graph_tv_penalty`, with squared differences. It needs only each class's mean.

    Examples
    --------
    >>> print(sj.nn.graph_tikhonov_penalty([0.0, 3.0, 9.0], edges=[[0, 1]]))
    9.0
    """
    return _graph_penalty(_squares_by_class, jnp.square, outputs, labels, edges, weights)


def _graph_penalty(
    by_class: Any,
    size: Callable[[Array], Array],
    outputs: Any,
    labels: Any,
    edges: Any,
    weights: Any,
) -> Array:
    if (labels is None) == (edges is None) or (edges is None and weights is not None):
        raise ValueError("Pass either labels, or edges with any weights.")
    (values,), labels, edges = unsharded((alike(outputs=outputs), labels, edges))
    values = values.reshape(len(values), -1)
    if edges is None:
        labels = as_array(labels)
        if labels.shape != (len(values),):
            raise ValueError(
                f"labels has shape {labels.shape} but needs ({len(values)},); for one-hot labels, "
                "pass their argmax."
            )
        if not isinstance(labels, jax.Array):  # strings, or integers too large for JAX
            labels = np.unique(labels, return_inverse=True)[1]
        return by_class(values, labels)
    edges = as_array(edges)
    weights = jnp.ones(len(edges), values.dtype) if weights is None else as_array(weights)
    if edges.shape != (*weights.shape, 2):
        raise ValueError(
            f"edges and weights need shapes (m, 2) and (m,), not {edges.shape} and {weights.shape}."
        )
    require("edges", edges, lambda i: (i >= 0) & (i < len(values)), f"from 0 to {len(values) - 1}")
    require_nonnegative("weights", weights)
    ends = values.at[edges].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    total = weights.sum()
    return (weights * size(ends[:, 0] - ends[:, 1]).sum(axis=1)).sum() / jnp.where(
        total > 0, total, 1
    )


def _classes(values: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each example's class, its size, and the values less their class mean, over the pairs."""
    count = len(labels)
    ids = jnp.unique(labels, return_inverse=True, size=count)[1]
    sizes = jax.ops.segment_sum(jnp.ones(count, values.dtype), ids, count)[ids]
    means = jax.ops.segment_sum(jax.lax.stop_gradient(values), ids, count)[ids] / sizes[:, None]
    return ids, sizes, values - means


@jax.jit
def _squares_by_class(values: Array, labels: Array) -> Array:
    ids, sizes, centred = _classes(values, labels)
    centred -= jax.ops.segment_sum(centred, ids, len(ids))[ids] / sizes[:, None]
    return 2 * (sizes[:, None] * centred**2).sum() / jnp.maximum((sizes - 1).sum(), 1)


@jax.jit
def _absolute_by_class(values: Array, labels: Array) -> Array:
    """Each value counts once for every smaller one in its class, less once for every larger."""
    ids, sizes, centred = _classes(values, labels)
    positions = jnp.arange(len(ids), dtype=jnp.int32)

    def middles(*keys: Array) -> Array:
        """The first plus the last position of the run of equal keys that each is in."""
        starts = (
            jnp.any(jnp.array([key != jnp.roll(key, 1) for key in keys]), axis=0).at[0].set(True)
        )
        first = jax.lax.cummax(jnp.where(starts, positions, 0))
        return first + jax.lax.cummin(
            jnp.where(jnp.roll(starts, -1), positions, len(ids)), reverse=True
        )

    def counts(column: Array) -> Array:
        classes, ordered, order = jax.lax.sort(
            (ids, column, positions), num_keys=2, is_stable=False
        )
        return (
            jnp.zeros_like(positions)
            .at[order]
            .set(middles(classes, ordered) - by_class, unique_indices=True)
        )

    by_class = middles(jnp.sort(ids))
    net = jax.vmap(counts, 1, 1)(jax.lax.stop_gradient(values))
    return 2 * (net * centred).sum() / jnp.maximum((sizes - 1).sum(), 1)
