"""The design for penalised fits. Columns are scaled and not rotated, so zeros stay zeros."""

from typing import Any

from smoothjax._backend import Array
from smoothjax.data.blocks import Dense
from smoothjax.design.base import Design, rows_times
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty

# Up to this many entries, keeping a centred copy of a JAX array halves the cost of a pass.
_STORED_ENTRIES = 2**23
# A column that varies by fewer roundings of its mean than this is constant.
_CONSTANT = 64


class Standardized(Design):
    """Its columns have mean square 1."""

    leaves = (*Design.leaves, "spreads", "deviations")
    spreads: Array
    deviations: Array
    """Each column's standard deviation. A sparse column is not centred, so its spread is more."""

    def from_basis(self, params: Array) -> Array:
        return rows_times(1 / self.spreads, params)

    def _transposed_basis(self, moments: Array) -> Array:
        return self.from_basis(moments)

    def to_basis(self, coef: Array) -> Array:
        return rows_times(self.spreads, coef)

    def gram(
        self,
        values: Array,
        columns: Array | None = None,
        dtype: Any = None,
        mostly_zero: bool = False,
    ) -> Array:
        """Of some columns, or all. `mostly_zero` is a hint that few of the values may count."""
        dtype = dtype or self.dtype
        factors = 1 / (self.spreads if columns is None else self.spreads[columns])
        weights = (self.data.weights * values).astype(dtype)
        # Scaling comes before any rounding to float32, which columns of any size could overflow.
        before = dtype != self.dtype

        def chosen(X: Dense) -> Dense:
            X = X if columns is None else X.only(columns)
            return X.scaled(factors, dtype) if before else X

        gram = self.data.total(self.data.X.gram(weights, chosen, mostly_zero))
        return gram if before else gram * self.xp.outer(factors, factors)


def standardize(centred: Design) -> tuple[Standardized, Array]:
    """The design, and the mean square of each centred column."""
    xp, data, first = centred.xp, centred.data, int(centred.intercept)
    if not data.X.sparse and data.X.shape[0] * data.X.shape[1] <= _STORED_ENTRIES:
        data = data._replace(X=data.X.stored(data.weights))
    squares = data.sum(lambda X, weights: X.column_squares(weights))
    variances = squares
    if data.X.sparse and centred.intercept:
        variances = squares - data.sum(lambda X, weights: X.transpose(weights)) ** 2
    center = xp.concatenate([xp.zeros(first, centred.dtype), abs(centred.center)])
    constant = xp.sqrt(squares) <= _CONSTANT * centred.eps * center
    spreads = xp.where(constant, 1, xp.sqrt(squares))
    deviations = xp.where(constant | (variances <= 0), 1, xp.sqrt(variances))
    fields = vars(centred) | {"data": data, "spreads": spreads, "deviations": deviations}
    return Standardized.from_fields(fields), squares


def in_standard_units(penalty: Penalty, design: Standardized) -> Composite:
    """The penalty as a function of the design's params, which leaves any intercept free."""
    first = int(design.intercept)
    spreads, deviations = design.spreads[first:], design.deviations[first:]
    terms = []
    for part in penalty.parts:
        units = (deviations if part.standardize else 1) / spreads
        terms += [term.behind(first) for term in part.terms_like(units)]
    return Composite.of(terms)
