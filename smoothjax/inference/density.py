"""The Hessian of a loss with a kink, an estimate of the density of the noise at the fit."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.smoothing.kernels import get_kernel

# A window's variance is this share of that of the fitted value. Past this many rows for each
# coefficient it widens against that, at Hall and Sheather's rate. Measured coverage set both.
_WINDOW_SHARE, _FEW_ROWS = 0.6, 8
# A direction whose windows hold no row keeps this share of its curvature, and so gets wider ones.
_KEPT_SHARE = 1e-3
# The windows have settled once no curvature changes by more than a tenth.
_SETTLED, _MAX_ROUNDS = 0.1, 25
# The interquartile range of a normal, to quantreg's digits.
_NORMAL_QUARTILES = 1.34


def noise_shares(design: Design) -> Array:
    """A row's squared slope, times this and its weight, adds to the variance of the gradient."""
    return design.xp.where(design.data.counted, 1 / design.total_weight, design.data.weights)


class InducedWindows(NamedTuple):
    """Induced smoothing: each row's window is about as wide as the error of its own fitted value.

    A quiet part of the data then has a narrow window, and a noisy part a wide one.
    """

    prepared: PreparedData
    loss: BaseLoss
    params: Array
    hessian: Callable[[Array], Array]
    """From each row's curvature."""
    slope_variance: Any
    support: Array
    rounding: Array

    def settle(self) -> tuple[Array, Array]:
        """The inverse Hessian that agrees with the windows it implies, and whether ties show."""
        design, xp, loss = self.prepared.design, self.prepared.design.xp, self.loss
        y, fitted = design.data.y, design.apply(self.params)
        shares, identity = noise_shares(design), xp.identity_like(self.params)
        noise = design.gram(shares)
        noise += design.eps**0.75 * noise.trace() * identity  # a ridge's columns may be collinear
        widening = _WINDOW_SHARE * xp.maximum(self.support / _FEW_ROWS, 1) ** (1 / 3)
        noise_root = xp.sqrt(widening * self.slope_variance) * noise @ xp.inverse_root(noise)
        floor = xp.maximum(self.rounding, design.eps**0.4 * self.prepared.scale)
        least = xp.maximum(loss.width * loss.reach, floor)
        pulls, on_fit = shares * loss.derivatives(fitted, y).slope, abs(y - fitted) <= floor

        def update(state: tuple[Array, ...]) -> tuple[Array, ...]:
            old, root, _, _, rounds = state
            inverse = root @ root.T
            windows = xp.maximum(xp.sqrt(design.leverages(inverse @ noise_root)), least)
            # The fit leans towards each row. Leaving that out removes a false peak at 0.
            lean = (pulls * design.leverages(root)).clip(-windows, windows)
            curvatures = (
                loss.with_width(windows / loss.reach).derivatives(fitted + lean, y).curvature
            )
            new = self.hessian(curvatures) + _KEPT_SHARE * old
            change = abs(xp.log(abs((new * inverse).sum(axis=1)))).max()
            (tied,) = design.data.weighted_sums((on_fit & (windows <= floor)).astype(design.dtype))
            return new, xp.inverse_root(new), tied > 0, change > _SETTLED, rounds + 1

        first = xp.sqrt(self.slope_variance) / self.prepared.scale
        start = (
            first * identity,
            identity / xp.sqrt(first),
            xp.bool_(False),
            xp.bool_(True),
            xp.int32(0),
        )
        _, root, tied, _, _ = xp.while_loop(lambda s: s[3] & (s[4] < _MAX_ROUNDS), update, start)
        return root @ root.T, tied


def hall_sheather(xp: Any, level: Array, rows: Array) -> Array:
    """The half-width, in probability, that R's quantreg uses to estimate a density."""
    z, critical = xp.normal_quantile(level), NormalDist().inv_cdf(0.975)
    density_square = xp.exp(-(z**2)) / (2 * math.pi)
    width = (critical**2 * 1.5 * density_square / (2 * z**2 + 1) / rows) ** (1 / 3)
    halvings = xp.maximum(xp.ceil(xp.log2(width / xp.minimum(level, 1 - level))), 0)
    return width / 2**halvings


def powell_hessian(design: Design, loss: BaseLoss, params: Array) -> Array:
    """By Powell's kernel, with the one bandwidth of quantreg's `ker`."""
    xp, data, level, fitted = design.xp, design.data, loss.quantile_level, design.apply(params)
    residuals = data.gathered(xp.where(data.weights > 0, data.y - fitted, xp.nan))
    low, high = xp.nanquantile(residuals, xp.array([0.25, 0.75], design.dtype))
    spread = xp.minimum(xp.nanstd(residuals, ddof=1), (high - low) / _NORMAL_QUARTILES)
    half = hall_sheather(xp, level, design.effective_rows)
    width = spread * (xp.normal_quantile(level + half) - xp.normal_quantile(level - half))
    smooth = loss.replace(bandwidth=width, kernel=get_kernel("gaussian"))
    return design.gram(smooth.derivatives(fitted, data.y).curvature)


def quotient_hessian(prepared: PreparedData, loss: BaseLoss, lower: Array, upper: Array) -> Array:
    """From exact fits at two nearby levels, as in quantreg's `nid`."""
    design, xp = prepared.design, prepared.design.xp
    left, right = loss.slopes_at(design.data.y)
    half = hall_sheather(xp, loss.quantile_level, design.effective_rows)
    rise = design.apply(design.params(upper) - design.params(lower))
    rises = rise > math.sqrt(design.eps) * prepared.scale
    return design.gram(rises * (right - left) * 2 * half / xp.where(rises, rise, 1))
