"""How much each row counts in a least squares fit, which the design alone decides."""

from typing import NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.design.orthonormal import Orthonormal

_EXCEPTIONAL = 3  # times the mean leverage, the usual rule of thumb


def noise_shares(design: Design) -> Array:
    """A row's squared slope, times this and its weight, adds to the variance of the gradient."""
    return design.xp.where(design.data.counted, 1 / design.total_weight, design.data.weights)


def repeats(design: Design) -> Array:
    """How many observations each row stands for."""
    xp, data = design.xp, design.data
    return xp.where(data.counted, data.weights * design.total_weight, xp.sign(data.weights))


class Leverage(NamedTuple):
    lengths: Array
    """The squared length of each row, where the columns are orthonormal."""
    hat: Array
    """The diagonal of the hat matrix, for one observation of each row."""
    excess: Array
    """The share of its length by which a row is exceptional; for most rows, 0."""
    inverse_gram: Array
    variances: Array
    """Of each fitted value, for noise of variance 1. Without weights it equals `hat`."""
    noise: Array
    """The covariance of the mean of z times such noise."""

    @classmethod
    def of(cls, design: Design) -> "Leverage":
        xp, shares = design.xp, noise_shares(design)
        identity = root = xp.eye(design.size, dtype=design.dtype)
        gram = identity
        if not isinstance(design, Orthonormal):  # a ridge's columns may even be collinear
            gram = _regular(design, design.gram(xp.ones_like(shares)))
            root = xp.inverse_root(gram)
        lengths = xp.maximum(design.leverages(root), design.eps)

        def of_unequal_weights() -> tuple[Array, Array]:
            noise = _regular(design, design.gram(shares))
            spread = root @ root.T @ noise @ xp.inverse_root(noise)
            return xp.maximum(design.leverages(spread), design.eps * equal[0]), noise

        equal = lengths / design.effective_rows, gram / design.effective_rows
        unequal = design.data.largest(shares.max()) * design.effective_rows > 1 + design.eps**0.5
        excess = xp.maximum(1 - _EXCEPTIONAL * design.size / lengths, 0)
        return cls(
            lengths,
            shares * lengths,
            excess,
            root @ root.T,
            *xp.when(unequal, of_unequal_weights, equal),
        )


def _regular(design: Design, gram: Array) -> Array:
    return gram + design.eps**0.75 * gram.trace() * design.xp.identity_like(gram[0])
