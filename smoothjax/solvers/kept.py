"""A design with so few rows that it keeps them, centred and in the basis."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Data, Rows, Sums
from smoothjax.solvers.design import Design
from smoothjax.solvers.matrices import NARROW, Columns, Matrix, gram


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Kept(Design):
    """Its basis is the identity, so it has params but knows no caller's coefficients."""

    @classmethod
    def of(cls, Z: Matrix, y: Array, weights: Array, effective_rows: Any) -> "Kept":
        basis, one = jnp.eye(Z.shape[1], dtype=y.dtype), jnp.ones((), y.dtype)
        rest = (one * effective_rows, 0 * basis[0], 0 * one, basis, one < 0, False)
        return cls(Data(Z, y, weights), one, *rest)

    def sweep(self, function: Callable[..., tuple[Sums, Any]], *values: Array) -> tuple[Sums, Any]:
        X, y, weights = self.data[:3]
        assert weights is not None
        return function(Rows(X, y, weights, jnp.arange(len(y))), *values)

    def gram(
        self, function: Callable[..., tuple[Array, Sums]], *values: Array, exacting: bool = False
    ) -> tuple[Array, Sums]:
        factor, others = self.sum(function, *values)
        return gram(self.data.X, factor), others


def kept_if_tiny(design: Design) -> Design:
    """A design with the same params, on which a step costs microseconds."""
    data = design.data
    if not isinstance(data.X, Array) or data.shards or design.size > NARROW or data.capacity > 2048:
        return design
    X, y, weights, _ = design.centred(data.all_rows())
    return Kept.of(Columns(design.rotated(X)), y, weights, design.effective_rows)
