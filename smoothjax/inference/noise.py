"""The covariance of the mean gradient, between two levels of a fit or within one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.inference.influence import Influence, noise_weights
from smoothjax.losses.objects import Kinked
from smoothjax.solvers.data import Rows
from smoothjax.solvers.design import Design
from smoothjax.solvers.matrices import sums_by


class Noise(NamedTuple):
    """Which rows may be correlated, and whether their noise is alike. It is static."""

    kind: str
    lags: int = 0
    clusters: int = 0
    """At least as many as there are."""

    def between(self, design: Design, a: Influence, b: Influence) -> Array:
        if self.clusters or self.kind == "hac":
            factor = self._cluster_sums if self.clusters else self._window_sums
            first = factor(design, a)
            return first.T @ (first if a is b else factor(design, b))

        def block(rows: Rows) -> tuple[Array, Array]:
            products, weights = (
                a.slopes(design, rows) * b.slopes(design, rows),
                noise_weights(design, rows),
            )
            factor = weights * products if self.kind == "robust" else weights
            return factor, rows.weights @ products

        gram, mean = design.gram(block)
        if self.kind == "robust":
            return gram - jnp.outer(a.pull(design), b.pull(design)) / design.effective_rows
        if isinstance(a.loss, Kinked) and isinstance(b.loss, Kinked) and self.kind != "iid":
            (a_left, a_right), (b_left, b_right) = a.loss.slopes, b.loss.slopes
            return -jnp.minimum(a_right, b_right) * jnp.maximum(a_left, b_left) * gram
        return mean * gram / (1 - design.size / design.effective_rows)

    def _cluster_sums(self, design: Design, fit: Influence) -> Array:
        def block(rows: Rows) -> tuple[Array, ...]:
            sums = sums_by(rows.X, rows.weights * fit.slopes(design, rows), rows.ids, self.clusters)
            count = jnp.where(
                design.data.counted, rows.weights * design.total_weight, jnp.sign(rows.weights)
            )
            return sums, *(
                jax.ops.segment_sum(x, rows.ids, self.clusters) for x in (count, rows.weights)
            )

        sums, counts, shares = design.sum(block)
        factor = small_sample_factor((counts > 0).sum(), counts.sum(), design.size)
        return jnp.sqrt(factor) * (sums @ design.basis + jnp.outer(shares, fit.pull(design)))

    def _window_sums(self, design: Design, fit: Influence) -> Array:
        """Products of moving sums weigh each lag by Bartlett's triangle."""

        def block(rows: Rows) -> tuple[Array, Array]:
            scores = (
                fit.slopes(design, rows)[:, None] * design.rotated(rows.X) + fit.pull(design)[None]
            )
            return jnp.sqrt(noise_weights(design, rows))[:, None] * scores, jnp.sign(rows.weights)

        scores, used = jax.tree.map(design.data.gathered, design.map(block))
        closed_up = jax.ops.segment_sum(scores, jnp.cumsum(used > 0) - 1, len(used))
        totals = jnp.pad(closed_up, ((self.lags + 1, self.lags), (0, 0))).cumsum(axis=0)
        return (totals[self.lags + 1 :] - totals[: -self.lags - 1]) / (self.lags + 1) ** 0.5


def small_sample_factor(clusters: Array, rows: Array, size: int) -> Array:
    """Stata's and statsmodels' factor for a cluster-robust covariance. NaN for one cluster."""
    return jnp.where(clusters > 1, clusters / (clusters - 1) * (rows - 1) / (rows - size), jnp.nan)
