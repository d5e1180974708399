"""How each row moves a fit: its slope, and the inverse Hessian that multiplies it."""

from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array
from smoothjax.data.rows import Data
from smoothjax.design.base import Design
from smoothjax.design.prepare import PreparedData, prepare, prepare_penalised
from smoothjax.design.standardized import in_standard_units
from smoothjax.inference.density import InducedWindows
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.solve import NARROWEST_SHARE
from smoothjax.solvers.objective import Objective
from smoothjax.status import RUNNING

# A stored fit is within this many roundings of its minimiser, and this many narrowest widths.
_ROUNDINGS, _NARROWEST_WIDTHS = 2000, 20
# A fit solves its data if it is within this many standard errors of their minimiser.
_SOLVED = 0.05
# Measured: this brings 95% intervals to 95% in tails, and adds 2% at n / p = 300.
_INFLATION = 0.3


class Diagnosis(NamedTuple):
    """What decides whether standard errors can be trusted."""

    solves: Array
    """Whether the fit minimises its loss on these data."""
    support: Array
    """Rows for each coefficient; for a quantile, only those on its thinner side count."""
    side: Any
    """The share of rows that count."""
    tied: Any
    """Whether the fit passes through a heap of equal values."""

    @property
    def usable(self) -> Array:
        return self.solves & (self.support >= 1)


class Influence(NamedTuple):
    """A fit at one level, in the design's basis."""

    loss: BaseLoss
    params: Array
    inverse_hessian: Array
    """Of the mean loss and any ridge."""
    pull: Array
    """The gradient of that ridge, which the rows' mean gradient balances."""
    inflation: Array
    """The factor on standard errors that allows for the noise in the Hessian."""
    diagnosis: Diagnosis

    def slopes(self, design: Design) -> Array:
        return self.loss.derivatives(design.apply(self.params), design.data.y).slope

    def bread(self, prepared: PreparedData) -> Array:
        """Maps noise in the mean gradient to errors in the caller's coefficients."""
        design, xp, diagnosis = prepared.design, prepared.design.xp, self.diagnosis
        matrix = self.inflation * design.changes(self.inverse_hessian)
        # Ties hold a coefficient in place if its windows have shrunk to about their floor.
        reach = abs(design.changes(xp.eye(design.size, dtype=design.dtype))).max(axis=1)
        least = design.eps**0.3 * prepared.scale * reach * xp.sqrt(diagnosis.support)
        held = diagnosis.tied & (abs(matrix).max(axis=1) < least)
        return xp.where(diagnosis.usable, xp.where(held[:, None], 0, matrix), xp.nan)


def as_fitted(
    data: Data, loss: BaseLoss, penalty: Penalty | None, intercept: bool
) -> tuple[PreparedData, Composite | None]:
    """The design that the fit used, and its ridge."""
    if penalty is None:
        prepared = prepare(data, loss, intercept)
        return prepared._replace(design=prepared.design.in_memory()), None
    prepared = prepare_penalised(data, loss, intercept)
    penalty = jax.tree.map(lambda leaf: leaf[0], penalty) if loss.shape else penalty
    return prepared, in_standard_units(penalty, prepared.design)


def influence(
    prepared: PreparedData,
    ridge: Composite | None,
    loss: BaseLoss,
    coefficients: Array,
    coarseness: float,
    pooled: bool = False,
) -> Influence:
    """For a fit whose rounding is `coarseness` times that of the data's type.

    If `pooled`, all rows share one curvature.
    """
    design, xp = prepared.design, prepared.design.xp
    coefficients = coefficients.astype(design.dtype)
    params = design.params(coefficients)
    l2 = xp.zeros_like(params) if ridge is None else ridge.l2
    sizes = abs(design.center) @ abs(coefficients[int(design.intercept) :]) + xp.sqrt(
        params @ params
    )
    rounding = _ROUNDINGS * coarseness * (prepared.resolution + design.eps * sizes)
    rounding += _NARROWEST_WIDTHS * NARROWEST_SHARE * prepared.scale

    objective, support = Objective(loss), design.effective_rows / design.size
    point, curved = objective.at(design, params)
    # The loss must stop falling within a rounding error downhill, which also suits a kink.
    gradient = point.gradient + l2 * params
    downhill = -gradient / (xp.sqrt(gradient @ gradient) + xp.finfo(design.dtype).tiny)
    beyond = params + rounding * downhill
    fall = -downhill @ (objective.at(design, beyond)[0].gradient + l2 * beyond)
    solves = fall <= _SOLVED * xp.sqrt(point.slope_square / support)
    solves &= prepared.status == RUNNING

    def hessian(curvatures: Array) -> Array:
        if pooled:
            curvatures = design.data.weighted_sums(curvatures)[0] + xp.zeros_like(curvatures)
        return design.gram(curvatures) + xp.diag(l2)

    level = 0.5 if loss.quantile_level is None else loss.quantile_level
    side = xp.minimum(level, 1 - level)
    support = support * side
    if loss.piecewise_linear:
        variance = point.slope_square if loss.slope_variance is None else loss.slope_variance
        windows = InducedWindows(prepared, loss, params, hessian, variance, support, rounding)
        (inverse, tied), inflation = windows.settle(), 1 + _INFLATION / xp.sqrt(support)
    else:
        inverse, inflation = xp.inverse(hessian(curved.values)), xp.ones_like(support)
        tied = xp.bool_(loss.width_name is not None and loss.width <= rounding)
    diagnosis = Diagnosis(solves, support, side, tied)
    return Influence(loss, params, inverse, l2 * params, inflation, diagnosis)
