"""A strength for the quantile lasso, by simulation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, is_traced, require_level
from smoothjax.regression.containers import matrix
from smoothjax.regression.inputs import Inputs
from smoothjax.solvers.data import Data, Rows
from smoothjax.solvers.driver import in_chunks, program
from smoothjax.solvers.matrices import product
from smoothjax.solvers.resample import uniforms
from smoothjax.solvers.standardised import standardise


def pivotal_strength(
    key: Array,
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
    double the strength for `Absolute`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2000))
    >>> print(sj.pivotal_strength(jax.random.key(0), X).round(2))
    0.1
    """
    require_level("quantile", quantile)
    require_level("confidence", confidence)
    X = matrix(X)
    inputs = Inputs.of(X, np.zeros(X.shape[0], np.float32), weights)._replace(columns=None)
    seeds = jax.random.bits(key, (draws, 2), jnp.uint32)
    strength = factor * inputs.run(
        _largest_noise, seeds, quantile, confidence, scaled=bool(standardize)
    )
    if not is_traced(strength) and not np.isfinite(strength):
        raise ValueError("X must be finite, and the weights finite and not negative.")
    return strength


@program("scaled")
def _largest_noise(data: Data, seeds: Array, level: Any, confidence: Any, *, scaled: bool) -> Array:
    design: Any = standardise(data, intercept=True, shift_y=False).design
    means = design.sum(lambda rows: product(rows.weights, rows.X))

    def largest(seed: Array) -> Array:
        def block(rows: Rows) -> Array:
            return product(rows.weights * (level - (uniforms(seed, rows) < level)), rows.X)

        sums = design.sum(block)  # the intercept takes up the mean slope
        return abs(
            (sums - sums[0] * means) * design.spreads / (design.deviations if scaled else 1)
        )[1:].max()

    return jnp.quantile(in_chunks(largest, seeds, 64), confidence)
