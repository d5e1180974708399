"""Rules that choose a bandwidth or a Huber threshold from the residuals.

They read the residuals through one statistic, the *mass* of a Gaussian window of width s:

    mass(s) = mean of exp(-(residual / s)^2 / 2)

It has no units, ignores outliers and row order, and comes free with each pass over the data.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, as_array, require_level, working_dtype
from smoothjax.losses.objects import BaseLoss, Hinge, Huber, Kinked
from smoothjax.smoothing.kernels import KernelLike, get_kernel
from smoothjax.solvers.design import Design
from smoothjax.solvers.driver import when
from smoothjax.solvers.narrowing import NARROWEST_STEP, Rule, Toward
from smoothjax.solvers.objective import Objective, Point
from smoothjax.solvers.survey import Profile, Survey


def plan(
    loss: BaseLoss, found: Survey, profile: Profile | None, start: Array | None
) -> tuple[Array, Rule]:
    """The params to start from, and how to arrive at the width of `loss`.

    An automatic width depends a little on its path, so that path never begins at the caller's
    `start`. The `profile` is given for the quantile and absolute losses.
    """
    design = found.design
    if loss.width is not None and start is not None:
        return start, Toward(loss.width, loss.width)
    if profile is not None:
        assert isinstance(loss, Kinked)
        level = jnp.asarray(loss.quantile_level, found.scale.dtype)
        params, width = _near_quantile(found, profile, level)
        width /= loss.kernel.std
        if loss.width is None:
            return params, QuantileRule(width, most_mass(level))
        return params, Toward(loss.width, width)
    if loss.width is not None:
        return found.guess, Toward(loss.width, found.scale)
    if isinstance(loss, Huber):
        return found.guess, HuberRule(loss.cutoff, loss.cutoff * found.scale)
    assert isinstance(loss, Hinge)
    return found.guess, Toward(hinge_width(loss, design), found.scale)


def hinge_width(loss: Hinge, design: Design) -> Array:
    return jnp.clip(_rate(design.effective_rows, design.size) / 2, 0.02, 0.25) / loss.kernel.std


def _near_quantile(found: Survey, profile: Profile, level: Array) -> tuple[Array, Array]:
    """Least squares moved to its residuals' quantile, and a width some times the final one."""
    design = found.design
    if not design.intercept:
        return found.guess, found.scale
    reach = jnp.minimum(level, 1 - level) / 2
    low, middle, high = profile.quantiles(level + reach * np.arange(-1, 2, dtype=level.dtype))
    share = wanted_mass(level, design.effective_rows, design.size) / math.sqrt(2 * math.pi)
    width = 2 * share * (high - low) / (2 * reach)
    params = found.guess.at[0].add(middle / design.basis[0, 0])
    return params, jnp.where(profile.covers(level - reach, level + reach), width, found.scale)


def _rate(rows: Array, columns: Any) -> Array:
    return ((columns + jnp.log(rows)) / rows) ** 0.4


def _window(z: Array) -> Array:
    return jnp.exp(-z * z / 2)


def wanted_mass(quantile: Any, rows: Array, columns: Any) -> Array:
    """The mass at which the bias is a small share of a standard error, at any level.

    The bias is about h^2 f' / 2f, and in a tail f' / f is about f / min(q, 1 - q). So h f, the
    share of rows within a bandwidth of the fit, must fall in step with q (1 - q). The fit itself
    pulls one row for each coefficient into the window.
    """
    share = 1.1 * quantile * (1 - quantile) * jnp.minimum(_rate(rows, columns), 0.5)
    return math.sqrt(2 * math.pi) * share + 0.5 * columns / rows


def most_mass(quantile: Any) -> Array:
    """Half of what an endless window holds: little at a tail level, as the fit backs away."""
    return (4 * quantile * (1 - quantile)) ** 0.8 / 2  # about exp(-z^2 / 2) at the normal quantile


class QuantileRule(NamedTuple):
    """Narrow until the window holds the wanted mass, then halve for as long as bias shows."""

    start: Array
    most: Array

    def watch(self, width: Array, predictions: Array, targets: Array) -> tuple[()]:
        return ()

    def next(
        self, objective: Objective, point: Point, width: Array, distance: Array
    ) -> tuple[Array, Array]:
        design, loss = objective.design, objective.loss
        mass = mass_of(loss, point.curvature)
        wanted = wanted_mass(loss.quantile_level, design.effective_rows, design.size)
        ratio = jnp.minimum(wanted, self.most) / mass
        narrow_enough = ratio > 0.85
        # A window that holds only the rows that the exact fit passes through always looks biased.
        # There, stop once the width is far below any standard error.
        sparse = mass * design.effective_rows <= 1.5 * design.size
        ready = narrow_enough & (distance <= 0.2)
        check = ready & ~(sparse & (width < self.start / 32))
        sharper = objective._replace(loss=loss.with_width(width / 4))
        excess = when(
            check,
            lambda: bias(loss, design, sharper.gradient(point.params) - point.gradient, mass),
            jnp.zeros_like(mass),
        )
        factor = jnp.where(
            excess > 1, jnp.minimum(0.5, 1 / excess), jnp.where(narrow_enough, 1, ratio)
        )
        # A window that stays full as it narrows holds ties, which only the exact fit honours.
        tied = (width < self.start / 12) & (ratio < 0.5) & ~sparse
        hopeless = (factor < 1) & (tied | (width < self.start / 100))
        factor = jnp.where(hopeless, 0, jnp.maximum(factor, NARROWEST_STEP))
        return width * factor, ready & ~(excess > 1)


def mass_of(loss: Any, curvature: Array) -> Array:
    """The loss's curvature is the kernel itself, which serves as the window."""
    left, right = loss.slopes
    return curvature / (right - left) * loss.bandwidth * loss.reach * math.sqrt(2 * math.pi)


def bias(loss: Any, design: Design, change: Array, mass: Array) -> Array:
    """The squared move that a loss four times sharper asks for; up to 1 is harmless.

    `change` is what that loss adds to the gradient.
    """
    left, right = loss.slopes
    square = design.effective_rows * (change @ change) / (-left * right)
    # The two losses also differ by noise, which adds up over many coefficients while it leaves
    # each of them where it was.
    noise = 0.065 * mass * (right - left) ** 2 / (-left * right)
    allowed = jnp.minimum(noise * (1 + 3 * math.sqrt(2 / design.size)), 0.025)
    return square / (0.05 + design.size * allowed)


class HuberRule(NamedTuple):
    """Make the threshold `cutoff` robust standard deviations of the residuals.

    That deviation is sqrt(3) times the width of the window with mass 1/2. It is right for normal
    noise, and holds up until half of the rows are outliers.
    """

    cutoff: Array
    start: Array

    def watch(self, width: Array, predictions: Array, targets: Array) -> tuple[Array, Array]:
        z = (targets - predictions) * (self.cutoff * math.sqrt(3) / width)
        return _window(z), z * _window(z)

    def next(
        self, objective: Objective, point: Point, width: Array, distance: Array
    ) -> tuple[Array, Array]:
        design, (mass, moment) = objective.design, point.watched
        factor = self.factor(mass, moment, design.size / design.effective_rows)
        steady = abs(factor - 1) < 0.02
        # With just over half of the rows tied, the way down to 0 would take hundreds of steps.
        haste = jnp.where(factor < 1, jnp.maximum(jnp.log(self.start / width) - 2, 1), 1)
        factor = jnp.maximum(factor**haste, NARROWEST_STEP)
        return width * jnp.where(steady, 1, factor), steady & (distance <= 0.1)

    def factor(self, mass: Array, moment: Array, coefficients_per_row: Array) -> Array:
        """What to multiply the threshold by, given the means of what `watch` gave."""
        # Outliers on one side push the fit off the bulk, so centre the window on the bulk.
        mass /= _window(jnp.clip(jnp.nan_to_num(moment / mass), -2, 2))
        pulled_in = jnp.minimum(coefficients_per_row, 0.9) / 2
        mass = jnp.clip((mass - pulled_in) / (1 - pulled_in), 1e-3, 1)
        # Exact for normal residuals, and a contraction for any others.
        return jnp.clip(jnp.sqrt((1 / mass**2 - 1) / 3), NARROWEST_STEP, 2)


def suggest_bandwidth(
    residuals: ArrayLike,
    *,
    quantile: ArrayLike = 0.5,
    where: ArrayLike | None = None,
    axis: int | tuple[int, ...] | None = None,
    kernel: KernelLike = "gaussian",
) -> Array:
    """A bandwidth for `quantile_loss`, in the units of the residuals.

    It is the width h at which a Gaussian window around the residuals' own q-quantile holds about
    2.8 q (1 - q) ((1 + log n) / n)^0.4 of them, which is the rule that `fit` starts from. It is
    jittable, and no gradient flows through it.

    Parameters
    ----------
    residuals
        Targets minus predictions. Before training, the targets themselves will do.
    quantile
        A level, or k levels. For k levels the last axis of `residuals` has length k, and is
        never reduced.
    where
        Which residuals count. It may leave out the axis of levels.
    axis
        The axes to reduce; all of them by default.
    kernel
        The kernel that the bandwidth is for.

    Returns
    -------
    A scalar for one level and no `axis`. Otherwise reduced axes stay, with length 1, so that the
    result can be passed straight to a loss. It is 0, the exact loss, where the quantile falls on
    a heap of equal residuals or no residual counts.

    Examples
    --------
    >>> residuals = np.random.default_rng(0).normal(scale=100, size=1000)
    >>> print(sj.suggest_bandwidth(residuals, quantile=0.9).round())
    8.0
    """
    residuals, quantile = as_array(residuals), as_array(quantile)
    require_level("quantile", quantile)
    shape, levels = jnp.shape(residuals), jnp.shape(quantile)
    if levels and shape[-1:] != levels:
        raise ValueError(
            f"residuals has shape {shape}, but with {levels[0]} levels its last axis needs that "
            "length; pass targets[..., None] - predictions."
        )
    where = None if where is None else as_array(where)
    if where is not None and jnp.shape(where) not in (shape, shape[: len(shape) - len(levels)]):
        raise ValueError(f"where has shape {jnp.shape(where)} but residuals has {shape}.")
    axes = tuple(range(len(shape) - len(levels))) if axis is None else axis
    width = _suggest(residuals, quantile, where, axes) / get_kernel(kernel).std
    return width.reshape(()) if axis is None and not levels else width


@functools.partial(jax.jit, static_argnums=3)
def _suggest(residuals: Array, quantile: Array, where: Array | None, axis: Any) -> Array:
    r = jax.lax.stop_gradient(residuals).astype(working_dtype(residuals))
    q = jax.lax.broadcast_to_rank(jax.lax.stop_gradient(quantile).astype(r.dtype), r.ndim)
    where = jnp.ones(r.shape, bool) if where is None else where.astype(bool)
    keep = jnp.broadcast_to(jnp.expand_dims(where, range(where.ndim, r.ndim)), r.shape)
    total = functools.partial(jnp.sum, axis=axis, keepdims=True)
    rows = jnp.maximum(total(keep), 1).astype(r.dtype)

    def share(values: Array) -> Array:
        return total(jnp.where(keep, values, 0).astype(r.dtype)) / rows

    center = _smallest(lambda t: share(r <= t) >= q, share(r))
    wanted = wanted_mass(q, rows, 1) + 0.5 / rows  # the quantile is itself one of the residuals
    width = _smallest(lambda s: (s > 0) & (share(_window((r - center) / s)) >= wanted), center)
    usable = (width > 4 * jnp.finfo(r.dtype).tiny) & (width < jnp.finfo(r.dtype).max)
    return jnp.where(share(jnp.isnan(r)) > 0, jnp.nan, jnp.where(usable, width, 0))


def _smallest(holds: Any, like: Array) -> Array:
    """The smallest float at which a monotone condition holds, found bit by bit with no sort."""
    bits = 8 * like.dtype.itemsize
    integer = jnp.dtype(f"int{bits}")
    largest = jax.lax.bitcast_convert_type(jnp.finfo(like.dtype).max, integer)

    def number(rank: Array) -> Array:
        return jnp.sign(rank).astype(like.dtype) * jax.lax.bitcast_convert_type(
            abs(rank), like.dtype
        )

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        below = holds(number(middle))
        return jnp.where(below, low, middle), jnp.where(below, middle, high)

    high = jnp.full_like(like, largest, integer)
    return number(jax.lax.fori_loop(0, bits, halve, (-high, high))[1])
