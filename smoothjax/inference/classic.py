"""The two estimates of a quantile's Hessian that R's quantreg calls `ker` and `nid`.

As there, a sampling weight multiplies its row of X and y.
"""

import math
from statistics import NormalDist
from typing import Any

from smoothjax._backend import Array
from smoothjax.data.rows import Data
from smoothjax.design.base import Design, as_shares
from smoothjax.design.prepare import PreparedData
from smoothjax.inference.leverage import noise_shares, repeats
from smoothjax.losses.base import BaseLoss

# The interquartile range of a normal, to quantreg's digits.
_NORMAL_QUARTILES = 1.34


def observations(data: Data) -> Array:
    """The rows in use, or the sum of weights that count them."""
    data, total, _ = as_shares(data)
    return data.xp.where(data.counted, total, data.total(data.xp.sign(data.weights).sum()))


def hall_sheather(xp: Any, level: Array, rows: Array) -> Array:
    """The half-width, in probability, that quantreg uses to estimate a density."""
    z, critical = xp.normal_quantile(level), NormalDist().inv_cdf(0.975)
    density_square = xp.exp(-(z**2)) / (2 * math.pi)
    width = (critical**2 * 1.5 * density_square / (2 * z**2 + 1) / rows) ** (1 / 3)
    halvings = xp.maximum(xp.ceil(xp.log2(width / xp.minimum(level, 1 - level))), 0)
    return width / 2**halvings


def powell_hessian(design: Design, loss: BaseLoss, params: Array) -> Array:
    """By Powell's kernel, with one bandwidth."""
    xp, data, level = design.xp, design.data, loss.quantile_level
    factors = noise_shares(design)
    residuals = factors * (data.y - design.apply(params))
    values, counts = data.gathered(residuals), data.gathered(repeats(design))
    rows = counts.sum()
    deviation = xp.sqrt(counts @ (values - counts @ values / rows) ** 2 / (rows - 1))
    low, high = _quartiles(xp, values, counts)
    spread = xp.minimum(deviation, (high - low) / _NORMAL_QUARTILES)
    half = hall_sheather(xp, level, rows)
    width = spread * (xp.normal_quantile(level + half) - xp.normal_quantile(level - half))
    density = xp.exp(-0.5 * (residuals / width) ** 2) / (width * math.sqrt(2 * math.pi))
    left, right = loss.slopes_at(data.y)
    return design.gram((right - left) * factors * density)


def quotient_hessian(prepared: PreparedData, loss: BaseLoss, lower: Array, upper: Array) -> Array:
    """From exact fits at two nearby levels (Hendricks and Koenker)."""
    design, xp = prepared.design, prepared.design.xp
    left, right = loss.slopes_at(design.data.y)
    half = hall_sheather(xp, loss.quantile_level, design.data.total(repeats(design).sum()))
    rise = design.apply(design.params(upper) - design.params(lower))
    rises = rise > math.sqrt(design.eps) * prepared.scale
    return design.gram(rises * (right - left) * 2 * half / xp.where(rises, rise, 1))


def _quartiles(xp: Any, values: Array, counts: Array) -> Array:
    """As `numpy.quantile` gives them, were each value repeated."""
    order = xp.argsort(values)
    values, totals = values[order], counts[order].cumsum()
    ranks = (totals[-1] - 1) * xp.array([0.25, 0.75], values.dtype)
    whole = xp.floor(ranks)
    below, above = (values[xp.searchsorted(totals[:-1], whole + past)] for past in (0.5, 1.5))
    return below + (ranks - whole) * (above - below)
