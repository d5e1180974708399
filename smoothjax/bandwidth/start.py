"""Where a quantile fit starts: least squares, moved to the quantile of its residuals."""

import math
from typing import NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.bandwidth.window import wanted_share
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss

# In units of the scale. They crowd towards 0, because heavy tails make the scale too large.
_KNOTS = 0.2 * np.sinh(np.linspace(-3.6, 3.6, 16))
# A little weight, spread over the knots, keeps the shares increasing: half a row's, or this much.
_LEAST_BLUR = 1e-4
# A small sample starts wider than its root, which saves rejected steps.
_MOST_RATE = 0.5


class Profile(NamedTuple):
    """A coarse distribution function of the least squares residuals."""

    logits: Array

    @classmethod
    def of(cls, prepared: PreparedData) -> "Profile":
        """Count the residuals below each knot, in one pass."""
        design, xp = prepared.design, prepared.design.xp
        knots = prepared.scale * _KNOTS.astype(design.dtype)
        coef = design.stored_coef(prepared.guess)
        shares = design.data.sum(
            lambda X, weights, y: xp.sums_up_to(knots, y - X.apply(coef), weights), design.data.y
        )
        blur = xp.maximum(0.5 / design.effective_rows, _LEAST_BLUR)
        ramp = np.linspace(0.05, 0.95, len(_KNOTS), dtype=design.dtype)
        shares = xp.minimum(shares, 1) + blur * ramp  # rounding can carry their sum past 1
        return cls(xp.log(shares / (1 + blur - shares)))

    def start(self, prepared: PreparedData, loss: BaseLoss, zero: Array) -> tuple[Array, Array]:
        """The params and the width to start from, for a batch of the shape of `zero`."""
        design, xp, level = prepared.design, prepared.design.xp, zero + loss.quantile_level
        half = xp.minimum(level, 1 - level) / 2
        levels = level + xp.for_batch(np.arange(-1, 2, dtype=design.dtype), zero) * half
        low, middle, high = prepared.scale * self._quantiles(xp, levels)
        share = wanted_share(loss, design.effective_rows, design.size, _MOST_RATE)
        share += design.size / design.effective_rows / 2
        width = share / math.sqrt(2 * math.pi) * (high - low) / (2 * half)
        # Past the outer knots the profile knows nothing of the density.
        ends = 1 / (1 + xp.exp(-self.logits[:: len(_KNOTS) - 1]))
        covered = xp.minimum(ends[1], level + half) - xp.maximum(ends[0], level - half) > half
        params = xp.for_batch(prepared.guess, level)
        params = xp.put(params, 0, params[0] + middle / design.basis[0, 0])
        return params, xp.select(covered, width, prepared.scale + 0 * width) / loss.reach

    def _quantiles(self, xp: Array, levels: Array) -> Array:
        """Linear interpolation, as a sum of clipped ramps, which compiles faster than a search."""
        shape = (1,) * levels.ndim + (-1,)
        low, high = self.logits[:-1].reshape(shape), self.logits[1:].reshape(shape)
        passed = ((xp.log(levels / (1 - levels))[..., None] - low) / (high - low)).clip(0, 1)
        return float(_KNOTS[0]) + passed @ np.diff(_KNOTS).astype(levels.dtype)
