"""A fit through a heap of tied values gives their value, and not one a hair below it."""

from smoothjax._backend import Array
from smoothjax.design.base import Design

# A number is round if it lies on a grid this much coarser than its error; few others come so near.
_COARSE = 1024
# Rounding several coefficients may move the fitted values by this many errors, and no more.
_MOST_MOVE = 4


def rounded(design: Design, params: Array, error: Array) -> Array:
    """The coefficients, where those within `error` of 0 or of a round number become just that."""
    xp, coef = design.xp, design.coefficients(params)
    reach = abs(design.changes(xp.eye(design.size, dtype=design.dtype))).sum(axis=1)
    slack = error * reach + 2 * design.eps * abs(coef)
    grid = xp.ldexp(xp.ones_like(coef), xp.frexp(_COARSE * slack)[1])
    nearest = xp.round(coef / grid) * grid + 0.0  # adding 0 turns -0 into 0
    nearest = xp.where(abs(nearest - coef) <= slack, nearest, coef)
    return xp.select(
        abs(design.params(nearest) - params).max() <= _MOST_MOVE * error, nearest, coef
    )
