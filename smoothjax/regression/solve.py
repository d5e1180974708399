"""Which solvers a loss goes through, with which limits, for one level of an unpenalised fit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from smoothjax.losses.objects import BaseLoss, Huber, Kinked, Logistic, Loss
from smoothjax.regression.bandwidth import plan
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers import exact, newton, optimizers
from smoothjax.solvers.driver import when
from smoothjax.solvers.kept import kept_if_tiny
from smoothjax.solvers.narrowing import Path
from smoothjax.solvers.objective import Objective
from smoothjax.solvers.status import DOUBTFUL, RUNNING, Status, first_that_holds
from smoothjax.solvers.survey import Profile, Survey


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
    gap: Array
    error: Array
    """If the fit is exact but for rounding, the size of that; otherwise 0."""

    @classmethod
    def of(cls, params: Array, width: Any, status: Array, steps: Any = 0) -> "Solution":
        zero = jnp.zeros((), params.dtype)
        return cls(params, zero + width, status, jnp.int32(steps), zero + jnp.nan, zero)


def solve(
    found: Survey, residuals: Profile | None, loss: BaseLoss, options: Options, solver: Any = None
) -> Solution:
    """The solution, or the status `DOUBTFUL` if it takes `settle` to find it."""
    if loss.exact and solver is None:
        return _exact(found, residuals, loss, options)
    start = None if options.start is None else found.design.params(options.start)
    if isinstance(loss, Loss) and start is None:  # it may have minima at the outliers
        found = found._replace(guess=_newton(found, None, Huber(), Options()).params)
    if solver is None:
        return _newton(found, residuals, loss, options._replace(start=start))
    width = _newton(found, residuals, loss, Options()).width if loss.width is None else loss.width
    tol = 1e-5 if found.guess.dtype == jnp.float64 else 1e-2
    limits = newton.Limits(
        given(options.tol, tol), given(options.max_steps, 10_000), found.resolution
    )
    objective, start = Objective(found.design, loss.with_width(width)), given(start, found.guess)
    descent = optimizers.descend(objective, solver, limits, start, found.scale, found.status)
    return Solution.of(descent.params, width, descent.status, descent.steps)


def may_doubt(loss: BaseLoss, solver: Any) -> bool:
    automatic = isinstance(loss, Kinked) and loss.width is None and not loss.takes_labels
    return solver is None and (loss.exact or automatic)


def settle(found: Survey, loss: BaseLoss, options: Options, solution: Solution) -> Solution:
    """Replace a doubtful solution with the exact one, from all rows."""
    problem = _problem(found, loss, options if loss.exact else Options())
    doubtful = solution.status == DOUBTFUL
    status = first_that_holds((doubtful, RUNNING), otherwise=Status.CONVERGED)
    return when(
        doubtful,
        lambda: _exactly(found, problem.on_all_rows(solution.params, status), solution.steps),
        solution,
    )


def _newton(found: Survey, residuals: Profile | None, loss: BaseLoss, options: Options) -> Solution:
    params, rule = plan(loss, found, residuals, options.start)
    path = Path(kept_if_tiny(found.design), loss, rule, limits(found, loss, options))
    state = path.solve(params, found.scale, found.status)
    separated = (state.inner.point.value < path.limits.goal) & isinstance(loss, Logistic)
    status = first_that_holds(
        (separated & (found.status == RUNNING), Status.SEPARATED), otherwise=state.status
    )
    solution = Solution.of(path.params(state), state.width, status, state.inner.steps)
    if loss.width is not None:
        return solution
    floored = (state.width <= path.narrowest) & (found.status == RUNNING)
    if may_doubt(loss, None):
        # With noise near rounding any width biases the fit. The exact solver also never gets lost.
        lost = (status == Status.STALLED) | (status == Status.MAX_STEPS) & (
            options.max_steps is None
        )
        return solution._replace(status=jnp.where(floored | lost, DOUBTFUL, status))
    # Each row past Huber's threshold pulls an otherwise perfect fit by about that much.
    error = found.slack + 8 * state.width * abs(1 - state.inner.point.curvature)
    return solution._replace(error=jnp.where(floored & isinstance(loss, Huber), error, 0))


def _exact(found: Survey, residuals: Profile | None, loss: BaseLoss, options: Options) -> Solution:
    problem, count = _problem(found, loss, options), exact.doubtful_count(found.design)
    if count is None:
        return _exactly(found, problem.on_all_rows(found.guess, found.status), 0)
    smoothed = loss.replace(bandwidth=None, kernel=get_kernel("gaussian"))
    near = _newton(found, residuals, smoothed, Options(tol=0.05))
    status = jnp.where(near.status == DOUBTFUL, near.status, found.status)
    return _exactly(found, problem.on_doubtful_rows(near.params, count, status), near.steps)


def _problem(found: Survey, loss: BaseLoss, options: Options) -> exact.Problem:
    tol = given(options.tol, 1e-11 if found.guess.dtype == jnp.float64 else 1e-5)
    return exact.Problem(found.design, loss, found.scale, found.resolution, tol)


def _exactly(found: Survey, result: exact.Result, earlier_steps: Any) -> Solution:
    solution = Solution.of(result.params, 0, result.status, earlier_steps + result.steps)
    return solution._replace(gap=result.gap, error=found.slack)


def limits(found: Survey, loss: BaseLoss, options: Options) -> newton.Limits:
    design = found.design
    # Each further digit costs a pass or two. Spend them where passes are cheap, and not where
    # the choice of bandwidth moves the fit a hundred times more than they would.
    thrifty = (loss.width is None) | (design.effective_rows * design.size > 1e6)
    tol = jnp.where(thrifty, 5e-3, jnp.where(newton.is_small(design), 1e-5, 1e-6))
    if found.guess.dtype != jnp.float64:
        tol = jnp.maximum(tol, 2e-4)
    goal = 1e-12 if loss.takes_labels else -float("inf")  # classes that separate have loss 0
    steps = 150 if may_doubt(loss, None) else 500
    return newton.Limits(
        given(options.tol, tol), given(options.max_steps, steps), found.resolution, goal
    )


def given(value: Any, default: Any) -> Any:
    return default if value is None else value
