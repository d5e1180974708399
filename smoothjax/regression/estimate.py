"""The compiled part of `fit`: survey the data, then solve for each level."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.losses.elementwise import signs
from smoothjax.losses.objects import BaseLoss, Huber, Kinked, Logistic, Loss
from smoothjax.regression.bandwidth import plan
from smoothjax.regression.result import Fit
from smoothjax.solvers import newton, optimizers
from smoothjax.solvers.data import Data
from smoothjax.solvers.driver import program
from smoothjax.solvers.narrowing import Path
from smoothjax.solvers.objective import Objective
from smoothjax.solvers.status import RUNNING, Status, first_that_holds
from smoothjax.solvers.survey import Profile, Survey, profile, survey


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


@program("intercept", "solver")
def estimate(
    data: Data, loss: BaseLoss, options: Options, *, intercept: bool, solver: Any
) -> tuple[Fit, Array]:
    """The fit, and which coefficients have redundant columns."""
    dtype = data.y.dtype
    found = _survey(data, loss, intercept)
    residuals = profile(found) if isinstance(loss, Kinked) and not loss.takes_labels else None
    numbers = {name: jnp.asarray(x, dtype) for name, x in loss.numbers().items()}
    numbers = {name: jnp.broadcast_to(x, loss.shape) for name, x in numbers.items()}
    start = options.start
    if start is not None:
        start = jnp.broadcast_to(start.astype(dtype), (*loss.shape, found.design.size))

    def one(numbers: dict[str, Array], start: Array | None) -> Fit:
        single = loss.replace(**numbers)
        return _fit_one(found, residuals, single, options._replace(start=start), solver)

    return (jax.vmap(one) if loss.shape else one)(numbers, start), found.redundant


def _survey(data: Data, loss: BaseLoss, intercept: bool) -> Survey:
    bad_labels = jnp.array(False)
    if loss.takes_labels:
        y = jnp.where(data.row_weights() != 0, data.y, 1)
        bad_labels = jnp.isnan(signs(y)).any() | ((y == 0).any() & (y == -1).any())
        data = data._replace(y=signs(data.y))
    found = survey(jax.lax.stop_gradient(data), intercept, shift_y=not loss.takes_labels)
    status = first_that_holds((bad_labels, Status.BAD_LABELS), otherwise=found.status)
    return found._replace(design=dataclasses.replace(found.design, data=data), status=status)


def _fit_one(
    found: Survey, residuals: Profile | None, loss: BaseLoss, options: Options, solver: Any
) -> Fit:
    status = first_that_holds((~loss.valid(), Status.BAD_PARAMETER), otherwise=found.status)
    solution = _solve(solver, found._replace(status=status), residuals, loss, options)
    failed = solution.status >= Status.BAD_PARAMETER
    params = jnp.where(failed, jnp.nan, found.design.coefficients(solution.params))
    if loss.width is None:
        loss = loss.with_width(jnp.where(failed, jnp.nan, solution.width))
    return Fit(params, loss, solution.status, solution.steps, found.design.intercept)


def _solve(
    solver: Any, found: Survey, residuals: Profile | None, loss: BaseLoss, options: Options
) -> Solution:
    design, automatic = found.design, loss.width is None
    given = found.guess if options.start is None else design.params(options.start)
    if isinstance(loss, Loss) and options.start is None:  # it may have minima at the outliers
        given = _solve(None, found, None, Huber(), Options()).params
        found = found._replace(guess=given)
    limits = _limits(found, automatic, options if solver is None else Options())
    if loss.takes_labels:  # classes that separate drive the loss to 0
        limits = limits._replace(goal=1e-12)
    solution = Solution(given, loss.width, found.status, jnp.int32(0))
    if solver is None or automatic:
        params, rule = plan(loss, found, residuals, None if options.start is None else given)
        path = Path(design, loss, rule, limits, narrowest=256 * found.resolution / loss.reach)
        state = path.solve(params, found.scale, found.status)
        separated = (state.inner.point.value < limits.goal) & isinstance(loss, Logistic)
        status = first_that_holds(
            (separated & (found.status == RUNNING), Status.SEPARATED), otherwise=state.status
        )
        solution = Solution(state.inner.params, state.width, status, state.inner.steps)
    if solver is None:
        return solution
    tol = 1e-5 if given.dtype == jnp.float64 else 1e-2
    limits = limits._replace(tol=_or(options.tol, tol), max_steps=_or(options.max_steps, 10_000))
    objective = Objective(design, loss.with_width(solution.width))
    descent = optimizers.descend(objective, solver, limits, given, found.scale, found.status)
    return Solution(descent.params, solution.width, descent.status, descent.steps)


def _limits(found: Survey, automatic: bool, options: Options) -> newton.Limits:
    design = found.design
    # Each further digit costs a pass or two. Spend them where passes are cheap, and not where
    # the choice of bandwidth moves the fit a hundred times more than they would.
    thrifty = automatic | (design.effective_rows * design.size > 1e6)
    tol = jnp.where(newton.is_small(design), 1e-5, jnp.where(thrifty, 5e-3, 1e-6))
    if found.guess.dtype != jnp.float64:
        tol = jnp.maximum(tol, 2e-4)
    return newton.Limits(_or(options.tol, tol), _or(options.max_steps, 500), found.resolution)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value
