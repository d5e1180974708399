"""`sandwich`: standard errors and excess risk for any smooth loss over any pytree."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from smoothjax._arrays import (
    ArrayLike,
    PyTree,
    as_array,
    direct_call,
    is_traced,
    require_nonnegative,
    run_like,
    unsharded,
)
from smoothjax._backend.programs import program
from smoothjax._pytree import Node, as_pytree
from smoothjax.data.containers import cluster_codes, require_same_order
from smoothjax.inference.noise import small_sample_factor
from smoothjax.inference.wald import WaldTest, wald
from smoothjax.losses.residuals import require_resolved

MAX_PARAMETERS = 5000


class Sandwich(Node):
    """What `sandwich` returns.

    Attributes
    ----------
    covariance
        H^-1 V H^-1 / n, over the parameters in the order of `jax.flatten_util.ravel_pytree`.
    standard_errors
        A pytree like the parameters.
    excess_risk
        tr(H^-1 V) / 2n: by how much the loss on new data is expected to exceed the best possible.
    """

    leaves = ("params", "covariance", "standard_errors", "excess_risk", "clusters")
    params: PyTree
    covariance: Any
    standard_errors: PyTree
    excess_risk: Any
    clusters: Any

    def wald_test(self, restriction: Callable[[PyTree], Any]) -> WaldTest:
        """Test that `restriction(params)`, a number or a pytree of them, is 0."""
        with direct_call(self.covariance.dtype):
            flat, unravel = ravel_pytree(self.params)
            values = lambda flat: ravel_pytree(restriction(unravel(flat)))[0]  # noqa: E731
            estimate, jacobian = np.asarray(values(flat)), np.asarray(jax.jacrev(values)(flat))
        clusters = None if self.clusters is None else int(self.clusters)
        return wald(estimate, jacobian @ np.asarray(self.covariance) @ jacobian.T, clusters)


def sandwich(
    example_loss: Callable[[PyTree, PyTree], Array],
    params: PyTree,
    data: PyTree,
    *,
    weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Sandwich:
    """Inference at the minimiser of a mean loss, from its Hessian H and gradient covariance V.

    Parameters
    ----------
    example_loss
        `example_loss(params, one_row)` gives a number, and has two derivatives.
    params
        The minimiser: any pytree, of up to 5,000 numbers.
    data
        An array, or a pytree of arrays, with one row for each example.
    weights
        Sampling weights.
    clusters
        Labels of rows that may be correlated. The covariance then has the factor
        G / (G - 1) * (n - 1) / (n - m), for G clusters and m parameters.

    Examples
    --------
    >>> result = sj.sandwich(lambda mean, y: (y - mean) ** 2 / 2, 2.0, np.array([0.0, 0, 4, 4]))
    >>> print(result.standard_errors, result.excess_risk)
    1.0 0.5
    """
    named = {f"data{jax.tree_util.keystr(path)}": x for path, x in jax.tree.leaves_with_path(data)}
    require_same_order(**named, weights=weights, clusters=clusters)
    params, data = jax.tree.map(as_array, (params, data))
    lengths = {
        np.shape(leaf)[:1]
        for leaf in jax.tree.leaves((data, None if weights is None else as_array(weights)))
    }
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"data and weights need one number of rows, but have {sorted(lengths)}.")
    (rows,), size = lengths.pop(), sum(np.size(leaf) for leaf in jax.tree.leaves(params))
    if size > MAX_PARAMETERS:
        raise ValueError(f"params has {size} numbers; the limit is {MAX_PARAMETERS}.")
    weights = np.ones(rows, np.float32) if weights is None else as_array(weights)
    require_nonnegative("weights", weights)
    codes = None if clusters is None else cluster_codes(clusters, rows, weights)
    count = 0 if codes is None else rows if is_traced(codes) else int(codes.max()) + 1
    data, weights, codes = unsharded((data, weights, codes))
    params = jax.tree.map(lambda leaf: 1.0 * leaf, params)
    loss = as_pytree(example_loss, params, jax.tree.map(lambda leaf: leaf[0], data))

    def compute() -> Sandwich:
        require_resolved("data", data)
        return program(_sandwich, "count")(params, data, weights, codes, loss, count=count)

    result = compute() if is_traced(weights, codes) else run_like((params, data, loss), compute)
    if not is_traced(result) and not np.isfinite(result.covariance).all():
        raise ValueError(
            "The Hessian of the mean loss is not finite and positive definite. The data must be "
            "finite, the loss smooth, and params a minimum at which each parameter matters."
        )
    return result


def _sandwich(
    params: PyTree, data: PyTree, weights: Array, codes: Array | None, loss: Any, *, count: int
) -> Sandwich:
    flat, unravel = ravel_pytree(params)
    rows, weights = len(weights), weights.astype(flat.dtype)
    weights, block = weights / weights.sum(), min(rows, max(2**18 // len(flat), 16))

    def losses(flat: Array, positions: Array) -> Array:
        return jax.vmap(loss, (None, 0))(unravel(flat), jax.tree.map(lambda x: x[positions], data))

    def add(totals: Any, start: Array) -> tuple[Any, None]:
        positions = start + jnp.arange(block)
        w = weights.at[positions].get(mode="fill", fill_value=0)
        positions = jnp.where(w > 0, positions, weights.argmax())  # a row that holds no NaN
        gradients = w[:, None] * jax.vmap(jax.grad(lambda x, i: losses(x, i[None])[0]), (None, 0))(
            flat, positions
        )
        bend = jax.linearize(jax.grad(lambda x: w @ losses(x, positions)), flat)[1]
        hessian = totals[0] + jax.lax.map(bend, jnp.eye(len(flat), dtype=flat.dtype), batch_size=64)
        if codes is None:
            return (hessian, totals[1] + gradients.T @ gradients), None
        return (hessian, totals[1].at[codes[positions]].add(gradients)), None

    zeros = tuple(jnp.zeros((n, len(flat)), flat.dtype) for n in (len(flat), count or len(flat)))
    (hessian, noise), _ = jax.lax.scan(add, zeros, jnp.arange(0, rows, block))
    clusters = None
    if codes is not None:
        clusters = (jax.ops.segment_sum(weights, codes, count) > 0).sum()
        noise = small_sample_factor(jnp, clusters, (weights > 0).sum(), len(flat)) * noise.T @ noise
    factor = jnp.linalg.cholesky(hessian)
    resolved = (jnp.diag(factor) ** 2 > 64 * jnp.finfo(flat.dtype).eps * jnp.diag(hessian)).all()
    half = jnp.where(resolved, jax.scipy.linalg.cho_solve((factor, True), noise), jnp.nan)
    covariance = jax.scipy.linalg.cho_solve((factor, True), half.T).astype(flat.dtype)
    errors = unravel(jnp.sqrt(jnp.diag(covariance)))
    return Sandwich().replace(
        params=params,
        covariance=covariance,
        standard_errors=errors,
        excess_risk=jnp.trace(half) / 2,
        clusters=clusters,
    )
