"""How many rows and clusters carry each coefficient, and the degrees of freedom that follow.

A row that has a share s of a coefficient's variance counts as in Satterthwaite's formula: there are
1 / sum s^2 of them. Shares are those of least squares (Bell and McCaffrey), with equal noise in
all rows but those at an exceptional x.
"""

from typing import Any, NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.data.sparse import is_sparse
from smoothjax.design.base import Design
from smoothjax.inference.goodness import fitted_variance
from smoothjax.inference.jackknife import without_each_cluster
from smoothjax.inference.leverage import Leverage, noise_shares
from smoothjax.inference.noise import MOST_LEVERAGE

# With this many rows on the thinner side, a lower bound on their number is as good as a count.
_PLENTY = 100
# A residual cannot show the noise that a row or cluster is alone in deciding. If that is more than
# this share of the variance, there is no standard error.
_UNSEEN_SHARE = 1e-3
# Nor is there if two rows decide it: about so many, with about this leverage, carry this share.
_PAIR, _PAIR_LEVERAGE, _PAIR_SHARE = 2.2, 0.45, 0.9
# Noise often grows with x, and the few rows far out cannot show whether it does. So such a row
# is given more variance, by this times the cube of its leverage.
_EXCEPTIONAL_NOISE = 20
# Measured: the noise in a density costs as much as this, over the rows on the thinner side, adds to
# 1 over the degrees of freedom.
_DENSITY_NOISE = 0.13


class Carriers(NamedTuple):
    """Matrices are quadratic forms in the weights of a combination of the params."""

    rows: Array
    """For each param. It is NaN where one or two rows, or one cluster, decide it."""
    clusters: Array | None
    variance: Array
    leverage: Array
    """Over `variance`, the mean leverage of the rows behind it: at least 1 over their number."""
    unseen: Array
    """The part of `variance` that no residual shows."""

    @classmethod
    def of(cls, design: Design, leverage: Leverage, side: Array, room: int) -> "Carriers":
        """At least a share `side` of the rows is on each side of the fit. Clusters need `room`."""
        xp, shares, zeros = design.xp, noise_shares(design), 0 * leverage.noise
        effects = design.changes(xp.identity_like(zeros[0]))
        units = xp.sqrt((effects @ leverage.noise * effects).sum(axis=1, keepdims=True))
        directions = effects / units

        def along(gram: Array) -> Array:
            return (directions @ gram * directions).sum(axis=1)

        def of_rows_above(hat: float) -> Array:
            chosen = leverage.hat > hat
            any_chosen = design.data.total(chosen.sum()) > 0
            return xp.when(any_chosen, lambda: design.gram(shares * chosen), zeros)

        levered, unseen = design.gram(shares * leverage.variances), of_rows_above(MOST_LEVERAGE)
        rows, clusters = 1 / along(levered), None
        if room:
            rows, clusters = _counts(design, leverage, directions, room)
            unseen = unseen + _of_single_clusters(design, leverage, room)
        else:
            few = rows.min() * side < _PLENTY
            rows = xp.when(few, lambda: _counts(design, leverage, directions, 0)[0], rows)
        pair = (rows < _PAIR) & (along(of_rows_above(_PAIR_LEVERAGE)) > _PAIR_SHARE)
        rows = xp.where(pair | (along(unseen) > _UNSEEN_SHARE), xp.nan, rows)
        forms = (effects @ gram @ effects.T for gram in (leverage.noise, levered, unseen))
        return cls(rows, clusters, *forms)

    def combined(self, X: Any) -> "Carriers":
        """With the `rows` and `clusters` of each fitted value at X, on the host."""
        variance, levered, unseen = (
            fitted_variance(X, form) for form in (self.variance, self.leverage, self.unseen)
        )
        with np.errstate(invalid="ignore"):  # a row of zeros has no variance
            rows = np.fmax(variance / levered, _fewest(X, self.rows))
        rows = np.where(unseen > _UNSEEN_SHARE * variance, np.nan, rows)
        clusters = None if self.clusters is None else _fewest(X, self.clusters)
        return self._replace(rows=rows, clusters=clusters)


class Freedom(NamedTuple):
    """All that the degrees of freedom of Student's t depend on."""

    carriers: Carriers | None
    most: Array
    """For each level."""
    side: Array | None
    """For each level, the share of rows that estimate a density; None if the carriers limit
    nothing."""

    def degrees(self, xp: Any, X: Any = None) -> Array:
        """For each level and param, or fitted value at X. NaN where there is no standard error."""
        most = self.most[..., None]
        if self.carriers is None:
            return most
        rows, clusters, *_ = self.carriers if X is None else self.carriers.combined(X)
        rows = rows.reshape((1,) * self.most.ndim + (-1,))
        if self.side is None:
            return xp.where(xp.isnan(rows), xp.nan, most)
        count = rows if clusters is None else xp.minimum(rows, clusters.reshape(rows.shape))
        # One degree goes to the fit itself, though less of it where so few carry nearly all.
        inverse = 1 / (count - 1 + 1 / count) + _DENSITY_NOISE / (rows * self.side[..., None])
        return xp.minimum(xp.maximum(1 / inverse, 1), most)


def _counts(
    design: Design, leverage: Leverage, directions: Array, room: int
) -> tuple[Array, Array | None]:
    """Of the rows and of the clusters. Rows at an exceptional x are taken to be noisier."""
    xp, coefs, data = design.xp, design.stored_coef(directions.T), design.data
    noise = 1 + _EXCEPTIONAL_NOISE * leverage.excess * leverage.hat**3

    def block(X: Any, weights: Array, shares: Array, noise: Array, ids: Array) -> Any:
        squares, variances = X.apply(coefs), weights * shares * noise
        squares *= squares
        if room:
            parts = xp.segment_sum(variances[:, None] * squares, ids, room)
        else:
            parts = xp.matmul(variances, squares)[None]
        squares *= squares
        return (parts, xp.matmul(variances * shares**2 * noise, squares)), ()

    (parts, fourths), _ = data.sweep(block, data.weights, noise_shares(design), noise, data.ids)
    square = parts.sum(axis=0) ** 2
    return square / fourths, square / (parts**2).sum(axis=0) if room else None


def _of_single_clusters(design: Design, leverage: Leverage, room: int) -> Array:
    """The variance along the directions that one cluster alone decides, as its own dummy does."""
    xp, data, ones = design.xp, design.data, design.xp.ones_like(leverage.hat)

    def by_inverse_iteration() -> Array:
        """Solving without a cluster magnifies such a direction in any probe."""
        probe = np.sin(np.arange(1, design.size + 1) ** 2.0).astype(design.dtype)
        root = xp.inverse_root(design.gram(ones))
        once = without_each_cluster(design, ones, root, xp.tile(probe, (room, 1)))
        twice = without_each_cluster(design, ones, root, once)
        before, after = (xp.linalg.norm(x, axis=1, keepdims=True) for x in (once, twice))
        directions = (after * (1 - MOST_LEVERAGE) > before) * twice / after @ root.T
        return directions.T @ directions / design.effective_rows

    totals = data.total(xp.segment_sum(data.weights * leverage.lengths, data.ids, room))
    return xp.when(totals.max() > MOST_LEVERAGE, by_inverse_iteration, 0 * leverage.noise)


def _fewest(X: Any, counts: Array) -> Array:
    """For each row of X, the least of the counts of the params that it involves."""
    first, inverses = len(counts) - X.shape[1], 1 / np.nan_to_num(counts, nan=1)
    involved = (X != 0) * inverses[first:]
    most = involved.max(axis=1).toarray().ravel() if is_sparse(X) else involved.max(1, initial=0)
    return 1 / np.maximum(most, inverses[0] if first else inverses.min())
