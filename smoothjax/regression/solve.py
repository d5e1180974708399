"""Which solvers a loss goes through, with which limits, for one level of an unpenalised fit."""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.bandwidth.start import Profile
from smoothjax.bandwidth.window import Window, WindowRule, wanted_share
from smoothjax.design.base import Design
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers.continuation import Continuation, Toward, never
from smoothjax.solvers.exact import ExactProblem, ExactSolution, doubtful_count
from smoothjax.solvers.first_order import descend
from smoothjax.solvers.newton import Iterate, Newton
from smoothjax.solvers.objective import Limits, Objective
from smoothjax.solvers.screening import is_worth_screening, run_screened
from smoothjax.solvers.separation import is_separated
from smoothjax.status import (
    BAD_PARAMETER,
    CONVERGED,
    MAX_STEPS,
    RUNNING,
    SEPARATED,
    STALLED,
    first_that_holds,
)

NARROWEST_SHARE = 1e-10
"""Of the first width. Below it, rows of high leverage are lost to rounding."""
# A quantile's first width is an estimate of its root. With none this far below, there are ties.
_TIED_SHARE = 1 / 100
# But a window that covers the residuals is no such estimate, and the root may be this far below it.
_DEPTH = 1e-4

# Default tolerances, in standard errors. Each further digit costs a pass or two. They are spent
# where passes are cheap, and not where the choice of width moves the fit far more than they would.
_THRIFTY_TOL, _CHEAP_ENTRIES = 5e-3, 1e6
_TIGHT_TOL, _FLOAT32_TOL = 1e-6, 2e-4
_TOL_BEFORE_EXACT = 0.05
_EXACT_TOL, _FLOAT32_EXACT_TOL = 1e-11, 1e-5  # the relative duality gaps that rounding allows
# The log width is found to this many times the tolerance, as noise alone moves the fit by a
# quarter of a standard error for each unit of it.
_WIDTH_TOL = 4
DEFAULT_STEPS, _STEPS_BEFORE_EXACT, _MAX_OPTAX_STEPS = 500, 150, 10_000
_SEPARATED_LOSS = 1e-12


class Options(NamedTuple):
    """The caller's traced options. None stands for the default."""

    start: Any = None
    tol: Any = None
    max_steps: Any = None


class Solution(NamedTuple):
    params: Array
    width: Array
    status: Array
    steps: Array
    sharp: Array
    """Whether it is the limit of ever narrower losses, which passes through some of the rows."""
    gap: Array | None = None


class Smoothed(NamedTuple):
    solution: Solution
    needs_exact: Array
    """Whether the automatic bandwidth is 0, which only `exactly` can reach."""
    mass: Array
    """The share of the rows in the last window, if the width was automatic."""


def given(value: Any, default: Any) -> Any:
    return default if value is None else value


def goal_for(loss: BaseLoss) -> float | None:
    """Classes that separate have loss 0."""
    return _SEPARATED_LOSS if loss.takes_labels else None


def may_need_exact(loss: BaseLoss) -> bool:
    return loss.width is None and loss.quantile_level is not None


def by_newton(
    prepared: PreparedData,
    profile: Profile | None,
    loss: BaseLoss,
    options: Options,
    status: Array,
    final: bool = True,
) -> Smoothed:
    """On the host, `loss` and `status` may be a batch. A quantile needs the `profile`.

    Unless `final`, the result is only a start for the exact solver.
    """
    design, xp = prepared.design, prepared.design.xp
    zero = xp.zeros_like(status, dtype=design.dtype)
    newton = Newton(design, _limits(prepared, loss, options))
    if loss.width is None:
        loss = loss.with_width(loss.preset_width(design.effective_rows, design.size))
    params, first_width = _start(prepared, profile, loss, options, zero)
    objective, rule = _first_objective(prepared, loss, first_width, newton.limits.tol)
    iterate = newton.start(objective, rule, params, prepared.scale, status)
    path = Continuation(objective, rule, iterate)
    until = _has_no_root if may_need_exact(loss) else never
    if loss.piecewise_linear and is_worth_screening(design):
        objective, rule, iterate = run_screened(path, newton, until, checks=final)
    else:
        objective, rule, iterate = path.run(newton, "steps", until)

    ended, no = iterate.status, zero != 0
    reported = ended if options.tol is None else _unless_short_of_tol(newton, iterate)
    reported = _unless_separated(design, objective, iterate.point.params, reported)
    if loss.width is not None:
        params = newton.solution(objective, iterate)
        return Smoothed(Solution(params, zero + loss.width, reported, iterate.steps, no), no, zero)
    # The exact solver never gets lost, so it also takes over from a search that has.
    lost = (ended == STALLED) | (ended == MAX_STEPS) & (options.max_steps is None)
    needs_exact = may_need_exact(loss) and (rule.rootless | lost) & (status == RUNNING)
    sharp = not may_need_exact(loss) and rule.rootless & (ended == CONVERGED)
    params = newton.solution(objective, iterate, at_zero=sharp)
    solution = Solution(
        params, objective.loss.width, xp.select(sharp, ended, reported), iterate.steps, no | sharp
    )
    return Smoothed(solution, no | needs_exact, Window(*iterate.point.watched).mass)


def before_exact(
    prepared: PreparedData, profile: Profile | None, loss: BaseLoss, status: Array
) -> Smoothed | None:
    """The smoothed fit that `exactly` starts from, if the rows are so many that it pays."""
    if doubtful_count(prepared.design) is None:
        return None
    smoothed = loss.replace(bandwidth=None, kernel=get_kernel("gaussian"), exact=False)
    return by_newton(
        prepared, profile, smoothed, Options(tol=_TOL_BEFORE_EXACT), status, final=False
    )


def exactly(
    prepared: PreparedData, loss: BaseLoss, options: Options, status: Array, near: Smoothed | None
) -> Solution:
    """The exact fit; for an automatic bandwidth, only if that `needs_exact`."""
    xp = prepared.design.xp
    tol = _EXACT_TOL if prepared.design.dtype == "float64" else _FLOAT32_EXACT_TOL
    problem = ExactProblem(prepared, loss, given(options.tol, tol) if loss.exact else tol)

    def solution(found: ExactSolution, steps: Any) -> Solution:
        zero, gap = xp.zeros_like(found.gap), found.gap if loss.exact else None
        return Solution(found.params, zero, found.status, steps + found.steps, zero == 0, gap)

    if near is None:
        return solution(problem.on_all_rows(prepared.guess, status), 0)
    params, steps = near.solution.params, near.solution.steps
    tied_share = near.needs_exact * near.mass
    if loss.exact:
        return solution(problem.solve(params, status, tied_share), steps)

    def instead() -> Solution:
        if xp.compiles:  # its small program has no room for ties
            wanted = first_that_holds(xp, (near.needs_exact, RUNNING), otherwise=CONVERGED)
            return solution(problem.on_all_rows(params, wanted), steps)
        return solution(problem.solve(params, status, tied_share), steps)

    return xp.when(near.needs_exact, instead, near.solution)


def by_optax(
    prepared: PreparedData,
    profile: Profile | None,
    loss: BaseLoss,
    options: Options,
    status: Array,
    optimizer: Any,
) -> Solution:
    design, width = prepared.design, loss.width
    if width is None:
        width = by_newton(prepared, profile, loss, Options(), status).solution.width
    params = _first_params(prepared, loss, options, 0 * prepared.scale)
    tol = given(options.tol, 1e-5 if design.dtype == "float64" else 1e-2)
    limits = Limits(tol, given(options.max_steps, _MAX_OPTAX_STEPS), prepared.resolution)
    objective = Objective(loss.with_width(width))
    params, steps, status = descend(
        design, objective, optimizer, limits, params, prepared.scale, status
    )
    status = _unless_separated(design, objective, params, status)
    return Solution(params, 0 * prepared.scale + width, status, steps, design.xp.bool_(False))


def _unless_short_of_tol(newton: Newton, iterate: Iterate) -> Array:
    """A default tolerance gives way to rounding, but the caller's own does not."""
    short = (iterate.status == CONVERGED) & ~newton.is_within_tol(iterate.point)
    return first_that_holds(newton.design.xp, (short, STALLED), otherwise=iterate.status)


def _unless_separated(design: Design, objective: Objective, params: Array, status: Array) -> Array:
    if objective.loss.attains_zero:
        return status
    separated = is_separated(design, objective, params, status < BAD_PARAMETER)
    return first_that_holds(design.xp, (separated, SEPARATED), otherwise=status)


def _first_objective(
    prepared: PreparedData, loss: BaseLoss, width: Array, tol: Any
) -> tuple[Objective, Any]:
    """And the rule that leads from this width to that of `loss`."""
    design, xp = prepared.design, prepared.design.xp
    floor = xp.maximum(prepared.narrowest_width(loss), NARROWEST_SHARE * width)
    narrowest = xp.maximum(floor, _TIED_SHARE * width) if may_need_exact(loss) else floor
    objective = Objective(loss.with_width(xp.maximum(width, narrowest)))
    if loss.width is not None:
        return objective, Toward(xp.maximum(loss.width, narrowest)) if loss.width_name else None
    share = wanted_share(loss, design.effective_rows, design.size)
    return objective, WindowRule.of(
        share, narrowest, _DEPTH, floor, _WIDTH_TOL * tol, tol, checks_bias=True
    )


def _has_no_root(path: Continuation) -> Array:
    return path.rule.rootless


def _limits(prepared: PreparedData, loss: BaseLoss, options: Options) -> Limits:
    design = prepared.design
    tight = _TIGHT_TOL if design.dtype == "float64" else _FLOAT32_TOL
    thrifty = loss.width is None or design.data.length * design.size > _CHEAP_ENTRIES
    tol = given(options.tol, _THRIFTY_TOL if thrifty else tight)
    steps = given(options.max_steps, _STEPS_BEFORE_EXACT if may_need_exact(loss) else DEFAULT_STEPS)
    return Limits(tol, steps, prepared.resolution, goal_for(loss))


def _start(
    prepared: PreparedData, profile: Profile | None, loss: BaseLoss, options: Options, zero: Array
) -> tuple[Array, Array]:
    """The first params and width.

    The equation of an automatic width may have several roots, and the one wanted is the first below
    a wide start. So that path never begins at the caller's `start`.
    """
    xp = prepared.design.xp
    if loss.width is None:
        options = Options()
    elif options.start is not None:
        return _first_params(prepared, loss, options, zero), zero + loss.width
    if profile is not None:
        params, width = profile.start(prepared, loss, zero)
    else:
        params, width = _first_params(prepared, loss, options, zero), zero + prepared.scale
    return params, width if loss.width is None else xp.maximum(width, loss.width)


def _first_params(prepared: PreparedData, loss: BaseLoss, options: Options, zero: Array) -> Array:
    xp = prepared.design.xp
    if options.start is not None:
        return prepared.design.params(options.start)
    params = prepared.guess
    if loss.convex_start is not None:
        convex = loss.convex_start.cast(xp, prepared.design.dtype)
        params = by_newton(prepared, None, convex, Options(), prepared.status).solution.params
    return xp.for_batch(params, zero)
