"""Designs whose columns do not determine every coefficient."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.design.prepare import prepare
from smoothjax.losses.base import BaseLoss
from smoothjax.regression.fit import MAX_COEFFICIENTS, fit_inputs
from smoothjax.regression.result import Fit
from smoothjax.status import RankError

# A row is orthogonal to a null direction if their products cancel to this share of their sizes.
_CANCELLED = 1e-10
_BLOCK_ROWS = 4096


class RowSpace(NamedTuple):
    """The rows whose fitted values the data determine: those orthogonal to the null space of X."""

    null: Any
    """Its columns are the null directions. They may start with an intercept."""
    slack: Any
    """For each, how far from orthogonal a row may be, going by the rows of X itself."""

    @classmethod
    def of(cls, X: Any, null: Any) -> "RowSpace":
        largest = [(2 * gaps + rounding).max(axis=0) for gaps, rounding in _products(X, null)]
        return cls(null, np.max(largest, axis=0))

    def contains(self, X: Any) -> Any:
        """Whether each row of a dense or sparse X is estimable."""
        blocks = _products(X, self.null)
        return np.concatenate([(gaps <= self.slack + more).all(axis=1) for gaps, more in blocks])


def _products(X: Any, null: Any) -> Iterator[tuple[Any, Any]]:
    """For each block of rows, the sizes of their products with `null`, and of the rounding."""
    first = len(null) - X.shape[1]
    constant, slopes = null[:first].sum(axis=0), null[first:]
    for start in range(0, max(X.shape[0], 1), _BLOCK_ROWS):
        block = X[start : start + _BLOCK_ROWS]
        yield (
            abs(block @ slopes + constant),
            _CANCELLED * (abs(block) @ abs(slopes) + abs(constant)),
        )


def independent_fit(
    inputs: Inputs, loss: BaseLoss, intercept: bool, **options: Any
) -> tuple[Fit, Any, Any]:
    """The fit without the columns that add nothing to those before them.

    Also which columns were kept, and the changes to all params that leave fitted values alone.
    """
    first, remaining = int(intercept), inputs
    kept = np.ones(first + inputs.X.shape[1], bool)
    null: list[Any] = []
    while True:
        try:
            fit = fit_inputs(remaining, loss, intercept, **options)
            return fit, kept[first:], np.hstack(null) if null else None
        except RankError:
            if inputs.X.shape[1] >= MAX_COEFFICIENTS:
                raise
            found = remaining.run(_null_space, loss, intercept=intercept)
            redundant, directions = map(np.asarray, found)
            if not redundant[first:].any():
                raise
        null.append(np.zeros((len(kept), redundant.sum())))
        null[-1][kept] = directions[:, redundant]
        kept[np.flatnonzero(kept)[redundant]] = False
        remaining = inputs.only(kept[first:])


def minimum_norm_fit(inputs: Inputs, loss: BaseLoss, intercept: bool, **options: Any) -> Fit:
    """Of all fits with the best fitted values, the one whose `coef` is shortest."""
    fit, kept, null = independent_fit(inputs, loss, intercept, **options)
    if null is None:
        return fit
    first = int(intercept)
    params = np.zeros((*fit.params.shape[:-1], len(null)), fit.params.dtype)
    params[..., np.r_[[True] * first, kept].astype(bool)] = fit.params
    null = null / np.linalg.norm(null[first:], axis=0)
    return fit.replace(
        params=params - (null @ np.linalg.lstsq(null[first:], params.T[first:])[0]).T
    )


def _null_space(data: Data, loss: BaseLoss, *, intercept: bool) -> tuple[Array, Array]:
    """Which columns are redundant, and for each a direction that moves none of the others."""
    xp, prepared = data.xp, prepare(data, loss, intercept)
    design, redundant = prepared.design, prepared.redundant
    identity = xp.eye(design.size, dtype=design.dtype)
    among_redundant = xp.where(redundant[:, None] & redundant[None], design.basis, identity)
    return redundant, design.changes(xp.solve_upper(among_redundant, identity))
