"""The simple terms that penalties are made of.

Each has a value, and a proximal step: the minimiser of term(z) + sum d (z - v)^2 / 2 for a positive
diagonal metric d. Every array has one entry for each coefficient, so a subset is one indexing.
"""

from typing import Any, ClassVar, Self

import jax

from smoothjax._backend import Array, namespace
from smoothjax._pytree import Node

# Newton's method on a group's radius needs about five.
_MAX_NEWTON_STEPS = 50


class Term(Node):
    """It is proportional to `weights`, and measures each coefficient times its `units`."""

    leaves: ClassVar[tuple[str, ...]] = ("weights", "units")
    weights: Array
    units: Array

    def value(self, x: Array) -> Array:
        return self._value(self.units * x)

    def prox(self, v: Array, d: Array) -> Array:
        return self._prox(self.units * v, d / self.units**2) / self.units

    def times(self, factor: Any) -> Self:
        return self.replace(weights=factor * self.weights)

    def behind(self, count: int) -> Self:
        """The same term, for this many more coefficients in front, which it leaves free."""
        xp = self.xp
        longer = jax.tree.map(lambda array: xp.concatenate([array[:count], array]), self)
        free = [name for name in ("weights", "ids") if name in self.leaves]
        return longer.replace(
            **{name: xp.put(getattr(longer, name), slice(count), 0) for name in free}
        )

    @property
    def xp(self) -> Any:
        return namespace(self.units)

    def _value(self, x: Array) -> Array:
        raise NotImplementedError

    def _prox(self, v: Array, d: Array) -> Array:
        raise NotImplementedError


class Magnitudes(Term):
    """sum w |x|."""

    def value(self, x: Array) -> Array:
        return (self.weights * self.units) @ abs(x)

    def prox(self, v: Array, d: Array) -> Array:
        bound = self.weights * self.units / d
        return v - v.clip(-bound, bound)


class Squares(Term):
    """sum w x^2 / 2."""

    @property
    def curvature(self) -> Array:
        return self.weights * self.units**2

    def value(self, x: Array) -> Array:
        return self.curvature @ x**2 / 2

    def prox(self, v: Array, d: Array) -> Array:
        return d * v / (d + self.curvature)


class Norms(Term):
    """The sum of w |x_g| over disjoint groups g. A coefficient in none has weight 0."""

    leaves = (*Term.leaves, "ids")
    ids: Array
    count: int

    def _totals(self, values: Array) -> Array:
        """For each coefficient, the sum over its group."""
        return self.xp.segment_sum(values, self.ids, self.count)[self.ids]

    def _value(self, x: Array) -> Array:
        xp = self.xp
        squares = xp.segment_sum((self.weights * x) ** 2, self.ids, self.count)
        return (xp.sqrt(xp.where(squares > 0, squares, 1)) * (squares > 0)).sum()

    def freedom(self, x: Array, d: Array) -> Array:
        """The diagonal of the Jacobian of a proximal step to x. Only a group's length is free."""
        xp, squares = self.xp, (self.units * x) ** 2
        total = xp.where(squares > 0, self._totals(squares), 1)
        across = d / (d + self.weights * self.units**2 / xp.sqrt(total))
        return across + (1 - across) * squares / total

    def _prox(self, v: Array, d: Array) -> Array:
        xp, w, pull = self.xp, self.weights, d * v
        square = self._totals(pull**2)
        shrinks = (square > w**2) & (w > 0)
        size = xp.sqrt(xp.where(shrinks, square, 1))
        shares, w = xp.where(shrinks, pull / size, 1) ** 2, xp.where(shrinks, w / size, 0.5)

        def newton(t: Array, shares: Array, w: Array, d: Array) -> Array:
            """Towards sum shares / (d t + w)^2 = 1, which in this form is nearly linear in t."""
            inverse = 1 / (d * t + w)
            total = self._totals(shares * inverse**2)
            step = total * (xp.sqrt(total) - 1) / self._totals(shares * d * inverse**3)
            return xp.maximum(t + xp.where(shrinks, step, 0), 0)  # rounding, on the very edge

        fixed, eps = xp.stop_gradient((shares, w, d)), xp.finfo(v.dtype).eps
        first = (1 - fixed[1]) / self._totals(fixed[0] * fixed[2])
        t, *_ = xp.while_loop(
            lambda s: (s[0] - s[1] > eps**0.25 * s[0]).any() & (s[2] < _MAX_NEWTON_STEPS),
            lambda s: (newton(s[0], *fixed), s[0], s[2] + 1),
            (first, 0 * first, xp.int32(0)),
        )
        t = newton(t, shares, w, d)  # it also carries the derivatives
        return xp.where(shrinks, pull * t / (d * t + w), xp.where(self.weights > 0, 0, v))


class Jumps(Term):
    """The sum of w[j] |x[j] - x[j - 1]|, where w[0] is 0."""

    def _value(self, x: Array) -> Array:
        return self.weights[1:] @ abs(x[1:] - x[:-1])

    def freedom(self, x: Array) -> Array:
        """1 for the first of each run of values that agree to half of their digits."""
        xp, z = self.xp, self.units * x
        jumps = abs(xp.diff(z, prepend=0)) > xp.finfo(z.dtype).eps ** 0.5 * abs(z)
        return (jumps | (self.weights == 0)).astype(z.dtype)

    def _prox(self, v: Array, d: Array) -> Array:
        """Guess the sign of each jump, and correct it by the duals of the runs in between."""
        xp = self.xp

        def solve(signs: Array, v: Array, d: Array, w: Array) -> Array:
            runs, forces = xp.cumsum((signs != 0) | (w == 0)) - 1, signs * w
            moments = d * v + xp.diff(forces, append=0)
            totals = [xp.segment_sum(x, runs, len(v)) for x in (moments, d)]
            return totals[0][runs] / totals[1][runs]

        fixed = xp.stop_gradient((v, d, self.weights))

        def correct(state: tuple[Array, ...]) -> tuple[Array, ...]:
            (v, d, w), (signs, _, rounds) = fixed, state
            z = solve(signs, *fixed)
            pulls = d * (z - v)
            duals = xp.cumsum(pulls) - pulls
            slack = 8 * xp.finfo(v.dtype).eps * xp.cumsum(abs(d * v))
            kept = xp.where(signs * xp.diff(z, prepend=0) > 0, signs, 0)
            opened = xp.where((abs(duals) > w + slack) & (w > 0), xp.sign(duals), 0)
            new = xp.where(signs != 0, kept, opened)
            return new, (new != signs).any(), rounds + 1

        start: Any = (
            xp.sign(xp.diff(fixed[0], prepend=0) * fixed[2]),
            xp.bool_(True),
            xp.int32(0),
        )
        signs = xp.while_loop(lambda s: s[1] & (s[2] < 100 + len(v)), correct, start)[0]
        return solve(signs, v, d, self.weights)


class Folded(Term):
    """Concave in each |x|: its slope is w up to `flat` w, and falls to 0 at `end` w."""

    leaves = (*Term.leaves, "flat", "end")
    flat: Array
    end: Array

    def _value(self, x: Array) -> Array:
        w, span = self.weights, self.end - self.flat
        size = self.xp.minimum(abs(x), self.end * w)
        return (w * size - self.xp.maximum(size - self.flat * w, 0) ** 2 / (2 * span)).sum()

    def slopes(self, x: Array) -> Array:
        """With respect to |x|."""
        w, span = self.weights, self.end - self.flat
        return self.units * self.xp.clip((self.end * w - self.units * abs(x)) / span, 0, w)
