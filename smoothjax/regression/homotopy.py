"""The solutions along a sequence of strengths, each from the one before."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.bandwidth.guard import Guarded
from smoothjax.bandwidth.pilot import widest
from smoothjax.design.prepare import PreparedData
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.continuation import Toward
from smoothjax.solvers.multipliers import Multipliers, Shifted
from smoothjax.solvers.objective import Limits, Objective, Point
from smoothjax.solvers.penalised import ROUGH_TOL, PenalisedSolver
from smoothjax.solvers.proximal_newton import PenalisedProblem

# Shares of the widest loss: the narrowest that is easy to start from; and that from which each new
# strength starts again, if the target is below the third. Only an exact loss or a strong signal is.
_EASY_SHARE, _RESTART_SHARE, _STEEP_SHARE = 1 / 8, 1 / 30, 1 / 150
# So far above the target, a rough solution would leave the last round many widths to crawl.
_STEEP_TOL = 1e-4
# The top of a grid is found from a fit this many times stronger than the last estimate of it.
_OVERSHOOT, _MAX_OVERSHOOTS = 4, 60
# How far a grid falls: as glmnet's for a wide and for a tall X, and further for a ridge, which
# starts at this many times the curvature, where it has shrunk every coefficient to a hundredth.
_WIDE_DEPTH, _TALL_DEPTH, _RIDGE_DEPTH, _RIDGE_TOP = 0.01, 1e-3, 1e-5, 100
_SHALLOWEST_DEPTH = 0.2
# Columns may differ in size by these factors before a wide or a tall grid goes deeper for them.
_WIDE_UNEVENNESS, _TALL_UNEVENNESS = 3, 10


class WarmStart(NamedTuple):
    objective: Objective
    params: Array


class Solved(NamedTuple):
    """For one strength."""

    params: Array
    steps: Array
    status: Array
    width: Array
    spread: Array
    """Of the residuals of an exact fit; 0 for any other."""
    duals: Shifted | None
    """Only derivatives need these."""


class Homotopy(NamedTuple):
    prepared: PreparedData
    penalty: Composite
    """At strength 1."""
    limits: Limits
    method: Callable[..., Any]
    target: Any
    """The width of the loss to minimise; 0 for the exact loss."""
    may_be_exact: bool
    guarded: bool
    """Whether the target is a pilot's, which each fit must confirm."""
    status: Array

    def cold(self, loss: BaseLoss, params: Array, piloted: bool) -> WarmStart:
        """If `piloted`, the params are a pilot's, which has come down to the target already."""
        design = self.prepared.design
        easy = _EASY_SHARE * widest(self.prepared, loss) / self._solver(self.penalty).tallness
        easy = easy * self._is_steep(loss) if piloted else easy
        shifts = design.xp.zeros_like(design.data.y) if self.may_be_exact else None
        loss = loss.with_width(design.xp.maximum(self.target, easy))
        return WarmStart(Objective(loss, shifts=shifts), params)

    def solve(self, penalty: Composite, start: WarmStart) -> tuple[WarmStart, Point, Solved]:
        """Where the next solve should start, and how this one ended."""
        xp, loss, solver = self.prepared.design.xp, start.objective.loss, self._solver(penalty)
        if rule := self._rule(loss):
            tol = xp.select(self._is_steep(loss), _STEEP_TOL, ROUGH_TOL)
            solver = solver._replace(
                rough_tol=tol, penalty=functools.partial(self._following, penalty)
            )
        objective, rule, (point, steps, _, status) = solver.follow(
            start.objective, rule, start.params, self.status
        )
        rule = rule.inner if self.guarded else rule
        width = rule.target if rule else self.target
        spread = (width == 0) * rule.spread if self.may_be_exact else 0 * width
        duals = None
        if self.may_be_exact and xp.compiles:
            duals = Shifted(objective.shifts, objective.loss.width, width == 0)
        solved = Solved(point.params, steps, status, width, spread, duals)
        return WarmStart(self._restart(objective), point.params), point, solved

    def along(self, strengths: Array, start: WarmStart) -> Solved:
        """With a first axis for the strengths."""
        xp = self.prepared.design.xp
        # The path is nearly straight between changes of sign, so each start follows it onward.
        gaps = xp.diff(strengths, prepend=strengths[:1], append=strengths[-1:])
        ratios = xp.where(gaps[:-1] == 0, 0, gaps[1:] / xp.where(gaps[:-1] == 0, 1, gaps[:-1]))
        straight = not self.penalty.folded and (not self.may_be_exact or self.target > 0)

        def step(carry: tuple[WarmStart, Array], item: tuple[Array, Array]) -> Any:
            (start, last), (strength, ratio) = carry, item
            (objective, params), _, solved = self.solve(self.penalty.times(strength), start)
            ahead = params + ratio * (params - last)
            later = WarmStart(objective, xp.where(ahead * params > 0, ahead, 0))
            return (later, params), solved

        items = (strengths, straight * ratios.clip(0, 1))
        return xp.scan(step, (start, start.params), items, "strengths")[1]

    def grid(self, count: int, start: WarmStart) -> tuple[Array, WarmStart]:
        """Strengths that fall geometrically from the least that zeroes everything."""
        xp, lasso = self.prepared.design.xp, self.penalty.at_zero()

        def overshoot(state: tuple[Any, ...]) -> tuple[Any, ...]:
            start, top, _, rounds = state
            start, point, _ = self.solve(lasso.times(_OVERSHOOT * top), start)
            new_top = self._top(start.objective, point)
            zeroed = ~self.penalty.has_kinks() | ~(new_top >= _OVERSHOOT * top)
            return start, new_top, zeroed, rounds + 1

        first = self._top(
            start.objective, start.objective.at(self.prepared.design, start.params)[0]
        )
        start, top, _, _ = xp.while_loop(
            lambda state: ~state[2] & (state[3] < _MAX_OVERSHOOTS),
            overshoot,
            (start, first, xp.bool_(False), xp.int32(0)),
        )
        fall = self._depth(start.objective.loss) ** xp.linspace(0, 1, count, dtype=top.dtype)
        return (top * fall).astype(top.dtype), start

    def _rule(self, loss: BaseLoss) -> Any:
        if not loss.width_name:
            return None
        scale = self.prepared.scale
        rule = Multipliers(self.target, scale) if self.may_be_exact else Toward(self.target)
        return Guarded(rule) if self.guarded else rule

    def _restart(self, objective: Objective) -> Objective:
        """For the next strength, after a solve that may have narrowed far below the target."""
        xp, loss = self.prepared.design.xp, objective.loss
        width = xp.maximum(
            self.target, self._is_steep(loss) * _RESTART_SHARE * widest(self.prepared, loss)
        )
        if not self.may_be_exact:
            return objective.with_width(width)
        exact = self.target == 0
        width = xp.maximum(width, exact * loss.width)
        shifts = objective.shifts * (exact * width / loss.width)
        return objective.with_width(width)._replace(shifts=shifts)

    def _is_steep(self, loss: BaseLoss) -> Array:
        """Whether the fit may move by so many widths that a solver at the target would crawl."""
        return self.target * self._solver(self.penalty).tallness < _STEEP_SHARE * widest(
            self.prepared, loss
        )

    def _solver(self, penalty: Composite) -> PenalisedSolver:
        return PenalisedSolver(self.prepared, lambda _: penalty, self.limits, self.method)

    def _following(self, penalty: Composite, loss: BaseLoss) -> Composite:
        """The penalty on the way down to the target.

        The slopes of Huber's loss grow with its threshold. Far above the target, the penalty must
        grow with them, or the fit would wander off to least squares and have to crawl back.
        """
        if loss.piecewise_linear or not loss.linear_tails:
            return penalty
        xp = self.prepared.design.xp
        return penalty.times(xp.maximum(self._is_steep(loss) * loss.width / self.target, 1))

    def _top(self, objective: Objective, point: Point) -> Array:
        xp, l2 = self.prepared.design.xp, self.penalty.l2
        curvature = PenalisedProblem(self.prepared, objective, self.penalty, self.limits).curvature(
            point
        )
        zeroing = self.penalty.zeroing_strength(point.params, point.gradient, curvature)
        ridge = _RIDGE_TOP * curvature * (l2 > 0).sum() / l2.sum()
        margin = 1.001 + 5 * self.limits.tol  # for the search, and for the solver's own error
        top = xp.select(self.penalty.has_kinks(), margin * zeroing, xp.select(l2.any(), ridge, 1))
        return xp.asarray(top, l2.dtype)[()]

    def _depth(self, loss: BaseLoss) -> Array:
        """The last strength over the first."""
        design, xp, wide = self.prepared.design, self.prepared.design.xp, _WIDE_DEPTH
        if loss.piecewise_linear:  # it nears interpolation once the strength is below 1 / sqrt(n)
            wide = xp.clip(2 / xp.sqrt(design.effective_rows), _WIDE_DEPTH, _SHALLOWEST_DEPTH)
        # A column in small units enters the path long after one in large units.
        typical, weakest = self.penalty.at_zero().unevenness()
        depth = xp.select(
            design.size > design.effective_rows,
            wide * xp.minimum(_WIDE_UNEVENNESS * typical, 1),
            _TALL_DEPTH * xp.minimum(_TALL_UNEVENNESS * weakest, 1),
        )
        return xp.select(self.penalty.has_kinks(), depth, _RIDGE_DEPTH)
