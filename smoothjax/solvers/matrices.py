"""Everything that solvers do with a block of rows, for dense and for sparse blocks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._pytree import Node


class Sparse(Node):
    """Rows padded with zeros to one number of entries, which suits gathers and scatters."""

    leaves = ("values", "columns")

    def __init__(self, values: Any, columns: Any, width: int) -> None:
        self.values, self.columns, self.width = values, columns, width

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.width

    @property
    def size(self) -> int:
        return self.values.size

    def pick(self, array: Array) -> Array:
        """Each entry's own row of `array`."""
        return array.at[self.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def pairs(self) -> tuple[Array, Array]:
        """For each two entries of a row, their product and their place in a flat square matrix."""
        products = self.values[:, :, None] * self.values[:, None]
        return products, self.columns[:, :, None] * self.width + self.columns[:, None]


# Up to this many columns, a call to a library costs more than the arithmetic in it. And only a loop
# with no such call does XLA compile into one kernel, which halves the time of a small fit.
NARROW = 12


class Columns(Node):
    """A small block by its columns and their products, so that each loop runs along the rows."""

    leaves = ("columns", "pairs")

    def __init__(self, X: Array) -> None:
        self.columns = X.T
        self.pairs = jnp.concatenate([c[None] * X.T[: j + 1] for j, c in enumerate(X.T)])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.shape[::-1]


Matrix = Any


def _add_up(values: Array, places: Array, count: int) -> Array:
    zeros = jnp.zeros((count, *values.shape[places.ndim :]), values.dtype)
    return zeros.at[places].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


@jax.jit
def product(a: Matrix, b: Matrix) -> Any:
    """`a @ b` in full precision.

    Accelerators round float32 products unless told not to. A CPU never does, but telling it so
    takes XLA off its tiled kernel, and makes a product with a vector ten times slower.
    """
    if isinstance(a, Columns):
        return product(b.T, a.columns).T
    if isinstance(b, Columns):
        return product(b.columns, a.T).T
    if isinstance(a, Sparse):
        terms = jnp.expand_dims(a.values, range(2, b.ndim + 1)) * a.pick(b)
        return (
            sum(terms[:, k] for k in range(terms.shape[1]))
            if terms.shape[1] <= 16
            else terms.sum(axis=1)
        )
    if isinstance(b, Sparse):
        terms = a.T[:, None] * jnp.expand_dims(b.values, range(2, a.ndim + 1))
        return _add_up(terms, b.columns, b.width).T
    return jax.lax.platform_dependent(
        a,
        b,
        cpu=functools.partial(jnp.matmul, precision="default"),
        default=functools.partial(jnp.matmul, precision="highest"),
    )


def entrywise(function: Any, X: Matrix, *per_column: Array) -> Matrix:
    """`function` of each entry and of its column's values. It must keep a 0 of a sparse block."""
    if isinstance(X, Sparse):
        return X.replace(values=function(X.values, *map(X.pick, per_column)))
    return function(X, *(values[None] for values in per_column))


def centred(X: Matrix, used: Array, center: Array, intercept: bool) -> Matrix:
    """With a first column of ones for any intercept, and otherwise zeros in rows not `used`."""
    ones = ((0, 0), (int(intercept), 0))
    if not isinstance(X, Sparse):
        return jnp.pad(jnp.where(used[:, None], X - center[None], 0), ones, constant_values=1)
    values = jnp.where(used[:, None] & (X.values != 0), X.values - X.pick(center), 0)
    columns = jnp.pad(X.columns + int(intercept), ones)
    return Sparse(jnp.pad(values, ones, constant_values=1), columns, X.width + intercept)


def gaps(X: Matrix, used: Array) -> Any:
    """How many used rows store nothing in each column. Centring such a column would fill it."""
    if not isinstance(X, Sparse):
        return 0
    stored = (used[:, None] & (X.values != 0)).astype(jnp.int32)
    return used.sum() - _add_up(stored, X.columns, X.width)


def dense(X: Matrix) -> Array:
    if not isinstance(X, Sparse):
        return X
    return jax.vmap(functools.partial(_add_up, count=X.width))(X.values, X.columns)


def gram(X: Matrix, factor: Array) -> Array:
    """The sum of x x' times `factor`."""
    if isinstance(X, Columns):
        low, high = np.sort(np.indices((X.shape[1],) * 2), axis=0)
        return product(X.pairs, factor)[high * (high + 1) // 2 + low]
    if not isinstance(X, Sparse):
        return (factor[:, None] * X).T @ X
    if X.values.shape[1] ** 2 > 4 * X.width:  # more pairs than a dense block has entries
        return gram(dense(X), factor)
    products, places = X.pairs()
    return _add_up(factor[:, None, None] * products, places, X.width**2).reshape(X.width, -1)


def quadratic_forms(X: Matrix, matrix: Array) -> Array:
    """x'Mx for each row."""
    if not isinstance(X, Sparse) or X.values.shape[1] ** 2 > 4 * X.width:
        return (product(X, matrix) * dense(X)).sum(axis=1)
    products, places = X.pairs()
    return (products * matrix.ravel().at[places].get(mode="promise_in_bounds")).sum(axis=(1, 2))


def sums_by(X: Matrix, factor: Array, ids: Array, count: int) -> Array:
    """The sum of the rows times `factor`, for each id."""
    if not isinstance(X, Sparse):
        return jax.ops.segment_sum(factor[:, None] * X, ids, count)
    return (
        jnp.zeros((count, X.width), factor.dtype)
        .at[ids[:, None], X.columns]
        .add(factor[:, None] * X.values)
    )


def some_columns(X: Matrix, columns: Array) -> Matrix:
    if not isinstance(X, Sparse):
        return X[:, columns]
    places = X.pick(
        jnp.full(X.width, -1, jnp.int32).at[columns].set(jnp.arange(len(columns), dtype=jnp.int32))
    )
    return Sparse(jnp.where(places < 0, 0, X.values), jnp.maximum(places, 0), len(columns))


def inverse_root(matrix: Array) -> Array:
    """The upper triangular W with W' matrix W = I. It holds NaN unless that is possible."""
    size, identity = len(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)
    if size > NARROW:
        lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.solve_triangular(lower.T, identity)

    def eliminate(k: Array, rows: Array) -> Array:
        pivot, index = rows[k] * jax.lax.rsqrt(rows[k, k]), jnp.arange(size)[:, None]
        later = jnp.where(index > k, rows - pivot[:size, None] * pivot[None], rows)
        return jnp.where(index == k, pivot[None], later)

    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([matrix.T, identity]))[:, size:].T
