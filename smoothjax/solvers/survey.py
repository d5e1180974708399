"""The first look at the data: check it, orthonormalise its columns, and fit least squares."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import is_nonnegative
from smoothjax.solvers.data import Data, Rows
from smoothjax.solvers.design import Design, slack_of
from smoothjax.solvers.driver import any_in_batch, select, when
from smoothjax.solvers.matrices import Sparse, dense, entrywise, gaps, gram, inverse_root, product
from smoothjax.solvers.status import RUNNING, Status, first_that_holds


class Survey(NamedTuple):
    """A design, and what was learnt of the data while building it."""

    design: Design
    status: Array
    redundant: Array
    """For each coefficient, whether earlier columns explain its column to within rounding."""
    guess: Array
    """The least squares params, with gross outliers in y pulled in."""
    scale: Array
    """The root mean square of the residuals of that fit; never 0."""
    resolution: Array
    """The rounding error to expect in a fitted value."""

    @property
    def slack(self) -> Array:
        return slack_of(self.resolution)

    def on(self, data: Any) -> "Survey":
        """The same survey, with other data in its design."""
        return self._replace(design=self.design.on(data))


def first_look(data: Data, intercept: bool, shift_y: bool) -> tuple[Design, Array, Any]:
    """A centred design with no basis, the number of rows, and a function that pulls outliers in.

    The number is NaN if a weight is invalid.
    """
    rows, total, y_sum, sums, unstored = data.sum(_first_moments)
    middle, spread = _bulk(data, y_sum / total)
    design = Design(
        data,
        total,
        effective_rows=effective_rows(data, total),
        center=jnp.where(unstored > 0, 0, sums / total) if intercept else jnp.zeros_like(sums),
        offset=middle if intercept and shift_y else jnp.zeros_like(middle),
        basis=None,
        fragile=jnp.array(False),
        intercept=intercept,
    )
    middle -= design.offset
    return design, rows, lambda y: jnp.clip(y, middle - _BULK * spread, middle + _BULK * spread)


def effective_rows(data: Data, total: Array) -> Array:
    """`total` is the sum of the weights. Their own squares could overflow."""
    if data.weights is None:
        return total
    squares = data.sum(lambda rows: ((rows.weights / total) ** 2).sum())
    return jnp.maximum(data.counted * total, 1 / squares)  # counts below 1 are no counts


def unit_of(y_square: Array, design: Design) -> Array:
    """The size of y; never 0."""
    limits = jnp.finfo(y_square.dtype)
    unit = jnp.where(y_square > 0, jnp.sqrt(y_square), limits.eps * abs(design.offset))
    return jnp.maximum(unit, limits.tiny**0.25)


def survey(data: Data, intercept: bool, shift_y: bool) -> Survey:
    """Check the data, and find a basis and a starting point, in two passes over X."""
    design, rows, tame = first_look(data, intercept, shift_y)
    dtype, eps, size = data.y.dtype, jnp.finfo(data.y.dtype).eps, design.size
    found = _orthonormalise(design, tame)
    shift, basis = _shift(dtype, size), found.basis
    fragile = (_diagonal(basis) * found.lengths).max() ** -2 < 1000 * shift
    design = dataclasses.replace(design, basis=basis, fragile=fragile)
    # A column is also lost if the rounding of the caller's own numbers could account for it.
    rounding = eps * (found.lengths + jnp.pad(abs(design.center), (int(intercept), 0)))
    redundant = ~((found.pivots > 2 * shift) & (rounding @ abs(basis) < 0.02))
    status = first_that_holds(
        (~(rows > 0), Status.BAD_WEIGHTS),
        (~jnp.isfinite(found.lengths.sum() + found.y_square), Status.NOT_FINITE),
        (rows < size, Status.TOO_FEW_ROWS),
        (redundant.any(), Status.COLLINEAR),
        otherwise=RUNNING,
    )
    unit = unit_of(found.y_square, design)
    scale = jnp.sqrt(jnp.maximum(found.y_square - found.guess @ found.guess, 0))
    resolution = eps * (unit + found.lengths @ abs(found.basis @ found.guess))
    return Survey(
        design, status, redundant, found.guess, jnp.maximum(scale, 1e-3 * unit), resolution
    )


def _first_moments(rows: Rows) -> tuple[Array, ...]:
    w = rows.weights
    count = jnp.where(is_nonnegative(w), jnp.sign(w), jnp.nan).sum()
    X, y = (
        entrywise(lambda x: jnp.where(w[:, None] != 0, x, 0), rows.X),
        jnp.where(w != 0, rows.y, 0),
    )
    return count, w.sum(), w @ y, product(w, X), gaps(X, w != 0)


_BULK = 10  # mean absolute deviations; 8 standard deviations of a normal


def _bulk(data: Data, mean: Array) -> tuple[Array, Array]:
    """The mean and mean absolute deviation of y, once its gross outliers are left out.

    Everything after this sees y through bounded slopes, so the size of an outlier has no effect.
    """

    def trim(state: tuple[Array, ...]) -> tuple[Array, ...]:
        middle, spread, _, rounds = state

        def block(rows: Rows) -> tuple[Array, ...]:
            y = jnp.where(rows.weights != 0, rows.y, 0)
            away = abs(y - middle)
            kept, near = (jnp.where(away > k * spread, 0, rows.weights) for k in (_BULK, 1.2))
            return kept.sum(), kept @ y, kept @ away, near.sum(), near @ y, near @ abs(y)

        total, moment, distance, near, near_moment, near_size = data.sum(block)
        mean, deviation = moment / total, distance / total
        # Outliers in up to 40% of the rows, so large that the others would be lost to rounding.
        dwarfed = (near_size > 0) & (
            near_size / near < jnp.finfo(mean.dtype).eps ** 0.5 * deviation
        )
        mean, deviation = select(dwarfed, (near_moment / near, near_size / near), (mean, deviation))
        moving = (deviation < spread / 2) | (abs(mean - middle) > deviation / 2)
        return mean, deviation, moving, rounds + 1

    start: Any = (mean, jnp.full_like(mean, jnp.inf), jnp.array(True), jnp.int32(0))
    middle, spread, *_ = jax.lax.while_loop(lambda s: s[2] & (s[3] < 30), trim, start)
    rounding = 64 * jnp.finfo(mean.dtype).eps * abs(middle)
    return middle, when(spread <= rounding, lambda: _from_heap(data, middle, rounding), spread)


def _from_heap(data: Data, heap: Array, rounding: Array) -> Array:
    """Where nearly all of y is one value, the geometric mean distance of the rest from it."""

    def block(rows: Rows) -> tuple[Array, Array]:
        away = abs(rows.y - heap)
        apart = (rows.weights != 0) & (away > rounding)
        return rows.weights @ apart, rows.weights @ jnp.log(jnp.where(apart, away, 1))

    total, logs = data.sum(block)
    distance = jnp.where(total > 0, jnp.exp(logs / total), 0)
    return jnp.where(heap == 0, distance, jnp.minimum(distance, abs(heap)))


class _Factor(NamedTuple):
    basis: Array
    pivots: Array
    """The share of each column's square that the earlier ones left unexplained in the last pass."""
    lengths: Array
    guess: Array
    y_square: Array


def _shift(dtype: Any, size: int) -> float:
    """Added to a Gram matrix of unit columns so that rounding leaves it positive definite."""
    eps = float(jnp.finfo(dtype).eps)
    return eps**0.75 + 2 * eps * size


def _orthonormalise(design: Design, tame: Callable[[Array], Array]) -> _Factor:
    """Shifted Cholesky QR, with the cheapest Gram matrix that resolves the columns.

    The basis need not be exact, so a large problem tries float32 first. Nearly parallel columns
    get a last pass in the basis of the one before, which doubles the digits.
    """
    size, dtype = design.size, design.offset.dtype
    identity = jnp.eye(size, dtype=dtype)
    large = size > 32 and design.data.X.size * size > 1e8 and dtype == jnp.float64
    large &= not isinstance(design.data.X, Sparse)
    dtypes = [jnp.float32] * large + [dtype, dtype]
    shifts = jnp.array([_shift(kind, size) for kind in dtypes], dtype)
    margins = jnp.array([30] * large + [1000, 0], dtype)

    def attempt(state: tuple[Array, Array, _Factor]) -> tuple[Array, Array, _Factor]:
        stage, wanted, old = state
        last = stage == len(dtypes) - 1

        def block(rows: Rows) -> tuple[Array, ...]:
            root = jnp.sqrt(rows.weights)
            X, y = entrywise(lambda x: root[:, None] * x, rows.X), root * tame(rows.y)
            ways = [lambda: _gram(X.astype(jnp.float32)).astype(dtype)] * large
            ways += [lambda: _gram(X), lambda: _gram(dense(X) @ old.basis)]
            return jax.lax.switch(stage, ways), product(y, X), y @ y

        square, moment, y_square = design.sum(block)
        lengths = jnp.where(last, old.lengths, jnp.sqrt(_diagonal(square)))
        inverse = jnp.where(last | (lengths == 0), 1, 1 / lengths)
        square = square * jnp.outer(inverse, inverse) + shifts[stage] * identity
        root = inverse_root(square)
        change = inverse[:, None] * root
        basis = jnp.where(last, old.basis, identity) @ change
        new = _Factor(basis, _diagonal(root) ** -2, lengths, moment @ basis, y_square)
        resolved = (new.pivots > margins[stage] * shifts[stage]).all() & jnp.isfinite(
            new.guess
        ).all()
        return stage + 1, wanted & ~resolved & ~last, select(wanted, new, old)

    zeros = jnp.zeros(size, dtype)
    start = (jnp.int32(0), jnp.array(True), _Factor(identity, zeros, zeros, zeros, zeros[0]))
    return jax.lax.while_loop(lambda state: any_in_batch(state[1]), attempt, start)[2]


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]  # a slice fuses; `jnp.diag` compiles two kernels


def _gram(X: Any) -> Array:
    return gram(X, jnp.ones_like(X.values[:, 0])) if isinstance(X, Sparse) else X.T @ X


_KNOTS = 0.2 * np.sinh(np.linspace(-3.6, 3.6, 16))


class Profile(NamedTuple):
    """A coarse distribution function of the least squares residuals, for starting points."""

    scale: Array
    logits: Array

    def covers(self, low: Array, high: Array) -> Array:
        """Whether a fair part of the range between two levels lies between the outer knots."""
        ends = jnp.clip(jax.nn.sigmoid(self.logits[:: len(_KNOTS) - 1]), low, high)
        return ends[1] - ends[0] > (high - low) / 2

    def quantiles(self, levels: Array) -> Array:
        """Linear interpolation, as a sum of clipped ramps, which compiles faster than a search."""
        low, high = self.logits[None, :-1], self.logits[None, 1:]
        passed = jnp.clip((jnp.log(levels / (1 - levels))[:, None] - low) / (high - low), 0, 1)
        return self.scale * (float(_KNOTS[0]) + passed @ np.diff(_KNOTS).astype(levels.dtype))


def profile(found: Survey) -> Profile:
    """Count the residuals below 16 knots, which crowd towards 0, in one pass."""
    design, dtype = found.design, found.scale.dtype
    knots = found.scale * _KNOTS.astype(dtype)
    coef = design.basis @ found.guess

    def block(rows: Rows) -> Array:
        below = (rows.y - product(rows.X, coef))[None] <= knots[:, None]
        return product(below.astype(dtype), rows.weights)

    # A little weight, spread over the knots, keeps the shares increasing and below 1.
    blur = jnp.maximum(0.5 / design.effective_rows, 1e-4)
    shares = jnp.minimum(design.sum(block), 1)  # rounding can carry a sum of weights past 1
    shares += blur * np.linspace(0.05, 0.95, len(_KNOTS), dtype=dtype)
    return Profile(found.scale, jnp.log(shares / (1 + blur - shares)))
