"""What leaving out one cluster does to a fit, for all clusters at once."""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design

# Each step is a pass over X. Clusters of little leverage need two, and the largest about ten.
_MAX_STEPS = 30
# Added to each matrix, which is singular if its cluster alone decides something. A fit's own
# tolerance leaves less gradient than this there.
_SLACK = 1e-3


class _Search(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    steps: Array


def without_each_cluster(design: Design, curvatures: Array, root: Array, targets: Array) -> Array:
    """For each cluster g, the x with (I - root' H_g root) x = targets[g].

    H_g is the part of the Hessian that comes from g, and `root` makes the whole of it I. They are
    solved by conjugate gradients, so that no H_g is ever formed.
    """
    xp, ids = design.xp, design.data.ids

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1, keepdims=True)

    def is_open(residual: Array) -> Array:
        return dot(residual, residual) > _SLACK**2 * dot(targets, targets)

    def step(old: _Search) -> _Search:
        fitted = design.apply_by(old.direction @ root.T, ids)
        own = design.moments_by(curvatures * fitted, ids, len(targets)) @ root
        image = (1 + _SLACK) * old.direction - own
        square, bend = dot(old.residual, old.residual), dot(old.direction, image)
        going = is_open(old.residual) & (bend > 0)
        length = going * square / xp.where(going, bend, 1)
        residual = going * (old.residual - length * image)
        direction = residual + dot(residual, residual) / xp.where(going, square, 1) * old.direction
        return _Search(old.solution + length * old.direction, residual, direction, old.steps + 1)

    start = _Search(xp.zeros_like(targets), targets, targets, xp.int32(0))
    return xp.while_loop(
        lambda old: is_open(old.residual).any() & (old.steps < _MAX_STEPS), step, start
    ).solution
