"""Counts and rounded outcomes: y lies in heaps, and a quantile moves by whole steps."""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.density import Kink, Windows
from smoothjax.inference.leverage import Leverage

# A fit this many steps from a heap is on it. It may belong on the next if the jittered fit is
# within this many errors of halfway there.
_ON_HEAP, _MAY_JUMP = 0.1, 2
# Of the rows near the fit: on a heap, any such share counts; and this one makes it a fit on heaps.
_SOME, _MANY = 0.05, 0.3
_JUMP = 0.52  # of a step: an error with which a 95% interval reaches the next heap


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
        whole, mass, step, held, loose, mean = data.weighted_sums(
            self.windows.curvatures, near, near * self.steps, on_heap, on_heap * may_jump, fitted
        )
        step /= self.design.xp.where(mass > 0, mass, 1)
        (variance,) = data.weighted_sums((fitted - mean) ** 2)
        between_heaps = (variance < (step / 2) ** 2) & (2 * mass > whole)
        unsure = self.design.xp.where(held > _MANY * mass, loose > _SOME * whole, between_heaps)
        return _JUMP * step * unsure
