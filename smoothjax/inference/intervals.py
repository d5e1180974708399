"""Confidence intervals from bootstrap draws."""

import warnings
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, is_traced, require_choice, require_level
from smoothjax.inference.cautions import InferenceWarning


def intervals(
    params: ArrayLike,
    draws: ArrayLike,
    *,
    kind: str = "percentile",
    coverage: float = 0.95,
    uniform: bool = False,
) -> Any:
    """Confidence intervals from bootstrap draws. Failed draws are left out, with a warning.

    Parameters
    ----------
    params
        The estimates, such as `fit.params`.
    draws
        One more axis, in front.
    kind
        "percentile" takes the draws' quantiles, "pivotal" reflects those about the estimate, and
        "normal" uses their standard deviation.
    uniform
        For k levels: symmetric bands instead, each of which covers one coefficient at all levels
        at once.

    Returns
    -------
    The shape of `params` and one more axis, last, with the lower and the upper end.

    Examples
    --------
    >>> print(sj.intervals(40.0, np.arange(101.0), kind="pivotal", coverage=0.9))
    [-15.  75.]
    """
    require_choice("kind", kind, ("percentile", "pivotal", "normal"))
    require_level("coverage", coverage)
    xp: Any = jnp if isinstance(draws, jax.Array) else np
    params, draws = xp.asarray(params), xp.asarray(draws)
    if draws.shape[1:] != params.shape or (uniform and params.ndim != 2):
        needed = "(draws, levels, params)" if uniform else f"(draws, *{params.shape})"
        raise ValueError(f"draws has shape {draws.shape}, but needs {needed}.")
    # A param with no draws at all gets NaN, and does not make the others fail.
    missing = xp.isnan(draws).all(axis=0)
    draws = xp.where(missing[None], 0, draws)
    failed = xp.isnan(draws).reshape(len(draws), -1).any(axis=1).sum()
    if not is_traced(failed) and failed:
        warnings.warn(f"{failed} of {len(draws)} draws failed.", InferenceWarning, stacklevel=2)
    ends = _ends(xp, xp.where(missing, 0, params), draws, kind, coverage, uniform)
    return xp.where(missing[..., None], xp.nan, ends)


def _ends(xp: Any, params: Any, draws: Any, kind: str, coverage: float, uniform: bool) -> Any:
    if uniform or kind == "normal":
        error, critical = xp.nanstd(draws, axis=0, ddof=1), NormalDist().inv_cdf((1 + coverage) / 2)
        if uniform:
            largest = xp.nanmax(
                abs(draws - params[None]) / xp.where(error > 0, error, 1)[None], axis=1
            )
            critical = xp.nanquantile(largest, coverage, axis=0)[None]
        return xp.stack([params - critical * error, params + critical * error], axis=-1)
    low, high = xp.nanquantile(draws, xp.array([1 - coverage, 1 + coverage]) / 2, axis=0)
    return xp.stack(
        [low, high] if kind == "percentile" else [2 * params - high, 2 * params - low], axis=-1
    )
