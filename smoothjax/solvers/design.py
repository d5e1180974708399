"""The design matrix as solvers see it: centred, with orthonormal columns, and never stored.

Solvers work on `params` in this basis. There, the length of a step is the root mean square change
in the fitted values, whatever the units and correlations of the columns.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import fence
from smoothjax.solvers.data import Data, Rows, Sums
from smoothjax.solvers.driver import any_in_batch, select
from smoothjax.solvers.matrices import (
    Matrix,
    Sparse,
    centred,
    dense,
    gram,
    product,
    quadratic_forms,
)

RowFunction = Callable[[Array, Array], Any]
"""Maps the predictions and the targets of a block to values for each row."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Design:
    data: Data
    total_weight: Array
    effective_rows: Array
    """(sum w)^2 / sum w^2, or sum w if the weights count rows and that is more."""
    center: Array
    offset: Array
    """What is taken from each column, and from y, inside a block."""
    basis: Any
    """Maps params to the coefficients of the centred columns."""
    fragile: Array
    """Whether the columns are so nearly parallel that products of them lose too many digits."""
    intercept: bool = dataclasses.field(metadata={"static": True})
    ridge: Array | None = dataclasses.field(default=None, kw_only=True)
    """The Hessian, in the basis, of a ridge penalty that `Objective` adds to the mean loss."""

    def on(self, data: Any) -> Self:
        """The same centre and basis, for other data."""
        return dataclasses.replace(self, data=data)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.data.X.shape[1] + self.intercept

    def centred(self, rows: Rows) -> Rows:
        """Rows with the intercept's column, weights that sum to 1, and zeros at weight 0."""
        used = rows.weights != 0
        X = centred(rows.X, used, self.center, self.intercept)
        y = jnp.where(used, rows.y - self.offset, 0)
        return Rows(X, y, rows.weights * (1 / self.total_weight), rows.ids)

    def sum(self, function: Callable[..., Sums], *values: Array) -> Sums:
        return self.sweep(lambda *block: (function(*block), ()), *values)[0]

    def map(self, function: Callable[..., Any], *values: Array) -> Any:
        return self.sweep(lambda *block: ((), function(*block)), *values)[1]

    def sweep(self, function: Callable[..., tuple[Sums, Any]], *values: Array) -> tuple[Sums, Any]:
        return self.data.sweep(lambda rows, *rest: function(self.centred(rows), *rest), *values)

    def rotated(self, X: Matrix) -> Array:
        """Centred rows, in the basis."""
        return product(X, self.basis) if isinstance(X, Sparse) else X @ self.basis

    def quadratic_form(self, matrix: Array) -> Callable[[Matrix], Array]:
        """A function from centred rows to z'Mz, for the same rows z in the basis."""
        if not isinstance(self.data.X, Sparse):
            return lambda X: quadratic_forms(self.rotated(X), matrix)
        return functools.partial(quadratic_forms, matrix=self.basis @ matrix @ self.basis.T)

    def means(self, params: Array, function: RowFunction) -> tuple[Array, Any]:
        """For `function` giving (v, others): the means of v times each column, and of others."""
        coef = self.basis @ params

        def block(rows: Rows) -> Any:
            factor, others = function(product(rows.X, coef), rows.y)
            means = jax.tree.map(lambda values: rows.weights @ fence(values), others)
            return product(rows.weights * factor, rows.X), means

        projection, means = self.sum(block)
        return projection @ self.basis, means

    def gram(
        self, function: Callable[..., tuple[Array, Sums]], *values: Array, exacting: bool = False
    ) -> tuple[Array, Sums]:
        """For `function` of a block giving (v, others): the sums of v z z', and of others.

        Rotating each block keeps digits that a fragile design or an `exacting` caller needs.
        """
        identity: Any = np.eye(self.size, dtype=self.basis.dtype)
        always = exacting and not isinstance(self.data.X, Sparse)
        before, after = select(
            self.fragile | always, (self.basis, identity), (identity, self.basis)
        )
        rotate = any_in_batch(self.fragile)

        def block(rows: Rows, *values: Array) -> tuple[Array, Sums]:
            factor, others = function(rows, *values)
            ways = (lambda: gram(dense(rows.X) @ before, factor), lambda: gram(rows.X, factor))
            return ways[0]() if always else jax.lax.cond(rotate, *ways), others

        matrix, others = self.sum(block, *values)
        return matrix if always else after.T @ matrix @ after, others

    def mean_gram(self, params: Array, function: RowFunction) -> Array:
        """The mean of z z' times `function`, over the rows z."""
        coef = self.basis @ params
        return self.gram(lambda rows: (rows.weights * function(product(rows.X, coef), rows.y), ()))[
            0
        ]

    def with_ridge(self, hessian: Array) -> Array:
        return hessian if self.ridge is None else hessian + self.ridge

    def coefficients(self, params: Array) -> Array:
        """The caller's coefficients for `params`, with the intercept first if there is one."""
        coef = self.uncentred(self.basis @ params)
        return coef.at[0].add(self.offset) if self.intercept else coef

    def uncentred(self, coef: Array) -> Array:
        """Coefficients of the centred columns, along the first axis, for the caller's columns."""
        return coef.at[0].add(-self.center @ coef[1:]) if self.intercept else coef

    def rounded(self, params: Array, error: Array) -> Array:
        """`coefficients`, where those within `error` of 0 or of a round number become just that.

        A fit through a heap of tied values then gives their value, and not one a hair below it.
        """
        coef, reach = self.coefficients(params), abs(self.uncentred(self.basis)).sum(axis=1)
        slack = error * reach + 2 * jnp.finfo(coef.dtype).eps * abs(coef)
        grid = jnp.ldexp(jnp.ones_like(coef), jnp.frexp(1024 * slack)[1])
        nearest = jnp.round(coef / grid) * grid + 0.0
        nearest = jnp.where(abs(nearest - coef) <= slack, nearest, coef)
        moved = abs(self.params(nearest) - params).max()
        return jnp.where(moved <= 4 * error, nearest, coef)

    def params(self, coefficients: Array) -> Array:
        """The inverse of `coefficients`."""
        return jax.scipy.linalg.solve_triangular(self.basis, self.recentred(coefficients))

    def recentred(self, coefficients: Array) -> Array:
        if not self.intercept:
            return coefficients
        return coefficients.at[0].add(self.center @ coefficients[1:] - self.offset)


def slack_of(resolution: Array) -> Array:
    """Fitted values this close count as equal. Float32 has no digits to spare for a margin."""
    return resolution * (32 if resolution.dtype == jnp.float64 else 2)
