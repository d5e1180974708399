"""Heaps of equal values in y: counts, rounded answers, or a mass such as the zeros of spending."""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.density import Kink
from smoothjax.inference.leverage import Leverage, repeats

# A smaller share of the rows than 1 over this is no heap: the steps are too fine to matter.
_MOST_HEAPS = 256
# Nor are fewer rows than this, or than the square root of a quarter of those for each coefficient:
# the fit is uncertain by more than that.
_FEWEST_ROWS = 4
# Any heap shows as a tie among this many evenly spaced rows, which saves most data a sort.
_GLANCE = 4 * _MOST_HEAPS
# A heap is on no lattice with a neighbour that it dwarfs by this factor, or with a peer if more
# than this many times its own rows lie between them.
_DWARFS = 10
# The peers of a heap have this share of its rows. Rounding to a coarser grid makes this many.
_PEER_SHARE, _FEWEST_PEERS = 0.3, 2
# Heaps that are more than this many typical residuals apart come from X, and not from rounding.
_WIDEST_STEP = 10
_MARGIN = 1.3e-4  # so that rounding never settles a tie between whole numbers of rows
_TOUCHING = 3  # widths of a smoothed loss, from the fit to a heap
_SAFE = 2.5  # deviations of the gradient, that it must take to push the fit off a heap
_MASS = 0.05  # of the rows; a smaller heap that the fit does not touch counts like any rows


class Heaps(NamedTuple):
    """For each row. Both are 0 for a row in no heap."""

    steps: Array
    """The distance to the next heap of its lattice; 0 if the heap stands alone."""
    shares: Array
    """Of all rows, in its heap."""

    @classmethod
    def of(cls, design: Design) -> "Heaps":
        xp, data, rows = design.xp, design.data, design.effective_rows
        y, counts = data.gathered(data.y), data.gathered(repeats(design))
        fewest = xp.maximum(xp.sqrt(rows / design.size / 4), _FEWEST_ROWS)
        fewest = xp.maximum(fewest, counts.sum() / _MOST_HEAPS) * (1 - _MARGIN)

        def found() -> Heaps:
            values, codes = xp.distinct(y)
            sizes = xp.segment_sum(counts, codes, len(values))
            places = xp.sort(xp.top_k(sizes, min(_MOST_HEAPS, len(values))))
            places = places if xp.compiles else places[sizes[places] >= min(fewest, sizes.max())]
            heaps = xp.where(sizes >= fewest, sizes, 0)
            steps = _steps(xp, values[places], heaps[places], sizes.cumsum()[places])
            steps = xp.put(xp.zeros_like(sizes), places, steps)
            return cls(data.own(steps[codes]), data.own(heaps[codes] / counts.sum()))

        glance, zeros = xp.sort(y[:: len(y) // _GLANCE + 1]), xp.zeros_like(data.y)
        tied = (glance[1:] == glance[:-1]).any() | (counts.max() >= fewest)
        return xp.when(tied, found, cls(zeros, zeros))

    def near(self, design: Design, leverage: Leverage, kink: Kink) -> tuple[Array, Array, Array]:
        """For one fit: the steps that matter, the rows that pin it, and those with no curvature.

        A heap that stands alone is no density. It pins the fit if noise could not push it off, and
        otherwise the fit is as free as the other rows leave it.
        """
        xp, data, residuals = design.xp, design.data, abs(kink.residuals)

        def sorted_out() -> tuple[Array, Array, Array]:
            widest = data.largest(self.steps.max())
            (square,) = data.weighted_sums(xp.minimum(residuals, widest) ** 2)
            matters = (self.steps > 2 * kink.width) & (self.steps < _WIDEST_STEP * xp.sqrt(square))
            alone = (self.shares > 0) & (self.steps == 0)
            touched = alone & (kink.on_fit | (residuals < _TOUCHING * kink.width))
            # The share of such rows among those like each one.
            local = design.apply(
                leverage.inverse_gram @ design.moment(touched.astype(design.dtype))
            )
            slack = local * xp.minimum(kink.slopes - kink.left, kink.right - kink.slopes)
            pins = touched & (slack > _SAFE * xp.sqrt(kink.variance * leverage.variances))
            ignored = (touched | (alone & (self.shares > _MASS))) & ~pins
            return xp.where(matters, self.steps, 0), pins, ignored

        no = self.steps < 0
        return xp.when(data.largest(self.shares.max()) > 0, sorted_out, (self.steps, no, no))


def _steps(xp: Any, values: Array, sizes: Array, totals: Array) -> Array:
    """For heaps in order, with `totals` of the rows up to each. Those of size 0 are none.

    Each heap is compared with every other, along the second axis. Its step is the distance to a
    neighbour with few rows in between, as for counts; or to a peer, as where some answers are
    rounded to fives and the rest are not.
    """
    own, other, less = sizes[:, None], sizes[None], 1 - _MARGIN
    gaps = values[None] - values[:, None]
    upward = totals[None] - other - totals[:, None]
    between, is_heap = xp.where(gaps > 0, upward, upward.T), (own > 0) & (other > 0) & (gaps != 0)

    def nearest(among: Array, usable: Array) -> Array:
        """The distance to the nearest of some heaps, if it is usable; or else 0."""
        distances = xp.where(among, abs(gaps), xp.inf)
        chosen = among & usable & (distances == distances.min(axis=1, keepdims=True))
        return xp.where(chosen, distances, 0).max(axis=1)

    close = (between < xp.minimum(own, other) * less) & (own < _DWARFS * other * less)
    neighbours = xp.maximum(*(nearest(is_heap & side, close) for side in (gaps > 0, gaps < 0)))
    peers = is_heap & (other >= _PEER_SHARE * own * less)
    on_grid = (peers.sum(axis=1, keepdims=True) >= _FEWEST_PEERS) & (between < _DWARFS * own * less)
    return xp.maximum(neighbours, nearest(peers, on_grid))
