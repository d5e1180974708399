"""The design for penalised fits. Columns are scaled and not rotated, so zeros stay zeros."""

from typing import Any, Self

from smoothjax._backend import Array
from smoothjax.data.blocks import Dense
from smoothjax.data.rows import Data
from smoothjax.design.base import Design, rows_times
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty

# Up to this many entries, keeping a centred copy of a JAX array halves the cost of a pass.
_STORED_ENTRIES = 2**23
# A column that varies by fewer roundings of its mean than this is constant.
_CONSTANT = 64


class Standardized(Design):
    """Its columns have mean square 1, and beside an intercept mean 0."""

    leaves = (*Design.leaves, "spreads", "means", "growth")
    spreads: Array
    means: Array | None
    """What is still to be taken from each column, as centring a sparse one would fill it."""
    growth: Array
    """1 for each column. Once `remeasured`, it has the derivative of the log of its spread."""

    def from_basis(self, params: Array) -> Array:
        coef = rows_times(1 / self.spreads, params)
        return coef if self.means is None else self.xp.put(coef, 0, coef[0] - self.means @ coef)

    def _transposed_basis(self, moments: Array) -> Array:
        if self.means is not None:
            moments = moments - rows_times(self.means, moments[:1])
        return rows_times(1 / self.spreads, moments)

    def to_basis(self, coef: Array) -> Array:
        if self.means is not None:
            coef = self.xp.put(coef, 0, coef[0] + self.means @ coef)
        return rows_times(self.spreads, coef)

    def remeasured(self) -> Self:
        squares, means = _column_moments(self.data, self.intercept)
        variances = squares if means is None else squares - means**2
        variances = self.xp.where(variances > 0, variances, 1)
        return self.replace(growth=self.xp.sqrt(variances / self.xp.stop_gradient(variances)))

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
        gram = gram if before else gram * self.xp.outer(factors, factors)
        return gram if self.means is None else gram - self._off_centre(values, columns, dtype)

    def _off_centre(self, values: Array, columns: Array | None, dtype: Any) -> Array:
        """What the `means` add to a Gram matrix."""
        means, moment = self.means / self.spreads, self.moment(values)
        border = moment + moment[0] / 2 * means
        chosen = slice(None) if columns is None else columns
        half = self.xp.outer(means[chosen].astype(dtype), border[chosen].astype(dtype))
        return half + half.T


def standardize(centred: Design) -> tuple[Standardized, Array]:
    """The design, and the mean square of each stored column."""
    xp, data, first = centred.xp, centred.data, int(centred.intercept)
    if not data.X.sparse and data.X.shape[0] * data.X.shape[1] <= _STORED_ENTRIES:
        data = data._replace(X=data.X.stored(data.weights))
    squares, means = _column_moments(data, off_centre=data.X.sparse and centred.intercept)
    variances = squares if means is None else squares - means**2
    center = xp.concatenate([xp.zeros(first, centred.dtype), abs(centred.center)])
    rounding = _CONSTANT * centred.eps
    constant = (xp.sqrt(squares) <= rounding * center) | (variances <= rounding * squares)
    spreads = xp.where(constant, 1, xp.sqrt(variances))
    fields = {"data": data, "spreads": spreads, "means": means, "growth": xp.ones_like(spreads)}
    return Standardized.from_fields(vars(centred) | fields), squares


def _column_moments(data: Data, off_centre: bool) -> tuple[Array, Array | None]:
    """Mean squares; and if columns beside an intercept may be `off_centre`, their means."""
    squares = data.sum(lambda X, weights: X.column_squares(weights))
    if not off_centre:
        return squares, None
    return squares, data.xp.put(data.sum(lambda X, weights: X.transpose(weights)), 0, 0)


def in_standard_units(penalty: Penalty, design: Standardized) -> Composite:
    """The penalty as a function of the design's params, which leaves any intercept free."""
    first = int(design.intercept)
    terms = []
    for part in penalty.parts:
        units = (design.growth if part.standardize else 1 / design.spreads)[first:]
        terms += [term.behind(first) for term in part.terms_like(units)]
    return Composite.of(terms)
