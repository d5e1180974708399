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
        xp, total = data.xp, data.total(data.weights.sum())
        rows, weights = effective_rows(data, total), data.weights / total
        y = xp.where(weights != 0, data.y - self.offset, 0)
        data = data._replace(X=data.X.centred(self.center, self.intercept), y=y, weights=weights)
        return self.replace(data=data, total_weight=total, effective_rows=rows)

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
        xp, coef, weights = self.xp, self.stored_coef(params), self.data.weights
        y, moment_count = self.data.y, 0
        if params.ndim > weights.ndim:  # a batch whose members share their weights
            weights = xp.broadcast_to(weights[:, None], (len(y), params.shape[1]))

        def block(X: Dense, w: Array, y: Array, *values: Array) -> Any:
            nonlocal moment_count
            means, moments, each = function(X.apply(coef), y, *values)
            moment_count = len(moments)
            sums = [X.transpose(w * v) for v in moments]
            return (*sums, *xp.weighted_sums(w, means)), tuple(each)

        sums, each = self.data.sweep(block, weights, y[:, None] if params.ndim > 1 else y, *values)
        moments = [self._transposed_basis(moment) for moment in sums[:moment_count]]
        return Terms(sums[moment_count:], moments, each)

    def leverages(self, root: Array) -> Array:
        """|root' z|^2 for each row z."""
        root = self.stored_coef(root)
        square = root @ root.T if self.data.X.sparse else None
        return self.data.map(lambda X: X.squared_norms(root, square))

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


def effective_rows(data: Data, total: Array) -> Array:
    """`total` is the sum of the weights. Their own squares could overflow."""
    shares = data.weights / total
    rows = 1 / data.total(shares @ shares)
    return data.xp.maximum(data.counted * total, rows)  # counts below 1 are no counts


def rows_times(factors: Array, array: Array) -> Array:
    """Each entry along the first axis of `array`, times its own factor."""
    return factors.reshape(factors.shape + (1,) * (array.ndim - factors.ndim)) * array
