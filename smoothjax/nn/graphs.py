"""Penalties on the differences between outputs of examples that belong together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    is_host,
    is_traced,
    require,
    require_nonnegative,
    unsharded,
    working_dtype,
)
from smoothjax.losses.residuals import difference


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
    outputs, labels, edges = unsharded((as_array(outputs), labels, edges))
    outputs = outputs.reshape(len(outputs), -1)
    if edges is None:
        return by_class(*_within_classes(outputs, as_array(labels)))
    edges = as_array(edges)
    weights = np.ones(len(edges), np.float32) if weights is None else as_array(weights)
    if edges.shape != (*weights.shape, 2):
        raise ValueError(
            f"edges and weights need shapes (m, 2) and (m,), not {edges.shape} and {weights.shape}."
        )
    require_nonnegative("weights", weights)
    weights = jnp.asarray(weights, working_dtype(weights))
    total = (weights * size(_along_edges(outputs, edges)).sum(axis=1)).sum()
    return total / jnp.where(weights.any(), weights.sum(), 1)


def _within_classes(outputs: Any, labels: Any) -> tuple[Any, Any]:
    """The outputs and labels in JAX's types. Host outputs first lose their class's offset."""
    if labels.shape != (len(outputs),):
        raise ValueError(
            f"labels has shape {labels.shape} but needs ({len(outputs)},); for one-hot labels, "
            "pass their argmax."
        )
    if not is_traced(labels) and is_host(outputs):
        _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        return difference(outputs, outputs[first[codes]]), codes
    if is_host(labels):  # strings, or integers too large for JAX
        labels = np.unique(labels, return_inverse=True)[1]
    return jnp.asarray(outputs, working_dtype(outputs)), labels


def _along_edges(outputs: Any, edges: Any) -> Array:
    """The difference between each edge's ends. A traced edge that is out of range gives NaN."""
    last = len(outputs) - 1
    require("edges", edges, lambda i: (i >= 0) & (i <= last), f"from 0 to {last}")
    if not is_traced(edges) and is_host(outputs):
        return jnp.asarray(difference(*outputs[np.asarray(edges).T]))
    values = jnp.asarray(outputs, working_dtype(outputs))
    ends = values.at[edges].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    return ends[:, 0] - ends[:, 1]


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
