"""A strength for the quantile lasso, by simulation."""

from typing import Any

import numpy as np

from smoothjax._arrays import ArrayLike, is_traced, require_level
from smoothjax._backend import Array
from smoothjax.data.containers import matrix, require_same_order
from smoothjax.data.hashing import scrambled, seeds_of, uniforms
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.design.base import rows_times
from smoothjax.design.prepare import prepare_penalised
from smoothjax.losses.objects import Squared
from smoothjax.regression.levels import together


def pivotal_strength(
    key: Array | int,
    X: ArrayLike,
    quantile: float = 0.5,
    *,
    weights: ArrayLike | None = None,
    standardize: bool = False,
    confidence: float = 0.9,
    factor: float = 1.1,
    draws: int = 1000,
) -> Any:
    """A strength for `L1` with `Quantile(quantile)` that needs no folds (Belloni, Chernozhukov).

    At the true coefficients each row is below the fit with probability q, whatever the noise, so
    the gradient can be simulated. This is `factor` times the `confidence` quantile of its largest
    entry: the least strength that keeps noise out. Pass the same `standardize` to the penalty, and
    double the strength for `Absolute`. `key` is from `jax.random.key`, or an integer seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2000))
    >>> print(sj.pivotal_strength(jax.random.key(0), X).round(2))
    0.1
    """
    require_level("quantile", quantile)
    require_level("confidence", confidence)
    require_same_order(X=X, weights=weights)
    X = matrix(X)
    inputs = Inputs.of(X, np.zeros(X.shape[0], np.float32), weights)._replace(columns=None)
    seeds = seeds_of(key, draws)
    strength = factor * inputs.run(
        _largest_noise, seeds, quantile, confidence, scaled=bool(standardize)
    )
    if not is_traced(strength) and not np.isfinite(strength):
        raise ValueError("X must be finite, and the weights finite and not negative.")
    return strength


def _largest_noise(data: Data, seeds: Array, level: Any, confidence: Any, *, scaled: bool) -> Array:
    xp, design = data.xp, prepare_penalised(data, Squared(), intercept=True).design
    hashes, units = scrambled(data.ids), xp.ones_like(design.spreads) if scaled else design.spreads

    def largest(seed: Array) -> Array:
        below = (uniforms(seed, hashes, design.dtype) < level).astype(design.dtype)
        return abs(rows_times(units, design.moment(level - below)))[1:].max(axis=0)

    return xp.quantile(xp.map_together(largest, seeds, together(data, 1), "draws"), confidence)
