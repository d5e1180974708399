"""One step of the proximal Newton method: a penalised quadratic, in the columns that matter."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array
from smoothjax.design.base import Terms
from smoothjax.design.standardized import Standardized
from smoothjax.optimize.fista import Momentum, Quadratic
from smoothjax.penalties.composite import Composite

# JAX's shapes are static, so a working set is filled up to one of these sizes. Past the last, no
# Hessian is stored, and each product with it is a pass over the data.
_SIZES = (64, 160, 400, 1000)
# A lasso's working set takes in this many new columns in a step, and a quarter of those it has.
_NEWCOMERS = 24
# A Hessian only steers, so it leaves out rows with less than this share of the mean curvature.
_NEGLIGIBLE = 1e-3
# It pays to look for those with this many columns, and this many rows for each.
_WIDE, _TALL = 32, 96
# A column that is 0 in the curved rows gets this curvature in the metric.
_LEAST_DIAGONAL = 0.1
# With fewer rows than this for each column the model is nearly singular. FISTA then magnifies
# rounding, so that equal data in another order would end elsewhere within the tolerance.
_FEW_ROWS = 2
_MAX_FISTA_STEPS = 1000


class QuadraticModel(NamedTuple):
    """It is divided by the mean curvature, to be near 1."""

    design: Standardized
    params: Array
    gradient: Array
    curvatures: Array
    """Of each row."""
    penalty: Composite
    damping: Array
    tol: Array
    rows: int
    """In all the data; `design` may leave out those with no curvature."""

    def minimise(self, sparse: Array, duals: Array, lipschitz: Array) -> tuple[Array, Array]:
        """The move, and FISTA's Lipschitz constant. `sparse` is a proximal step from here."""
        xp, size = self.design.xp, len(sparse)
        sizes = [m for m in _SIZES if m < min(size / 2, 3 * self.rows)]
        sizes = sizes if self.penalty.direct else sizes[1::2]  # each compiles the whole iteration
        on_all = functools.partial(self._on_all, duals, lipschitz)
        if self.penalty.jumps or not self.penalty.kinked or not sizes:
            return on_all()
        used, wanted = self.params != 0, (self.params == 0) & (sparse != 0)
        room = size if self.penalty.norms else used.sum() // 4 + _NEWCOMERS
        needed = used.sum() + xp.minimum(wanted.sum(), room)
        # Columns in use come first, then those that a proximal step would bring in, then the rest.
        steep, moved = (abs(a) / abs(a).max() for a in (self.gradient, sparse))
        rank = xp.where(used, 4, xp.where(wanted, 2 + moved, steep))
        order = xp.top_k(rank, sizes[-1])

        def on_some(count: int) -> tuple[Array, Array]:
            columns = order[:count]
            move, constant = self._with_hessian(columns, duals[..., columns], lipschitz)
            return xp.put(xp.zeros_like(self.params), columns, move), constant

        ways = [functools.partial(on_some, count) for count in sizes]
        return xp.switch((needed > xp.array(sizes)).sum(), [*ways, on_all])

    def _on_all(self, duals: Array, lipschitz: Array) -> tuple[Array, Array]:
        if len(self.params) <= _SIZES[-1]:
            return self._with_hessian(None, duals, lipschitz)

        def times(v: Array) -> Array:
            weighted = lambda fitted, _, curvatures: Terms(moments=[curvatures * fitted])  # noqa: E731
            return self.design.sweep(v, weighted, self.curvatures).moments[0]

        found = self._descend(times, 1, duals, lipschitz)
        return found.here[0], found.lipschitz

    def _with_hessian(self, columns: Array | None, duals: Array, lipschitz: Array) -> Any:
        xp, model = self.design.xp, self if columns is None else self._only(columns)
        size, penalty = len(model.params), model.penalty
        # A large Hessian only steers, so single precision will do.
        dtype = "float32" if size > _SIZES[0] and penalty.kinked else self.design.dtype
        tall = size >= _WIDE and self.design.data.length >= _TALL * size
        curvatures = xp.where(self.curvatures > _NEGLIGIBLE, self.curvatures, 0)
        hessian = self.design.gram(curvatures, columns, dtype, tall and not self.design.data.shards)
        if not penalty.kinked:
            gradient = model.gradient + penalty.l2 * (model.params - penalty.center)
            return -xp.solve(hessian + xp.diag(penalty.l2 + self.damping**2), gradient), lipschitz
        diagonal = xp.maximum(hessian.diagonal().astype(self.design.dtype), _LEAST_DIAGONAL)
        found = model._descend(
            lambda v: xp.matmul(hessian, v.astype(dtype)), diagonal, duals, lipschitz
        )
        move = found.here[0]
        if size <= _SIZES[0] and not (penalty.norms or penalty.jumps):
            unsure = (found.residual > self.tol) | (self.design.effective_rows < _FEW_ROWS * size)
            move = xp.when(unsure, lambda: model._within_signs(hessian, move), move)
        return move, found.lipschitz

    def _only(self, columns: Array) -> "QuadraticModel":
        parts = (self.params, self.gradient, self.penalty)
        params, gradient, penalty = jax.tree.map(lambda array: array[columns], parts)
        return self._replace(params=params, gradient=gradient, penalty=penalty)

    def _within_signs(self, hessian: Array, move: Array) -> Array:
        """Newton's step onward, until a coefficient reaches 0.

        Between nearly parallel columns it goes where gradient steps would take millions.
        """
        xp, penalty, x = self.design.xp, self.penalty, self.params + move
        free = (x != 0) | (penalty.l1 == 0)
        gradient = self.gradient + penalty.l1 * xp.sign(x) + penalty.l2 * (x - penalty.center)
        gradient += hessian @ move + self.damping * move
        matrix = xp.outer(free, free) * hessian + xp.diag(penalty.l2 + self.damping)
        step = xp.nan_to_num(-xp.solve(matrix, free * gradient))
        rooms = xp.where((x * step < 0) & (penalty.l1 > 0), -x / step, xp.inf)
        share = xp.minimum(rooms.min(), 1)
        return xp.where(rooms <= share, -self.params, move + share * step)

    def _descend(
        self, times: Callable[[Array], Array], diagonal: Any, duals: Array, lipschitz: Array
    ) -> Momentum:
        quadratic = Quadratic(
            self.params,
            self.gradient,
            lambda v: times(v) + self.damping * v,
            diagonal + self.damping,
            self.penalty.prox,
        )
        # Backtracking only raises the constant, so each step starts from below the last.
        guess = self.design.xp.maximum(lipschitz / 1.5, 1)
        return quadratic.minimise(duals, guess, self.tol, _MAX_FISTA_STEPS)
