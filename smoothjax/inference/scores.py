"""How each row moves a fit: its slope, and the inverse Hessian that multiplies it."""

from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array, namespace
from smoothjax.data.rows import Data
from smoothjax.design.base import Design
from smoothjax.design.bulk import bulk_of
from smoothjax.design.prepare import PreparedData, prepare, prepare_penalised
from smoothjax.design.standardized import in_standard_units
from smoothjax.inference.density import InducedSmoothing, Kink
from smoothjax.inference.heaps import Heaps
from smoothjax.inference.lattice import Lattice
from smoothjax.inference.leverage import Leverage, noise_shares
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.solve import NARROWEST_SHARE
from smoothjax.solvers.objective import Objective, Point
from smoothjax.status import RUNNING

# A stored fit is within this many roundings of its minimiser, and this many narrowest widths.
_ROUNDINGS, _NARROWEST_WIDTHS = 2000, 20
# A fit solves its data if it is within this many standard errors of their minimiser.
_SOLVED = 0.05
# With this many rows on the thinner side, some coefficients have errors however many there are.
_ENOUGH_ROWS = 30
# Ties hold a coefficient in place if its inverse Hessian is that of this many narrowest windows.
_HELD = 100


class Diagnosis(NamedTuple):
    """What decides whether standard errors can be trusted."""

    solves: Array
    """Whether the fit minimises its loss on these data."""
    enough: Array
    """Whether enough rows lie on either side of the fit."""
    tied: Any
    """Whether the fit is held by a heap of equal values, with no other heap beside it."""

    @property
    def usable(self) -> Array:
        return self.solves & self.enough


class Influence(NamedTuple):
    """A fit at one level, in the design's basis. It holds nothing for each row."""

    loss: BaseLoss
    params: Array
    rounding: Array
    """A residual within this is 0."""
    pull: Array
    """The gradient of any ridge, which the rows' mean gradient balances."""
    inverse_hessian: Array
    """Of the mean loss and that ridge."""
    jumps: Array
    """Two columns, each an error of the params that a lattice in y adds."""
    held_below: Array
    """A coefficient whose inverse Hessian is less than this is held in place by ties."""
    diagnosis: Diagnosis

    @property
    def is_sharp(self) -> Any:
        """Whether the loss has a kink, to within rounding."""
        return self.loss.linear_tails and self.loss.width * self.loss.reach <= self.rounding

    def with_hessian(self, hessian: Array) -> "Influence":
        """With another estimate of it, which takes no account of ties."""
        xp = namespace(hessian)
        return self._replace(
            inverse_hessian=xp.inverse(hessian),
            jumps=0 * self.jumps,
            held_below=0 * self.held_below,
            diagnosis=self.diagnosis._replace(tied=xp.bool_(False)),
        )

    def bread(self, design: Design) -> Array:
        """Maps noise in the mean gradient to errors in the caller's coefficients."""
        xp, matrix = design.xp, design.changes(self.inverse_hessian)
        reach = abs(design.changes(xp.identity_like(self.params))).max(axis=1)
        held = abs(matrix).max(axis=1) < self.held_below * reach
        return xp.where(self.diagnosis.usable, xp.where(held[:, None], 0, matrix), xp.nan)


class RowEffects(NamedTuple):
    slopes: Array
    curvatures: Array
    leverages: Array
    """Left out of the fit, a row would have its slope over 1 less this."""


def thinner_side(xp: Any, loss: BaseLoss) -> Any:
    """The share of the rows on the side of the fit that has fewer."""
    level = 0.5 if loss.quantile_level is None else loss.quantile_level
    return xp.minimum(level, 1 - level)


class FittedData(NamedTuple):
    """What all levels of a fit share."""

    prepared: PreparedData
    ridge: Composite | None

    @classmethod
    def of(cls, data: Data, loss: BaseLoss, penalty: Penalty | None, intercept: bool) -> Any:
        if penalty is None:
            prepared = prepare(data, loss, intercept)
            return cls(prepared._replace(design=prepared.design.in_memory()), None)
        prepared = prepare_penalised(data, loss, intercept)
        penalty = jax.tree.map(lambda leaf: leaf[0], penalty) if loss.shape else penalty
        return cls(prepared, in_standard_units(penalty, prepared.design))


def slopes_of(design: Design, fit: Influence) -> Array:
    """Of the loss in each row's prediction."""
    return _derivatives(design, fit, design.apply(fit.params))[0]


def _derivatives(design: Design, fit: Influence, fitted: Array) -> tuple[Array, Array, Array]:
    """The slopes, the curvatures, and which rows lie at a sharp kink.

    The sign of such a row's residual is rounding. Its slope is its dual value: of those that
    balance the gradient, the nearest to the middle of their range.
    """
    xp, y, loss = design.xp, design.data.y, fit.loss
    _, slopes, curvatures = loss.derivatives(fitted, y)
    if not loss.linear_tails:
        return slopes, curvatures, xp.zeros_like(y, bool)
    on_fit, (left, right) = fit.is_sharp & (abs(y - fitted) <= fit.rounding), loss.slopes_at(y)

    def with_duals() -> Array:
        middling = xp.where(on_fit, -(left + right) / 2, slopes)
        gram = design.gram(on_fit.astype(design.dtype))
        gram += design.eps**0.5 * (gram.trace() + design.eps) * xp.identity_like(fit.params)
        change = design.apply(xp.positive_inverse(gram) @ (design.moment(middling) + fit.pull))
        return xp.where(on_fit, (middling - change).clip(-right, -left), slopes)

    return xp.when(fit.is_sharp, with_duals, slopes), curvatures, on_fit


class Examiner(NamedTuple):
    """Works out the `Influence` of each level."""

    prepared: PreparedData
    l2: Array
    leverage: Leverage
    heaps: Heaps
    coarseness: Any
    """The rounding of the fit, over that of the data's type."""
    pooled: bool
    """Whether all rows share one curvature."""

    @classmethod
    def of(cls, fitted: FittedData, loss: BaseLoss, coarseness: Any, pooled: bool = False) -> Any:
        (prepared, ridge), design = fitted, fitted.prepared.design
        l2 = design.xp.zeros_like(prepared.guess) if ridge is None else ridge.l2
        zeros = design.xp.zeros_like(design.data.y)
        heaps = (
            Heaps.of(design) if loss.linear_tails and not loss.takes_labels else Heaps(zeros, zeros)
        )
        return cls(prepared, l2, Leverage.of(design), heaps, coarseness, pooled)

    def examine(self, loss: BaseLoss, coefficients: Array) -> tuple[Influence, RowEffects]:
        design, xp = self.prepared.design, self.prepared.design.xp
        coefficients = coefficients.astype(design.dtype)
        params = design.params(coefficients)
        rounding, zeros = (
            self._rounding(coefficients, params),
            xp.zeros((design.size, 2), design.dtype),
        )
        thin_rows = design.effective_rows * thinner_side(xp, loss)
        enough = thin_rows >= min(design.size, _ENOUGH_ROWS)
        diagnosis, pull = Diagnosis(None, enough, xp.bool_(False)), self.l2 * params
        fit = Influence(loss, params, rounding, pull, None, zeros, zeros[0, 0], diagnosis)
        fitted = design.apply(params)
        slopes, curvatures, on_fit = _derivatives(design, fit, fitted)
        fit = fit._replace(diagnosis=diagnosis._replace(solves=self._solves(fit, slopes)))
        if loss.linear_tails:
            return self._through_windows(fit, design.data.y - fitted, slopes, curvatures, on_fit)
        root = xp.inverse_root(self._hessian(curvatures))
        leverages = noise_shares(design) * curvatures * design.leverages(root)
        return fit._replace(inverse_hessian=root @ root.T), RowEffects(
            slopes, curvatures, leverages
        )

    def _rounding(self, coefficients: Array, params: Array) -> Array:
        prepared, design = self.prepared, self.prepared.design
        size = abs(design.center) @ abs(coefficients[int(design.intercept) :])
        size += design.xp.sqrt(params @ params)
        rounding = _ROUNDINGS * self.coarseness * (prepared.resolution + design.eps * size)
        return rounding + _NARROWEST_WIDTHS * NARROWEST_SHARE * prepared.scale

    def _solves(self, fit: Influence, slopes: Array) -> Array:
        """Whether the loss stops falling within a rounding error downhill, which suits a kink."""
        design, xp = self.prepared.design, self.prepared.design.xp
        gradient = design.moment(slopes) + fit.pull
        (slope_square,) = design.data.weighted_sums(slopes**2)
        allowed = _SOLVED * xp.sqrt(slope_square * design.size / design.effective_rows)
        steepness = xp.sqrt(gradient @ gradient)

        def fall_beyond() -> Array:
            beyond = fit.params - fit.rounding * gradient / steepness
            there: Point = Objective(fit.loss).at(design, beyond)[0]
            return gradient @ (there.gradient + self.l2 * beyond) / steepness

        fall = xp.when(steepness > allowed, fall_beyond, steepness)
        return (fall <= allowed) & (self.prepared.status == RUNNING)

    def _hessian(self, curvatures: Array) -> Array:
        design, xp = self.prepared.design, self.prepared.design.xp
        if self.pooled:
            curvatures = design.data.weighted_sums(curvatures)[0] + xp.zeros_like(curvatures)
        return design.gram(curvatures) + xp.diag(self.l2)

    def _through_windows(
        self, fit: Influence, residuals: Array, slopes: Array, curvatures: Array, on_fit: Array
    ) -> tuple[Influence, RowEffects]:
        design, xp, loss = self.prepared.design, self.prepared.design.xp, fit.loss
        data, (left, right) = design.data, loss.slopes_at(design.data.y)
        spread = bulk_of(data._replace(y=data.masked(residuals))).spread
        spread = xp.maximum(spread, fit.rounding)
        floor, width = xp.maximum(fit.rounding, design.eps**0.4 * spread), loss.width * loss.reach
        jump, level, variance = xp.max(right - left), loss.quantile_level, loss.slope_variance
        if level is None:
            level, variance = 0.5, data.weighted_sums(slopes**2)[0] + design.eps * jump**2

        def own_curvatures(errors: Array) -> Array:
            """That of Huber's loss jumps, so it is averaged over the error of the fit."""
            if loss.piecewise_linear:
                return curvatures
            low, high = (loss.derivatives(x, residuals).slope for x in (-errors, errors))
            return (high - low) / (2 * errors)

        kink = Kink(residuals, -slopes, left, right, on_fit, width, own_curvatures, level, variance)
        steps, pins, ignored = self.heaps.near(design, self.leverage, kink)
        least = xp.maximum(steps / 2, floor)
        smoothing = InducedSmoothing(
            design, self.leverage, kink, self._hessian, floor, least, pins, ignored
        )
        windows = smoothing.settle(spread)
        inverse = windows.root @ windows.root.T

        def on_lattice() -> tuple[Array, Array]:
            return Lattice(design, steps, kink, windows).jittered(self.leverage, fit.pull)

        slopes, jumps = xp.when(data.largest(steps.max()) > 0, on_lattice, (slopes, fit.jumps))
        held_below = windows.tied * _HELD * floor / jump
        diagnosis = fit.diagnosis._replace(tied=windows.tied)
        fit = fit._replace(
            inverse_hessian=inverse, jumps=jumps, held_below=held_below, diagnosis=diagnosis
        )
        return fit, RowEffects(slopes, windows.curvatures, windows.leverages)
