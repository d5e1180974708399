"""`fit_path`: penalised fits along a sequence of strengths."""

from typing import Any

import jax
import numpy as np

from smoothjax._arrays import ArrayLike, as_array, require_nonnegative
from smoothjax._extras import require_stats
from smoothjax.data.inputs import Inputs
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import L1, Penalty
from smoothjax.regression.fit import penalised_fits
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options

LASSO = L1(1.0)
GRID_SIZE = 50


class Path(Fit):
    """A `Fit` whose fields have a first axis for the `strengths`. `path[i]` is one of its fits."""

    leaves = (*Fit.leaves, "strengths")
    strengths: Any

    def __len__(self) -> int:
        return len(self.strengths)

    def __getitem__(self, index: Any) -> Fit:
        fields = {name: value for name, value in vars(self).items() if name != "strengths"}
        return jax.tree.map(lambda leaf: leaf[index], Fit.from_fields(fields))

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def plot(self, axes: Any = None) -> Any:
        """Draw each coefficient against the strength. Returns the matplotlib figure."""
        require_stats("matplotlib")
        import matplotlib.pyplot as plt

        if self.params.ndim != 2:
            raise ValueError("Only a path for one level can be plotted.")
        axes = axes or plt.figure(layout="constrained").add_subplot()
        coef = np.asarray(self.coef)
        axes.semilogx(self.strengths, coef[:, coef.any(axis=0)], linewidth=1)
        axes.set(xlabel="strength", ylabel="coefficient")
        return axes.figure


def fit_path(
    X: ArrayLike,
    y: ArrayLike,
    loss: BaseLoss,
    penalty: Penalty = LASSO,
    strengths: ArrayLike | int | None = None,
    *,
    weights: ArrayLike | None = None,
    weight_type: str = "sampling",
    intercept: bool = True,
    solver: str | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
) -> Path:
    """Fit with each of `strengths` times the penalty, each from the one before.

    Parameters
    ----------
    strengths
        A list, which is quickest from strong to weak. Or the size of an automatic grid, by default
        50, which falls geometrically from the least strength that zeroes everything.

    The rest is as in `fit`.

    Examples
    --------
    >>> path = sj.fit_path([-1, 1], [-3, 3], sj.Squared(), sj.L1(1.0), [4, 2, 0.5])
    >>> print(path.coef[:, 0].round(4))
    [0.  1.  2.5]
    """
    inputs = Inputs.of(X, y, weights, weight_type)
    return path_of(
        inputs, loss, intercept, penalty, strengths, solver, Options(None, tol, max_steps)
    )


def path_of(
    inputs: Inputs, loss: BaseLoss, intercept: bool, penalty: Penalty, strengths: Any, *rest: Any
) -> Path:
    if strengths is None or isinstance(strengths, int | np.integer):
        strengths = GRID_SIZE if strengths is None else int(strengths)
        usable = strengths > 0
    else:
        strengths = 1.0 * as_array(strengths)
        require_nonnegative("strengths", strengths)
        usable = np.ndim(strengths) == 1 and len(strengths) > 0
    if not usable:
        raise ValueError("strengths must be a list that is not empty, or a positive count.")
    fits, strengths = penalised_fits(inputs, loss, intercept, penalty, strengths, *rest)
    return Path.from_fields({**vars(fits), "strengths": strengths})
