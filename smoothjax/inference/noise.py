"""The covariance of the mean gradient, between two levels of a fit or within one."""

from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.density import noise_shares
from smoothjax.inference.scores import Influence


class Noise(NamedTuple):
    """Which rows may be correlated, and whether their noise is alike. It is static."""

    kind: str
    lags: int = 0
    clusters: int = 0
    """At least as many as there are."""

    def between(self, design: Design, a: Influence, b: Influence) -> Array:
        xp = design.xp
        if self.clusters or self.kind == "hac":
            factor = self._cluster_sums if self.clusters else self._window_sums
            first = factor(design, a)
            return first.T @ (first if a is b else factor(design, b))
        if self.kind in ("nid", "ker"):
            (a_left, a_right), (b_left, b_right) = (
                fit.loss.slopes_at(design.data.y) for fit in (a, b)
            )
            factor = -xp.minimum(a_right, b_right) * xp.maximum(a_left, b_left)
            return factor * design.gram(noise_shares(design))
        slopes = a.slopes(design)
        products = slopes * (slopes if a is b else b.slopes(design))
        if self.kind == "iid":
            (mean,) = design.data.weighted_sums(products)
            return (
                mean / (1 - design.size / design.effective_rows) * design.gram(noise_shares(design))
            )
        gram = design.gram(noise_shares(design) * products)
        return gram - xp.outer(a.pull, b.pull) / design.effective_rows

    def _cluster_sums(self, design: Design, fit: Influence) -> Array:
        xp, data = design.xp, design.data
        repeats = xp.where(data.counted, data.weights * design.total_weight, xp.sign(data.weights))
        rows, shares = data.total(
            (repeats.sum(), xp.segment_sum(data.weights, data.ids, self.clusters))
        )
        sums = design.moments_by(fit.slopes(design), data.ids, self.clusters)
        factor = small_sample_factor(xp, (shares > 0).sum(), rows, design.size)
        return xp.sqrt(factor).astype(design.dtype) * (sums + xp.outer(shares, fit.pull))

    def _window_sums(self, design: Design, fit: Influence) -> Array:
        """Products of moving sums weigh each lag by Bartlett's triangle."""
        xp, data, span = design.xp, design.data, self.lags + 1
        scores = fit.slopes(design)[:, None] * design.rows() + fit.pull[None]
        scores = data.gathered(xp.sqrt(data.weights * noise_shares(design))[:, None] * scores)
        if xp.compiles:  # the host has left out the rows of weight 0 already
            places = xp.maximum(xp.cumsum(data.gathered(data.weights) > 0) - 1, 0)
            scores = xp.segment_sum(scores, places, len(scores))
        totals = xp.pad(scores, ((span, self.lags), (0, 0))).cumsum(axis=0)
        return (totals[span:] - totals[:-span]) / span**0.5


def small_sample_factor(xp: Any, clusters: Array, rows: Array, size: int) -> Array:
    """Stata's and statsmodels' factor for a cluster-robust covariance. NaN for one cluster."""
    return xp.where(clusters > 1, clusters / (clusters - 1) * (rows - 1) / (rows - size), xp.nan)
