"""The Hessian of a loss with a kink, an estimate of the density of the noise at the fit.

It is found by induced smoothing (Brown and Wang): each row is seen through a Gaussian window about
as wide as the error of its own fitted value. A quiet part of the data then has a narrow window, and
a noisy part a wide one. The constants were set by the coverage benchmark.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.leverage import Leverage, noise_shares

# Past this many rows for each coefficient, a window widens at Hall and Sheather's rate.
_FEW_ROWS = 24
# The density in a tail is convex, so a window looks outward: by this share of the distance that
# would cancel the bias for an exponential tail, up to this share of its width.
_OUTWARD, _MOST_OUTWARD = 0.5, 0.25
# The inverse of a sum of few terms is too large. This share of that is undone, up to this leverage.
_DEBIAS, _MOST_DEBIASED = 0.5, 0.5
_LEAST_BALANCE = 0.1  # so that a window with one empty side does not widen without end
# A row of exceptional leverage could narrow its own window by its own curvature. That is left
# out, up to this share of the Hessian.
_MOST_LEFT_OUT = 0.7
# A row on an exact fit takes this much of its side from its dual, and the rest from its lean.
_DUAL_SHARE = 0.6
_EDGE = 4.5  # deviations, beyond which a window is taken to be empty
# A direction whose windows hold no row keeps this share of its curvature, and so gets wider ones.
_KEPT_SHARE = 1e-3
# The windows have settled once no curvature changes by more than a tenth.
_SETTLED, _MAX_ROUNDS = 0.1, 25


class Kink(NamedTuple):
    """A loss as it looks from afar, and each row's place on it."""

    residuals: Array
    slopes: Array
    """As a function of the residual, like `left` and `right`."""
    left: Any
    right: Any
    on_fit: Array
    """Whether the row is at a sharp kink, where its slope is a dual value."""
    width: Array
    curvatures: Callable[[Array], Array]
    """The loss's own, given the error of each fitted value. For a `width` well over that."""
    level: Any
    """0.5 for a loss that estimates no quantile."""
    variance: Array
    """Of the slopes."""


class Windows(NamedTuple):
    """One round's estimate."""

    hessian: Array
    root: Array
    """Times its transpose, the inverse of the Hessian."""
    curvatures: Array
    leverages: Array
    """Of the rows that use their own curvature, as the others are seen without their own pull."""
    tied: Array
    """Whether windows have shrunk to nothing, round a heap of rows on the fit."""
    moving: Array
    rounds: Array


class InducedSmoothing(NamedTuple):
    design: Design
    leverage: Leverage
    kink: Kink
    hessian: Callable[[Array], Array]
    """From each row's curvature."""
    floor: Array
    """The narrowest window."""
    least: Array
    """The same for each row, as a lattice needs."""
    pins: Array
    """Which rows are in a heap that holds the fit in place."""
    ignored: Array
    """Which rows are in a heap that does not, and is on no lattice."""

    def settle(self, spread: Array) -> Windows:
        """The Hessian that agrees with the windows it implies. Residuals have this `spread`."""
        design, xp, kink = self.design, self.design.xp, self.kink
        support = xp.minimum(kink.level, 1 - kink.level) / self.leverage.variances
        widening = xp.cbrt(xp.maximum(support / _FEW_ROWS, 1))
        # An error of the fitted value is this times the row's squared length in the Hessian.
        unit = xp.sqrt(widening * kink.variance * self.leverage.variances) / self.leverage.lengths
        outward = xp.minimum(_OUTWARD * xp.sqrt(widening / support), _MOST_OUTWARD)
        outward, shares = (2 * kink.level - 1) * outward, noise_shares(design)
        hat, exceptional = self.leverage.hat, self.leverage.excess

        def through_windows(lengths: Array) -> tuple[Array, Array, Array]:
            return self._curvatures(unit * lengths, shares * lengths, outward)

        def step(old: Windows) -> Windows:
            lengths = self.leverage.lengths / pooled
            lengths = xp.when(old.rounds > 0, lambda: design.leverages(old.root), lengths)
            own = (old.curvatures * shares * lengths - old.leverages - hat).clip(0, _MOST_LEFT_OUT)
            curvatures, leverages, tied = through_windows(lengths / (1 - exceptional * own))
            new = self.hessian(curvatures)
            changes = abs((new * (old.root @ old.root.T)).sum(axis=1))
            moving = abs(xp.log(changes)).max() > _SETTLED
            new += moving * _KEPT_SHARE * old.hessian
            root = xp.inverse_root(new)
            return Windows(new, root, curvatures, leverages, tied, moving, old.rounds + 1)

        # A first round that pools all rows costs no pass over X.
        guess = xp.sqrt(kink.variance) / spread
        curvatures, leverages, tied = through_windows(self.leverage.lengths / guess)
        pooled = design.data.weighted_sums(curvatures)[0] + _KEPT_SHARE * guess
        identity = xp.eye(design.size, dtype=design.dtype)
        matrices = pooled * identity, identity / xp.sqrt(pooled)
        start = Windows(*matrices, curvatures, leverages, tied, xp.bool_(True), xp.int32(0))
        return xp.while_loop(
            lambda old: (old.moving | (old.rounds < 2)) & (old.rounds < _MAX_ROUNDS), step, start
        )

    def _curvatures(self, errors: Array, gives: Array, outward: Array) -> tuple[Array, ...]:
        """With the leverages and `tied`. A slope moves its row's fit by `gives` times it."""
        data, xp, kink = self.design.data, self.design.xp, self.kink
        windows, heaped = xp.maximum(errors, self.least), kink.on_fit & (self.least <= self.floor)
        own = (kink.width / windows - 1).clip(0, 1)
        curved = own * kink.curvatures(windows)

        def with_induced() -> Array:
            sharpness = 1 / xp.maximum(windows, kink.width)
            return curved + (1 - own) * self._induced(sharpness, gives, outward, heaped)

        curvatures = xp.when(data.largest(-own.min()) > -1, with_induced, curved, cheap=True)
        # An outlier has no curvature, but at an exceptional x it may still have moved the fit.
        leverages = xp.maximum(curved * gives, own * self.leverage.excess * self.leverage.hat)
        collapsed = (heaped | self.pins) & (errors <= self.floor)
        return curvatures, leverages, data.total(collapsed.sum()) > 0

    def _induced(self, sharpness: Array, gives: Array, outward: Array, heaped: Array) -> Array:
        """The curvature of each row, through a window whose width is 1 over `sharpness`."""
        xp, kink = self.design.xp, self.kink
        # The fit leans towards each row. Leaving that out removes a false peak at 0.
        lean = (kink.slopes * gives * sharpness).clip(-1, 1)
        z = (kink.residuals * sharpness + lean - outward).clip(-_EDGE, _EDGE)
        seen = xp.exp(-0.5 * z * z) * (abs(z) < _EDGE)
        peak = self._balance(z, seen, heaped) * (kink.right - kink.left) / math.sqrt(2 * math.pi)
        curvatures = peak * seen * sharpness * ~self.ignored
        centrality = 4 * kink.level * (1 - kink.level)
        leverages = xp.minimum(curvatures * gives, _MOST_DEBIASED)
        return curvatures * (1 + _DEBIAS * centrality * leverages)

    def _balance(self, z: Array, seen: Array, heaped: Array) -> Array:
        """An error is inverse to the density, so take the harmonic mean of that on the two sides.

        The rows on an exact fit lie in part where their duals say, and heaps on neither side.
        """
        design, xp, kink = self.design, self.design.xp, self.kink
        duals = (2 * kink.slopes - kink.left - kink.right) / (kink.right - kink.left)
        sides = (2 * z).clip(-1, 1)
        sides = xp.where(
            self.pins | self.ignored, 0, sides + heaped * _DUAL_SHARE * (duals - sides)
        )
        mass, excess = design.data.weighted_sums(seen, seen * sides)
        return xp.maximum(1 - (excess / (mass + design.eps)) ** 2, _LEAST_BALANCE)
