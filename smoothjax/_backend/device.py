"""The JAX side: traced control flow that stays cheap under vmap. `Host` documents each name."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import fence

NARROW = 12
"""Up to this many columns, a call to a library costs more than the arithmetic in it. And only a
loop with no such call does XLA compile into one kernel, which halves the time of a small fit."""


class Device:
    """The names of `jax.numpy`, and those of `Host`."""

    compiles = True

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if isinstance(condition, bool):
            return if_true if condition else if_false
        return jax.tree.map(
            lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false
        )

    def when(
        self, condition: Any, compute: Callable[[], Any], otherwise: Any, cheap: bool = False
    ) -> Any:
        if isinstance(condition, bool):
            return compute() if condition else otherwise
        if cheap:
            return self.select(condition, compute(), otherwise)
        # Under vmap, `lax.cond` on the condition itself would always pay for both branches.
        return jax.lax.cond(
            any_in_batch(condition),
            lambda: self.select(condition, compute(), otherwise),
            lambda: otherwise,
        )

    def either(self, condition: Any, safe: Callable[[], Any], quick: Callable[[], Any]) -> Any:
        """Under vmap, all members take the `safe` way if any must."""
        return jax.lax.cond(any_in_batch(condition), safe, quick)

    def switch(self, index: Any, branches: Sequence[Callable[[], Any]]) -> Any:
        return jax.lax.switch(jnp.int32(index), branches)

    def while_loop(
        self,
        running: Callable[[Any], Any],
        step: Callable[[Any], Any],
        state: Any,
        label: str | None = None,
    ) -> Any:
        return jax.lax.while_loop(running, step, state)

    def scan(self, step: Callable[[Any, Any], Any], carry: Any, items: Any, label: str) -> Any:
        return jax.lax.scan(step, carry, items)

    def map(self, function: Callable[[Any], Any], items: Any, limit: int, label: str = "") -> Any:
        count = len(jax.tree.leaves(items)[0])
        batches = -(-count // max(limit, 1))
        size = -(-count // batches)
        if size == 1:
            return jax.lax.map(function, items)
        if batches == 1:
            return jax.vmap(function)(items)
        # Repeating the last item makes the batches equal, so that they are compiled once.
        order = np.minimum(np.arange(batches * size), count - 1).reshape(batches, size)
        results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda x: x[order], items))
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)

    map_together = map

    def apply_where(self, mask: Any, function: Callable[[Any], Any], values: Any) -> Any:
        return function(values)

    def put(self, array: Any, index: Any, values: Any) -> Any:
        return jnp.asarray(array).at[index].set(values)

    def take_rows(self, matrix: Any, positions: Any) -> Any:
        return matrix[positions]

    def segment_sum(self, values: Any, ids: Any, count: int) -> Any:
        zeros = jnp.zeros((count, *values.shape[ids.ndim :]), values.dtype)
        return zeros.at[ids].add(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def distinct(self, values: Any) -> tuple[Any, Any]:
        return jnp.unique(values, return_inverse=True, size=len(values), fill_value=values.max())

    def top_k(self, priorities: Any, count: int) -> Any:
        # Without the barrier, XLA merges later slices into a full sort.
        return jax.lax.optimization_barrier(jax.lax.top_k(priorities.astype(jnp.float32), count)[1])

    def stop_gradient(self, tree: Any) -> Any:
        return jax.lax.stop_gradient(tree)

    def dot(self, a: Any, b: Any) -> Any:
        return a @ b

    matvec = dot

    def weighted_sums(self, weights: Any, terms: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(weights @ fence(values) for values in terms)

    def sums_up_to(self, limits: Any, values: Any, weights: Any) -> Any:
        return _product((values[None] <= limits[:, None]).astype(weights.dtype), weights)

    def matmul(self, a: Any, b: Any) -> Any:
        return _product(a, b)

    def gram(self, X: Any, weights: Any) -> Any:
        return (weights[:, None] * X).T @ X

    def for_batch(self, array: Any, like: Any) -> Any:
        return array

    def identity_like(self, vector: Any) -> Any:
        return np.eye(len(vector), dtype=vector.dtype) if len(vector) <= NARROW else _eye(vector)

    def inverse_root(self, matrix: Any) -> Any:
        size, identity = len(matrix), self.identity_like(matrix)
        if size > NARROW:
            lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
            return jax.scipy.linalg.solve_triangular(lower.T, identity)

        def eliminate(k: Any, rows: Any) -> Any:
            row = jax.lax.dynamic_index_in_dim(rows, k, allow_negative_indices=False)
            diagonal = jax.lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False)
            pivot, index = row * jax.lax.rsqrt(diagonal), jnp.arange(size)[:, None]
            later = jnp.where(index > k, rows - pivot[:, :size].T * pivot, rows)
            return jnp.where(index == k, pivot, later)

        return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([matrix.T, identity]))[:, size:].T

    def positive_inverse(self, matrix: Any) -> Any:
        root = self.inverse_root(matrix)
        return root @ root.T

    def solve(self, matrix: Any, right: Any) -> Any:
        return jnp.linalg.solve(matrix, right)

    def solve_upper(self, triangle: Any, right: Any) -> Any:
        return jax.scipy.linalg.solve_triangular(triangle, right)

    def inverse(self, matrix: Any) -> Any:
        return jnp.linalg.inv(matrix)

    def normal_quantile(self, level: Any) -> Any:
        return jax.scipy.special.ndtri(level)

    def student_quantile(self, degrees: Any, level: float) -> Any:
        return _student_quantile(degrees, level)

    def calling_jax(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def by_jax(self, function: Callable[..., Any], fixed: Any, *arrays: Any) -> Any:
        return function(fixed, *arrays)


def _eye(vector: Any) -> Any:
    return jnp.eye(len(vector), dtype=vector.dtype)


@jax.jit
def _student_quantile(degrees: Any, level: Any) -> Any:
    """By bisection in the angle whose tangent it is."""
    degrees = jnp.minimum(degrees, 1000)  # where it is normal to 3 digits, and float32 gives out

    def halve(round_: Any, angle: Any) -> Any:
        x = degrees / (degrees + jnp.tan(angle) ** 2)
        tail = jax.scipy.special.betainc(degrees / 2, 0.5, x) / 2
        return angle + jnp.sign(tail - (1 - level)) * (np.pi / 8 / 2.0**round_).astype(angle.dtype)

    return jnp.tan(jax.lax.fori_loop(0, 30, halve, jnp.full_like(degrees, np.pi / 4)))


@jax.jit
def _product(a: Any, b: Any) -> Any:
    """Accelerators round float32 products unless told not to.

    A CPU never does, but telling it so takes XLA off its tiled kernel, and makes a product with a
    vector ten times slower.
    """
    return jax.lax.platform_dependent(
        a,
        b,
        cpu=functools.partial(jnp.matmul, precision="default"),
        default=functools.partial(jnp.matmul, precision="highest"),
    )


@jax.custom_batching.custom_vmap
def any_in_batch(condition: Any) -> Any:
    """`condition` itself; under vmap, whether it holds for any member of the batch."""
    return condition


@any_in_batch.def_vmap
def _any_in_batch_rule(size: int, batched: Any, condition: Any) -> tuple[Any, bool]:
    return any_in_batch(condition.any()), False
