"""The compiled part of `fit`: survey the data, solve for each level, and attach derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.losses.elementwise import signs
from smoothjax.losses.objects import BaseLoss, Kinked
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, Solution, may_doubt, settle, solve
from smoothjax.solvers.data import Data, Rows
from smoothjax.solvers.driver import in_chunks, program, with_chunked_vmap
from smoothjax.solvers.implicit import differentiable
from smoothjax.solvers.status import Status, first_that_holds
from smoothjax.solvers.survey import Survey, profile, survey


@program("intercept", "solver", "thorough")
def estimate(
    data: Data,
    loss: BaseLoss,
    options: Options,
    solutions: Solution | None,
    *,
    intercept: bool,
    solver: Any,
    thorough: bool,
) -> tuple[Fit, Solution, Array]:
    """The fit, its solutions, and which coefficients have redundant columns.

    Unless `thorough`, a fit may come back `DOUBTFUL`; that program compiles much sooner. A second
    call, given the `solutions` of the first, completes them.
    """
    signed = with_signs(data, loss)
    search: Any = functools.partial(_search, intercept=intercept, solver=solver, thorough=thorough)
    if thorough and solutions is None:
        search = with_chunked_vmap(search, lambda batched: _members(data, loss, batched[0].X))
    found, solutions = search(data, loss, options, solutions)
    result = functools.partial(_result, signed, found.on(jax.lax.stop_gradient(signed)))
    fit = each_level(result, loss, data.y.dtype, solutions, together(data, False))
    return fit, solutions, found.redundant


def _search(
    data: Data,
    loss: BaseLoss,
    options: Options,
    solutions: Solution | None,
    *,
    intercept: bool,
    solver: Any,
    thorough: bool,
) -> tuple[Survey, Solution]:
    found, dtype = prepare(data, loss, intercept), data.y.dtype
    residuals = profile(found) if isinstance(loss, Kinked) and not loss.takes_labels else None
    start = options.start
    if start is not None:
        start = jnp.broadcast_to(start.astype(dtype), (*loss.shape, found.design.size))

    def first(single: BaseLoss, start: Array | None) -> Solution:
        status = first_that_holds((~single.valid(), Status.BAD_PARAMETER), otherwise=found.status)
        checked = found._replace(status=status)
        return solve(checked, residuals, single, options._replace(start=start), solver)

    def second(single: BaseLoss, solution: Solution) -> Solution:
        return settle(found, single, options, solution)

    if solutions is None:
        solutions = each_level(first, loss, dtype, start, together(data, loss.exact))
    if thorough and may_doubt(loss, solver):
        solutions = each_level(second, loss, dtype, solutions, together(data, True))
    return found.on(None), solutions


def _members(data: Data, loss: BaseLoss, own_X: bool) -> int | None:
    """How many fits of a vmap to run together. A CPU gains only from sharing a large X."""
    if jax.default_backend() != "cpu":
        return None
    return 1 if own_X or data.X.size < 2**13 else together(data, loss.exact)


def each_level(
    function: Callable[[Any, Any], Any], loss: BaseLoss, dtype: Any, values: Any, limit: int
) -> Any:
    """`function(loss, values)` for one loss. For k losses, its k results, `limit` at a time."""
    numbers = {name: jnp.asarray(x, dtype) for name, x in loss.numbers().items()}
    numbers = {name: jnp.broadcast_to(x, loss.shape) for name, x in numbers.items()}

    def one(level: tuple[dict[str, Array], Any]) -> Any:
        return function(loss.replace(**level[0]), level[1])

    return in_chunks(one, (numbers, values), limit) if loss.shape else one((numbers, values))


def together(data: Data, keeps_rows: bool) -> int:
    """How many fits should share passes over X. More take memory, and wait for the slowest."""
    each = 1 + data.X.shape[1] ** 2 + (8 * data.capacity if keeps_rows else 0)
    return max(min(32, 2**21 // each), 1)


def with_signs(data: Data, loss: BaseLoss) -> Data:
    return data._replace(y=signs(data.y)) if loss.takes_labels else data


def prepare(
    data: Data, loss: BaseLoss, intercept: bool, look: Callable[..., Survey] = survey
) -> Survey:
    """Survey the data, with any labels checked and turned into signs."""
    found = look(with_signs(data, loss), intercept, shift_y=not loss.takes_labels)
    if not loss.takes_labels:
        return found

    def kinds(rows: Rows) -> Array:
        y = jnp.where(rows.weights != 0, rows.y, 1)
        return jnp.array([jnp.isnan(signs(y)).sum(), (y == 0).sum(), (y == -1).sum()])

    others, zeros, negatives = data.sum(kinds) > 0
    bad = others | (zeros & negatives)
    return found._replace(status=first_that_holds((bad, Status.BAD_LABELS), otherwise=found.status))


def _result(data: Data, found: Survey, loss: BaseLoss, solution: Solution) -> Fit:
    design, failed = found.design, solution.status >= Status.BAD_PARAMETER
    sharp = loss.width is None or loss.exact
    if loss.width is None:
        loss = loss.with_width(jnp.where(failed, jnp.nan, solution.width))
    # An exact fit moves as one with a very narrow loss does.
    bent = loss.with_width(jnp.where(loss.width == 0, 4096 * found.resolution, loss.width))
    # A failed member of a batch gets a cotangent of 0, which any NaN would carry to shared inputs.
    frame = jax.tree.map(jnp.nan_to_num, design.on(None))
    params = frame.coefficients(differentiable(solution.params, frame, data, bent, failed))
    if sharp:
        rounded = design.rounded(solution.params, solution.error)
        rounded += params - jax.lax.stop_gradient(params)
        params = jnp.where(solution.error > 0, rounded, params)
    params = jnp.where(failed, jnp.nan, params)
    gap = solution.gap if loss.exact else None
    return Fit(params, loss, solution.status, solution.steps, gap, design.intercept)
