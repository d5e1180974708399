"""The exact minimiser of a piecewise linear loss, with a certificate.

A smoothed fit tells which side of the exact fit nearly every row is on. The few doubtful rows go
into a small linear program, the others are merged into two, and a last pass measures the duality
gap (Portnoy and Koenker). Only if that fails does the interior point method see all rows.

Here a loss is max(r, 0) - share * r for each unit of its jump in slope.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from smoothjax._backend import Array
from smoothjax.design.base import Design, Terms
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.solvers.interior_point import LinearProgram, Optimum
from smoothjax.status import CONVERGED, RUNNING, STALLED, first_that_holds

# About sqrt(rows * size) rows lie within the error of a smoothed fit. The two floors cover small
# samples, and the cap keeps the small program in memory.
_DOUBTFUL_FACTOR, _DOUBTFUL_FOR_EACH, _FEWEST_DOUBTFUL, _MOST_ENTRIES = 1.5, 16, 512, 2**25
# A window counts a tied row as about half. After a failure, the room grows by this factor.
_TIED_MARGIN, _GROWTH = 2.5, 3
# This many random directions estimate a row's leverage to within a factor of two.
_PROBES = 7
# Residuals are clipped to this many scales when merged, so that an outlier costs no digits.
_FAR = 1e3
# Duals start this far inside their bounds; those of the two merged rows, nearly on them.
_INSIDE, _MERGED_INSIDE = 0.01, 1e-4
# The program is solved to this share of the gap allowed. From afar, its loss may be far too high.
_MARGIN, _MARGIN_FROM_AFAR = 1e-2, 1e-3
# The gap is itself a sum of rounded residuals.
_ROUNDINGS = 8


class ExactSolution(NamedTuple):
    params: Array
    gap: Array
    """How far the mean loss can be above its minimum."""
    steps: Array
    status: Array
    """`RUNNING` for as long as no way has been certified."""


def doubtful_count(design: Design) -> int | None:
    """How many rows the small program holds, or None if it would save nothing."""
    rows, size = design.data.length, design.size
    count = int(_DOUBTFUL_FACTOR * math.sqrt(rows * size))
    count = max(count, _DOUBTFUL_FOR_EACH * size, _FEWEST_DOUBTFUL)
    return count if _saves_work(design, count) else None


def _saves_work(design: Design, count: int) -> bool:
    return 2 * count < design.data.length and count * design.size <= _MOST_ENTRIES


def _unsolved(xp: Any, params: Array, status: Array) -> ExactSolution:
    return ExactSolution(params, xp.zeros_like(params[0]), xp.int32(0), status)


class ExactProblem(NamedTuple):
    prepared: PreparedData
    loss: BaseLoss
    tol: Array
    """The duality gap, relative to the mean loss."""

    def solve(self, params: Array, status: Array, tied_share: Any = 0) -> ExactSolution:
        """From `params` near the minimiser; or from any, if there is no `doubtful_count`.

        About `tied_share` of the rows lie on the fit. They are all doubtful, so the host makes room
        for them, and for more after each failure. JAX's shapes are fixed beforehand.
        """
        design, xp = self.prepared.design, self.prepared.design.xp
        found, counts = _unsolved(xp, params, status), [doubtful_count(design)]
        if not xp.compiles and counts[0]:
            first = counts[0] + int(_TIED_MARGIN * np.nan_to_num(tied_share) * design.data.length)
            counts = [first, _GROWTH * first, _GROWTH**2 * first]
        for count in counts:
            if count and _saves_work(design, count):
                attempt = functools.partial(self._on_doubtful, found, count)
                found = xp.when(found.status == RUNNING, attempt, found, cheap=True)
        if counts == [None]:
            return self._on_all_rows(found)
        return xp.when(found.status == RUNNING, lambda: self._on_all_rows(found), found)

    def on_all_rows(self, params: Array, status: Array) -> ExactSolution:
        """Slower for many rows than `solve`, but a third of the program."""
        return self._on_all_rows(_unsolved(self.prepared.design.xp, params, status))

    def _on_doubtful(self, start: ExactSolution, count: int) -> ExactSolution:
        design, xp, scale = self.prepared.design, self.prepared.design.xp, self.prepared.scale

        def sides(residuals: Array) -> list[Array]:
            above = (residuals >= 0).astype(design.dtype)
            return [above, 1 - above]

        def tamed(residuals: Array) -> list[Array]:
            r = xp.clip(residuals, -_FAR * scale, _FAR * scale)
            return [side * r for side in sides(residuals)]

        def merge(fitted: Array, y: Array) -> Terms:
            r = y - fitted
            shares = [self._share_at(y)] if self.loss.takes_labels else []
            return Terms([*tamed(r), self._bulk_loss(r, y)], [*sides(r), *shares], [r])

        (*sums, loss), (*moments,), (residuals,) = design.sweep(start.params, merge)
        target = moments.pop() if self.loss.takes_labels else self._share_at(scale) * sum(moments)
        # A row of high leverage, such as one of a rare category, changes sides more easily.
        doubt = design.data.masked(
            (1 + design.leverages(self._probes())) / ((residuals / scale) ** 2 + design.eps**2)
        )
        Z, weights, held = design.top(doubt, count, residuals)
        merged = xp.stack(moments) - (weights[None] * xp.stack(sides(held))) @ Z
        merged_residuals = xp.stack(sums) - xp.stack(tamed(held)) @ weights
        small = design.replace(data=design.data._replace(shards=None)).storing(
            xp.concatenate([Z, merged]),
            xp.concatenate([held, merged_residuals]),
            xp.concatenate([weights, xp.ones_like(merged_residuals)]),
        )
        share = np.r_[np.full(count, 0.5), 1 - _MERGED_INSIDE, _MERGED_INSIDE].astype(design.dtype)
        typical = (weights @ xp.minimum(abs(held), scale) + self.prepared.resolution) / count
        program = LinearProgram(small, target, _MARGIN * self._allowed(loss), scale)
        found = program.solve(xp.zeros_like(start.params), share, typical, start.status)

        def misjudged(before: Array, change: Array) -> Array:
            return xp.maximum(xp.where(before < 0, before - change, change - before), 0)

        # The merged rows give a lower bound, which is short by just what changed sides in them.
        terms = design.sweep(found.params, lambda dz, _, r: Terms([misjudged(r, dz)]), residuals)
        short = terms.means[0] - weights @ misjudged(held, Z @ found.params)
        found = found._replace(
            params=start.params + found.params, gap=found.gap + xp.maximum(short, 0)
        )
        return self._judged(start, found, loss, otherwise=RUNNING)

    def _on_all_rows(self, start: ExactSolution) -> ExactSolution:
        design, xp, data = self.prepared.design, self.prepared.design.xp, self.prepared.design.data
        residuals, share = data.y - design.apply(start.params), self._share
        spread, loss = data.weighted_sums(
            xp.minimum(abs(residuals), self.prepared.scale), self._bulk_loss(residuals, data.y)
        )
        tol = _MARGIN * self._allowed(_MARGIN_FROM_AFAR * loss)
        inside = xp.where(data.weights > 0, xp.clip(share, _INSIDE, 1 - _INSIDE), 0.5)
        typical = (spread + self.prepared.resolution) / data.length
        program = LinearProgram(design, design.moment(share), tol, self.prepared.scale)
        found = program.solve(start.params, inside, typical, start.status)
        return self._judged(start, found, loss, otherwise=STALLED)

    def _judged(
        self, start: ExactSolution, found: Optimum, loss: Array, otherwise: int
    ) -> ExactSolution:
        """Converged if the duals are feasible and the gap is small, and else `otherwise`."""
        xp, eps = self.prepared.design.xp, self.prepared.design.eps
        allowed = self._allowed(loss) + _ROUNDINGS * eps * xp.sqrt(found.params @ found.params)
        certified = (found.imbalance <= eps**0.55) & (found.gap <= allowed)
        status = first_that_holds(
            xp, (start.status != RUNNING, start.status), (certified, CONVERGED), otherwise=otherwise
        )
        params = xp.select(status == RUNNING, start.params, found.params)
        return ExactSolution(params, self._jump * found.gap, start.steps + found.steps, status)

    @property
    def _jump(self) -> Array:
        low, high = self.loss.slopes_at(1.0)
        return high - low

    @property
    def _share(self) -> Array:
        return self._share_at(self.prepared.design.data.y)

    def _share_at(self, y: Array) -> Array:
        return self.prepared.design.xp.zeros_like(y) - self.loss.slopes_at(y)[0] / self._jump

    def _bulk_loss(self, residuals: Array, y: Array) -> Array:
        """The loss, with outliers pulled in so that they cannot loosen a relative tolerance."""
        xp, scale = self.prepared.design.xp, self.prepared.scale
        r = xp.clip(residuals, -scale, scale)
        return xp.maximum(r, 0) - self._share_at(y) * r

    def _allowed(self, loss: Array) -> Array:
        return self.tol * loss + _ROUNDINGS * self.prepared.resolution

    def _probes(self) -> Array:
        """A few directions, along which a row's squared length estimates its relative leverage."""
        size, count = self.prepared.design.size, min(self.prepared.design.size, _PROBES)
        directions = np.linalg.qr(np.sin(np.arange(1, size * count + 1) ** 2.0).reshape(size, -1))[
            0
        ]
        return self.prepared.design.xp.asarray(
            directions / math.sqrt(count), self.prepared.design.dtype
        )
