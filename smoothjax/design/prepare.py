"""The first look at the data: check it, centre it, and give it a basis and a starting point."""

from collections.abc import Callable
from typing import Any, NamedTuple

from smoothjax._arrays import is_label, is_positive
from smoothjax._backend import Array
from smoothjax.data.rows import Data
from smoothjax.design.base import Design, as_shares
from smoothjax.design.bulk import OUTLYING, bulk_of
from smoothjax.design.orthonormal import orthonormalise, shift
from smoothjax.design.standardized import Standardized, standardize
from smoothjax.losses.base import BaseLoss
from smoothjax.status import (
    BAD_LABELS,
    BAD_WEIGHTS,
    COLLINEAR,
    LOST_DIGITS,
    NOT_FINITE,
    RUNNING,
    TOO_FEW_ROWS,
    first_that_holds,
)

# A column is lost if the rounding of the caller's own numbers makes this much of what is new in it.
_ROUNDING_SHARE = 0.02
# A difference of squares cannot tell noise that is a smaller share of y than this, in float32.
_LEAST_NOISE = 1e-3
# The curved part of a loss must span this many roundings of a residual.
_NARROWEST_SLACKS = 8
# Values that span fewer roundings than this have been flattened by float32.
_FLAT_ROUNDINGS = 8
_FLAT_COLUMN_ROUNDINGS = 64  # its deviation, below which `standardize` takes it for a constant
# From here on float32 skips whole numbers, so a constant is more likely flattened than meant.
_LAST_WHOLE = 2**24


class PreparedData(NamedTuple):
    """A design, and what was learnt of the data while building it."""

    design: Any
    status: Array
    redundant: Array
    """For each coefficient, whether earlier columns explain its column to within rounding.

    More may come to light once these are dropped.
    """
    guess: Array
    """The least squares params, with gross outliers in y pulled in; 0 for a penalised fit."""
    scale: Array
    """The root mean square of the residuals at `guess`; never 0."""
    resolution: Array
    """The rounding error to expect in a fitted value."""

    @property
    def slack(self) -> Array:
        """Fitted values this close count as equal. Float32 has no digits to spare for a margin."""
        return self.resolution * (32 if self.resolution.dtype == "float64" else 2)

    def narrowest_width(self, loss: BaseLoss) -> Array:
        """The least that rounding allows."""
        return _NARROWEST_SLACKS * self.slack / loss.reach

    def without_data(self) -> "PreparedData":
        return self._replace(design=self.design.replace(data=None))


class _Centred(NamedTuple):
    design: Design
    """It has no basis yet."""
    tame: Callable[[Array], Array]
    """Pulls the gross outliers of y in."""
    rows: Array
    status: Array


def prepare(data: Data, loss: BaseLoss, intercept: bool) -> PreparedData:
    """For an unpenalised fit."""
    centred, tame, rows, status = _centre(data, loss, intercept, exactly=False)
    (design, factor), xp = orthonormalise(centred, tame), data.xp
    guess, y_square = factor.moment @ design.basis, factor.y_square
    center = xp.concatenate([xp.zeros(int(intercept), design.dtype), abs(design.center)])
    rounding = design.eps * (factor.lengths + center) @ abs(design.basis)
    resolved = factor.pivots > 2 * shift(design.dtype, design.size)
    doubtful = ~(resolved & (rounding < _ROUNDING_SHARE))
    # The rounding of one such column spreads to the basis of all later ones, and hides their own.
    redundant = ~resolved | (doubtful & (xp.cumsum(doubtful) == 1))
    status = first_that_holds(
        xp,
        (status != RUNNING, status),
        (~xp.isfinite(factor.lengths.sum() + y_square), NOT_FINITE),
        (rows < design.size, TOO_FEW_ROWS),
        (redundant.any(), COLLINEAR),
        otherwise=RUNNING,
    )
    unit = _size_of_y(design, y_square)
    scale = xp.sqrt(xp.maximum(y_square - guess @ guess, 0))
    resolution = design.eps * (unit + factor.lengths @ abs(design.basis @ guess))
    scale = xp.maximum(scale, _LEAST_NOISE * unit)
    return PreparedData(design, status, redundant, guess, scale, resolution)


def prepare_penalised(data: Data, loss: BaseLoss, intercept: bool) -> PreparedData:
    centred, tame, _, status = _centre(data, loss, intercept, exactly=True)
    (design, squares), xp = standardize(centred), data.xp
    (y_square,) = design.data.weighted_sums(tame(design.data.y) ** 2)
    finite = xp.isfinite(squares.sum() + y_square)
    status = first_that_holds(
        xp,
        (status != RUNNING, status),
        (~finite, NOT_FINITE),
        (intercept and _has_flat_column(design, squares), LOST_DIGITS),
        otherwise=RUNNING,
    )
    scale, zeros = _size_of_y(design, y_square), xp.zeros_like(squares)
    return PreparedData(design, status, zeros != 0, zeros, scale, design.eps * scale)


def with_signs(data: Data, loss: BaseLoss) -> Data:
    """With any labels of 0 as -1."""
    return data._replace(y=data.xp.where(data.y == 0, -1, data.y)) if loss.takes_labels else data


def _centre(data: Data, loss: BaseLoss, intercept: bool, exactly: bool) -> _Centred:
    """Unless `exactly`, columns whose means are near 0 may stay as they are."""
    xp, (shares, total, effective_rows) = data.xp, as_shares(with_signs(data, loss))
    rows = data.total(xp.count_nonzero(data.weights > 0))
    negative = data.largest(-data.weights.min()) > 0
    status = first_that_holds(
        xp,
        (negative | ~is_positive(total), BAD_WEIGHTS),
        (loss.takes_labels and _has_bad_labels(data), BAD_LABELS),
        (intercept and _has_flat_y(data), LOST_DIGITS),
        otherwise=RUNNING,
    )
    bulk = bulk_of(shares._replace(y=shares.masked(shares.y)))
    center = xp.zeros(data.X.shape[1], data.y.dtype)
    if intercept and (exactly or data.X.needs_centring):
        (means, gaps), _ = shares.sweep(
            lambda X, w: ((X.transpose(w), X.column_gaps(w)), ()), shares.weights
        )
        center = xp.where(gaps > 0, 0, means) if data.X.sparse else means
    offset = bulk.middle if intercept and not loss.takes_labels else xp.zeros_like(bulk.middle)
    design = Design.from_fields({"center": center, "offset": offset, "intercept": intercept})
    middle, reach = bulk.middle - offset, OUTLYING * bulk.spread
    design = design.on_shares(shares, total, effective_rows)
    return _Centred(design, lambda y: y.clip(middle - reach, middle + reach), rows, status)


def _has_bad_labels(data: Data) -> Array:
    y = data.xp.where(data.weights != 0, data.y, 1)
    others, zeros, negatives = data.total(((~is_label(y)).sum(), (y == 0).sum(), (y == -1).sum()))
    return (others > 0) | ((zeros > 0) & (negatives > 0))


def _has_flat_y(data: Data) -> Any:
    if data.y.dtype != "float32":
        return False
    xp, y, used = data.xp, data.y, data.weights != 0
    high, low = (sign * data.largest(xp.where(used, sign * y, -xp.inf).max()) for sign in (1, -1))
    narrow = high - low < _FLAT_ROUNDINGS * xp.finfo(y.dtype).eps * abs(high)
    return narrow & ((high > low) | (abs(high) > _LAST_WHOLE)) & xp.isfinite(high)


def _has_flat_column(design: Standardized, squares: Array) -> Any:
    """A penalised fit would take it for a constant, and give it a coefficient of 0."""
    if design.dtype != "float32":
        return False
    constant = design.xp.sqrt(squares[1:]) <= _FLAT_COLUMN_ROUNDINGS * design.eps * abs(
        design.center
    )
    return (constant & (abs(design.center) > _LAST_WHOLE)).any()


def _size_of_y(design: Design, y_square: Array) -> Array:
    """Never 0, nor so small that its fourth power is."""
    xp = design.xp
    unit = xp.select(y_square > 0, xp.sqrt(y_square), design.eps * abs(design.offset))
    return xp.maximum(unit, xp.finfo(design.dtype).tiny ** 0.25)
