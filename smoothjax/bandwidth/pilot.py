"""The automatic width of a penalised fit.

A weak penalty can drive the residuals to 0, so the equation is solved for a *pilot* instead: a
lasso just strong enough to keep noise out, whatever the caller's penalty. Signal that the pilot
misses passes for noise, which `guard.py` catches.
"""

import math
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.bandwidth.window import NEAR_ROOT, Window, WindowRule, wanted_share
from smoothjax.design.prepare import PreparedData
from smoothjax.design.standardized import Standardized
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.implicit import Conditions, Minimiser, WidthEquation
from smoothjax.solvers.objective import Limits, Objective
from smoothjax.solvers.penalised import ROUGH_TOL, PenalisedSolver
from smoothjax.status import BAD_PARAMETER

# A penalty shrinks in inverse proportion to the density, which this much smoothing lowers by 2%.
# In a tail it shrinks more for the same strength, so the limit is lower there.
_MOST_RATE = 0.3
# A width moves the optimality conditions by about a hundredth of its own change, or less.
_WIDTH_TOL = 100
# With fewer rows than this for each coefficient, bias cannot be told from noise.
_ROWS_TO_SEE_BIAS = 30
# Only ties narrow a window to this share of one that covered the residuals. A kink then gets its
# exact fit, and any other loss stays that narrow.
_TIED_SHARE, _NARROWEST_SHARE = 1 / 500, 1e-8
# The share of the universal threshold that leaves some noise in, and so little signal out.
_NOISE_SHARE = 0.6
# With this many columns, a trace of the lasso stays to keep the Hessian small.
_MANY_COLUMNS, _TRACE = 64, 0.005


class Pilot(NamedTuple):
    width: Array
    """It is 0 through ties."""
    fit: Minimiser
    """The last lasso, whose own width is one short step from that."""


def widest(prepared: PreparedData, loss: BaseLoss) -> Array:
    """A width at which any penalised problem is easy."""
    return prepared.scale / 2 / loss.reach


def signal_pull(loss: BaseLoss) -> Any:
    """How hard a signal pulls for each unit of noise in the slopes, relative to the median.

    It is within 10% of that for normal residuals, from level 0.01 to 0.99.
    """
    level = loss.quantile_level
    return 1 if level is None else (4 * level * (1 - level)) ** (1 / 3)


def pilot(
    prepared: PreparedData, loss: BaseLoss, limits: Limits, status: Array, precise: bool
) -> Pilot:
    """Each round is a whole lasso, so the search is rough unless it is to be `precise`."""
    design, xp, first = prepared.design, prepared.design.xp, widest(prepared, loss)
    tol = limits.tol if precise else ROUGH_TOL
    solver = PenalisedSolver(prepared, lambda loss: _lasso(design, loss), limits, rough_tol=tol)
    checks_bias = design.effective_rows >= _ROWS_TO_SEE_BIAS * design.size
    depth = _TIED_SHARE if loss.piecewise_linear else _NARROWEST_SHARE
    floor = prepared.narrowest_width(loss)
    narrowest = xp.maximum(depth * first, floor)
    rule = WindowRule.of(
        _share(design, loss), narrowest, depth, floor, NEAR_ROOT, math.inf, checks_bias
    )
    objective, rule, last = solver.follow(
        Objective(loss.with_width(first)), rule, prepared.guess, status
    )
    if precise:  # with the count of columns held, as each change in it is a jump in the equation
        solver = solver._replace(free=solver.review(objective, last).free)
        rule = rule._replace(
            tol=0 * rule.tol + _WIDTH_TOL * limits.tol, bound=rule.bound + math.inf
        )
        objective, rule, last = solver.follow(objective, rule, last.point.params, status)
    width, free = objective.loss.width, solver.review(objective, last).free
    fit = Minimiser(last.point.params, width, last.status >= BAD_PARAMETER, rule.rootless, free)
    at_end = 0 * width if loss.piecewise_linear else width
    return Pilot(xp.select(rule.rootless, at_end, width * xp.exp(rule.rest)), fit)


def _share(design: Standardized, loss: BaseLoss) -> Array:
    """A sparse fit uses about sqrt(rows) of the columns at most."""
    xp, rows = design.xp, design.effective_rows
    size = xp.minimum(design.size, xp.sqrt(rows))
    return wanted_share(loss, rows, size, _MOST_RATE * signal_pull(loss))


def _lasso(design: Standardized, loss: BaseLoss, _: None = None) -> Composite:
    """Signal that it shrinks away passes for noise, so it fades past two rows for each column."""
    xp, rows, size = design.xp, design.effective_rows, design.size
    noise = _NOISE_SHARE * xp.sqrt(2 * math.log(2 * size) / rows)
    faded = xp.maximum(noise * (2 * size / rows) ** 2, _TRACE * (size > _MANY_COLUMNS))
    strength = xp.minimum(noise, faded) * xp.sqrt(loss.slope_variance) * signal_pull(loss)
    return Composite.lasso(strength * design.growth * (xp.arange(size) >= design.intercept))


def _equation(design: Any, loss: BaseLoss, means: Any, free: Array) -> Array:
    held, pulled = Window(*means).shares(design.xp, free / design.effective_rows)
    return (held - pulled) / _share(design, loss)


PILOT_CONDITIONS = Conditions(WidthEquation(Window.terms, _equation), _lasso)
