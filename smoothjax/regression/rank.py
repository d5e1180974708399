"""Designs whose columns do not determine every coefficient."""

from typing import Any

import numpy as np
from jax import Array

from smoothjax.losses.objects import BaseLoss
from smoothjax.regression.fit import MAX_COEFFICIENTS, fit_inputs
from smoothjax.regression.inputs import Inputs
from smoothjax.regression.result import Fit
from smoothjax.solvers.data import Data
from smoothjax.solvers.driver import program
from smoothjax.solvers.status import RankError
from smoothjax.solvers.survey import survey


def independent_fit(
    inputs: Inputs, loss: BaseLoss, intercept: bool, **options: Any
) -> tuple[Fit, Any, Any]:
    """The fit without the columns that add nothing to those before them.

    Also which columns were kept, and the changes to all params that leave fitted values alone.
    """
    kept = np.ones(inputs.X.shape[1], bool)
    try:
        return fit_inputs(inputs, loss, intercept, **options), kept, None
    except RankError:
        if len(kept) >= MAX_COEFFICIENTS:
            raise
    redundant, directions = (np.asarray(a) for a in inputs.run(_null_space, intercept=intercept))
    kept = ~redundant[int(intercept) :]
    return fit_inputs(inputs.only(kept), loss, intercept, **options), kept, directions[:, redundant]


def minimum_norm_fit(inputs: Inputs, loss: BaseLoss, intercept: bool, **options: Any) -> Fit:
    """Of all fits with the best fitted values, the one whose `coef` is shortest."""
    fit, kept, null = independent_fit(inputs, loss, intercept, **options)
    if null is None:
        return fit
    first = int(intercept)
    params = np.zeros((*fit.params.shape[:-1], len(null)), fit.params.dtype)
    params[..., np.r_[[True] * first, kept].astype(bool)] = fit.params
    null = null / np.linalg.norm(null[first:], axis=0)
    return fit.replace(
        params=params - (null @ np.linalg.lstsq(null[first:], params.T[first:])[0]).T
    )


@program("intercept")
def _null_space(data: Data, *, intercept: bool) -> tuple[Array, Array]:
    found = survey(data, intercept, shift_y=False)
    return found.redundant, found.design.uncentred(found.design.basis)
