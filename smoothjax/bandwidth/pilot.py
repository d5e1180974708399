"""The automatic width of a penalised fit.

A weak penalty can drive the residuals to 0, so the equation is solved for a *pilot* instead: a
lasso just strong enough to keep noise out, whatever the caller's penalty.
"""

import math

from smoothjax._backend import Array
from smoothjax.bandwidth.window import WindowRule, wanted_share
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.objective import Limits, Objective
from smoothjax.solvers.penalised import PenalisedSolver

# A penalised fit has no unbiased neighbour to stay near, so small samples get a wider window.
_MOST_RATE = 0.5
# Each round is a whole lasso, so a step in the log width that is shorter than this is the last.
_TOL = 0.2
# With fewer rows than this for each coefficient, bias cannot be told from noise.
_ROWS_TO_SEE_BIAS = 30
# Only ties, or next to no noise, narrow a window to this share of the first. A kink then gets its
# exact fit, and any other loss stays that narrow.
_TIED_SHARE, _NARROWEST_SHARE = 1 / 500, 1e-8
# The share of the universal threshold that leaves some noise in, and so little signal out.
_NOISE_SHARE = 0.6
# With this many columns, a trace of the lasso stays to keep the Hessian small.
_MANY_COLUMNS, _TRACE = 64, 0.005


def widest(prepared: PreparedData, loss: BaseLoss) -> Array:
    """A width at which any penalised problem is easy."""
    return prepared.scale / 2 / loss.reach


def pilot(
    prepared: PreparedData, loss: BaseLoss, limits: Limits, params: Array, status: Array
) -> tuple[Array, Array]:
    """The width, which is 0 through ties, and the pilot's params."""
    design, xp, first = prepared.design, prepared.design.xp, widest(prepared, loss)
    rows, size = design.effective_rows, design.size
    weights = xp.put(xp.ones_like(params), 0, not design.intercept) * _strength(xp, rows, size)
    solver = PenalisedSolver(
        prepared, lambda loss: Composite.lasso(xp.sqrt(loss.slope_variance) * weights), limits
    )
    # A sparse fit uses about sqrt(rows) of the columns at most.
    share = wanted_share(loss, rows, xp.minimum(size, xp.sqrt(rows)), _MOST_RATE)
    narrowest = first * (_TIED_SHARE if loss.piecewise_linear else _NARROWEST_SHARE)
    narrowest = xp.maximum(narrowest, prepared.narrowest_width(loss))
    checks_bias = rows >= _ROWS_TO_SEE_BIAS * size
    rule = WindowRule.of(share, narrowest, _TOL, math.inf, checks_bias=checks_bias)
    found = solver.follow(Objective(loss.with_width(first)), rule, params, status)
    review, rule = solver.review(found.objective, found.iterate), found.rule._replace(tol=0)
    last, rule, _ = rule.propose(solver, found.objective, review)
    width = last.loss.width
    tied = loss.piecewise_linear and rule.rootless
    return xp.select(tied, 0 * width, width), found.iterate.point.params


def _strength(xp: Array, rows: Array, size: int) -> Array:
    """In root mean square slopes.

    Any signal that it shrinks away passes for noise, so it fades once there are more than two rows
    for each column.
    """
    noise = _NOISE_SHARE * xp.sqrt(2 * math.log(2 * size) / rows)
    faded = xp.maximum(noise * (2 * size / rows) ** 2, _TRACE * (size > _MANY_COLUMNS))
    return xp.minimum(noise, faded)
