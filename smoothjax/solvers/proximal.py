"""A proximal Newton method on working sets, for a smooth loss and any convex penalty.

Each step makes one pass for the gradient, and one for the Hessian of the columns that are or may
become nonzero. The penalised quadratic in those columns is then minimised away from the data.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax._arrays import derivative, fence
from smoothjax.penalties.composite import Composite
from smoothjax.solvers.accelerate import Quadratic
from smoothjax.solvers.data import Rows
from smoothjax.solvers.driver import run, select, when
from smoothjax.solvers.matrices import entrywise, gram, product, some_columns
from smoothjax.solvers.newton import Limits
from smoothjax.solvers.status import RUNNING, Status, first_that_holds
from smoothjax.solvers.survey import Survey

# Shapes are static, so a working set is padded to one of these sizes. Past the last, no Hessian is
# stored, and each product with it is a pass over the data.
_SIZES = (64, 160, 400, 1000)


class Point(NamedTuple):
    params: Array
    value: Array
    gradient: Array
    slope: Array
    """The root mean square slope of the loss."""
    curvature: Array
    bends: Array
    """Each row's curvature, times its weight."""


class State(NamedTuple):
    point: Point
    """The last point accepted."""
    move: Array
    promise: Array
    """The fall in the objective that its slope predicts for `move`."""
    sparse: Array
    """A proximal step from `point`: as good once that has converged, and with exact zeros."""
    damping: Array
    flatness: Array
    """The least curvature met along a step, relative to the mean."""
    lipschitz: Array
    duals: Array
    steps: Array
    status: Array


class Problem(NamedTuple):
    found: Survey
    loss: Any
    penalty: Composite
    limits: Limits
    shifts: Any = None
    """An amount to take from each row's prediction, as the method of multipliers does."""

    def at(self, params: Array) -> Point:
        def block(rows: Rows, shifts: Any = 0) -> Any:
            x, w = product(rows.X, params) - shifts, rows.weights
            slope = derivative(self.loss)(x, rows.y)
            bends = w * jnp.maximum(derivative(derivative(self.loss))(x, rows.y), 0)
            means = w @ fence(self.loss(x, rows.y)), product(w * slope, rows.X), w @ slope**2
            return (*means, bends.sum()), bends

        given = () if self.shifts is None else (self.shifts,)
        (value, gradient, square, curvature), bends = self.found.design.sweep(block, *given)
        return Point(params, value, gradient, jnp.sqrt(square), curvature, bends)

    def stiffness(self, point: Point) -> Array:
        """The mean curvature, or a stand-in where no row is in the curved part of the loss."""
        floor = 0.01 * point.slope / self.found.scale + jnp.finfo(point.slope.dtype).tiny ** 0.25
        return jnp.maximum(point.curvature, floor)

    def solve(self, params: Array, status: Array) -> State:
        one = jnp.ones((), params.dtype)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.at, params))
        start = (blank._replace(params=params), 0 * params, 0 * one, params, 0.03 * one, one, one)
        return run(self._step, State(*start, self.penalty.memory(), jnp.int32(0), status))

    def _step(self, state: State) -> State:
        old, move, limits = state.point, state.move, self.limits
        new, eps = self.at(old.params + move), jnp.finfo(move.dtype).eps
        extra = self.penalty.value(new.params) - self.penalty.value(old.params)
        change = new.value - old.value
        # Where rounding hides the change in value, the slopes at both ends tell it.
        hidden = abs(change) <= 1e3 * eps * abs(old.value)
        change = jnp.where(hidden, (old.gradient + new.gradient) @ move / 2, change) + extra
        # Equal neighbours cancel in a fused penalty, but their rounding errors do not.
        noise = 16 * eps * self.penalty.value(abs(new.params).at[::2].multiply(-1))
        accepted = (state.steps == 0) | (change <= noise - 1e-4 * state.promise)
        share = jnp.where(state.promise > noise, -change / state.promise, 0.5)
        # A perfect model earns half of the promise.
        factor = jnp.where(share > 0.4, 0.25, jnp.where(share > 0.15, 1, 4))
        damping = jnp.clip(state.damping * jnp.where(state.steps > 0, factor, 1), eps**0.6, 1e6)

        convex, metric = self.penalty.tangent(new.params), 4 * self.stiffness(new)
        # Between nearly parallel columns, a small gradient still leaves far to go.
        bend = move @ (new.gradient - old.gradient + self.penalty.l2 * move) / (move @ move)
        flatness = jnp.fmin(state.flatness, jnp.maximum(4 * bend / metric, eps**0.5))
        tol = limits.tol * jnp.minimum(1, 20 * jnp.sqrt(flatness))
        allowed = tol * new.slope + 4 * metric * limits.resolution
        target = new.params - new.gradient / metric
        sparse, duals = convex.prox(target, metric, state.duals, allowed / 30)
        residual = metric * abs(sparse - new.params).max()
        if not convex.direct:  # an iterated step only approaches some of its zeros
            sparse = jnp.where(metric * abs(sparse) <= allowed, 0, sparse)
        status = first_that_holds(
            (accepted & ~jnp.isfinite(residual), Status.NOT_FINITE),
            (accepted & (residual <= allowed), Status.CONVERGED),
            (~accepted & (abs(move).max() <= limits.resolution), Status.STALLED),
            (state.steps + 1 >= limits.max_steps, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        point, sparse = select(accepted, (new, sparse), (old, state.sparse))

        def propose() -> tuple[Array, Array, Array]:
            tol = jnp.maximum(residual * jnp.clip(residual / new.slope, 0.01, 0.1), allowed / 3)
            model = _Model(self, new, convex, damping, state.lipschitz, duals, tol)
            move, lipschitz = model.minimise(sparse)
            gain = convex.value(new.params) - convex.value(new.params + move)
            return move, gain - new.gradient @ move, lipschitz

        back = (0.3 * move, 0.3 * state.promise, state.lipschitz)
        move, promise, lipschitz = when(accepted & (status == RUNNING), propose, back)
        return State(
            point,
            move,
            promise,
            sparse,
            damping,
            flatness,
            lipschitz,
            duals,
            state.steps + 1,
            status,
        )


class _Model(NamedTuple):
    """The penalised quadratic at a point. It is divided by the mean curvature, to be near 1."""

    problem: Problem
    point: Point
    penalty: Composite
    damping: Array
    lipschitz: Array
    duals: Array
    tol: Array

    def minimise(self, sparse: Array) -> tuple[Array, Array]:
        params, size = self.point.params, len(sparse)
        sizes = [m for m in _SIZES if m < min(size / 2, 3 * self.problem.found.design.data.length)]
        sizes = sizes if self.penalty.direct else sizes[1::2]  # each compiles the whole iteration
        if self.penalty.jumps or not self.penalty.kinked or not sizes:
            return self._on_all()
        used, wanted = params != 0, (params == 0) & (sparse != 0)
        room = size if self.penalty.norms else used.sum() // 4 + 24
        needed = used.sum() + jnp.minimum(wanted.sum(), room)
        pull = abs(self.point.gradient) / self.point.slope
        rank = jnp.where(used, 8, jnp.where(wanted, 2 + abs(sparse) / abs(sparse).max(), pull))
        # Without the barrier, XLA merges the slices below into a full sort.
        order = jax.lax.optimization_barrier(jax.lax.top_k(rank.astype(jnp.float32), sizes[-1]))[1]
        ways = [functools.partial(self._on_some, order[:m]) for m in sizes]
        return jax.lax.switch((needed > jnp.array(sizes)).sum(), [*ways, self._on_all])

    def _on_some(self, columns: Array) -> tuple[Array, Array]:
        move, lipschitz = self._with_hessian(
            lambda a: a[..., columns], lambda X: some_columns(X, columns)
        )
        return jnp.zeros_like(self.point.params).at[columns].set(move), lipschitz

    def _on_all(self) -> tuple[Array, Array]:
        if len(self.point.params) <= _SIZES[-1]:
            return self._with_hessian(lambda array: array, lambda X: X)
        stiffness = self.problem.stiffness(self.point)

        def times(v: Array) -> Array:
            def block(rows: Rows, bends: Array) -> Array:
                return product(bends * product(rows.X, v), rows.X)

            return self.problem.found.design.sum(block, self.point.bends) / stiffness

        return self._descend(lambda array: array, times, 1)[:2]

    def _with_hessian(
        self, take: Callable[[Any], Any], narrow: Callable[[Any], Any]
    ) -> tuple[Array, Array]:
        params, stiffness = take(self.point.params), self.problem.stiffness(self.point)
        # A large Hessian only steers, so single precision will do.
        dtype = jnp.float32 if len(params) > _SIZES[0] and self.penalty.kinked else params.dtype

        def block(rows: Rows, bends: Array) -> Array:
            X = entrywise(lambda x: x.astype(dtype), narrow(rows.X))
            return gram(X, (bends / stiffness).astype(dtype))

        hessian = self._sum_where_bent(block, len(params))
        if self.penalty.kinked:
            diagonal = jnp.maximum(jnp.diag(hessian).astype(params.dtype), 0.1)
            move, lipschitz, solved = self._descend(
                take, lambda v: product(hessian, v.astype(dtype)), diagonal
            )
            if len(params) <= _SIZES[0] and not (self.penalty.norms or self.penalty.jumps):
                move = when(~solved, lambda: self._within_signs(take, hessian, move), move)
            return move, lipschitz
        l2 = self.penalty.l2
        hessian += jnp.diag(l2 / stiffness + self.damping**2)
        gradient = (self.point.gradient + l2 * (params - self.penalty.center)) / stiffness
        return -jax.scipy.linalg.solve(hessian, gradient, assume_a="pos"), self.lipschitz

    def _sum_where_bent(self, block: Callable[[Rows, Array], Array], size: int) -> Array:
        """A narrow loss is straight at nearly every row, and a Hessian can leave those out."""
        design, bends = self.problem.found.design, self.point.bends
        data, few = design.data, min(len(bends) // 6, 2**23 // design.size)
        if data.shards or size < 32 or few < 16 * size:
            return design.sum(block, bends)
        bent = bends > 1e-3 * bends.mean()

        def gathered() -> Array:
            (positions,) = jnp.nonzero(bent, size=few)
            counted = jnp.where(jnp.arange(few) < bent.sum(), bends[positions], 0)
            return block(design.centred(data.take(positions)), counted)

        return jax.lax.cond(bent.sum() <= few, gathered, lambda: design.sum(block, bends))

    def _within_signs(self, take: Callable[[Any], Any], hessian: Array, move: Array) -> Array:
        """Newton's step onward, until a coefficient reaches 0.

        Between nearly parallel columns it goes where gradient steps would take millions.
        """
        l1, l2, center = jax.tree.map(take, (self.penalty.l1, self.penalty.l2, self.penalty.center))
        x, stiffness = take(self.point.params) + move, self.problem.stiffness(self.point)
        free = (x != 0) | (l1 == 0)
        gradient = (take(self.point.gradient) + l1 * jnp.sign(x) + l2 * (x - center)) / stiffness
        gradient += hessian @ move + self.damping * move
        matrix = jnp.outer(free, free) * hessian + jnp.diag(l2 / stiffness + self.damping)
        step = jnp.nan_to_num(-jax.scipy.linalg.solve(matrix, free * gradient, assume_a="pos"))
        rooms = jnp.where((x * step < 0) & (l1 > 0), -x / step, jnp.inf)
        share = jnp.minimum(rooms.min(), 1)
        return jnp.where(rooms <= share, -take(self.point.params), move + share * step)

    def _descend(
        self, take: Callable[[Any], Any], times: Any, diagonal: Any
    ) -> tuple[Array, Array, Array]:
        stiffness = self.problem.stiffness(self.point)
        quadratic = Quadratic(
            take(self.point.params),
            take(self.point.gradient) / stiffness,
            lambda v: times(v) + self.damping * v,
            diagonal + self.damping,
            jax.tree.map(take, self.penalty).times(1 / stiffness).prox,
        )
        guess = jnp.maximum(self.lipschitz / 1.5, 1)
        state = quadratic.minimise(take(self.duals) / stiffness, guess, self.tol / stiffness, 1000)
        return state.here[0], state.lipschitz, state.residual <= self.tol / stiffness
