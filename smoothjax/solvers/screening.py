"""Newton's last steps on a large host problem, taken on the few rows that are still in play.

Once a step is about as short as the width, the rows far from the kink stay on their sides, and add
up to a straight line. The steps that follow visit only the others, and a last pass over all rows
checks the result. If that was wrong, the fit simply goes on with all rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from smoothjax.design.base import Design
from smoothjax.solvers.continuation import Continuation
from smoothjax.solvers.newton import Newton
from smoothjax.status import CONVERGED, RUNNING, is_running

# With fewer entries in X, the passes saved cost less than the one that checks.
_LARGE = 2**21
# The way that is left after a step is at most this share of it.
_LEFT = 1 / 4
# In widths: the rows that are kept, and beyond where a loss is straight enough to steer by. The
# difference is a margin for the fit to move in, where some rows move twice as far as most.
_KEPT, _CURVED, _LEVERAGE = 5, 3, 2
# Screening starts once it would keep at most this share of the rows for each step so far, up to
# three. The first steps narrow the width, so waiting for them makes the copy smaller.
_FEW, _PATIENCE = 0.09, 3
# A fit that needs more screens than this is crawling through ties, and gains nothing.
_MOST_SCREENS = 3


def is_worth_screening(design: Design) -> bool:
    return not design.xp.compiles and design.data.length * design.size >= _LARGE


def run_screened(
    path: Continuation, newton: Newton, until: Callable[..., Any], checks: bool
) -> Continuation:
    """As `path.run`, for one fit. A caller that has its own check may do without the last pass."""

    def is_near(path: Continuation) -> Any:
        iterate, (left, right) = path.iterate, path.objective.loss.slopes_at(1.0)
        share = 2 * _reach(path) * iterate.point.curvature / (right - left)
        # An empty window also has little curvature, but its steps go anywhere.
        few = share < _FEW * min(iterate.steps, _PATIENCE)
        return until(path) | (few & newton.is_unhindered(iterate))

    for _ in range(_MOST_SCREENS):
        path = path.run(newton, "steps", is_near)
        if is_running(path) and not until(path):
            path = _on_screened_rows(path, newton, until, checks)
    return path.run(newton, "steps", until)


def _on_screened_rows(path: Continuation, newton: Newton, until: Any, checks: bool) -> Continuation:
    """Run until the fit leaves the screen's margin, or until it converges and has been checked."""
    anchor, reach = _next_params(path), _reach(path)
    if (screened := path.objective.screened(newton.design, anchor, reach)) is None:
        return path

    def has_strayed(path: Continuation) -> Any:
        distance = np.linalg.norm(_next_params(path) - anchor)
        return _LEVERAGE * distance + _CURVED * _width(path) > reach

    objective, design = screened
    objective, rule, iterate = inner = path._replace(objective=objective).run(
        newton._replace(design=design), None, lambda path: until(path) | has_strayed(path)
    )
    if not checks and iterate.status == CONVERGED:
        return inner
    # Values from different rows cannot be compared, and a long step must not go unjudged.
    move = iterate.move * (iterate.status == CONVERGED)
    iterate = iterate._replace(move=move, restarted=np.True_, status=np.int32(RUNNING))
    path = Continuation(objective._replace(straight=None), rule, iterate)
    if has_strayed(inner):
        return path
    return path.run(
        newton, None, lambda later: until(later) | (later.iterate.steps > iterate.steps)
    )


def _reach(path: Continuation) -> Any:
    return _KEPT * _width(path) + _LEVERAGE * _LEFT * np.linalg.norm(path.iterate.move)


def _next_params(path: Continuation) -> Any:
    return path.iterate.point.params + path.iterate.move


def _width(path: Continuation) -> Any:
    return path.objective.loss.width * path.objective.loss.reach
