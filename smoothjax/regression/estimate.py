"""An unpenalised fit: prepare the data, solve for each level, and attach derivatives."""

import functools
from typing import Any

import jax

from smoothjax._backend import Array
from smoothjax._backend.programs import with_chunked_vmap
from smoothjax.bandwidth.start import Profile
from smoothjax.bandwidth.window import Window, width_equation
from smoothjax.data.rows import Data
from smoothjax.design.prepare import PreparedData, prepare, with_signs
from smoothjax.losses.base import BaseLoss
from smoothjax.regression import solve
from smoothjax.regression.levels import each_level, is_worth_sharing, together
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, Solution
from smoothjax.regression.ties import rounded
from smoothjax.solvers.implicit import Conditions, Minimiser, WidthEquation, differentiable
from smoothjax.solvers.screening import is_worth_screening
from smoothjax.status import BAD_PARAMETER, first_that_holds

# The values that a fit keeps for each row: Newton's method, and the interior point method.
NEWTON_VECTORS, EXACT_VECTORS = 1, 8
# An exact fit moves as one does whose loss is this many roundings wide.
_SHARP_WIDTH = 4096
_WIDTH_EQUATION = WidthEquation(Window.terms, width_equation)


def estimate(
    data: Data, loss: BaseLoss, options: Options, *, intercept: bool, solver: Any
) -> tuple[Fit, Array]:
    """The fit, and which coefficients have redundant columns."""
    xp, loss = data.xp, loss.cast(data.xp, data.y.dtype)
    search: Any = functools.partial(_search, intercept=intercept, solver=solver)
    if xp.compiles:
        search = with_chunked_vmap(search, lambda batched: _members(data, loss, batched[0].X))
    frame, solutions = search(data, loss, options)
    result = functools.partial(_result, with_signs(data, loss), frame, solver is None)
    limit = together(data, EXACT_VECTORS)
    return each_level(result, xp, loss, solutions, limit=limit), frame.redundant


def _search(
    data: Data, loss: BaseLoss, options: Options, *, intercept: bool, solver: Any
) -> tuple[PreparedData, Solution]:
    xp, frame = data.xp, prepare(data, loss, intercept)
    prepared = frame._replace(design=frame.design.in_memory())
    profile = Profile.of(prepared) if intercept and loss.quantile_level is not None else None
    start = options.start
    if start is not None:
        start = xp.broadcast_to(start.astype(data.y.dtype), (*loss.shape, prepared.design.size))

    def status(single: BaseLoss) -> Array:
        return first_that_holds(xp, (~single.valid(), BAD_PARAMETER), otherwise=prepared.status)

    def by_optax(single: BaseLoss, start: Array | None) -> Solution:
        own = options._replace(start=start)
        return solve.by_optax(prepared, profile, single, own, status(single), solver)

    def smoothly(single: BaseLoss, start: Array | None) -> solve.Smoothed | None:
        if loss.exact:
            return solve.before_exact(prepared, profile, single, status(single))
        own = options._replace(start=start)
        return solve.by_newton(prepared, profile, single, own, status(single))

    def exactly(single: BaseLoss, near: solve.Smoothed | None) -> Solution:
        return solve.exactly(prepared, single, options, status(single), near)

    limit = 1 if is_worth_screening(prepared.design) else together(data, NEWTON_VECTORS)
    if solver is not None:
        return frame.without_data(), each_level(by_optax, xp, loss, start, limit=limit)
    smoothed = each_level(smoothly, xp, loss, start, limit=limit, batches=True)
    if not (loss.exact or solve.may_need_exact(loss)):
        return frame.without_data(), smoothed.solution
    solutions = each_level(exactly, xp, loss, smoothed, limit=together(data, EXACT_VECTORS))
    return frame.without_data(), solutions


def _members(data: Data, loss: BaseLoss, batched_X: Any) -> int | None:
    """How many fits of a vmap to run together. A CPU gains only from sharing a large X."""
    if jax.default_backend() != "cpu":
        return None
    if any(jax.tree.leaves(batched_X)) or not is_worth_sharing(data):
        return 1
    return together(data, EXACT_VECTORS if loss.exact else NEWTON_VECTORS)


def _result(
    data: Data, frame: PreparedData, by_newton: bool, loss: BaseLoss, solution: Solution
) -> Fit:
    xp, design, failed = data.xp, frame.design, solution.status >= BAD_PARAMETER
    params, width = solution.params, solution.width
    if xp.compiles:
        design = jax.tree.map(xp.nan_to_num, design)  # a failed fit must not spoil shared gradients
        params, width = _with_derivatives(data, frame, loss, solution, failed)
    coefficients = design.coefficients(params)
    if by_newton and (loss.width is None or loss.exact):

        def through_ties() -> Array:
            moving = coefficients - xp.stop_gradient(coefficients)
            return rounded(design, solution.params, frame.slack) + moving

        coefficients = xp.when(solution.sharp, through_ties, coefficients, cheap=True)
    if loss.width is None:
        loss = loss.with_width(xp.select(failed, xp.nan * solution.width, width))
    coefficients = xp.where(failed, xp.nan, coefficients).astype(data.y.dtype, copy=False)
    return Fit(coefficients, loss, solution.status, solution.steps, solution.gap, design.intercept)


def _with_derivatives(
    data: Data, frame: PreparedData, loss: BaseLoss, solution: Solution, failed: Array
) -> tuple[Array, Array]:
    xp, design = data.xp, frame.design
    width = solution.width if loss.width is None else loss.width
    bent = xp.where(width == 0, _SHARP_WIDTH * frame.resolution, width)
    solved = loss.width is None and loss.preset_width(design.effective_rows, design.size) is None
    found = Minimiser(solution.params, bent, failed, solution.sharp, design.size)
    conditions = Conditions(_WIDTH_EQUATION if solved else None)
    params, bent = differentiable(conditions, found, design, data, loss.with_width(bent), None)
    return params, xp.where(width == 0, 0, bent)
