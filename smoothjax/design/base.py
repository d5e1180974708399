"""The design matrix Z as solvers see it: apply it, apply its transpose, and form its Gram matrix.

Z is X, centred, with a first column of ones for any intercept, times a basis that each kind of
design chooses. Solvers work on `params` in that basis, and never see the caller's coefficients.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from smoothjax._backend import Array, namespace
from smoothjax._pytree import Node
from smoothjax.data.blocks import Dense
from smoothjax.data.rows import Data

# Weights that sum to less than the effective rows, by more than rounding, do not count rows.
_LEAST_COUNTS = 1.001


class Terms(NamedTuple):
    """What a pass over the data is to collect. Each entry goes in as a value for each row."""

    means: Sequence[Array] = ()
    """These come back as weighted means."""
    moments: Sequence[Array] = ()
    """These come back as weighted means of the value times the row of Z."""
    each: Sequence[Array] = ()
    """These come back as they are."""


class Design(Node):
    leaves: ClassVar[tuple[str, ...]] = (
        "data",
        "center",
        "offset",
        "total_weight",
        "effective_rows",
    )
    data: Data
    """Centred, with weights that sum to 1, and with y = 0 where the weight is 0."""
    center: Array
    """What was taken from each column."""
    offset: Array
    """What was taken from y."""
    total_weight: Array
    effective_rows: Array
    """(sum w)^2 / sum w^2, or sum w if the weights count rows and that is more."""
    intercept: bool

    def on(self, data: Data) -> Self:
        """With this centre and basis, for data as the caller gave them."""
        return self.on_shares(*as_shares(data))

    def on_shares(self, data: Data, total_weight: Array, effective_rows: Array) -> Self:
        """The same, for what `as_shares` gives."""
        X = data.X.centred(self.center, self.intercept)
        data = data._replace(X=X, y=data.masked(data.y - self.offset))
        return self.replace(data=data, total_weight=total_weight, effective_rows=effective_rows)

    def reweighted(self, weights: Array | None) -> Self:
        """With other weights, which are 0 in the same rows. A batch has a column for each."""
        return self if weights is None else self.replace(data=self.data._replace(weights=weights))

    @property
    def xp(self) -> Any:
        return namespace(self.center)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.center) + self.intercept

    @property
    def dtype(self) -> Any:
        return self.offset.dtype

    @property
    def eps(self) -> float:
        return float(self.xp.finfo(self.dtype).eps)

    def from_basis(self, params: Array) -> Array:
        """Along the first axis, the coefficients of the centred columns."""
        raise NotImplementedError

    def to_basis(self, coef: Array) -> Array:
        """The inverse of `from_basis`."""
        raise NotImplementedError

    def gram(self, values: Array) -> Array:
        """The weighted mean of z z' times `values`, over the rows z."""
        raise NotImplementedError

    def stored_coef(self, params: Array) -> Array:
        """The coefficients of the columns that the blocks hold."""
        return self.from_basis(params)

    def _transposed_basis(self, moments: Array) -> Array:
        """The transpose of `stored_coef`."""
        raise NotImplementedError

    def apply(self, params: Array) -> Array:
        """Z params."""
        coef = self.stored_coef(params)
        return self.data.map(lambda X: X.apply(coef))

    def moment(self, values: Array) -> Array:
        """The weighted mean of z times `values`: the transpose of `apply`."""
        return self.moments(values)[0]

    def moments(self, *values: Array) -> list[Array]:
        """Several of those, in one pass over X."""

        def block(X: Dense, weights: Array, *values: Array) -> Any:
            return tuple([X.transpose(rows_times(weights, v)) for v in values]), ()

        sums, _ = self.data.sweep(block, self.data.weights, *values)
        return [self._transposed_basis(moment) for moment in sums]

    def sweep(self, params: Array, function: Callable[..., Terms], *values: Array) -> Terms:
        """`apply`, then `function(fitted, y, *values)`, then `moment`, in one pass over X."""
        coef, counts = self.stored_coef(params), []

        def block(X: Dense, weights: Array, y: Array, *values: Array) -> Any:
            terms = function(X.apply(coef), y, *values)
            counts.append(len(terms.moments))
            return self._sums(X, weights, terms), tuple(terms.each)

        sums, each = self.data.sweep(block, *self._weights_and_y(params), *values)
        return self._collected(sums, counts[0], each)

    def screen(
        self, params: Array, function: Callable[..., tuple[Array, Terms]], *values: Array
    ) -> tuple[Self, list[Array], Terms] | None:
        """Set apart the rows that need a closer look, where that saves work; or else give None.

        `function(fitted, y, *values)` gives a mask of those rows, and the terms of the others.
        Returns a design of the rows in the mask, their `values`, and the terms collected from the
        rest. In a batch, a row that any member marks is set apart for all.
        """
        coef, counts, data = self.stored_coef(params), [], self.data

        def block(X: Dense, weights: Array, y: Array, *values: Array) -> Any:
            mask, terms = function(X.apply(coef), y, *values)
            counts.append(len(terms.moments))
            mask = mask if mask.ndim == 1 else mask.any(axis=1)
            return self._sums(X, rows_times(~mask, weights), terms), mask

        if (found := data.X.screen(block, *self._weights_and_y(params), *values)) is None:
            return None
        sums, X, rows = found
        y, weights, *values_there = (
            self.xp.take_rows(a, rows) for a in (data.y, data.weights, *values)
        )
        design = self.replace(data=data._replace(X=X, y=y, weights=weights))
        return design, values_there, self._collected(sums, counts[0], ())

    def _weights_and_y(self, params: Array) -> tuple[Array, Array]:
        """With an axis for the members of any batch."""
        weights, y = self.data.weights, self.data.y
        if params.ndim > weights.ndim:
            weights = self.xp.broadcast_to(weights[:, None], (len(y), params.shape[1]))
        return weights, y[:, None] if params.ndim > 1 else y

    def _sums(self, X: Dense, weights: Array, terms: Terms) -> tuple[Array, ...]:
        moments = [X.transpose(weights * values) for values in terms.moments]
        return *moments, *self.xp.weighted_sums(weights, terms.means)

    def _collected(self, sums: Sequence[Array], moment_count: int, each: Sequence[Array]) -> Terms:
        moments = [self._transposed_basis(moment) for moment in sums[:moment_count]]
        return Terms(sums[moment_count:], moments, each)

    def leverages(self, root: Array) -> Array:
        """|root' z|^2 for each row z."""
        root = self.stored_coef(root)
        square = root @ root.T if self.data.X.sparse else None
        return self.data.map(lambda X: X.squared_norms(root, square))

    def apply_by(self, params: Array, ids: Array) -> Array:
        """`apply`, where each row takes the row of `params` for its id."""
        coefs, data = self.stored_coef(params.T).T, self.data
        return data.sweep(lambda X, _, ids: ((), (X.apply_by(coefs, ids),)), data.weights, ids)[1][
            0
        ]

    def moments_by(self, values: Array, ids: Array, count: int) -> Array:
        """`moment` split by the rows' ids, in `count` rows."""
        sums = self.data.sum(lambda X, w, v, ids: X.sums_by(w * v, ids, count), values, ids)
        return self._transposed_basis(sums.T).T

    def rows(self, dtype: Any = None) -> Array:
        """Z itself."""
        basis = self.stored_coef(self.xp.eye(self.size, dtype=self.dtype))
        return self.data.map(lambda X: X.apply(basis).astype(dtype or self.dtype, copy=False))

    def top(self, priorities: Array, count: int, *values: Array) -> tuple[Array, ...]:
        """The rows of Z with the highest priorities, their weights, and their `values`."""
        X, *rest = self.data.top(priorities, count, *values)
        return self._transposed_basis(X.T).T, *rest

    def coefficients(self, params: Array) -> Array:
        """The caller's coefficients for `params`, with the intercept first if there is one."""
        coef = self.changes(params)
        return self.xp.put(coef, 0, coef[0] + self.offset) if self.intercept else coef

    def changes(self, params: Array) -> Array:
        """The linear part of `coefficients`, along the first axis."""
        coef = self.from_basis(params)
        return self.xp.put(coef, 0, coef[0] - self.center @ coef[1:]) if self.intercept else coef

    def params(self, coefficients: Array) -> Array:
        """The inverse of `coefficients`."""
        if self.intercept:
            level = coefficients[0] + self.center @ coefficients[1:] - self.offset
            coefficients = self.xp.put(coefficients, 0, level)
        return self.to_basis(coefficients)


def as_shares(data: Data) -> tuple[Data, Array, Array]:
    """The data with weights that sum to 1, the sum that they had, and the effective rows."""
    total = data.total(data.weights.sum())
    shares = data.weights / total  # before squaring, which could overflow
    rows = 1 / data.total(shares @ shares)
    counted = data.counted & (total >= rows / _LEAST_COUNTS)
    return (
        data._replace(weights=shares, counted=counted),
        total,
        data.xp.where(counted, total, rows)[()],
    )


def rows_times(factors: Array, array: Array) -> Array:
    """Each entry along the first axis of `array`, times its own factor."""
    return factors.reshape(factors.shape + (1,) * (array.ndim - factors.ndim)) * array
