"""A check of the pilot's width against the residuals of the caller's own fit.

A weaker penalty, or one of the right shape, may find signal that the pilot took for noise. The
pilot's width is then far too wide. A kink gives way to its exact fit, and any other loss is
narrowed.
"""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.bandwidth.pilot import signal_pull
from smoothjax.solvers.continuation import Review
from smoothjax.solvers.objective import Objective

# The least noise, in deviations of the window. At the median, a kink's window is then a third of
# normal noise, and lowers its density by 5%. Huber's threshold is twice what it should be.
_LEAST_FOR_KINK, _LEAST_FOR_HUBER = 3.2, 0.87


class Guarded(NamedTuple):
    """A continuation's rule. It is the `inner` one, whose target falls if it proves too wide."""

    inner: Any

    @property
    def target(self) -> Array:
        return self.inner.target

    @property
    def needs_drift(self) -> bool:
        return False

    @property
    def watches(self) -> int:
        return 0

    def watch(self, loss: Any, residuals: Array) -> list[Array]:
        return []

    def is_rough(self, objective: Objective) -> Array:
        return self.inner.is_rough(objective)

    def propose(self, solver: Any, objective: Objective, review: Review) -> tuple[Any, ...]:
        loss, target = objective.loss, self.target
        judged = (loss.width <= target) & (target > solver.prepared.narrowest_width(loss))
        too_wide = judged & _dwarfs_noise(solver, loss, review)
        narrower = 0 * target if loss.piecewise_linear else target / 2
        inner = self.inner._replace(target=solver.design.xp.select(too_wide, narrower, target))
        objective, inner, final = inner.propose(solver, objective, review)
        return objective, Guarded(inner), final


def _dwarfs_noise(solver: Any, loss: Any, review: Review) -> Array:
    """The noise is the root mean square slope over the mean curvature, as in a standard error.

    It is that of held-out rows, whose residuals are larger by 1 / (1 - degrees of freedom / rows).
    So a fit that only interpolates never looks quiet.
    """
    design, point, xp = solver.design, review.point, solver.design.xp
    freedom = solver.penalty(loss).degrees_of_freedom(point.params, point.curvature)
    used = xp.minimum(freedom / design.effective_rows, 1)
    # In a tail, a fit that overfits leaves most rows on the gentle side, and looks quieter.
    least = signal_pull(loss) ** (1 + used)
    least *= _LEAST_FOR_KINK if loss.piecewise_linear else _LEAST_FOR_HUBER
    window = loss.width * loss.window_scale
    return xp.sqrt(point.slope_square) < least * window * point.curvature * (1 - used)
