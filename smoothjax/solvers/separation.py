"""Whether two classes separate, completely or in part, so that a logistic loss has no minimum.

They do if some direction lowers no row's margin, which is its label times its fitted value (Albert
and Anderson). Such directions form a cone. A fit runs off along one of them, so its projection on
the cone is one too; and if there is none, that projection is 0.
"""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.solvers.objective import Objective

# If classes separate, a Newton step from anywhere raises some margin by 1 or more.
_SHORT_STEP = 0.5
# A fit leaves the rows that separate far beyond this margin, so the others start as the active set.
_UNDECIDED = 2
# From there the active set settles in a few rounds, unless rounding keeps it changing.
_MAX_ROUNDS = 30
# A ridge of a few roundings lets the held margins fall a little, and refinement takes that out.
_RIDGE, _REFINEMENTS = 4, 3
# A margin may fall by this power of the rounding unit: 2e-12 of a typical rise, or 6e-6 in float32.
_ROUNDING_POWER = 0.75


class _Search(NamedTuple):
    active: Array
    """The rows whose margins are held at 0."""
    found: Array
    going: Array
    rounds: Array


def is_separated(design: Design, objective: Objective, params: Array, wanted: Array) -> Array:
    """False unless `wanted`. It costs one Hessian if `params` are near a minimum."""
    xp = design.xp

    def search() -> Array:
        doubtful = wanted & ~_is_near_minimum(design, objective, params)
        return xp.when(doubtful, lambda: _has_direction(design, params, doubtful), doubtful)

    return xp.when(wanted, search, wanted, cheap=True)


def _is_near_minimum(design: Design, objective: Objective, params: Array) -> Array:
    point, curved = objective.at(design, params)
    inverse = design.xp.positive_inverse(curved.design.gram(curved.values))
    rises = _margins(design, -inverse @ point.gradient)
    resolved = inverse.trace() < design.size * design.eps**-0.5
    return resolved & (design.data.largest(rises.max()) < _SHORT_STEP)


def _has_direction(design: Design, params: Array, wanted: Array) -> Array:
    """The projection, by an active set method in which a falling margin is heavily penalised."""
    xp, data = design.xp, design.data

    def step(old: _Search) -> _Search:
        held = old.active.astype(design.dtype)
        gram = design.gram(held)
        ridge = _RIDGE * design.eps * xp.maximum(gram.trace(), 1 / design.effective_rows)
        inverse = xp.positive_inverse(gram + ridge * xp.identity_like(params))
        direction = ridge * inverse @ params
        active = _margins(design, direction) < 0
        for _ in range(_REFINEMENTS):
            direction -= inverse @ design.moment(held * design.apply(direction))
        fall = data.largest(-_margins(design, direction).min())
        found = fall < design.eps**_ROUNDING_POWER * xp.sqrt(direction @ direction)
        going = ~found & (data.total((active != old.active).sum()) > 0)
        return _Search(active, found, going, old.rounds + 1)

    margins = _margins(design, params)
    complete = wanted & (data.total(((margins <= 0) & (data.weights > 0)).sum()) == 0)
    start = _Search(margins < _UNDECIDED, complete, wanted & ~complete, xp.int32(0))
    return xp.while_loop(
        lambda state: state.going & (state.rounds < _MAX_ROUNDS), step, start
    ).found


def _margins(design: Design, params: Array) -> Array:
    return design.data.masked(design.data.y * design.apply(params))
