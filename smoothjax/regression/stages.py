"""The sequence of smooth, convex problems behind a penalised fit or path, as one compiled loop.

1. A pilot finds any automatic bandwidth or threshold. It is a lasso just strong enough to keep
   noise out, whatever the caller's penalty, so its residuals are never driven to 0.
2. For an automatic grid, the penalty grows until it zeroes everything.
3. Each strength is solved from the one before. SCAD and MCP first solve the lasso. A narrow loss
   is approached through wider ones. An exact loss repeats a smoothed one with shifted residuals,
   which is the method of multipliers.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import derivative
from smoothjax.losses.objects import BaseLoss, Huber, Kinked
from smoothjax.penalties.composite import Composite
from smoothjax.regression.bandwidth import HuberRule, bias, mass_of, most_mass, wanted_mass
from smoothjax.solvers.convex import by_newton, by_slin
from smoothjax.solvers.data import Rows
from smoothjax.solvers.driver import run, select, when
from smoothjax.solvers.matrices import product
from smoothjax.solvers.newton import Limits
from smoothjax.solvers.proximal import Point, Problem
from smoothjax.solvers.status import RUNNING, Status, first_that_holds
from smoothjax.solvers.survey import Survey

PILOT, NULL = -2, -1
_MAX_ROUNDS = 60


class Course(NamedTuple):
    """One entry for each strength."""

    strengths: Array
    params: Array
    statuses: Array
    steps: Array


class State(NamedTuple):
    course: Course
    stage: Array
    """`PILOT`, `NULL`, or the position of a strength."""
    params: Array
    target: Array
    """The width of the loss to minimise, once known; 0 for the exact loss."""
    width: Array
    """The width in this round."""
    factor: Array
    """The strength of the pilot's lasso, or of the caller's penalty."""
    shifts: Any
    rounds: Array
    steps: Array
    status: Array


class Stages(NamedTuple):
    found: Survey
    loss: BaseLoss
    """Its width is NaN if automatic. If it is exact, its kernel is uniform."""
    penalty: Composite
    limits: Limits
    automatic: bool
    """Whether the width may be NaN."""
    gridded: bool
    """Whether the strengths may be NaN, for an automatic grid."""
    use_slin: bool

    def solve(self, params: Array, strengths: Array) -> State:
        found, count = self.found, len(strengths)
        statuses = jnp.full(count, found.status, jnp.int32)
        course = Course(
            strengths, jnp.zeros((count, len(params)), params.dtype), statuses, 0 * statuses
        )
        target, zero = jnp.asarray(self.loss.width, params.dtype), jnp.int32(0)
        shifts = jnp.zeros(found.design.data.capacity, params.dtype) if self._may_be_exact else None
        widest, look = self._widest, jnp.full_like(target, jnp.inf)
        pilot = State(
            course, zero + PILOT, params, target, widest, look, shifts, zero, zero, found.status
        )
        return run(self._step, select(jnp.isnan(target), pilot, self._after_pilot(pilot, target)))

    @property
    def _may_be_exact(self) -> bool:
        return self.loss.exact or (self.automatic and isinstance(self.loss, Kinked))

    @property
    def _widest(self) -> Array:
        return self.found.scale / 2 / self.loss.reach

    @property
    def _thinness(self) -> Array:
        """Below 1, rows are so many that even a narrow loss is smooth in the mean."""
        design = self.found.design
        return jnp.minimum(1000 * design.size / design.effective_rows, 1)

    def _after_pilot(self, state: State, target: Array) -> State:
        first = state.course.strengths[0]
        easy = self._widest / 8 * self._thinness
        return state._replace(
            stage=jnp.where(jnp.isnan(first), NULL, 0).astype(jnp.int32),
            target=target,
            width=jnp.maximum(target, easy) if self.loss.width_name else target,
            factor=jnp.where(jnp.isnan(first), jnp.inf, first),
            rounds=0 * state.rounds,
        )

    def _step(self, state: State) -> State:
        piloting = state.stage == PILOT
        # An infinite factor asks only for a look at the gradient.
        looking, factor = jnp.isinf(state.factor), jnp.nan_to_num(state.factor, posinf=0)
        penalty = self.penalty.times(jnp.where(piloting, 0, factor))
        if self.automatic:
            lasso = jnp.ones_like(state.params).at[0].set(not self.found.design.intercept)
            penalty = penalty._replace(l1=penalty.l1 + jnp.where(piloting, factor * lasso, 0))
        if penalty.folded:  # with every kink pushed out of reach, it is the lasso
            first = (state.stage < 0) | ((state.stage == 0) & (state.rounds == 0))
            far = [
                t.replace(flat=t.flat + 1e6 * first, end=t.end + 2e6 * first)
                for t in penalty.folded
            ]
            penalty = penalty._replace(folded=tuple(far))
        rough = piloting | ((state.width > state.target) & (state.target > 0))
        tol = jnp.where(looking, jnp.inf, jnp.where(rough, 1e-2, self.limits.tol))
        loss = self.loss.with_width(state.width)
        problem = Problem(self.found, loss, penalty, self.limits._replace(tol=tol), state.shifts)
        point, params, steps, status = (by_slin if self.use_slin else by_newton)(
            problem, state.params
        )
        state = state._replace(params=params, rounds=state.rounds + 1, steps=state.steps + steps)
        ways = [
            lambda: self._pilot(problem, point, state) if self.automatic else state,
            lambda: self._null(problem, point, state) if self.gridded else state,
            lambda: self._record(problem, state, status),
        ]
        return jax.lax.switch(jnp.minimum(state.stage, 0) - PILOT, ways)

    def _pilot(self, problem: Problem, point: Point, state: State) -> State:
        design, width = self.found.design, state.width
        rows = design.effective_rows
        columns, used = jnp.minimum(design.size, jnp.sqrt(rows)), (point.params != 0).sum() / rows
        if isinstance(self.loss, Huber):
            rule = HuberRule(self.loss.cutoff, width)

            def block(rows: Rows) -> Any:
                return [
                    rows.weights @ x
                    for x in rule.watch(width, product(rows.X, point.params), rows.y)
                ]

            mass, moment = design.sum(block)
            change = rule.factor(mass, moment, used)
            steady = abs(change - 1) < 0.1
        else:
            assert isinstance(self.loss, Kinked)
            mass, level = mass_of(problem.loss, point.curvature), self.loss.quantile_level
            wanted = jnp.minimum(wanted_mass(level, rows, columns) + used / 2, most_mass(level))
            change = jnp.clip(wanted / mass, jnp.maximum(self._thinness / 4, 0.05), 1)
            steady = change > 0.8

            def biased() -> Array:
                sharper = problem._replace(loss=problem.loss.with_width(width / 4)).at(point.params)
                return bias(problem.loss, design, sharper.gradient - point.gradient, mass) > 1

            # Only with many rows for each coefficient can bias be told from noise.
            halve = when(steady & (rows >= 30 * design.size), biased, jnp.array(False))
            change, steady = jnp.where(halve, 0.5, change), steady & ~halve
        looked = jnp.isinf(state.factor)
        width = jnp.where(looked, width, jnp.maximum(width * change, 8 * self.found.slack))
        # Only ties, or next to no noise, make a window this narrow; they take the exact loss.
        tied = self._may_be_exact & (width < self._widest / 500)
        done = ~looked & (steady | tied | (width == state.width) | (state.rounds >= 14))
        slope = point.slope * change ** (isinstance(self.loss, Huber) & ~looked)
        onward = state._replace(width=width, factor=slope * _pilot_strength(rows, design.size))
        return select(done, self._after_pilot(state, jnp.where(tied, 0, width)), onward)

    def _null(self, problem: Problem, point: Point, state: State) -> State:
        design, stiffness = self.found.design, problem.stiffness(point)
        zeroing = self.penalty.zeroing_strength(state.params, point.gradient, stiffness)
        kinks = self.penalty.tangent(0 * state.params)._replace(l2=0 * self.penalty.l2)
        smooth = kinks.value(jnp.arange(1, design.size + 1, dtype=zeroing.dtype) ** 2) == 0
        rows, wide = design.effective_rows, design.size > design.effective_rows
        # A quantile fit nears interpolation once the strength is below its noise, 1 / sqrt(n).
        depth = jnp.clip(2 / jnp.sqrt(rows), 0.01, 0.2) if isinstance(self.loss, Kinked) else 0.01
        # A column in small units enters the path long after one in large units.
        typical, weakest = kinks.unevenness()
        depth = jnp.where(
            wide, depth * jnp.minimum(3 * typical, 1), 1e-3 * jnp.minimum(10 * weakest, 1)
        )
        depth = jnp.where(smooth, 1e-5, depth)
        ridge = 100 * stiffness * (self.penalty.l2 > 0).sum() / self.penalty.l2.sum()
        top = jnp.where(
            smooth, jnp.nan_to_num(ridge, nan=1), (1.001 + 5 * self.limits.tol) * zeroing
        )
        grid = top * depth ** jnp.linspace(0, 1, len(state.course.strengths), dtype=top.dtype)
        zeroed = jnp.isfinite(state.factor) & (smooth | (state.factor > zeroing))
        state, again = self._sharpened(problem, state)
        done = (zeroed & ~again) | (state.rounds >= _MAX_ROUNDS)
        course = state.course._replace(strengths=grid.astype(top.dtype))
        later = state._replace(
            course=course, stage=0 * state.stage, factor=top, rounds=0 * state.rounds
        )
        return select(
            done,
            self._widened(later),
            state._replace(factor=jnp.where(zeroed, state.factor, 4 * top)),
        )

    def _record(self, problem: Problem, state: State, status: Array) -> State:
        index, course = state.stage, state.course
        state, again = self._sharpened(problem, state)
        if self.penalty.folded:
            again |= (index == 0) & (state.rounds == 1)
        status = first_that_holds((again, Status.MAX_STEPS), otherwise=status)
        again &= state.rounds < _MAX_ROUNDS
        entries = (state.factor, state.params, status, state.steps)
        course = Course(
            *(whole.at[index].set(entry) for whole, entry in zip(course, entries, strict=True))
        )
        # The path is nearly straight between changes of sign, so follow it onward.
        last, this, following = course.strengths[
            jnp.clip(index + jnp.arange(-1, 2), 0, len(course.steps) - 1)
        ]
        ratio = jnp.clip(
            jnp.nan_to_num((following - this) / (this - last), posinf=0, neginf=0), 0, 1
        )
        ahead = state.params + ratio * (state.params - course.params[index - 1])
        ahead = jnp.where(ahead * state.params > 0, ahead, 0)
        later = state._replace(
            course=course,
            stage=index + 1,
            params=jnp.where(
                bool(self.penalty.folded) | self._is_exact(state), state.params, ahead
            ),
            factor=following,
            rounds=0 * state.rounds,
            steps=0 * state.steps,
            status=first_that_holds(
                (index + 1 < len(course.steps), RUNNING), otherwise=Status.CONVERGED
            ),
        )
        return select(again, state, self._widened(later))

    def _is_exact(self, state: State) -> Array:
        return self._may_be_exact & (state.target == 0)

    def _widened(self, state: State) -> State:
        """For a new strength, the multipliers start again from a width that is easy to solve."""
        if not self._may_be_exact:
            return state
        wider = jnp.maximum(state.width, self._is_exact(state) * self._widest / 30)
        return state._replace(width=wider, shifts=state.shifts * (wider / state.width))

    def _sharpened(self, problem: Problem, state: State) -> tuple[State, Array]:
        """The next round on the way to the target loss, and whether one is needed."""
        narrower = state._replace(width=jnp.maximum(state.width / 4, state.target))
        smoothed = (narrower, state.width > state.target)
        if not self._may_be_exact:
            return smoothed
        return when(
            self._is_exact(state), lambda: self._update_multipliers(problem, state), smoothed
        )

    def _update_multipliers(self, problem: Problem, state: State) -> tuple[State, Array]:
        """Each shift becomes the row's dual, in bandwidths. Also whether the gap is still open."""
        assert isinstance(self.loss, Kinked)
        slopes_at, width, edge = (
            self.loss.slopes_at,
            state.width,
            min(self.loss.kernel.radius, 2 * self.loss.reach + 1),
        )

        def block(rows: Rows, shifts: Array) -> Any:
            fitted, (low, high) = product(rows.X, state.params), slopes_at(rows.y)
            residuals, duals = rows.y - fitted, -derivative(problem.loss)(fitted - shifts, rows.y)
            unit = jnp.where(
                rows.weights > 0, jnp.clip((residuals + shifts) / width, -edge, edge), 0
            )
            gaps = (jnp.where(residuals < 0, low, high) - duals) * residuals
            bulk = jnp.clip(residuals, -self.found.scale, self.found.scale)
            return (rows.weights @ gaps, rows.weights @ jnp.maximum(low * bulk, high * bulk)), unit

        (gap, loss), unit = self.found.design.sweep(block, state.shifts)
        allowed = self.limits.tol / 10 * (loss + problem.penalty.value(state.params))
        narrower = jnp.maximum(width / 2.5, 1e3 * self.found.resolution)
        return state._replace(
            width=narrower, shifts=unit * narrower
        ), gap > allowed + 64 * self.found.resolution


def _pilot_strength(rows: Array, size: int) -> Array:
    """In root mean square slopes.

    Any signal that it shrinks away passes for noise, so it fades once the rows are enough to fit
    every column. Where those are many, a trace of it stays to keep the Hessian small.
    """
    noise = 0.6 * jnp.sqrt(2 * math.log(2 * size) / rows)
    return jnp.minimum(noise, jnp.maximum(noise * (2 * size / rows) ** 2, 0.005 * (size > 64)))
