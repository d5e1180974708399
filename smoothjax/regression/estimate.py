"""The compiled part of `fit`: survey the data, solve for each level, and attach derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.losses.elementwise import signs
from smoothjax.losses.objects import BaseLoss, Kinked
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, Solution, may_doubt, settle, solve
from smoothjax.solvers.data import Data
from smoothjax.solvers.design import Design
from smoothjax.solvers.driver import in_chunks, program
from smoothjax.solvers.implicit import differentiable
from smoothjax.solvers.status import Status, first_that_holds
from smoothjax.solvers.survey import Survey, profile, survey

CHUNK = 32


@program("intercept", "solver", "thorough")
def estimate(
    data: Data, loss: BaseLoss, options: Options, solutions: Solution | None, *, intercept: bool, solver: Any, thorough: bool
) -> tuple[Fit, Solution, Array]:
    """The fit, its solutions, and which coefficients have redundant columns.

    Unless `thorough`, a fit may come back `DOUBTFUL`; that program compiles much sooner. A second
    call, given the `solutions` of the first, completes them.
    """
    data, found = prepare(data, loss, intercept)
    design, dtype = found.design, data.y.dtype
    residuals = profile(found) if isinstance(loss, Kinked) and not loss.takes_labels else None
    start = options.start
    if start is not None:
        start = jnp.broadcast_to(start.astype(dtype), (*loss.shape, design.size))

    def first(single: BaseLoss, start: Array | None) -> Solution:
        status = first_that_holds((~single.valid(), Status.BAD_PARAMETER), otherwise=found.status)
        constants = jax.lax.stop_gradient((single, options._replace(start=start)))
        return solve(found._replace(status=status), residuals, *constants, solver)

    def second(single: BaseLoss, solution: Solution) -> Solution:
        return settle(found, *jax.lax.stop_gradient((single, options)), solution)

    def last(single: BaseLoss, solution: Solution) -> Fit:
        return _result(data, found, single, solution)

    if solutions is None:
        solutions = each_level(first, loss, dtype, start, together(design, loss.exact))
    if thorough and may_doubt(loss, solver):
        solutions = each_level(second, loss, dtype, solutions, together(design, True))
    return each_level(last, loss, dtype, solutions, together(design, False)), solutions, found.redundant


def each_level(
    function: Callable[[Any, Any], Any], loss: BaseLoss, dtype: Any, values: Any, limit: int
) -> Any:
    """`function(loss, values)` for one loss. For k losses, its k results, `limit` at a time."""
    numbers = {name: jnp.asarray(x, dtype) for name, x in loss.numbers().items()}
    numbers = {name: jnp.broadcast_to(x, loss.shape) for name, x in numbers.items()}

    def one(level: tuple[dict[str, Array], Any]) -> Any:
        return function(loss.replace(**level[0]), level[1])

    return in_chunks(one, (numbers, values), limit) if loss.shape else one((numbers, values))


def together(design: Design, keeps_rows: bool) -> int:
    """How many fits should share passes over X. More take memory, and wait for the slowest."""
    each = design.size**2 + (8 * design.data.capacity if keeps_rows else 0)
    return min(CHUNK, 2**21 // each)


def prepare(data: Data, loss: BaseLoss, intercept: bool) -> tuple[Data, Survey]:
    """The data with any labels as signs, and a survey of it through which no derivative passes."""
    bad_labels = jnp.array(False)
    if loss.takes_labels:
        y = jnp.where(data.row_weights() != 0, data.y, 1)
        bad_labels = jnp.isnan(signs(y)).any() | ((y == 0).any() & (y == -1).any())
        data = data._replace(y=signs(data.y))
    found = survey(jax.lax.stop_gradient(data), intercept, shift_y=not loss.takes_labels)
    status = first_that_holds((bad_labels, Status.BAD_LABELS), otherwise=found.status)
    return data, found._replace(status=status)


def _result(data: Data, found: Survey, loss: BaseLoss, solution: Solution) -> Fit:
    design, failed = found.design, solution.status >= Status.BAD_PARAMETER
    sharp = loss.width is None or loss.exact
    if loss.width is None:
        loss = loss.with_width(jnp.where(failed, jnp.nan, solution.width))
    # An exact fit moves as one with a very narrow loss does.
    bent = loss.with_width(jnp.where(loss.width == 0, 4096 * found.resolution, loss.width))
    params = design.coefficients(differentiable(solution.params, design, data, bent))
    if sharp:
        rounded = design.rounded(solution.params, solution.error)
        rounded += params - jax.lax.stop_gradient(params)
        params = jnp.where(solution.error > 0, rounded, params)
    params = jnp.where(failed, jnp.nan, params)
    gap = solution.gap if loss.exact else None
    return Fit(params, loss, solution.status, solution.steps, gap, design.intercept)
