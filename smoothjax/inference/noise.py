"""The covariance of the mean gradient, between two levels of a fit or within one.

Each kind of noise first reduces a level to its `Scores`, and then multiplies two of those.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.jackknife import without_each_cluster
from smoothjax.inference.leverage import Leverage, noise_shares, repeats
from smoothjax.inference.scores import Influence, RowEffects, thinner_side

MOST_LEVERAGE = 0.995
"""With more, a row or a cluster is alone in deciding something."""
# With this many rows for each coefficient on the thinner side, their own slopes count for half.
_POOLED_ROWS = 3
# A window over more than this share of a series has too few degrees of freedom to be of use.
_LONGEST_SHARE = 1 / 4
# A first, short window sees about half of a long memory.
_MEMORY_MARGIN = 2
_BARTLETT_FREEDOM = 1.5  # degrees for each span of rows


class Scores(NamedTuple):
    values: Any
    freedom: Array
    """Degrees of freedom, as far as correlation between the rows limits them."""


@dataclass(frozen=True)
class Unequal:
    """Independent rows. If `corrected`, it is the jackknife over them (HC3), and else HC0."""

    corrected: bool

    def scores(self, design: Design, leverage: Leverage, fit: Influence, rows: RowEffects) -> Any:
        xp, slopes, pooling = design.xp, rows.slopes, 0 * fit.rounding
        if self.corrected:
            slopes = slopes / (1 - xp.minimum(rows.leverages, MOST_LEVERAGE))
        if self.corrected and fit.loss.quantile_level is not None:
            # At a true quantile all rows have slopes of one variance, which few cannot contradict.
            pooling = 1 / (1 + thinner_side(xp, fit.loss) / leverage.variances / _POOLED_ROWS)
        return Scores((slopes, pooling, fit.pull), _unlimited(design))

    def between(self, design: Design, a: Any, b: Any) -> Array:
        xp, products = design.xp, a[0] * b[0]
        (mean,) = design.data.weighted_sums(products)
        products = xp.sqrt(a[1] * b[1]) * mean + xp.sqrt((1 - a[1]) * (1 - b[1])) * products
        gram = design.gram(noise_shares(design) * products)
        return gram - xp.outer(a[2], b[2]) / design.effective_rows


@dataclass(frozen=True)
class Identical:
    """Independent rows whose noise is alike."""

    def scores(self, design: Design, leverage: Leverage, fit: Influence, rows: RowEffects) -> Any:
        return Scores(rows.slopes, _unlimited(design))

    def between(self, design: Design, a: Any, b: Any) -> Array:
        (mean,) = design.data.weighted_sums(a * b)
        return mean / (1 - design.size / design.effective_rows) * design.gram(noise_shares(design))


@dataclass(frozen=True)
class AtQuantile:
    """Independent rows, each below the fit with just the probability of its level."""

    def scores(self, design: Design, leverage: Leverage, fit: Influence, rows: RowEffects) -> Any:
        return Scores(design.xp.array(fit.loss.slopes_at(1.0), design.dtype), _unlimited(design))

    def between(self, design: Design, a: Any, b: Any) -> Array:
        factor = -design.xp.minimum(a[1], b[1]) * design.xp.maximum(a[0], b[0])
        return factor * design.gram(noise_shares(design))


@dataclass(frozen=True)
class Clustered:
    """Rows may be correlated within clusters. Unless `corrected`, it is Stata's estimate.

    A fit follows each cluster, so their sums are too small. Those of the jackknife, which leaves
    the cluster out of a Newton step, are as much too large. The correction takes the mean of the
    two, which is close to Bell and McCaffrey's CR2.
    """

    corrected: bool
    room: int
    """At least as many clusters as there are."""

    def scores(self, design: Design, leverage: Leverage, fit: Influence, rows: RowEffects) -> Any:
        xp, data = design.xp, design.data
        shares = data.total(xp.segment_sum(data.weights, data.ids, self.room))
        sums = design.moments_by(rows.slopes, data.ids, self.room) + xp.outer(shares, fit.pull)
        count = (shares > 0).sum()
        if self.corrected:
            hessian = xp.positive_inverse(fit.inverse_hessian)
            root = xp.inverse_root(hessian)
            moves = without_each_cluster(design, rows.curvatures, root, sums @ root)
            sums, factor = (sums + moves @ (root.T @ hessian)) / 2, xp.where(count > 1, 1, xp.nan)
        else:
            factor = small_sample_factor(xp, count, data.total(repeats(design).sum()), design.size)
        return Scores(xp.sqrt(factor).astype(design.dtype) * sums, (count - 1).astype(design.dtype))

    def between(self, design: Design, a: Any, b: Any) -> Array:
        return a.T @ b


@dataclass(frozen=True)
class Serial:
    """Rows that are near in order may be correlated (Newey and West)."""

    lags: int | None
    """None to choose them from the data."""

    def scores(self, design: Design, leverage: Leverage, fit: Influence, rows: RowEffects) -> Any:
        xp, length = design.xp, design.data.total(design.xp.sign(design.data.weights).sum())
        if self.lags is None:
            span, factor = self._chosen(design, _series(design, rows.slopes, fit.pull), length)
        else:
            span, factor = xp.int32(self.lags + 1), xp.ones_like(length)
        freedom = (_BARTLETT_FREEDOM * length / span).astype(design.dtype)
        return Scores((factor * rows.slopes, factor * fit.pull, span), freedom)

    def between(self, design: Design, a: Any, b: Any) -> Array:
        first = self._moving_sums(design, _series(design, *a[:2]), a[2])
        second = first if a is b else self._moving_sums(design, _series(design, *b[:2]), b[2])
        return first.T @ second

    def _chosen(self, design: Design, series: Array, length: Array) -> tuple[Array, Array]:
        """The span of a window, and a factor on the scores for what it still misses.

        A window misses a share `memory` / span of the variance, and has degrees of freedom in
        proportion to length / span. This span balances a test's errors from the two.
        """
        xp, plain = design.xp, series.T @ series
        ridge = design.eps**0.5 * plain.trace() + xp.finfo(design.dtype).tiny ** 0.5
        root = xp.inverse_root(plain + ridge * xp.identity_like(plain[0]))
        longest = xp.maximum(_LONGEST_SHARE * length, 1)
        pilot = self._moving_sums(design, series @ root, xp.minimum(xp.sqrt(length), longest))
        ratio = xp.maximum(xp.linalg.eigvalsh(pilot.T @ pilot)[-1], 1)
        memory = _MEMORY_MARGIN * (ratio - 1 / ratio) / 2  # were the slowest direction AR(1)
        # No span is shorter than the first, so that those of different levels are alike.
        span = xp.floor(xp.minimum(xp.sqrt(xp.maximum(memory, 1) * length), longest))
        return span.astype("int32"), xp.sqrt((1 + memory / span) / (1 - span / length))

    def _moving_sums(self, design: Design, series: Array, span: Array) -> Array:
        """Their products weigh each lag by Bartlett's triangle."""
        xp, length, span = design.xp, len(series), span.astype("int32")
        margin = 1 + (int(_LONGEST_SHARE * length) if self.lags is None else self.lags) // 2
        starts = xp.arange(-margin, length + margin) - span // 2
        totals = xp.pad(series, ((1, 0), (0, 0))).cumsum(axis=0)
        after, before = (xp.take_rows(totals, at.clip(0, length)) for at in (starts + span, starts))
        return (after - before) / xp.sqrt(span.astype(design.dtype))


Noise = Unequal | Identical | AtQuantile | Clustered | Serial


def _series(design: Design, slopes: Array, pull: Array) -> Array:
    """Each row's part of the mean gradient, in order, with rows of weight 0 moved to the end."""
    xp, data = design.xp, design.data
    scores = slopes[:, None] * design.rows() + pull[None]
    scores = data.gathered(xp.sqrt(data.weights * noise_shares(design))[:, None] * scores)
    if not xp.compiles:  # the host has left those out already
        return scores
    places = xp.maximum(xp.cumsum(data.gathered(data.weights) > 0) - 1, 0)
    return xp.segment_sum(scores, places, len(scores))


def _unlimited(design: Design) -> Array:
    return design.xp.full_like(design.effective_rows, design.xp.inf)[()]


def small_sample_factor(xp: Any, clusters: Array, rows: Array, size: int) -> Array:
    """Stata's and statsmodels' factor for a cluster-robust covariance. NaN for one cluster."""
    return xp.where(clusters > 1, clusters / (clusters - 1) * (rows - 1) / (rows - size), xp.nan)
