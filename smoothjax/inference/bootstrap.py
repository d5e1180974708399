"""`bootstrap`: refit under random weights."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, is_traced, require_choice
from smoothjax.inference.cautions import TOO_FEW, InferenceWarning, require_solved
from smoothjax.inference.covariance import bread, check_fit, surveyed
from smoothjax.inference.influence import Influence, influence
from smoothjax.losses.objects import Absolute, BaseLoss, Huber
from smoothjax.regression.estimate import each_level, together
from smoothjax.regression.inputs import Inputs
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, Solution, settle
from smoothjax.solvers import exact, newton
from smoothjax.solvers.data import Data, Rows
from smoothjax.solvers.driver import in_chunks, program
from smoothjax.solvers.matrices import Sparse, product
from smoothjax.solvers.narrowing import Path, Toward
from smoothjax.solvers.resample import Resampled, multipliers
from smoothjax.solvers.status import DOUBTFUL, RUNNING, Status
from smoothjax.solvers.survey import Survey

MAX_NUMBERS = 2**28


def bootstrap(
    key: Array,
    fit: Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    draws: int = 1000,
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    clusters: ArrayLike | None = None,
    method: str = "refit",
    progress: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Any:
    """Draws of `fit.params`, with each row's weight times a random multiplier of variance 1.

    Multipliers are positive, so no draw loses a rare category. The bandwidth stays that of `fit`.

    Parameters
    ----------
    key
        From `jax.random.key`.
    fit, X, y, weights, weight_type
        As for `covariance`.
    clusters
        Labels; rows with one label share their multiplier.
    method
        "refit" solves each draw. "score" takes one Newton step from the fit instead, which is
        quicker and is as good as `covariance`.
    progress
        Wraps the list of jobs, as `tqdm.tqdm` does.

    Returns
    -------
    Shape (draws, m) for m params, or (draws, k, m) for k levels, which share their multipliers. A
    draw that fails is NaN, and a warning counts such draws.

    Examples
    --------
    >>> X, y = np.empty((400, 0)), np.random.default_rng(0).normal(size=400)
    >>> draws = sj.bootstrap(jax.random.key(0), sj.fit(X, y, sj.Squared()), X, y)
    >>> print(draws.std().round(2))  # 1 / sqrt(n)
    0.05
    """
    inputs = Inputs.of(X, y, weights, weight_type, clusters)
    require_choice("method", method, ("refit", "score"))
    if not 1 <= draws <= MAX_NUMBERS // fit.params.size:
        raise ValueError(
            f"draws must be from 1 to {MAX_NUMBERS // fit.params.size}, but got {draws}."
        )
    fits = inputs.run(
        _examine,
        fit.loss,
        fit.penalty,
        fit.params,
        check_fit(fit, inputs),
        intercept=fit.has_intercept,
    )
    require_solved(fits.diagnosis)
    if not is_traced(fits) and np.max(fits.diagnosis.support) < 1:
        raise ValueError(TOO_FEW)
    seeds, traced = jax.random.bits(key, (draws, 2), jnp.uint32), is_traced(fits, key)
    # Jobs of equal size share a program, and are short enough for Ctrl-C.
    jobs = 1 if traced else min(-(-draws * inputs.X.size // 2**29), -(-draws // 16)) or 1
    orders = np.resize(np.arange(draws), (jobs, -(-draws // jobs)))
    levels = [jax.tree.map(lambda x, i=i: x[i], fits) for i in np.ndindex(fit.loss.shape)]
    parts, penalty = [], jax.tree.map(lambda x: x[(0,) * len(fit.loss.shape)], fit.penalty)
    for level, order in progress([(level, order) for level in levels for order in orders]):
        sharp = level.loss.exact or (not traced and level.loss.width_name and level.loss.width == 0)
        how = "exact" if sharp and method == "refit" else method
        parts.append(
            inputs.run(_draw, level, penalty, seeds[order], intercept=fit.has_intercept, how=how)
        )
    xp: Any = np if isinstance(parts[0], np.ndarray) else jnp
    result = xp.concatenate(parts).reshape(len(levels), orders.size, -1)[:, :draws].swapaxes(0, 1)
    failed = 0 if is_traced(result) else int(np.isnan(result).any(axis=(1, 2)).sum())
    if failed:
        warnings.warn(
            f"{failed} of {draws} draws failed, and are NaN.", InferenceWarning, stacklevel=2
        )
    return result.reshape(draws, *fit.params.shape)


@program("intercept")
def _examine(
    data: Data, loss: BaseLoss, penalty: Any, params: Array, coarseness: float, *, intercept: bool
) -> Influence:
    found, dtype = surveyed(data, loss, penalty, intercept), data.y.dtype
    examine = lambda single, params: influence(found, single, params.astype(dtype), coarseness)  # noqa: E731
    return each_level(examine, loss, dtype, params, 1)


@program("intercept", "how")
def _draw(
    data: Data, fit: Influence, penalty: Any, seeds: Array, *, intercept: bool, how: str
) -> Array:
    found = surveyed(data, fit.loss, penalty, intercept)
    one = {"score": _one_step, "refit": _refit, "exact": _refit_exactly}[how]
    limit = together(data, how == "exact")
    draws = in_chunks(
        lambda seed: one(found, fit, seed), seeds, 1 if data.X.size < 2**13 else limit
    )
    return jnp.where(fit.diagnosis.solves & (fit.diagnosis.support >= 1), draws, jnp.nan)


def _one_step(found: Survey, fit: Influence, seed: Array) -> Array:
    design = found.design

    def block(rows: Rows) -> Array:
        change = rows.weights * fit.slopes(design, rows) * (multipliers(seed, design, rows) - 1)
        return product(change, rows.X)

    return design.coefficients(fit.params) - bread(found, fit) @ (design.sum(block) @ design.basis)


def _refit(found: Survey, fit: Influence, seed: Array) -> Array:
    params, status = _nearby_minimum(found, fit, seed)
    return jnp.where(status == Status.CONVERGED, found.design.coefficients(params), jnp.nan)


def _nearby_minimum(
    found: Survey, fit: Influence, seed: Array, least: Any = 0
) -> tuple[Array, Array]:
    """A draw need only be right to a small share of a standard error, so float32 will do."""
    local = (
        not (fit.loss.takes_labels or isinstance(found.design.data.X, Sparse))
        and found.design.ridge is None
    )
    design = Resampled.of(found.design, seed, fit.params if local else None)
    dtype, origin = design.basis.dtype, fit.params * local
    loss = fit.loss.replace(**{name: x.astype(dtype) for name, x in fit.loss.numbers().items()})
    stiffness = jnp.trace(jnp.linalg.inv(fit.inverse)) / design.size
    # About how far a draw moves the fitted values. A far narrower loss is approached in stages.
    move = (0.5 / stiffness / jnp.sqrt(2 * fit.diagnosis.support)).astype(dtype)
    kinked = loss.width_name == "bandwidth"
    rule = Toward(jnp.maximum(loss.width, least * move), move / 8 / loss.reach if kinked else 0)
    rounding = jnp.maximum(found.resolution, jnp.finfo(dtype).eps * jnp.minimum(move, found.scale))
    # Passes that skip the value are quicker, but too unsure a guide with few rows.
    plenty = design.data.length >= max(4096, 100 * design.size)
    typical = (fit.slope_square.astype(dtype), stiffness.astype(dtype)) if plenty else None
    path = Path(design, loss, rule, newton.Limits(0.05, 500, rounding.astype(dtype)), typical)
    radius, shape = found.scale.astype(dtype), (stiffness * fit.inverse).astype(dtype)
    state = path.solve((fit.params - origin).astype(dtype), radius, found.status, shape)
    return origin + path.params(state), state.status


def _refit_exactly(found: Survey, fit: Influence, seed: Array) -> Array:
    loss = Absolute(0) if isinstance(fit.loss, Huber) else fit.loss
    drawn = found._replace(design=Resampled.of(found.design, seed))
    solution = Solution.of(fit.params, 0, jnp.int32(DOUBTFUL))
    if not isinstance(fit.loss, Huber) and (count := exact.doubtful_count(found.design)):
        problem = exact.Problem(
            drawn.design,
            loss,
            found.scale,
            found.resolution,
            jnp.finfo(found.scale.dtype).eps ** 0.65,
        )
        near = _nearby_minimum(found, fit, seed, least=0.25 / loss.reach)[0]
        result = problem.on_doubtful_rows(near, count, jnp.int32(RUNNING))
        solution = Solution.of(result.params, 0, result.status)
    solution = settle(drawn, loss, Options(), solution)
    params = found.design.rounded(solution.params, found.slack)
    return jnp.where(solution.status == Status.CONVERGED, params, jnp.nan)
