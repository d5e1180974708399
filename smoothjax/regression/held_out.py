"""Scoring paths on rows that they have not seen, so that the size of an outlier decides nothing."""

from typing import Any, NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.data.inputs import Inputs
from smoothjax.data.placement import on_host
from smoothjax.data.rows import Data
from smoothjax.design.prepare import prepare_penalised
from smoothjax.losses.base import BaseLoss
from smoothjax.regression.path import Path

_OUTLYING = 12  # median absolute deviations; 8 standard deviations of a normal


class HeldOut(NamedTuple):
    path: Path
    weights: Any
    """0 for the rows that are not held out."""


class Scores(NamedTuple):
    """Each has a last axis for the strengths."""

    fold_losses: Any
    losses: Any
    standard_errors: Any
    changes: Any
    """The `losses` less the first, with no outlier to round that away."""

    @classmethod
    def of(cls, inputs: Inputs, loss: BaseLoss, folds: list[HeldOut]) -> "Scores":
        def score(path: Path, weights: Any) -> Any:
            scored = inputs._replace(weights=weights)
            return scored.run(_mean_losses, loss, path.params, intercept=path.has_intercept)

        scores = np.array([score(*fold) for fold in folds], float)
        shares = np.array([fold.weights.sum() for fold in folds])
        losses, changes = np.average(scores, axis=0, weights=shares)
        factors = np.sqrt(shares / shares.sum() / (len(folds) - 1))[:, None]
        return cls(
            scores[:, 0], losses, np.hypot.reduce(factors * (scores[:, 0] - losses)), changes
        )


def without_outliers(inputs: Inputs, folds: list[HeldOut], index: int) -> list[HeldOut] | None:
    """The folds without the rows that one fit of each path misses grossly, if there are any.

    Such a row adds the same to the loss at every strength, but swamps the spread between folds.
    """
    y, used = on_host(inputs.y), np.array([fold.weights > 0 for fold in folds])
    with np.errstate(all="ignore"):  # a row of weight 0 may hold anything
        fitted = (on_host(fold.path[index].predict(inputs.X)) for fold in folds)
        residuals = np.concatenate(
            [(y - each)[rows] for each, rows in zip(fitted, used, strict=True)]
        )
    weights = np.concatenate([fold.weights[rows] for fold, rows in zip(folds, used, strict=True)])

    def median(values: Any) -> Any:
        return np.quantile(values, 0.5, weights=weights, method="inverted_cdf")

    deviations = abs(residuals - median(residuals))
    kept = used.copy()
    kept[used] = deviations <= _OUTLYING * median(deviations)
    tame = [
        HeldOut(path, weights * rows)
        for (path, weights), rows in zip(folds, kept, strict=True)
        if rows.any()
    ]
    return tame if len(tame) > 1 and (kept != used).any() else None


def _mean_losses(data: Data, loss: BaseLoss, params: Array, *, intercept: bool) -> Array:
    """The unsmoothed mean loss for each of `params`, and its change from the first, row by row."""
    xp, design = data.xp, prepare_penalised(data, loss, intercept).design
    coefs = design.stored_coef(design.params(params.T.astype(design.dtype)))
    loss = (loss.replace(bandwidth=0) if "bandwidth" in loss.leaves else loss).cast(
        xp, design.dtype
    )

    def block(X: Any, weights: Array, y: Array) -> Array:
        fitted = X.apply(coefs)
        values, slopes, _ = loss.derivatives(*xp.broadcast_arrays(fitted, y[:, None]))
        along_a_line = slopes * (fitted - fitted[:, :1])
        changes = xp.where(slopes == slopes[:, :1], along_a_line, values - values[:, :1])
        return xp.stack([weights @ values, weights @ changes])

    return design.data.sum(block, design.data.y)
