"""Designs whose columns do not determine every coefficient."""

from typing import Any

import numpy as np

from smoothjax._backend import Array
from smoothjax.data.inputs import Inputs
from smoothjax.data.rows import Data
from smoothjax.design.prepare import prepare
from smoothjax.losses.base import BaseLoss
from smoothjax.regression.fit import MAX_COEFFICIENTS, fit_inputs
from smoothjax.regression.result import Fit
from smoothjax.status import RankError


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
    redundant, directions = (
        np.asarray(a) for a in inputs.run(_null_space, loss, intercept=intercept)
    )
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


def _null_space(data: Data, loss: BaseLoss, *, intercept: bool) -> tuple[Array, Array]:
    prepared = prepare(data, loss, intercept)
    design = prepared.design
    return prepared.redundant, design.changes(data.xp.eye(design.size, dtype=design.dtype))
