"""A block of rows of X, and the products that solvers take with it."""

from typing import Any, ClassVar

import jax
import numpy as np

from smoothjax._backend import DEVICE, HOST, Array, namespace
from smoothjax._pytree import Node


class Dense(Node):
    """A block as an array of either library. The other kinds do some of this sooner."""

    leaves: ClassVar[tuple[str, ...]] = ("array",)
    array: Array
    sparse = False

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def apply(self, coef: Array) -> Array:
        """X coef."""
        return namespace(coef).matmul(self.array, coef)

    def transpose(self, values: Array) -> Array:
        """X' values."""
        return namespace(values).matmul(values.T, self.array).T

    def gram(self, weights: Array) -> Array:
        """X' diag(weights) X."""
        return namespace(weights).gram(self.array, weights)

    def squared_norms(self, root: Array, square: Array) -> Array:
        """|root' x|^2 for each row x. A sparse block is given `square`, which is root root'."""
        rotated = self.apply(root)
        return namespace(root).einsum("ij,ij->i", rotated, rotated)

    def apply_by(self, coefs: Array, ids: Array) -> Array:
        """Each row times the row of `coefs` for its id."""
        xp = namespace(coefs)
        return xp.einsum("ij,ij->i", self.array, xp.take_rows(coefs, ids))

    def sums_by(self, values: Array, ids: Array, count: int) -> Array:
        """The sum of the rows times `values`, for each id."""
        return namespace(values).segment_sum(values[:, None] * self.array, ids, count)

    def column_squares(self, weights: Array) -> Array:
        return Dense(self.array**2).transpose(weights)

    def column_gaps(self, weights: Array) -> Any:
        """How many rows in use store nothing in each column. Centring that would fill it."""
        return 0

    def rows(self, positions: Array) -> "Dense":
        return Dense(namespace(positions).take_rows(self.array, positions))

    def astype(self, dtype: Any) -> "Dense":
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def only(self, columns: Array) -> "Dense":
        return Dense(self.array[:, columns])

    def scaled(self, factors: Array, dtype: Any) -> "Dense":
        """With each column times its factor."""
        return Dense((self.array * factors[None]).astype(dtype))


class WithOnes(Dense):
    """A caller's own NumPy rows behind a column of ones, which is never stored."""

    leaves = ("slopes",)

    def __init__(self, slopes: Array) -> None:
        self.slopes = slopes

    @property
    def array(self) -> Array:
        return with_ones(self.slopes)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.slopes), self.slopes.shape[1] + 1

    def apply(self, coef: Array) -> Array:
        fitted = HOST.matmul(self.slopes, coef[1:])
        fitted += coef[0]
        return fitted

    def transpose(self, values: Array) -> Array:
        return np.concatenate([np.einsum("i...->...", values)[None], (values.T @ self.slopes).T])

    def gram(self, weights: Array) -> Array:
        matrix = np.empty((self.shape[1],) * 2, weights.dtype)
        matrix[0] = matrix[:, 0] = self.transpose(weights)
        matrix[1:, 1:] = HOST.gram(self.slopes, weights)
        return matrix

    def column_squares(self, weights: Array) -> Array:
        return np.concatenate([[weights.sum()], weights @ self.slopes**2])

    def rows(self, positions: Array) -> Dense:
        return WithOnes(HOST.take_rows(self.slopes, positions))

    def only(self, columns: Array) -> Dense:
        chosen = self.slopes[:, columns - 1]
        chosen[:, columns == 0] = 1
        return Dense(chosen)

    def scaled(self, factors: Array, dtype: Any) -> Dense:
        """The intercept's factor is 1."""
        return WithOnes(
            np.multiply(self.slopes, factors[1:], out=np.empty_like(self.slopes, dtype))
        )


def with_ones(X: Array) -> Array:
    """A NumPy copy with a first column of ones, and each column contiguous if they are few."""
    array = np.empty((len(X), X.shape[1] + 1), X.dtype, "F" if X.shape[1] < 16 else "C")
    array[:, 0], array[:, 1:] = 1, X
    return array


class Columns(Dense):
    """A tiny JAX block by its columns and their products, so that each loop runs along the rows."""

    leaves = ("columns", "pairs")

    def __init__(self, X: Array) -> None:
        self.columns = X.T
        low, high = np.triu_indices(X.shape[1])
        self.pairs = self.columns[low] * self.columns[high]

    @property
    def array(self) -> Array:
        return self.columns.T

    def apply(self, coef: Array) -> Array:
        return DEVICE.matmul(coef.T, self.columns).T

    def transpose(self, values: Array) -> Array:
        return DEVICE.matmul(self.columns, values)

    def gram(self, weights: Array) -> Array:
        size = len(self.columns)
        places = np.zeros((size, size), np.int32)
        places[np.triu_indices(size)] = np.arange(len(self.pairs))
        return DEVICE.matmul(self.pairs, weights)[np.maximum(places, places.T)]
