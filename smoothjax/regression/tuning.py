"""Choosing a penalty's strength by cross-validation."""

import functools
from typing import Any, NamedTuple

import numpy as np

from smoothjax._arrays import ArrayLike
from smoothjax._backend.progress import with_progress
from smoothjax._extras import require_stats
from smoothjax.data.containers import cluster_codes, require_same_order
from smoothjax.data.inputs import Inputs
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.held_out import HeldOut, Scores, without_outliers
from smoothjax.regression.path import LASSO, Path, path_of
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options, given

_FOLD_TOL = 1e-3  # a score needs few digits
# An automatic grid is continued, as far again, while its last step cuts the loss to this share.
_STEEP, _MOST_DEEPENINGS = 0.97, 2


class CrossValidation(NamedTuple):
    """What `cross_validate` returns."""

    path: Path
    """The fits on all rows."""
    fold_losses: Any
    """The held-out mean loss, unsmoothed; shape (folds, strengths)."""
    losses: Any
    """Its mean over all rows."""
    standard_errors: Any
    """Of that mean, from the spread between folds, without any gross outliers."""
    best: int
    """The position of the strength with the least loss."""
    best_1se: int
    """That of the greatest strength within one standard error of it."""

    @property
    def strengths(self) -> Any:
        return self.path.strengths

    @property
    def strength(self) -> float:
        return float(self.strengths[self.best])

    @property
    def strength_1se(self) -> float:
        return float(self.strengths[self.best_1se])

    @property
    def fit(self) -> Fit:
        return self.path[self.best]

    @property
    def fit_1se(self) -> Fit:
        return self.path[self.best_1se]

    def plot(self) -> Any:
        """A matplotlib figure of the path, above the validation curve."""
        require_stats("matplotlib")
        import matplotlib.pyplot as plt

        figure, (above, below) = plt.subplots(
            2, sharex=True, figsize=(6.4, 6), layout="constrained"
        )
        self.path.plot(above)
        below.errorbar(self.strengths, self.losses, self.standard_errors, fmt=".", elinewidth=0.7)
        for axes in (above, below):
            axes.axvline(self.strength, color="0.4", linestyle="--", label="minimum")
            axes.axvline(self.strength_1se, color="0.4", linestyle=":", label="one standard error")
        above.set_xlabel("")
        below.set(xlabel="strength", ylabel="held-out loss")
        below.legend(frameon=False)
        return figure


def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    loss: BaseLoss,
    penalty: Penalty = LASSO,
    folds: Any = 5,
    *,
    strengths: ArrayLike | int | None = None,
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    intercept: bool = True,
    seed: int = 0,
    tol: float | None = None,
    max_steps: int | None = None,
) -> CrossValidation:
    """Choose the strength by the unsmoothed loss on held-out rows. It does not work under jit.

    Parameters
    ----------
    folds
        Their number, each row's fold label, or a list of pairs (training rows, held-out rows).
    seed
        For dealing rows into a number of folds.

    The rest is as in `fit_path`. The folds use the grid that all rows gave, and their bandwidth if
    one served the whole path.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 30))
    >>> result = sj.cross_validate(X, 3 * X[:, 4] + rng.standard_t(2, 200), sj.Quantile(0.5))
    >>> print(np.flatnonzero(abs(result.fit_1se.coef) > 0.2))
    [4]
    """
    require_same_order(X=X, y=y, folds=folds)
    inputs = Inputs.of(X, y, weights, weight_type)
    if inputs.traced or loss.shape:
        raise ValueError(
            "cross_validate takes one level, outside jit and vmap; fit_path takes any."
        )
    weights = np.ones(len(inputs.y)) if weights is None else np.asarray(inputs.weights)
    splits = [(weights * train, weights * test) for train, test in _splits(folds, weights, seed)]
    if len(splits) < 2 or not all(train.any() and test.any() for train, test in splits):
        raise ValueError("Pass two or more folds, with weight not all zero on either side of each.")
    inputs, options = inputs._replace(weights=weights), Options(None, tol, max_steps)
    validate = functools.partial(_validated, inputs, splits, loss, intercept, penalty, options)
    result = validate(strengths)
    automatic = strengths is None or isinstance(strengths, int | np.integer)
    for _ in range(_MOST_DEEPENINGS * automatic):
        grid, losses = np.asarray(result.strengths), result.losses
        # Shrinkage that outweighs the noise is still being undone at the end of the grid.
        if len(grid) < 2 or result.best < len(grid) - 1 or losses[-1] >= _STEEP * losses[-2]:
            break
        result = validate(np.r_[grid, grid[1:] * grid[-1] / grid[0]])
    return result


def _validated(
    inputs: Inputs,
    splits: list[Any],
    loss: BaseLoss,
    intercept: bool,
    penalty: Penalty,
    options: Options,
    strengths: Any,
) -> CrossValidation:
    path = path_of(inputs, loss, intercept, penalty, strengths, None, options)
    fold_loss, options = _for_folds(loss, path), options._replace(tol=given(options.tol, _FOLD_TOL))
    grid, narrowest = np.asarray(path.strengths), path[int(np.argmin(path.loss.width))].loss

    def fitted(training: Any) -> Path:
        own = inputs._replace(weights=training)
        return path_of(own, fold_loss, intercept, penalty, grid, None, options)

    held_out = [HeldOut(fitted(train), test) for train, test in with_progress(splits, "folds")]
    scores = Scores.of(inputs, narrowest, held_out)
    best = int(scores.changes.argmin())
    errors = scores.standard_errors
    if not loss.takes_labels and (tame := without_outliers(inputs, held_out, best)):
        errors = Scores.of(inputs, narrowest, tame).standard_errors
    sparsest = int(
        np.where(scores.changes <= scores.changes[best] + errors[best], grid, -1).argmax()
    )
    return CrossValidation(path, scores.fold_losses, scores.losses, errors, best, sparsest)


def _for_folds(loss: BaseLoss, path: Path) -> BaseLoss:
    """With the width that all rows gave; or if that differs along the path, with their own."""
    if np.ptp(np.asarray(path.loss.width)) > 0:
        return loss
    fitted = path[0].loss
    return fitted.unsmoothed if fitted.piecewise_linear and fitted.width == 0 else fitted


def _splits(folds: Any, weights: Any, seed: int) -> list[tuple[Any, Any]]:
    """For each fold, masks of the rows to fit and to hold out."""
    rows, used = np.arange(len(weights)), weights != 0
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= used.sum():
            raise ValueError(f"folds must be from 2 to the number of rows, but got {folds}.")
        labels = np.zeros_like(rows)
        labels[used] = np.random.default_rng(seed).permutation(used.sum()) % folds
    elif isinstance(folds, list) and folds and isinstance(folds[0], tuple):
        return [(np.isin(rows, rows[train]), np.isin(rows, rows[test])) for train, test in folds]
    else:
        labels = cluster_codes(folds, len(rows), weights, name="folds")
    return [(labels != fold, labels == fold) for fold in range(labels.max() + 1)]
