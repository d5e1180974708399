"""The exact minimiser of a piecewise linear loss, reached through smoothing.

A smoothed fit tells which side of the exact fit nearly every row is on. The few doubtful rows go
into a small linear program, the others are merged into two, and a last pass measures the duality
gap. Only if that fails, as it does when more rows are tied than the small program holds, does the
interior point method see all rows.

Here a loss is max(r, 0) - share * r for each unit of its jump in slope.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax.solvers.data import Rows
from smoothjax.solvers.design import Design
from smoothjax.solvers.interior import Program, Solution
from smoothjax.solvers.kept import Kept, kept_if_tiny
from smoothjax.solvers.matrices import product
from smoothjax.solvers.status import DOUBTFUL, RUNNING, Status, first_that_holds


class Result(NamedTuple):
    params: Array
    gap: Array
    """How far the mean loss can be above its minimum."""
    steps: Array
    status: Array


def doubtful_count(design: Design) -> int | None:
    """How many rows the small program holds, or None if it would save nothing."""
    rows = design.data.length
    count = max(int(1.5 * math.sqrt(rows * design.size)), 16 * design.size, 512)
    return count if 2 * count < rows and count * design.size <= 2**25 else None


class Problem(NamedTuple):
    design: Design
    loss: Any
    scale: Array
    resolution: Array
    tol: Array
    """The duality gap, relative to the mean loss."""

    def on_all_rows(self, params: Array, status: Array) -> Result:
        design = kept_if_tiny(self.design)
        coef = design.basis @ params

        def block(rows: Rows) -> Any:
            share, residuals = self._share(rows), rows.y - product(rows.X, coef)
            spread = rows.weights @ jnp.minimum(abs(residuals), self.scale)
            sums = product(rows.weights * share, rows.X), self._bulk_loss(rows, residuals), spread
            return sums, jnp.where(rows.weights > 0, share - 0.5, 0)

        (target, loss, spread), share = design.sweep(block)
        # From afar, the loss here may be far above its minimum.
        program = Program(design, target @ design.basis, self._allowed(loss / 1000) / 100)
        typical = (spread + self.resolution) / design.data.length
        found = program.solve(params, jnp.clip(share + 0.5, 0.01, 0.99), typical, status)
        solved = self._certified(found, found.params, found.gap, loss)
        status = first_that_holds(
            (status != RUNNING, status), (solved, Status.CONVERGED), otherwise=Status.STALLED
        )
        return Result(found.params, self._jump * found.gap, found.steps, status)

    def on_doubtful_rows(self, params: Array, count: int, status: Array) -> Result:
        """From `params` within a fraction of a standard error of the minimiser."""
        design, coef, probes = self.design, self.design.basis @ params, self._probes()

        def merge(rows: Rows, residuals: Array) -> Any:
            """The sums of x and of r over the rows on either side, and of x times its share."""
            above = jnp.where(residuals < 0, 0, rows.weights)
            factors = jnp.stack([above, rows.weights - above, rows.weights * self._share(rows)])
            return product(factors, rows.X), product(factors, residuals)

        def sort(rows: Rows) -> Any:
            values = product(rows.X, jnp.column_stack([coef, probes]))
            residuals = rows.y - values[:, 0]
            # A row of high leverage, such as one of a rare category, changes sides more easily.
            leverage = jnp.sqrt(1 + sum(column**2 for column in values.T[1:]))
            doubt = leverage / (abs(residuals) / self.scale + 1e-20)
            sums = merge(rows, jnp.clip(residuals, -far, far)), self._bulk_loss(rows, residuals)
            return sums, jnp.where(rows.weights > 0, doubt, 0).astype(jnp.float32)

        far = 1e3 * self.scale
        (everything, loss), doubt = design.sweep(sort)
        rows = design.centred(design.data.top(doubt, count))
        residuals = rows.y - product(rows.X, coef)
        held = merge(rows, jnp.clip(residuals, -far, far))
        merged, merged_residuals = jax.tree.map(lambda a, b: (a - b)[:2], everything, held)
        small = Kept.of(
            jnp.vstack([design.rotated(rows.X), merged @ design.basis]),
            jnp.append(residuals, merged_residuals),
            jnp.append(rows.weights, jnp.ones_like(merged_residuals)),
            count,
        )
        program = Program(small, everything[0][2] @ design.basis, self._allowed(loss) / 100)
        typical = (rows.weights @ jnp.minimum(abs(residuals), self.scale) + self.resolution) / count
        share = np.r_[np.full(count, 0.5), 0.9999, 0.0001]
        found = program.solve(jnp.zeros_like(params), share, typical, status)
        change = design.basis @ found.params

        def misjudged(rows: Rows) -> Array:
            before = rows.y - product(rows.X, coef)
            after = before - product(rows.X, change)
            return rows.weights @ jnp.maximum(jnp.where(before < 0, after, -after), 0)

        # The merged rows give a lower bound, which is short by just what changed sides in them.
        gap = found.gap + jnp.maximum(design.sum(misjudged) - misjudged(rows), 0)
        solved = self._certified(found, params, gap, loss)
        status = first_that_holds(
            (status != RUNNING, status), (solved, Status.CONVERGED), otherwise=DOUBTFUL
        )
        return Result(
            jnp.where(solved, params + found.params, params), self._jump * gap, found.steps, status
        )

    @property
    def _jump(self) -> Array:
        low, high = self.loss.slopes_at(jnp.ones_like(self.scale))
        return high - low

    def _share(self, rows: Rows) -> Array:
        return -self.loss.slopes_at(rows.y)[0] / self._jump

    def _bulk_loss(self, rows: Rows, residuals: Array) -> Array:
        """The loss, with outliers pulled in so that they cannot loosen a relative tolerance."""
        r = jnp.clip(residuals, -self.scale, self.scale)
        return rows.weights @ (jnp.maximum(r, 0) - self._share(rows) * r)

    def _allowed(self, loss: Array) -> Array:
        return self.tol * loss + 8 * self.resolution

    def _certified(self, found: Solution, params: Array, gap: Array, loss: Array) -> Array:
        eps = jnp.finfo(gap.dtype).eps
        allowed = self._allowed(loss) + 8 * eps * jnp.linalg.norm(params)
        return (found.imbalance <= eps**0.55) & (gap <= allowed)

    def _probes(self) -> Array:
        """A few directions, along which a row's squared length estimates its relative leverage."""
        basis, count = self.design.basis, min(self.design.size, 7)
        directions = np.linalg.qr(np.random.default_rng(0).normal(size=(len(basis), count)))[0]
        return basis @ (directions / math.sqrt(count)).astype(basis.dtype)
