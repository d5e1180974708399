"""`bootstrap`: refit under random weights."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced, require_choice
from smoothjax._backend import Array, namespace
from smoothjax._backend.progress import with_progress
from smoothjax.data.hashing import seeds_of
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.inference.carriers import Carriers
from smoothjax.inference.cautions import (
    InferenceWarning,
    require_enough,
    require_solved,
    warn_about_terms,
)
from smoothjax.inference.covariance import check_fit, cluster_room, minimiser
from smoothjax.inference.draws import Resampler
from smoothjax.inference.scores import Examiner, FittedData, Influence
from smoothjax.losses.base import BaseLoss
from smoothjax.regression.estimate import EXACT_VECTORS
from smoothjax.regression.levels import each_level, is_worth_sharing, together
from smoothjax.regression.result import Fit

MAX_NUMBERS = 2**28
# A job passes over about this many entries of X, which takes seconds; and has at least these draws.
_JOB_ENTRIES, _FEWEST_IN_JOB = 2**30, 16
_WAYS = {
    "score": Resampler.by_score,
    "refit": Resampler.by_refit,
    "exact": Resampler.by_exact_refit,
}


def bootstrap(
    key: Array | int,
    fit: Fit,
    X: ArrayLike,
    y: ArrayLike,
    *,
    draws: int = 1000,
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    clusters: ArrayLike | None = None,
    method: str = "refit",
    progress: Callable[[list[Any]], Iterable[Any]] | None = None,
) -> Any:
    """Draws of `fit.params`, with each row's weight times a random multiplier of variance 1.

    Multipliers are positive, so no draw loses a rare category. The bandwidth stays that of `fit`.

    Parameters
    ----------
    key
        From `jax.random.key`, or an integer seed.
    fit, X, y, weights, weight_type
        As for `covariance`.
    clusters
        Labels; rows with one label share their multiplier.
    method
        "refit" solves each draw. "score" takes one Newton step from the fit instead, which is
        quicker and is as good as `covariance`.
    progress
        Wraps the list of jobs, as `tqdm.tqdm` does. By default, long work shows a bar.

    Returns
    -------
    Shape (draws, m) for m params, or (draws, k, m) for k levels, which share their multipliers. A
    draw that fails is NaN, and a warning counts such draws. So is a param that has no standard
    error in `covariance`.

    Examples
    --------
    >>> X, y = np.empty((400, 0)), np.random.default_rng(0).normal(size=400)
    >>> draws = sj.bootstrap(jax.random.key(0), sj.fit(X, y, sj.Squared()), X, y)
    >>> print(draws.std().round(2))  # 1 / sqrt(n)
    0.05
    """
    inputs = Inputs.of(X, y, weights, weight_type, clusters)
    result, lonely = draws_of(key, fit, inputs, draws, method, progress)
    if is_traced(lonely) or lonely.any():
        xp = namespace(result)
        with direct_call(None if is_traced(result) else result.dtype):
            result = xp.where(xp.broadcast_to(lonely, result.shape), xp.nan, result)
        warn_about_terms(lonely, clusters is not None, stacklevel=3)
    return result


def draws_of(
    key: Array | int, fit: Fit, inputs: Inputs, draws: int, method: str, progress: Any = None
) -> tuple[Any, Any]:
    """The draws, and which params have too few rows or clusters for them to show their error."""
    require_choice("method", method, ("refit", "score"))
    if not 1 <= draws <= MAX_NUMBERS // fit.params.size:
        raise ValueError(
            f"draws must be from 1 to {MAX_NUMBERS // fit.params.size}, but got {draws}."
        )
    coarseness = check_fit(fit, inputs)
    fits, lonely = inputs.run(
        _examine,
        fit.loss,
        fit.penalty,
        minimiser(fit),
        coarseness,
        intercept=fit.has_intercept,
        room=cluster_room(inputs),
    )
    require_solved(fits.diagnosis)
    require_enough(fits.diagnosis)
    seeds = seeds_of(key, draws)
    traced = is_traced(fits, seeds)
    # Jobs of equal size share a compiled program, which Ctrl-C cannot stop part way.
    count = min(-(-draws * inputs.X.size // _JOB_ENTRIES), -(-draws // _FEWEST_IN_JOB))
    count = 1 if traced else max(count, 1)
    orders = np.resize(np.arange(draws), (count, -(-draws // count)))
    levels = [jax.tree.map(lambda x, i=i: x[i], fits) for i in np.ndindex(fit.loss.shape)]
    penalty = jax.tree.map(lambda x: x[0], fit.penalty) if fit.loss.shape else fit.penalty

    def run(level: Influence, order: Any) -> Array:
        sharp = level.loss.exact or (not traced and level.is_sharp)
        way = "exact" if sharp and method == "refit" else method
        return inputs.run(_draw, level, penalty, seeds[order], intercept=fit.has_intercept, way=way)

    jobs = [(level, order) for level in levels for order in orders]
    parts = [
        run(*job) for job in (progress(jobs) if progress else with_progress(jobs, "bootstrap"))
    ]
    result = namespace(parts[0]).concatenate(parts).reshape(len(levels), orders.size, -1)
    result = result[:, :draws].swapaxes(0, 1)
    failed = 0 if is_traced(result) else int(np.isnan(result).any(axis=(1, 2)).sum())
    if failed:
        warnings.warn(
            f"{failed} of {draws} draws failed, and are NaN.", InferenceWarning, stacklevel=3
        )
    return result.reshape(draws, *fit.params.shape), lonely


def _examine(
    data: Data,
    loss: BaseLoss,
    penalty: Any,
    params: Array,
    coarseness: float,
    *,
    intercept: bool,
    room: int,
) -> tuple[Influence, Array]:
    examiner = Examiner.of(FittedData.of(data, loss, penalty, intercept), loss, coarseness)

    def examine(single: BaseLoss, params: Array) -> Influence:
        return examiner.examine(single, params)[0]

    xp, design = data.xp, examiner.prepared.design
    fits = each_level(examine, xp, loss.cast(xp, design.dtype), params)
    if penalty is not None:
        return fits, xp.zeros(design.size, bool)
    return fits, xp.isnan(Carriers.of(design, examiner.leverage, 1, room).rows)


def _draw(
    data: Data, fit: Influence, penalty: Any, seeds: Array, *, intercept: bool, way: str
) -> Array:
    xp, (prepared, ridge) = data.xp, FittedData.of(data, fit.loss, penalty, intercept)
    resampler = Resampler.of(prepared, ridge, fit, refits=way == "refit")
    batches = way == "score" or (way == "refit" and ridge is None and fit.loss.in_closed_form)
    limit = together(data, EXACT_VECTORS if way == "exact" else 1) if is_worth_sharing(data) else 1
    run = xp.map_together if batches else xp.map
    draws = run(lambda seed: _WAYS[way](resampler, seed), seeds, limit, "draws")
    return xp.where(fit.diagnosis.usable, draws, xp.nan).astype(data.y.dtype)
