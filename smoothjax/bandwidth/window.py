"""The automatic bandwidth or Huber threshold: the width at which a window holds a given share.

The residuals are seen through a Gaussian window, whose deviation s is in proportion to the width:

    mass = mean of exp(-z^2 / 2),    z = residual / s

That has no units, ignores outliers and row order, and comes free with each pass over the data. The
width solves

    share(width, fit at that width) = the share that the loss asks for,

where the share is the mass with two corrections; see `Window`. For a quantile, the share asked for
is halved for as long as the fit still moves with the width. Ties keep a window full however narrow
it is. The equation then has no root but 0, and the fit is the exact one.
"""

import math
from typing import Any, NamedTuple

from smoothjax._backend import Array, namespace
from smoothjax.losses.base import BaseLoss, rate
from smoothjax.solvers.continuation import Review
from smoothjax.solvers.objective import Objective, Point

# Beyond this many deviations the window is empty to rounding, and `exp` would slow down.
_EDGE = 9.0
# The window follows the bulk of the residuals this far: to the normal quantile of level 0.001.
_FURTHEST_CENTRE = 3.0
# With nearly as many coefficients as rows, the correction for them would divide by 0.
_MOST_COEFFICIENTS_PER_ROW = 0.9

MOST_RATE = 0.16
"""Smoothing moves each coefficient by about sqrt(rate) / 2 standard errors, through noise alone.
This keeps a small sample within a fifth of one of its exact fit."""

# The variance of the drift without bias, in squared standard errors, is this times the mass over
# q (1 - q): the integral of (z phi(z))^2, over sqrt(2 pi).
_DRIFT_NOISE = 1 / (4 * math.pi * math.sqrt(2))
# Bias is half of the drift, so this sum of squares allows a bias of a fifth of a standard error.
_HARMLESS_DRIFT = 0.15
# Rows that the fit pulls in add to that noise, but excuse at most this many times the share.
_MOST_MASS = 1.5
NEAR_ROOT = 0.15
"""Bias is judged once the width is within this share of the root."""
# Short of the root, the squared drift must pass its limit by this factor. A closer call waits for
# the root, so that the way there does not decide it.
_CLEAR_BIAS = 2
# A window gives way to the exact fit if it is to hold fewer rows than this; or if it has shown
# bias, than this.
_FEWEST_ROWS, _FEWEST_BIASED = 0.25, 1

# A window is stuck if its mass falls more slowly than this power of its width. Within this factor
# of the narrowest width, that ends the search, as Newton's method only crawls from there on.
_STUCK, _SUSPECT = 0.5, 30
# A window covers the residuals if at least this share of them is about as wide as itself.
_COVERED = 0.8

_LEAST_REST = 0.1  # of a window that holds everything, whose width must still come down
_WIDENING = 2
"""The most by which one step widens. A loss that is too wide is slower to leave than to enter."""
_BOUND_GROWTH = 1.2  # as in Rprop: less than the halving, so that a cycle dies out


class Window(NamedTuple):
    """The means of w, w^2, z w and z^2 w, for w = exp(-z^2 / 2)."""

    mass: Array
    square: Array
    first: Array
    second: Array

    @staticmethod
    def terms(loss: BaseLoss, residuals: Array) -> list[Array]:
        xp = namespace(residuals)
        z = (residuals * (1 / (loss.width * loss.window_scale))).clip(-_EDGE, _EDGE)
        squares = z * z
        w = xp.exp(-0.5 * squares)
        return [w, w * w, z * w, squares * w]

    def shares(self, xp: Any, coefficients_per_row: Array) -> tuple[Array, Array]:
        """What the window holds, and how much of that the fit has pulled in. The rest is its share.

        The window is centred on the residuals in it, as a tail level or outliers on one side put
        the fit off their middle. And each coefficient pulls one row towards the fit, as in the
        degrees of freedom of least squares.
        """
        ratio = xp.minimum(coefficients_per_row, _MOST_COEFFICIENTS_PER_ROW)
        centre = xp.minimum(abs(self.first) / self.mass, _FURTHEST_CENTRE)
        factor = xp.exp(centre**2 / 2) / (1 - ratio)
        return factor * self.mass, factor * ratio * self.square / self.mass

    @property
    def variance(self) -> Array:
        """Of z in the window. It is the derivative of the log mass in the log width."""
        return abs(self.second / self.mass - (self.first / self.mass) ** 2)

    def coverage(self, xp: Any) -> Array:
        """The share of the rows that normal residuals with this mass, mean and variance make up."""
        rest = xp.maximum(1 - self.variance, _LEAST_REST)
        centre = xp.minimum(abs(self.first) / self.mass, _FURTHEST_CENTRE)
        return self.mass * xp.exp(centre**2 / (2 * rest)) / xp.sqrt(rest)


def wanted_share(loss: BaseLoss, rows: Array, size: Any, most_rate: Any = MOST_RATE) -> Array:
    """Before any halving."""
    return loss.window_share(namespace(rows).minimum(rate(rows, size), most_rate))


def width_equation(design: Any, loss: BaseLoss, means: Any, free: Any) -> Array:
    """What stays constant at an automatic width, while the data or the level change a little."""
    held, pulled = Window(*means).shares(design.xp, free / design.effective_rows)
    return (held - pulled) / wanted_share(loss, design.effective_rows, design.size)


class WindowRule(NamedTuple):
    """A continuation's rule that solves the equation by Newton's method in the log width."""

    share: Array
    narrowest: Array
    """The root is not looked for below this."""
    depth: Array
    """While a window covers the residuals, `narrowest` falls to this share of its width."""
    floor: Array
    """But never below this."""
    tol: Array
    """Of the log width."""
    drift_tol: Array
    """In standard errors, of the move in the fit that the rest of the way would make."""
    checks_bias: Array
    rootless: Array
    """Whether the search has ended without a root, so that the width is to be 0."""
    last_step: Array
    bound: Array
    """On the next step. It halves with each change of direction, which ends any cycle."""
    rest: Array
    """The step that was left, once it was too short to take."""

    @property
    def needs_drift(self) -> bool:
        return True

    @property
    def watches(self) -> int:
        return len(Window._fields)

    @classmethod
    def of(
        cls,
        share: Array,
        narrowest: Array,
        depth: float,
        floor: Array,
        tol: Any,
        drift_tol: Any,
        checks_bias: Any,
    ) -> "WindowRule":
        """For a batch of the shape of `narrowest`."""
        zero = namespace(narrowest).zeros_like(narrowest)
        settings = (
            zero + share,
            narrowest,
            zero + depth,
            zero + floor,
            zero + tol,
            zero + drift_tol,
            (zero == 0) & checks_bias,
        )
        return cls(*settings, rootless=zero != 0, last_step=zero, bound=zero + math.inf, rest=zero)

    def watch(self, loss: BaseLoss, residuals: Array) -> list[Array]:
        return Window.terms(loss, residuals)

    def is_rough(self, objective: Objective) -> Any:
        return True

    def propose(self, solver: Any, objective: Objective, review: Review) -> tuple[Any, ...]:
        design, loss, point = solver.design, objective.loss, review.point
        xp, window = design.xp, Window(*point.watched)
        held, pulled = window.shares(xp, review.free / design.effective_rows)
        # Where the fit can follow the rows in the window, narrowing it sheds none of them.
        unexplained = review.unexplained / (loss.width * loss.window_scale) ** 2
        elasticity = xp.minimum(window.variance, unexplained) + design.eps
        rule = self._below_signal(xp, window, loss.width)
        step = _newton_step(xp, held, rule.share + pulled, elasticity)
        if loss.quantile_level is not None:
            rule = rule._without_bias(design, loss, point, to_root=abs(step))
            step = _newton_step(xp, held, rule.share + pulled, elasticity)
            # A window that stays full as it narrows holds ties, which only the exact fit honours.
            stuck = (elasticity < _STUCK) & (held > 2 * (rule.share + pulled))
            tied = stuck & (loss.width < _SUSPECT * rule.narrowest)
            rule = rule._replace(rootless=rule.rootless | tied)

        step = xp.minimum(xp.maximum(step, xp.log(review.least_factor)), math.log(_WIDENING))
        bound = rule._bound_for(xp, step)
        step = xp.minimum(xp.maximum(step, -bound), bound)
        drift = point.in_standard_errors(design, point.drift)
        solved = (abs(step) <= self.tol) & (abs(step) * drift <= self.drift_tol)
        step, rest = xp.select(solved | rule.rootless, (0 * step, step), (step, 0 * step))
        width = xp.maximum(loss.width * xp.exp(step), rule.narrowest).astype(design.dtype)
        rootless = rule.rootless | (width <= rule.narrowest)
        rule = rule._replace(rootless=rootless, last_step=step, bound=bound, rest=rest)
        return objective.with_width(width), rule, width == loss.width

    def _below_signal(self, xp: Any, window: Window, width: Array) -> "WindowRule":
        """Tell ties from a strong signal.

        A start, or a lasso, leaves a share of the signal in every residual, so the window stays
        full as it narrows. Ties keep it full too, but they leave other rows far outside.
        """
        lower = xp.minimum(self.narrowest, xp.maximum(self.depth * width, self.floor))
        covered = window.coverage(xp) > _COVERED
        return self._replace(narrowest=xp.select(covered, lower, self.narrowest))

    def _without_bias(
        self, design: Any, loss: BaseLoss, point: Point, to_root: Array
    ) -> "WindowRule":
        """With half the share, and a fresh search, if the fit still moves with the width."""
        xp = design.xp
        # Short of the minimiser, the drift holds some of the gradient that is left.
        drift, left = (point.in_standard_errors(design, x) for x in (point.drift, point.gradient))
        mass = xp.minimum(Window(*point.watched).mass, _MOST_MASS * self.share)
        square = (drift**2 - left**2) / xp.select(to_root <= self.tol, 1, _CLEAR_BIAS)
        biased = _is_biased(loss, design.size, square, mass)
        biased &= self.checks_bias & (to_root <= NEAR_ROOT)
        halved = self._replace(
            share=self.share / 2, bound=self.bound + math.inf, last_step=0 * self.last_step
        )
        rule, fewest = xp.select(biased, (halved, _FEWEST_BIASED), (self, _FEWEST_ROWS))
        return rule._replace(rootless=rule.rootless | (rule.share * design.effective_rows < fewest))

    def _bound_for(self, xp: Any, step: Array) -> Array:
        halved = xp.minimum(self.bound, xp.maximum(abs(step), abs(self.last_step))) / 2
        return xp.select(step * self.last_step < 0, halved, _BOUND_GROWTH * self.bound)


def _newton_step(xp: Any, held: Array, wanted: Array, elasticity: Array) -> Array:
    """In the log width, on a scale on which the mass of normal residuals is a straight line."""
    rest, wanted_rest = (xp.maximum(1 - mass * mass, _LEAST_REST) for mass in (held, wanted))
    return xp.log((wanted / held) ** 2 * rest / wanted_rest) * rest / (2 * elasticity)


def _is_biased(loss: BaseLoss, size: int, drift_square: Array, mass: Array) -> Array:
    """Whether the fit moves with the width by more than three deviations of the noise in that."""
    level = loss.quantile_level
    noise = _DRIFT_NOISE * mass / (level * (1 - level)) * (1 + 3 * math.sqrt(2 / size))
    return drift_square > _HARMLESS_DRIFT / size + noise
