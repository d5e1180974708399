"""Counts and rounded outcomes: y lies in heaps, and a quantile moves by whole steps."""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.density import Kink, Windows
from smoothjax.inference.leverage import Leverage, repeats

# A smaller share of the rows than 1 over this is no heap: the steps are too fine to matter.
_MOST_HEAPS = 512
# Nor are fewer rows than this, or than the square root of a quarter of those for each coefficient:
# the fit is uncertain by more than that.
_FEWEST_ROWS = 4
# Any heap shows as a tie among this many evenly spaced rows, which saves most data a sort.
_GLANCE = 4 * _MOST_HEAPS
# A fit this many steps from a heap is on it. It may belong on the next if the jittered fit is
# within this many errors of halfway there.
_ON_HEAP, _MAY_JUMP = 0.1, 2
# Of the rows near the fit: on a heap, any such share counts; and this one makes it a fit on heaps.
_SOME, _MANY = 0.05, 0.25
_JUMP = 0.52  # of a step: an error with which a 95% interval reaches the next heap


def lattice_steps(design: Design) -> Array:
    """For each row in a heap, the distance to the next heap; 0 for the others.

    Heaps are no neighbours if more rows lie between them than in either, as with a mass at 0
    below a continuous y.
    """
    xp, data, rows = design.xp, design.data, design.effective_rows
    y, counts = data.gathered(data.y), data.gathered(repeats(design))
    fewest = xp.maximum(xp.sqrt(rows / design.size / 4), _FEWEST_ROWS)
    fewest = xp.maximum(fewest, counts.sum() / _MOST_HEAPS) - 0.5  # counts have been rounded

    def steps() -> Array:
        values, codes = xp.distinct(y)
        sizes = xp.segment_sum(counts, codes, len(values))
        heaps = xp.top_k(sizes, min(_MOST_HEAPS, len(values)))
        heaps = xp.sort(xp.where(sizes[heaps] >= fewest, heaps, heaps[0]))
        low, high, totals = heaps[:-1], heaps[1:], sizes.cumsum()
        between = totals[high] - sizes[high] - totals[low]
        adjacent = between < xp.minimum(sizes[low], sizes[high])
        gaps = xp.where(adjacent, values[high] - values[low], 0)
        up, down = (xp.segment_sum(gaps, ends, len(values)) for ends in (low, high))
        return data.own(xp.maximum(up, down)[codes])

    glance = xp.sort(y[:: len(y) // _GLANCE + 1])
    tied = (glance[1:] == glance[:-1]).any() | (counts.max() >= fewest)
    return xp.when(tied, steps, xp.zeros_like(data.y))


class Lattice(NamedTuple):
    """A fit to rows that have these `steps`."""

    design: Design
    steps: Array
    kink: Kink
    windows: Windows

    def jittered(self, leverage: Leverage, pull: Array) -> tuple[Array, Array]:
        """The slopes, were each heap spread evenly over its step; and two errors to add.

        That fit (Machado and Santos Silva) has an ordinary standard error. The first to add is the
        move to it, and the second is a jump of the whole fit to the next heap.
        """
        design, xp, kink, root = self.design, self.design.xp, self.kink, self.windows.root
        spread_out = kink.left + (kink.right - kink.left) * (self._in_steps + 0.5).clip(0, 1)
        slopes = -xp.where(self.steps > 0, spread_out, kink.slopes)
        gradient, constant = design.moments(slopes, self.windows.curvatures)
        move = -root @ ((gradient + pull) @ root)
        errors = xp.sqrt(kink.variance * leverage.variances) * design.leverages(root)
        reach = abs(design.apply(move)) + _MAY_JUMP * errors / leverage.lengths
        jump = self._jump(reach > self.steps / 2) * root @ (constant @ root)
        return slopes, xp.stack([move, jump], axis=1)

    @property
    def _in_steps(self) -> Array:
        return self.kink.residuals / self.design.xp.where(self.steps > 0, self.steps, 1)

    def _jump(self, may_jump: Array) -> Array:
        """It is 0 if the fit is safely on its heaps, or if X carries it across them."""
        data, near = self.design.data, self.windows.curvatures * (self.steps > 0)
        on_heap, fitted = near * (abs(self._in_steps) < _ON_HEAP), data.y - self.kink.residuals
        mass, step, held, loose, mean = data.weighted_sums(
            near, near * self.steps, on_heap, on_heap * may_jump, fitted
        )
        step /= self.design.xp.where(mass > 0, mass, 1)
        (variance,) = data.weighted_sums((fitted - mean) ** 2)
        between_heaps = (variance < (step / 2) ** 2) & (held < _MANY * mass)
        return _JUMP * step * (between_heaps | (loose > _SOME * mass))
