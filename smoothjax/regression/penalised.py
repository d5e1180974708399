"""The compiled part of a penalised fit or path."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.losses.objects import BaseLoss, Hinge, Kinked
from smoothjax.penalties.composite import Composite
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.bandwidth import hinge_width
from smoothjax.regression.estimate import each_level, prepare, with_signs
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, given
from smoothjax.regression.stages import Stages
from smoothjax.smoothing.kernels import get_kernel
from smoothjax.solvers.data import Data
from smoothjax.solvers.driver import program, with_chunked_vmap
from smoothjax.solvers.newton import Limits
from smoothjax.solvers.proximal import Problem
from smoothjax.solvers.standardised import Standardised, standardise
from smoothjax.solvers.status import Status, first_that_holds
from smoothjax.solvers.survey import Survey


@program("intercept", "use_slin", "gridded")
def estimate_penalised(
    data: Data,
    loss: BaseLoss,
    penalty: Penalty,
    strengths: Array,
    width: Any,
    options: Options,
    *,
    intercept: bool,
    use_slin: bool,
    gridded: bool,
) -> tuple[Fit, Array]:
    """The fits, with a first axis for the strengths, and those strengths.

    NaN strengths ask for an automatic grid. If the width of `loss` is automatic, `width` is NaN to
    find it, or the one to use. A NaN `tol` is the default. So the folds of a cross-validation
    share the program of the whole path.
    """
    dtype, strengths = data.y.dtype, strengths.astype(data.y.dtype)

    def search(
        data: Data, loss: BaseLoss, penalty: Penalty, strengths: Array, width: Any, options: Options
    ) -> Any:
        found = prepare(data, loss, intercept, standardise)
        valid = (
            loss.valid()
            & penalty.valid()
            & (gridded | (strengths >= 0).all())
            & ~(strengths < 0).any()
        )
        found = found._replace(
            status=first_that_holds((~valid, Status.BAD_PARAMETER), otherwise=found.status)
        )
        composite, automatic = in_standard_units(penalty, found), loss.width is None
        if automatic and isinstance(loss, Hinge):
            loss, automatic = (
                loss.with_width(
                    jnp.where(jnp.isnan(width), hinge_width(loss, found.design), width)
                ),
                False,
            )
        elif automatic:
            loss, composite = (
                loss.with_width(width),
                composite._replace(l1=given(composite.l1, 0 * composite.l2)),
            )
        if loss.exact:
            loss = loss.replace(kernel=get_kernel("uniform"))
        default = 1e-3 if dtype != jnp.float64 else 1e-6 if loss.exact else 1e-5
        tol = jnp.where(jnp.isnan(options.tol), default, options.tol)
        limits = Limits(jnp.asarray(tol, dtype), given(options.max_steps, 500), found.resolution)
        start = (
            found.guess
            if options.start is None
            else found.design.params(options.start.astype(dtype))
        )
        state = Stages(found, loss, composite, limits, automatic, gridded, use_slin).solve(
            start, strengths
        )
        # An exact fit reaches a heap of zeros only to within its tolerance.
        slack = jnp.where((state.target == 0) & isinstance(loss, Kinked), tol * found.scale, 0)
        return state.course, state.target, slack, found.on(None)

    search_in_turn = with_chunked_vmap(search, lambda _: 1)

    def one(single: BaseLoss, start: Array | None) -> tuple[Fit, Array]:
        arguments = (strengths, jnp.asarray(width, dtype), options._replace(start=start))
        course, found_width, slack, found = search_in_turn(data, single, penalty, *arguments)
        failed = course.statuses >= Status.BAD_PARAMETER
        if single.width is None:
            single = single.with_width(jnp.where(failed[0], jnp.nan, found_width))
        penalties = jax.vmap(lambda factor: penalty * factor)(course.strengths)

        def coefficients(params: Array, penalty: Penalty) -> Array:
            params = jnp.where(abs(params) < slack, 0, params)
            coef = found.design.coefficients(
                _differentiable(params, found, with_signs(data, loss), single, penalty)
            )
            return coef.at[0].set(jnp.where(abs(coef[0]) < slack * intercept, 0, coef[0]))

        params = jnp.where(
            failed[:, None], jnp.nan, jax.vmap(coefficients)(course.params, penalties)
        )
        losses = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (len(strengths), *jnp.shape(x))), single
        )
        fit = Fit(params, losses, course.statuses, course.steps, None, intercept).replace(
            penalty=penalties
        )
        return fit, course.strengths

    start = options.start
    start = None if start is None else jnp.broadcast_to(start, (*loss.shape, start.shape[-1]))
    results = each_level(one, loss, dtype, start, 1)
    return jax.tree.map(lambda x: x.swapaxes(0, 1), results) if loss.shape else results


def in_standard_units(penalty: Penalty, found: Survey) -> Composite:
    """The penalty as a function of a standardised design's params, intercept included."""
    assert isinstance(found.design, Standardised)
    first = int(found.design.intercept)
    spreads, deviations = found.design.spreads[first:], found.design.deviations[first:]
    terms = []
    for part in penalty.parts:
        for term in part.terms((deviations if part.standardize else 1) / spreads):
            padded = jax.tree.map(lambda array: jnp.pad(array, (first, 0), mode="edge"), term)
            free = {
                name: getattr(padded, name).at[:first].set(0)
                for name in ("weights", "ids")
                if name in term.leaves
            }
            terms.append(padded.replace(**free))
    return Composite.of(terms)


@jax.custom_jvp
def _differentiable(
    params: Array, frame: Survey, data: Data, loss: BaseLoss, penalty: Penalty
) -> Array:
    """The solution, with the derivatives of a fixed point of the proximal gradient step."""
    return params


@_differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    params, frame = _differentiable(*primals), primals[1]

    def problem(data: Data, loss: BaseLoss, penalty: Penalty) -> Problem:
        found = frame.on(data)
        total = data.sum(lambda rows: rows.weights.sum())
        found = found._replace(design=dataclasses.replace(found.design, total_weight=total))
        composite = in_standard_units(penalty, found)
        if loss.exact or not composite.direct or any(part.standardize for part in penalty.parts):
            raise ValueError(
                "A penalised fit has derivatives only with a smoothed loss, and a penalty that is "
                "not standardized, has no overlapping groups, and is not fused plus sparse."
            )
        return Problem(found, loss, composite, Limits(0, 0, found.resolution))

    def residual(params: Array, *inputs: Any) -> Array:
        here = problem(*inputs)
        point, convex = here.at(params), here.penalty.tangent(params)
        metric = jax.lax.stop_gradient(here.stiffness(point))
        return params - convex.prox(params - point.gradient / metric, metric, convex.memory(), 0)[0]

    with jax.default_matmul_precision("highest"):
        change = jax.jvp(lambda *inputs: residual(params, *inputs), primals[2:], tangents[2:])[1]
        return params, -jnp.linalg.solve(jax.jacfwd(residual)(params, *primals[2:]), change)
