"""A penalised fit or path: prepare the data, solve for each level, and attach derivatives."""

import functools
from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array
from smoothjax._backend.programs import with_chunked_vmap
from smoothjax.bandwidth.pilot import pilot
from smoothjax.data.rows import Data
from smoothjax.design.prepare import PreparedData, prepare_penalised, with_signs
from smoothjax.design.standardized import in_standard_units
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.homotopy import Homotopy
from smoothjax.regression.levels import each_level
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import DEFAULT_STEPS, Options, given, goal_for
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers.implicit import Minimiser, differentiable
from smoothjax.solvers.linearization import by_slin
from smoothjax.solvers.objective import Limits
from smoothjax.solvers.proximal_newton import PenalisedProblem
from smoothjax.status import BAD_PARAMETER, first_that_holds

_TOL, _EXACT_TOL, _FLOAT32_TOL = 1e-5, 1e-6, 1e-3
_NO_DERIVATIVE = (
    "A penalised fit has derivatives only with a smoothed loss, and a penalty that is not "
    "standardized, has no overlapping groups, and is not fused plus sparse."
)


class _Solutions(NamedTuple):
    """For one level. The first four have an entry for each strength."""

    strengths: Array
    params: Array
    steps: Array
    statuses: Array
    width: Array
    slack: Array
    """An exact fit reaches a heap of zeros only to within this."""


def estimate_penalised(
    data: Data,
    loss: BaseLoss,
    penalty: Penalty,
    strengths: Array | None,
    options: Options,
    *,
    intercept: bool,
    use_slin: bool,
    grid_size: int,
) -> tuple[Fit, Array]:
    """The fits, with a first axis for the strengths, and those strengths.

    With no `strengths`, they are an automatic grid of `grid_size`.
    """
    xp, loss = data.xp, loss.cast(data.xp, data.y.dtype)
    search: Any = functools.partial(
        _search, intercept=intercept, use_slin=use_slin, count=grid_size
    )
    search = with_chunked_vmap(search, lambda _: 1) if xp.compiles else search
    frame, solutions = search(data, loss, penalty, strengths, options)
    results = each_level(
        functools.partial(_result, with_signs(data, loss), frame, penalty), xp, loss, solutions
    )
    return jax.tree.map(lambda x: x.swapaxes(0, 1), results) if loss.shape else results


def _search(
    data: Data,
    loss: BaseLoss,
    penalty: Penalty,
    strengths: Array | None,
    options: Options,
    *,
    intercept: bool,
    use_slin: bool,
    count: int,
) -> tuple[PreparedData, _Solutions]:
    xp, dtype, prepared = data.xp, data.y.dtype, prepare_penalised(data, loss, intercept)
    design, composite = prepared.design, in_standard_units(penalty, prepared.design)
    default = _FLOAT32_TOL if dtype != "float64" else _EXACT_TOL if loss.exact else _TOL
    tol = xp.asarray(given(options.tol, default), dtype)[()]
    limits = Limits(
        tol, given(options.max_steps, DEFAULT_STEPS), prepared.resolution, goal_for(loss)
    )
    method = by_slin if use_slin else PenalisedProblem.solve
    valid = penalty.valid() & (strengths is None or (strengths >= 0).all())
    preset = loss.preset_width(design.effective_rows, design.size) if loss.width is None else None

    def solve(single: BaseLoss, start: Array | None) -> _Solutions:
        bad = ~(valid & single.valid())
        status = first_that_holds(xp, (bad, BAD_PARAMETER), otherwise=prepared.status)
        params = prepared.guess if start is None else design.params(start.astype(dtype))
        width, may_be_exact = given(preset, single.width), single.exact
        if piloted := width is None:
            width, params = pilot(prepared, single, limits, params, status)
            may_be_exact = single.piecewise_linear
        if single.exact:  # its smoothed loss is the augmented Lagrangian
            single = single.replace(kernel=get_kernel("uniform"))
        width = xp.asarray(width, dtype)[()]
        homotopy = Homotopy(prepared, composite, limits, method, width, may_be_exact, status)
        warm = homotopy.cold(single, params, piloted and strengths is not None)
        if strengths is None:
            grid, warm = homotopy.grid(count, warm)
        else:
            grid = strengths.astype(dtype)
            if composite.folded:
                warm = homotopy.solve(composite.at_zero().times(grid[0]), warm)[0]
        slack = (single.piecewise_linear and width == 0) * tol * prepared.scale
        return _Solutions(grid, *homotopy.along(grid, warm), width, slack)

    start = options.start
    start = None if start is None else xp.broadcast_to(start, (*loss.shape, design.size))
    return prepared.without_data(), each_level(solve, xp, loss, start)


def _result(
    data: Data, frame: PreparedData, penalty: Penalty, loss: BaseLoss, found: _Solutions
) -> tuple[Fit, Array]:
    xp, design, failed = data.xp, frame.design, found.statuses >= BAD_PARAMETER
    if loss.width is None:
        loss = loss.with_width(xp.select(failed[0], xp.nan * found.width, found.width))

    def fit(item: tuple[Array, ...]) -> Fit:
        strength, params, steps, status = item
        failed = status >= BAD_PARAMETER
        own = penalty * xp.select(failed, 0 * steps, strength)
        params = xp.where(abs(params) < found.slack, 0, params)
        if xp.compiles:
            composite = in_standard_units(own, design)
            plain = composite.direct and not any(part.standardize for part in penalty.parts)
            refusal = None if plain and not loss.exact else _NO_DERIVATIVE
            minimiser = Minimiser(params, found.width, failed, xp.bool_(True))
            params = differentiable(None, refusal, minimiser, design, data, loss, composite)[0]
        coef = design.coefficients(params)
        coef = xp.put(coef, 0, xp.where(abs(coef[0]) < found.slack * design.intercept, 0, coef[0]))
        coef = xp.where(failed, xp.nan, coef).astype(data.y.dtype)
        return Fit(coef, loss, status, steps, None, design.intercept).replace(penalty=own)

    return xp.map(fit, found[:4], len(failed), None), found.strengths
