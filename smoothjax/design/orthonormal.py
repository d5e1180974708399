"""The design for unpenalised fits, whose columns are orthonormal.

There, the length of a step is the root mean square change in the fitted values, whatever the units
and correlations of the caller's columns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.data.blocks import Columns, Dense
from smoothjax.data.device_matrix import DeviceMatrix
from smoothjax.data.host_matrix import HostMatrix
from smoothjax.data.matrix import Matrix, OneBlock
from smoothjax.design.base import Design, rows_times

# A Gram matrix resolves a column whose pivot exceeds the shift by this factor. A float32 one only
# has to give a rough basis.
_RESOLVED = 1000
_ROUGHLY_RESOLVED = 30
# With fewer multiplications or columns than this, float32 saves less than its conversion costs.
_LARGE_GRAM, _MANY_COLUMNS = 1e8, 16
# Up to this many entries, one rotation of the host's rows is repaid by the passes that follow.
_ROTATED_ENTRIES = 2**14


class Orthonormal(Design):
    leaves = (*Design.leaves, "basis", "fragile")
    basis: Array
    """Upper triangular."""
    fragile: Array
    """Whether the columns are so nearly parallel that products of them lose too many digits."""

    def from_basis(self, params: Array) -> Array:
        return self.basis @ params

    def to_basis(self, coef: Array) -> Array:
        return self.xp.solve_upper(self.basis, coef)

    def _transposed_basis(self, moments: Array) -> Array:
        return self.basis.T @ moments

    def gram(self, values: Array, *, exacting: bool = False) -> Array:
        """Rotating each block keeps digits that a fragile design or an `exacting` caller needs."""
        weights, X = rows_times(self.data.weights, values), self.data.X

        def of_rotated_rows() -> Array:
            return X.gram(weights, lambda block: Dense(block.apply(self.basis)), False)

        def rotated_afterwards() -> Array:
            return (self.basis.T @ X.gram(weights, lambda block: block, False).T @ self.basis).T

        if exacting and not X.sparse:
            return self.data.total(of_rotated_rows())
        return self.data.total(self.xp.either(self.fragile, of_rotated_rows, rotated_afterwards))

    def in_memory(self) -> "Orthonormal":
        """The same design, with Z stored if it is so small that a pass then costs far less."""
        X = self.data.X
        if X.sparse or not X.in_memory or self.data.shards:
            return self
        tiny = OneBlock.is_tiny(*X.shape)
        if not tiny and (self.xp.compiles or X.shape[0] * X.shape[1] > _ROTATED_ENTRIES):
            return self
        return self.storing(self.rows(), self.data.y, self.data.weights)

    def storing(self, Z: Array, y: Array, weights: Array) -> "InMemoryDesign":
        """With these rows of Z as its data."""
        X: Matrix
        if not self.xp.compiles:
            X = HostMatrix(Z, Z.dtype)
        elif OneBlock.is_tiny(*Z.shape):
            X = OneBlock(Columns(Z))
        else:
            X = DeviceMatrix(Dense(Z), masked=False)
        data = self.data._replace(X=X, y=y, weights=weights)
        return InMemoryDesign.from_fields(vars(self) | {"data": data})


class InMemoryDesign(Orthonormal):
    """Its blocks hold Z itself."""

    def stored_coef(self, params: Array) -> Array:
        return params

    def _transposed_basis(self, moments: Array) -> Array:
        return moments

    def gram(self, values: Array, *, exacting: bool = False) -> Array:
        weights = rows_times(self.data.weights, values)
        return self.data.total(self.data.X.gram(weights, lambda block: block, False))

    def in_memory(self) -> Orthonormal:
        return self


class Factor(NamedTuple):
    """One round of Cholesky QR."""

    basis: Array
    pivots: Array
    """The share of each column's square that the earlier columns leave unexplained."""
    lengths: Array
    """The root mean square of each centred column."""
    moment: Array
    """The mean of each times y, which the same pass finds."""
    y_square: Array


def shift(dtype: Any, size: int) -> float:
    """Added to a Gram matrix of unit columns so that rounding leaves it positive definite."""
    eps = float(np.finfo(dtype).eps)
    return eps**0.75 + 2 * eps * size


def orthonormalise(centred: Design, tame: Callable[[Array], Array]) -> tuple[Orthonormal, Factor]:
    """Shifted Cholesky QR, with the cheapest Gram matrix that resolves the columns.

    The basis need not be exact, so a large problem tries float32 first. Nearly parallel columns
    get a second round in the basis of the first, which doubles the digits. The same pass finds
    what least squares needs of `tame(y)`.
    """
    xp, data, size, dtype = centred.xp, centred.data, centred.size, centred.dtype
    identity, least = xp.eye(size, dtype=dtype), _RESOLVED * shift(dtype, size)

    def products(gram: Callable[[Dense, Array], Array]) -> tuple[Array, ...]:
        def block(X: Dense, weights: Array, y: Array) -> Any:
            y = tame(y)
            weighted = weights * y
            return (gram(X, weights).astype(dtype), X.transpose(weighted), weighted @ y), ()

        return data.sweep(block, data.weights, data.y)[0]

    def factor(gram: Array, lengths: Array, shifted_by: float) -> tuple[Array, Array]:
        inverse = 1 / xp.where(lengths == 0, 1, lengths)
        root = xp.inverse_root(gram * xp.outer(inverse, inverse) + shifted_by * identity)
        return inverse[:, None] * root, _diagonal(root) ** -2

    def refine(state: tuple[Array, Factor]) -> tuple[Array, Factor]:
        rounds, old = state

        def gram(X: Dense, weights: Array) -> Array:
            rotated = lambda: Dense(X.apply(old.basis)).gram(weights)  # noqa: E731
            return xp.either(rounds > 0, rotated, lambda: X.gram(weights))

        square, moment, y_square = products(gram)
        lengths = xp.select(rounds > 0, old.lengths, xp.sqrt(_diagonal(square)))
        # In the first basis a redundant column is short, and must not be stretched.
        units = xp.select(rounds > 0, xp.ones_like(lengths), lengths)
        change, pivots = factor(square, units, shift(dtype, size))
        return rounds + 1, Factor(old.basis @ change, pivots, lengths, moment, y_square)

    def unresolved(state: tuple[Array, Factor]) -> Array:
        return (state[0] < 2) & ~(state[1].pivots.min() > least)

    zeros = xp.zeros(size, dtype)
    found = Factor(identity, zeros, zeros, zeros, zeros[0])
    large = size > _MANY_COLUMNS and data.length * size**2 > _LARGE_GRAM
    if large and dtype == np.float64 and not data.X.sparse:
        square, moment, y_square = products(
            lambda X, w: X.astype(np.float32).gram(w.astype(np.float32))
        )
        lengths, rough = xp.sqrt(_diagonal(square)), shift(np.float32, size)
        basis, pivots = factor(square, lengths, rough)
        resolved = pivots.min() > _ROUGHLY_RESOLVED * rough
        resolved &= lengths.min() > np.finfo(np.float32).tiny ** 0.25  # or it underflowed
        found = xp.select(resolved, Factor(basis, pivots, lengths, moment, y_square), found)
    _, found = xp.while_loop(unresolved, refine, (xp.int32(0), found))
    fragile = (_diagonal(found.basis) * found.lengths).max() ** -2 < least
    fields = vars(centred) | {"basis": found.basis, "fragile": fragile}
    return Orthonormal.from_fields(fields), found


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]  # a slice fuses; `jnp.diag` compiles two kernels
