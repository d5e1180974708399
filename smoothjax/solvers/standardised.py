"""The design for penalised fits. Columns are scaled and not rotated, so zeros stay zeros."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Data, Rows, Sums
from smoothjax.solvers.design import Design
from smoothjax.solvers.matrices import entrywise, product
from smoothjax.solvers.status import RUNNING, Status, first_that_holds
from smoothjax.solvers.survey import Survey, first_look, unit_of

_STORED = 2**23


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Standardised(Design):
    """It has no `basis`. Rows arrive with columns of mean square 1."""

    spreads: Array
    deviations: Array
    """Each column's standard deviation. A sparse column is not centred, so its spread is more."""
    stored: Rows | None = None
    """All rows, if they are few enough to keep. That halves the cost of a pass."""

    def on(self, data: Any) -> Self:
        return dataclasses.replace(self, data=data, stored=None)

    def centred(self, rows: Rows) -> Rows:
        rows = super().centred(rows)
        return rows._replace(X=entrywise(jnp.multiply, rows.X, 1 / self.spreads))

    def sweep(self, function: Callable[..., tuple[Sums, Any]], *values: Array) -> tuple[Sums, Any]:
        if self.stored is None:
            return super().sweep(function, *values)
        sums, each = function(self.stored, *values)
        return self.data.total(sums), each

    def coefficients(self, params: Array) -> Array:
        coef = self.uncentred(params / self.spreads)
        return coef.at[0].add(self.offset) if self.intercept else coef

    def params(self, coefficients: Array) -> Array:
        return self.recentred(coefficients) * self.spreads


def standardise(data: Data, intercept: bool, shift_y: bool) -> Survey:
    """The survey for a penalised fit. Its `scale` is that of y, and its `guess` is 0."""
    design, rows, tame = first_look(data, intercept, shift_y)

    def block(rows: Rows) -> tuple[Array, ...]:
        moments = (product(rows.weights, X) for X in (rows.X, entrywise(jnp.square, rows.X)))
        return *moments, rows.weights @ tame(rows.y) ** 2

    (means, squares, y_square), eps = design.sum(block), jnp.finfo(data.y.dtype).eps
    constant = jnp.sqrt(squares) <= 64 * eps * jnp.pad(abs(design.center), (int(intercept), 0))
    spreads, variances = jnp.where(constant, 1, jnp.sqrt(squares)), squares - intercept * means**2
    deviations = jnp.where(constant | (variances <= 0), 1, jnp.sqrt(variances))
    scaled = Standardised(**vars(design), spreads=spreads, deviations=deviations)
    if isinstance(data.X, Array) and data.X.size <= _STORED:
        scaled = dataclasses.replace(scaled, stored=scaled.centred(data.all_rows()))
    status = first_that_holds(
        (~(rows > 0), Status.BAD_WEIGHTS),
        (~jnp.isfinite(squares.sum() + y_square), Status.NOT_FINITE),
        otherwise=RUNNING,
    )
    scale = unit_of(y_square, design)
    return Survey(
        scaled, status, jnp.zeros_like(constant), jnp.zeros_like(squares), scale, eps * scale
    )
