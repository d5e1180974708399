"""A penalised fit or path: prepare the data, solve for each level, and attach derivatives."""

import functools
import math
from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array
from smoothjax._backend.programs import with_chunked_vmap
from smoothjax.bandwidth.pilot import PILOT_CONDITIONS, Pilot, pilot
from smoothjax.data.rows import Data
from smoothjax.design.prepare import PreparedData, prepare_penalised, with_signs
from smoothjax.design.standardized import Standardized, in_standard_units
from smoothjax.losses.base import BaseLoss
from smoothjax.losses.objects import Huber
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.homotopy import Homotopy, Solved
from smoothjax.regression.levels import each_level
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import DEFAULT_STEPS, Options, given, goal_for
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers.implicit import Conditions, Minimiser, differentiable, harmless
from smoothjax.solvers.linearization import by_slin
from smoothjax.solvers.objective import Limits
from smoothjax.solvers.proximal_newton import PenalisedProblem
from smoothjax.status import BAD_PARAMETER, first_that_holds

_TOL, _EXACT_TOL, _FLOAT32_TOL = 1e-5, 1e-6, 1e-3
_NO_DERIVATIVE = (
    "A penalised fit has no derivatives if its groups overlap, or its penalty is fused plus sparse."
)
# The loss whose automatic threshold measures the noise, for the bends of SCAD and MCP.
_NOISE_LOSS = Huber()


class _Frame(NamedTuple):
    """What all levels share."""

    prepared: PreparedData
    tol: Array
    noise: Pilot | None


class _Level(NamedTuple):
    strengths: Array
    solved: Solved
    pilot: Pilot | None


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
    result = functools.partial(_result, with_signs(data, loss), frame, penalty)
    results = each_level(result, xp, loss, solutions, limit=math.prod(loss.shape))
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
) -> tuple[_Frame, _Level]:
    xp, dtype, prepared = data.xp, data.y.dtype, prepare_penalised(data, loss, intercept)
    design = prepared.design
    default = _FLOAT32_TOL if dtype != "float64" else _EXACT_TOL if loss.exact else _TOL
    tol = xp.asarray(given(options.tol, default), dtype)[()]
    limits = Limits(
        tol, given(options.max_steps, DEFAULT_STEPS), prepared.resolution, goal_for(loss)
    )
    method = by_slin if use_slin else PenalisedProblem.solve
    valid = penalty.valid() & (strengths is None or (strengths >= 0).all())
    preset = loss.preset_width(design.effective_rows, design.size) if loss.width is None else None
    precise, noise = options.tol is not None, None
    if penalty.lacks_scale and loss.quantile_level is not None:
        noise = pilot(prepared, _NOISE_LOSS.cast(xp, dtype), limits, prepared.status, precise)

    def solve(single: BaseLoss, start: Array | None) -> _Level:
        bad = ~(valid & single.valid())
        status = first_that_holds(xp, (bad, BAD_PARAMETER), otherwise=prepared.status)
        width, params, found = given(preset, single.width), prepared.guess, None
        if piloted := width is None:
            found = pilot(prepared, single, limits, status, precise)
            width, params = found.width, found.fit.params
        if start is not None:
            params = design.params(start.astype(dtype))
        scaled = _with_scale(penalty, single, noise.width) if noise else penalty
        composite, width = in_standard_units(scaled, design), xp.asarray(width, dtype)[()]
        may_be_exact = single.piecewise_linear if piloted else single.exact
        homotopy = Homotopy(
            prepared, composite, limits, method, width, may_be_exact, piloted, status
        )
        near = piloted and start is None and strengths is not None
        warm = homotopy.cold(_smoothed(single), params, near)
        if strengths is None:
            grid, warm = homotopy.grid(count, warm)
        else:
            grid = strengths.astype(dtype)
            if composite.folded:
                warm = homotopy.solve(composite.at_zero().times(grid[0]), warm)[0]
        return _Level(grid, homotopy.along(grid, warm), found)

    start = options.start
    start = None if start is None else xp.broadcast_to(start, (*loss.shape, design.size))
    return _Frame(prepared.without_data(), tol, noise), each_level(solve, xp, loss, start)


def _smoothed(loss: BaseLoss) -> BaseLoss:
    """For an exact loss, the one that is its augmented Lagrangian."""
    return loss.replace(kernel=get_kernel("uniform")) if loss.exact else loss


def _with_scale(penalty: Penalty, loss: BaseLoss, threshold: Array) -> Penalty:
    """A loss that is twice as steep takes twice the strength, for the same bends."""
    left, right = loss.slopes_at(threshold)
    return penalty.with_scale(threshold / float(_NOISE_LOSS.cutoff) / (right - left))


def _result(
    data: Data, frame: _Frame, penalty: Penalty, loss: BaseLoss, level: _Level
) -> tuple[Fit, Array]:
    xp, design = data.xp, frame.prepared.design
    if xp.compiles:  # a failed fit must not spoil shared gradients
        design = harmless(frame.prepared.status >= BAD_PARAMETER, design)
    if frame.noise:
        motion = _motion(data, design, _NOISE_LOSS.cast(xp, design.dtype), frame.noise)
        penalty = _with_scale(penalty, loss, motion * frame.noise.width)
    motion = _motion(data, design, loss, level.pilot) if level.pilot else 1

    def fit(item: tuple[Array, Solved]) -> Fit:
        strength, found = item
        failed = found.status >= BAD_PARAMETER
        own = penalty * xp.select(failed, 0 * found.steps, strength)
        width = given(loss.width, motion * xp.select(failed, 0 * found.steps, found.width))
        # An exact fit reaches a heap of zeros only to within this.
        slack = frame.tol * found.spread + (found.spread > 0) * frame.prepared.slack
        params = xp.where(abs(found.params) < slack, 0, found.params)
        if xp.compiles:
            prepared, found = frame.prepared._replace(design=design), found._replace(params=params)
            params = _with_derivatives(data, prepared, loss.with_width(width), own, found)
        coef = design.coefficients(params)
        coef = xp.put(coef, 0, _snapped(xp, coef[0], slack * design.intercept))
        coef = xp.where(failed, xp.nan, coef).astype(data.y.dtype)
        fitted = loss.with_width(xp.select(failed, xp.nan, width)) if loss.width is None else loss
        return Fit(coef, fitted, found.status, found.steps, None, design.intercept).replace(
            penalty=own
        )

    # Within a loop, JAX drops a derivative's own rule, and so gets second derivatives wrong.
    fits = jax.vmap(fit)(level[:2]) if xp.compiles else xp.map(fit, level[:2], 1, None)
    return fits, level.strengths


def _snapped(xp: Any, value: Array, slack: Array) -> Array:
    """0 if it is within `slack` of that, with its derivative kept."""
    return value - xp.stop_gradient(xp.where(abs(value) < slack, value, 0))


def _motion(data: Data, design: Standardized, loss: BaseLoss, found: Pilot) -> Any:
    """1, with the derivative of the log of the pilot's width."""
    if not data.xp.compiles:
        return 1
    fit = found.fit._replace(width=harmless(found.fit.failed, found.fit.width))
    loss = loss.with_width(fit.width)
    return differentiable(PILOT_CONDITIONS, fit, design, data, loss, None)[1] / fit.width


def _with_derivatives(
    data: Data, prepared: PreparedData, loss: BaseLoss, penalty: Penalty, found: Solved
) -> Array:
    """The params. An exact fit moves as one does whose loss is narrow, and has the same duals."""
    xp, design, loss = data.xp, prepared.design, _smoothed(loss)
    if found.duals:
        sharp = xp.maximum(design.eps**0.5 * found.spread, prepared.narrowest_width(loss))
        loss = loss.with_width(xp.select(found.duals.active, sharp, loss.width))
    direct = in_standard_units(penalty, design).direct
    conditions = Conditions(None, _composite, None if direct else _NO_DERIVATIVE)
    failed, fixed = found.status >= BAD_PARAMETER, xp.bool_(True)
    minimiser = Minimiser(found.params, found.width, failed, fixed, design.size, found.duals)
    return differentiable(conditions, minimiser, design, data, loss, penalty)[0]


def _composite(design: Standardized, _: BaseLoss, penalty: Penalty) -> Composite:
    return in_standard_units(penalty, design)
