"""A safeguarded Newton method that makes one pass over X for each step.

In an orthonormal design the Hessian is close to the mean curvature times the identity, and that is
the first model of it. BFGS updates correct the model, and the true Hessian replaces it when that is
cheap or progress is slow. A bound on the step and backtracking make any start safe.

On the host, all of this also takes a batch; see `smoothjax._backend.host`.
"""

import functools
from typing import Any, NamedTuple

from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.solvers.continuation import NARROWING, Review
from smoothjax.solvers.objective import Curvatures, Limits, Objective, Point
from smoothjax.status import CONVERGED, MAX_STEPS, NOT_FINITE, RUNNING, STALLED, first_that_holds

# The textbook constants of a line search: Armijo's share, and the ends of a backtracking step.
_ARMIJO = 1e-4
_LEAST_RETREAT, _MOST_RETREAT = 0.1, 0.5
# The next step may be this many times the last: bold enough to cross 1e15 in 17 steps.
_GROWTH, _GROWTH_AFTER_RETREAT = 8, 2
# A sum of many terms is off by about this many roundings.
_ROUNDINGS, _SLOPE_ROUNDINGS = 64, 8

# Up to this many multiplications, a Hessian costs less than the rest of a step.
_SMALL_HESSIAN = 2e5
# The host visits only rows that have curvature. Their Hessian costs no more than a pass while the
# columns, times `_curved_share`, are fewer than this.
_CHEAP_HESSIAN = 3
# A Hessian that only steers leaves out rows with less than this share of the mean curvature.
_NEGLIGIBLE = 0.05
# A step that leaves this share of the squared gradient is slow. Those get a Hessian at intervals
# of half the columns, which about doubles their cost, or at most this many steps.
_SLOW, _LONGEST_WAIT = 0.1, 16

# Below this share of the first width, curvature differs hugely by direction: some directions hold
# ties, and some a single row. Only the true Hessian, and staying near the path, cope with that.
_DEEP = 1 / 24
_LEAST_LEEWAY, _DEEP_LEEWAY = 0.02, 0.05
# With this many rows for each coefficient in its curved part, the mean loss is nearly quadratic.
_CROWD = 8
# On a straight path the width can leap. The error of the leap, in new widths, is its two margins
# times the distance from the path and the deviation that is left unexplained.
_LONGEST_LEAP, _DISTANCE_MARGIN, _BEND_MARGIN = 1 / 64, 2, 10
# The path's tangent is trusted for this many widths; no curved row is further from the fit.
_TANGENT_REACH = 10
# A last step that is shorter than this many widths needs no check.
_SHORT_STEP = 0.1


class Iterate(NamedTuple):
    point: Point
    """The last point accepted."""
    move: Array
    """The step to try next."""
    inverse_hessian: Array
    """Times `curvature`, so that it follows a change in the mean curvature at once."""
    curvature: Array
    """The mean curvature, or the damping if that is more."""
    radius: Array
    """The longest step allowed."""
    deep_width: Array
    restarted: Array
    """Whether the objective has changed since `point`, so that values cannot be compared."""
    accepted: Array
    steps: Array
    status: Array


class Newton(NamedTuple):
    design: Design
    limits: Limits
    """Its `tol` is a distance from the minimiser, in standard errors, if rounding allows."""
    knows_hessian: bool = False
    """Whether the first inverse Hessian is so good that another is not worth even a little."""

    def start(
        self, objective: Objective, rule: Any, params: Array, radius: Array, status: Array
    ) -> Iterate:
        xp = self.design.xp
        point = Point.blank(xp, params, rule)
        zero = point.value
        count, yes = xp.zeros_like(zero, dtype="int32"), zero == 0
        if objective.loss.piecewise_linear:
            radius = xp.maximum(radius, objective.loss.width)  # the kernel alone can move it so far
        sizes = (zero, zero + radius, zero + _DEEP * objective.loss.width)
        identity = xp.identity_like(params)
        return Iterate(point, point.gradient, identity, *sizes, yes, yes, count, count + status)

    def step(self, objective: Objective, rule: Any, old: Iterate) -> Iterate:
        """One pass over the data, and one over the rows with curvature if a Hessian is due."""
        design, limits, xp = self.design, self.limits, self.design.xp
        drifts = bool(rule and rule.needs_drift)
        # A second product with all rows slows JAX's pass by a third, so there it waits for a need.
        waits = drifts and xp.compiles and not self.is_small
        point, curved = objective.at(
            design, old.point.params + old.move, rule, drifts and not waits
        )
        before, after = xp.dot(old.point.gradient, old.move), xp.dot(point.gradient, old.move)
        accepted = old.restarted | self._descends(old.point, point, before, after)
        precise = point.in_standard_errors(design, point.gradient) <= limits.tol
        deep = objective.loss.width < old.deep_width

        length, rounding = _norm(xp, old.move), self._rounding(objective, point.params)
        radius = xp.select(old.accepted, _GROWTH * length, _GROWTH_AFTER_RETREAT * length)
        # Short steps across the valley of a steep logistic loss say nothing of how long it is.
        kept = old.restarted | (old.accepted & (not objective.loss.attains_zero))
        radius = xp.maximum(xp.maximum(radius, kept * old.radius), _ROUNDINGS * rounding)
        due = accepted
        if not self.is_small:
            due = accepted & (deep | (~precise & self._wants_hessian(objective, old, point)))
        inverse, curvature = self._model(old, point, curved, radius, due, deep)
        direction = xp.matvec(inverse, point.gradient) / -curvature
        reach = _norm(xp, direction)

        done = precise | (reach <= rounding) | limits.reached(point.value)
        if waits:
            needed = accepted & (done | deep | (self._crowd(objective, point) < _CROWD))
            point = self._with_drift(objective, point, needed)
        status = self._status(old, point, accepted, done, rounding)
        forward = direction * (radius / xp.maximum(reach, radius))
        # Back to the root of the slope along the step, by the secant rule.
        share = xp.fmin(xp.fmax(before / (before - after), _LEAST_RETREAT), _MOST_RETREAT)
        chosen = xp.select(
            accepted,
            (point, forward, inverse, curvature, radius),
            (old.point, share * old.move, old.inverse_hessian, old.curvature, old.radius),
        )
        restarted = accepted & False
        return Iterate._make((*chosen, old.deep_width, restarted, accepted, old.steps + 1, status))

    def _model(
        self, old: Iterate, point: Point, curved: Curvatures, radius: Array, due: Array, deep: Array
    ) -> tuple[Array, Array]:
        """The `inverse_hessian` and `curvature` at `point`: the true ones if `due`, or updates."""
        xp = self.design.xp
        # Where the loss has no curvature, this damping makes a step as long as the radius.
        damping = _norm(xp, point.gradient) / radius + xp.finfo(self.design.dtype).tiny ** 0.5
        curvature = xp.maximum(point.curvature, damping)

        def true_inverse(counts: Array, fallback: Array) -> Array:
            hessian = curved.design.gram(curved.values * counts)
            hessian = (hessian + damping * xp.identity_like(old.move)) / curvature
            inverse = xp.positive_inverse(hessian)
            return xp.select(xp.isfinite(inverse[0, 0]), inverse, fallback)  # unless not convex

        def of_curved_rows() -> Array:
            matters = deep | (abs(curved.values) > _NEGLIGIBLE * curvature)
            return true_inverse(due & matters, updated)

        if self.is_small:
            return true_inverse(due, old.inverse_hessian), curvature
        change = (point.gradient - old.point.gradient) / curvature
        update = functools.partial(_bfgs, xp, old.inverse_hessian, old.move, change)
        updated = xp.when(~due, update, old.inverse_hessian, cheap=True)
        return xp.when(due, of_curved_rows, updated), curvature

    def _status(
        self, old: Iterate, new: Point, accepted: Array, done: Array, rounding: Array
    ) -> Array:
        xp = self.design.xp
        stuck = ~accepted & (_norm(xp, old.move) <= rounding)
        only_rounding = _norm(xp, old.point.gradient) <= _ROUNDINGS * rounding * old.point.curvature
        return first_that_holds(
            xp,
            (accepted & ~xp.isfinite(_norm(xp, new.gradient)), NOT_FINITE),
            ((accepted & done) | (stuck & only_rounding), CONVERGED),
            (stuck, STALLED),
            (old.steps + 1 >= self.limits.max_steps, MAX_STEPS),
            otherwise=RUNNING,
        )

    def is_within_tol(self, point: Point) -> Array:
        """Where the residuals are only rounding, there is no standard error to measure by."""
        design, limits = self.design, self.limits
        noiseless = point.slope_square <= (_ROUNDINGS * limits.resolution * point.curvature) ** 2
        precise = point.in_standard_errors(design, point.gradient) <= limits.tol
        return precise | noiseless | limits.reached(point.value)

    @property
    def is_small(self) -> bool:
        return self.design.data.length * self.design.size**2 <= _SMALL_HESSIAN

    def review(self, objective: Objective, iterate: Iterate) -> Review:
        design, xp, point = self.design, self.design.xp, iterate.point
        width = objective.loss.width * objective.loss.reach
        solved = (iterate.status == CONVERGED) | (iterate.status == STALLED)
        distance = ~solved * _norm(xp, iterate.move) / width
        # The fewer rows hold the fit in place, the closer it must stay to the path.
        most = xp.select(objective.loss.width < iterate.deep_width, _DEEP_LEEWAY, 1)
        leeway = xp.minimum(
            xp.fmax((self._crowd(objective, point) / _CROWD) ** 2, _LEAST_LEEWAY), most
        )
        close = solved | (self.is_unhindered(iterate) & (distance <= leeway))
        if point.drift is None:
            return Review(point, close, NARROWING, design.size, width**2)
        explained = xp.dot(point.drift, self.tangent(iterate))
        unexplained = abs(point.drift_square - explained) / iterate.curvature
        error = _DISTANCE_MARGIN * distance + _BEND_MARGIN * xp.sqrt(unexplained) / width
        least_factor = xp.fmin(error + _LONGEST_LEAP, NARROWING)
        return Review(point, close, least_factor, design.size, unexplained)

    def is_unhindered(self, iterate: Iterate) -> Array:
        """A step that the radius holds back says nothing of how far the minimiser is."""
        within = 2 * _norm(self.design.xp, iterate.move) <= iterate.radius
        return iterate.accepted & (iterate.status == RUNNING) & within

    def tangent(self, iterate: Iterate) -> Array:
        """The move to the minimiser at width 0, were the path straight."""
        xp = self.design.xp
        return xp.matvec(iterate.inverse_hessian, iterate.point.drift) / iterate.curvature

    def restart(self, objective: Objective, iterate: Iterate, factor: Array) -> Iterate:
        xp, point, move, steps = self.design.xp, iterate.point, iterate.move, iterate.steps
        if point.drift is not None:
            move = move + (1 - factor) * self._trusted_tangent(objective, iterate)
            point = point._replace(gradient=point.gradient + (factor - 1) * point.drift)
        status = first_that_holds(
            xp, (steps >= self.limits.max_steps, MAX_STEPS), otherwise=RUNNING
        )
        return iterate._replace(
            point=point, move=move, restarted=iterate.restarted | True, status=status
        )

    def solution(self, objective: Objective, iterate: Iterate, at_zero: Any = False) -> Array:
        """The best estimate; where `at_zero` holds, of the limit as the width falls to 0."""
        xp, loss = self.design.xp, objective.loss
        polish = iterate.accepted & (iterate.status == CONVERGED)
        if loss.width_name:
            polish &= _norm(xp, iterate.move) <= _SHORT_STEP * loss.width * loss.reach
        params = xp.select(polish, iterate.point.params + iterate.move, iterate.point.params)
        return xp.when(
            at_zero, lambda: params + self._trusted_tangent(objective, iterate), params, cheap=True
        )

    def _trusted_tangent(self, objective: Objective, iterate: Iterate) -> Array:
        xp, tangent = self.design.xp, self.tangent(iterate)
        trusted = _norm(xp, tangent) < _TANGENT_REACH * objective.loss.width * objective.loss.reach
        return xp.select(trusted, tangent, xp.zeros_like(tangent))

    def _rounding(self, objective: Objective, params: Array) -> Array:
        """The shortest step that means anything. The slope of a kink is itself rounded."""
        loss, size = objective.loss, _norm(self.design.xp, params)
        blur = _SLOPE_ROUNDINGS * loss.width if loss.piecewise_linear else 0
        return self.limits.resolution + self.design.eps * (size + blur)

    def _crowd(self, objective: Objective, point: Point) -> Array:
        """About how many rows for each coefficient lie in the curved part of the loss."""
        design = self.design
        return _curved_share(design.xp, objective, point) * design.effective_rows / design.size

    def _with_drift(self, objective: Objective, point: Point, needed: Array) -> Point:
        """Unless it is `needed`, that of residuals which are spread evenly over a width."""

        def measured() -> tuple[Array, Array]:
            found = objective.at(self.design, point.params, drifts=True)[0]
            return found.drift, found.drift_square

        even = (
            0 * point.gradient,
            point.curvature * (objective.loss.width * objective.loss.reach) ** 2,
        )
        drift, drift_square = self.design.xp.when(needed, measured, even)
        return point._replace(drift=drift, drift_square=drift_square)

    def _descends(self, old: Point, new: Point, before: Array, after: Array) -> Array:
        """Armijo's test; and where rounding hides the change in value, the same test by slopes."""
        xp, change = self.design.xp, new.value - old.value
        rounding = _ROUNDINGS * self.design.eps * abs(old.value)
        hidden = abs(change) <= rounding + self.limits.resolution * xp.sqrt(old.slope_square)
        return xp.select(hidden, (before + after) / 2, change) <= _ARMIJO * before

    def _wants_hessian(self, objective: Objective, old: Iterate, new: Point) -> Array:
        xp, size = self.design.xp, self.design.size
        squares = [xp.dot(point.gradient, point.gradient) for point in (new, old.point)]
        slow = ~old.accepted | ((squares[0] > _SLOW * squares[1]) & (old.steps > 0))
        # All members of a vmap take their turn on the same steps, so they share the cost.
        wanted = slow & ((old.steps + 1) % min(max(size // 2, 1), _LONGEST_WAIT) == 0)
        if xp.compiles or self.knows_hessian or not objective.loss.piecewise_linear:
            return wanted
        return wanted | (_curved_share(xp, objective, new) * size <= _CHEAP_HESSIAN)


def _norm(xp: Any, vector: Array) -> Array:
    return xp.sqrt(xp.dot(vector, vector))


def _curved_share(xp: Any, objective: Objective, point: Point) -> Array:
    """About what share of the rows lies within a width of the fit."""
    loss = objective.loss
    return point.curvature * loss.width * loss.reach / xp.sqrt(point.slope_square)


def _bfgs(xp: Any, inverse: Array, move: Array, change: Array) -> Array:
    """Update an inverse Hessian so that it maps the `change` in the gradient to `move`."""
    image, product = xp.matvec(inverse, change), xp.dot(move, change)
    usable = product > _ARMIJO * _norm(xp, move) * _norm(xp, change)
    unit = move / xp.select(usable, product, 1)
    other = (product + xp.dot(change, image)) / 2 * unit - image
    return xp.select(usable, inverse + xp.outer(unit, other) + xp.outer(other, unit), inverse)
