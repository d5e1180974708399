"""One bootstrap draw: the fit under random weights. On the host, a batch of them."""

from typing import Any, NamedTuple

import jax

from smoothjax._backend import Array
from smoothjax.data.hashing import scrambled, uniforms
from smoothjax.design.base import rows_times
from smoothjax.design.prepare import PreparedData
from smoothjax.inference.leverage import repeats
from smoothjax.inference.scores import Influence, slopes_of, thinner_side
from smoothjax.penalties.composite import Composite
from smoothjax.regression.solve import DEFAULT_STEPS
from smoothjax.regression.ties import rounded
from smoothjax.solvers.continuation import Continuation, Toward
from smoothjax.solvers.exact import ExactProblem, doubtful_count
from smoothjax.solvers.newton import Newton
from smoothjax.solvers.objective import Limits, Objective
from smoothjax.solvers.penalised import PenalisedSolver
from smoothjax.status import CONVERGED

# Within this share of a standard error, one more step leaves too little to widen the draws.
_TOL = 0.15
# The cube of a uniform number has mean 1 / 4 and variance 9 / 112.
_CUBE_MEAN, _CUBE_DEVIATION = 1 / 4, (9 / 112) ** 0.5
# As shares of how far a draw moves the fitted values: the narrowest width that is easy to start
# from, and the one that sorts the rows for an exact draw.
_EASY_SHARE, _SORTING_SHARE = 1 / 8, 1 / 4


class _Blindly(Toward):
    """Most draws never change their width, and so should not pay for the tangent."""

    @property
    def needs_drift(self) -> bool:
        return False


class Resampler(NamedTuple):
    prepared: PreparedData
    ridge: Composite | None
    fit: Influence
    local: Any
    """The design that draws are solved on."""
    origin: Array
    """The params of the fit, less those of `local` for it."""
    slopes: Array
    hashes: Array
    spread: Array
    """Of each row's multiplier, over that of the cube of a uniform number."""

    @classmethod
    def of(
        cls, prepared: PreparedData, ridge: Composite | None, fit: Influence, refits: bool
    ) -> "Resampler":
        design, xp, data = prepared.design, prepared.design.xp, prepared.design.data
        local, origin, counts = design, 0 * fit.params, xp.ones_like(data.y)
        if data.clusters is None:  # w repeats of a row average their own w multipliers
            counts = xp.maximum(repeats(design), 1)
        dense = data.X.in_memory and not data.X.sparse
        if refits and dense and ridge is None and not fit.loss.takes_labels:
            # Measured from the fit, float32 is ample, and twice as quick.
            residuals, origin = data.y - design.apply(fit.params), fit.params
            frame, y, weights = jax.tree.map(
                lambda x: x.astype("float32") if x.dtype == design.dtype else x,
                (design.replace(data=None), residuals, data.weights),
            )
            local = frame.replace(data=data).storing(design.rows("float32"), y, weights)
        slopes, spread = slopes_of(design, fit), 1 / (_CUBE_DEVIATION * xp.sqrt(counts))
        return cls(
            prepared,
            ridge,
            fit,
            local,
            origin,
            slopes.astype(local.dtype),
            scrambled(data.ids),
            spread.astype(local.dtype),
        )

    def by_score(self, seed: Array) -> Array:
        """One Newton step from the fit."""
        design, changes = self.prepared.design, self._changes(seed)
        xp, move = design.xp, self.fit.bread(design) @ self._gradient(changes)
        signs = 2 * (seed % 2).astype(design.dtype) - 1  # a jump is as likely up as down
        move += design.changes(self.fit.jumps) @ signs
        return xp.for_batch(design.coefficients(self.fit.params), seed[0]) - move

    def by_refit(self, seed: Array) -> Array:
        design = self.prepared.design
        params, status = self._minimiser(self._changes(seed), least_share=0)
        return design.xp.where(
            (status == CONVERGED)[None], design.coefficients(params), design.xp.nan
        )

    def by_exact_refit(self, seed: Array) -> Array:
        prepared, xp, changes = self.prepared, self.prepared.design.xp, self._changes(seed)
        design, params = prepared.design, self.fit.params
        if self.fit.loss.piecewise_linear and doubtful_count(design):
            params = self._minimiser(changes, _SORTING_SHARE)[0]
        drawn = prepared._replace(design=design.reweighted(design.data.weights * (1 + changes)))
        found = ExactProblem(drawn, self.fit.loss.unsmoothed, design.eps**0.65).solve(
            params, prepared.status
        )
        return xp.where(
            found.status == CONVERGED, rounded(design, found.params, prepared.slack), xp.nan
        )

    def _changes(self, seed: Array) -> Array:
        """Each row's multiplier, less 1. Those are positive, with variance 1 and skewness 1.06."""
        u = uniforms(seed, self.hashes, self.local.dtype)
        return rows_times(self.spread, u * u * u - _CUBE_MEAN)

    def _gradient(self, changes: Array) -> Array:
        return self.local.moment(rows_times(self.slopes, changes))

    def _minimiser(self, changes: Array, least_share: float) -> tuple[Array, Array]:
        prepared, design, fit, xp = self.prepared, self.local, self.fit, self.local.xp
        zero, inverse = xp.zeros_like(changes[0]), fit.inverse_hessian.astype(design.dtype)
        curvature = xp.inverse(inverse).trace() / design.size
        # About how far a draw moves the fitted values. A far narrower loss is approached in stages.
        support = thinner_side(xp, fit.loss) * design.effective_rows / design.size
        move = (0.5 / curvature / xp.sqrt(2 * support)).astype(design.dtype)
        loss, rule = fit.loss.cast(xp, design.dtype), None
        loss = loss.replace(**{name: zero + x for name, x in loss.numbers().items()})
        if loss.piecewise_linear:
            rule = _Blindly(xp.maximum(loss.width, least_share * move / loss.reach))
            loss = loss.with_width(xp.maximum(rule.target, _EASY_SHARE * move / loss.reach))
        objective = Objective(loss, rows_times(design.data.weights, 1 + changes))
        params = xp.for_batch((fit.params - self.origin).astype(design.dtype), zero)
        params = params - inverse @ self._gradient(changes)
        rounding = xp.maximum(prepared.resolution, design.eps * xp.minimum(move, prepared.scale))
        limits = Limits(_TOL, DEFAULT_STEPS, rounding.astype(design.dtype))
        if (ridge := self.ridge) is not None:
            limits = limits._replace(tol=_TOL / xp.sqrt(design.effective_rows))
            found = PenalisedSolver(prepared, lambda _: ridge, limits).follow(
                objective, rule, params, prepared.status
            )
            return found.iterate.point.params, found.status
        newton = Newton(design, limits, knows_hessian=True)
        iterate = newton.start(
            objective, rule, params, prepared.scale.astype(design.dtype), prepared.status
        )
        iterate = iterate._replace(inverse_hessian=xp.for_batch(curvature * inverse, zero))
        objective, _, iterate = Continuation(objective, rule, iterate).run(newton)
        return xp.for_batch(self.origin, zero) + newton.solution(objective, iterate), iterate.status
