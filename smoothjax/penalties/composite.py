"""A sum of terms, arranged so that solvers can take its proximal step."""

from typing import Any, NamedTuple

from smoothjax._backend import Array, namespace
from smoothjax.penalties.terms import Folded, Jumps, Magnitudes, Norms, Squares, Term

_MAX_DYKSTRA_ROUNDS = 300
# The zeroing strength lies within these factors of its guess, and this many halvings of that range
# find it to five digits.
_BELOW, _ABOVE, _HALVINGS = 1e-6, 1e10, 22


class Composite(NamedTuple):
    """sum l2 (x - center)^2 / 2 + the terms with kinks."""

    l2: Array
    center: Array
    magnitudes: Magnitudes | None = None
    """All of the lasso, in units of 1."""
    folded: tuple[Folded, ...] = ()
    norms: tuple[Norms, ...] = ()
    jumps: tuple[Jumps, ...] = ()

    @classmethod
    def lasso(cls, weights: Array) -> "Composite":
        xp = namespace(weights)
        magnitudes = Magnitudes().replace(weights=weights, units=xp.ones_like(weights))
        return cls(xp.zeros_like(weights), xp.zeros_like(weights), magnitudes)

    @classmethod
    def of(cls, terms: list[Term]) -> "Composite":
        def all_of(kind: type) -> tuple[Any, ...]:
            return tuple(term for term in terms if isinstance(term, kind))

        zeros = terms[0].xp.zeros_like(terms[0].units)
        l2 = sum((term.curvature for term in all_of(Squares)), zeros)
        l1 = sum((term.weights * term.units for term in all_of(Magnitudes)), zeros)
        magnitudes = cls.lasso(l1).magnitudes if all_of(Magnitudes) or all_of(Folded) else None
        return cls(l2, zeros, magnitudes, all_of(Folded), all_of(Norms), all_of(Jumps))

    @property
    def l1(self) -> Array:
        assert self.magnitudes is not None
        return self.magnitudes.weights

    @property
    def kinked(self) -> list[Term]:
        """The convex terms with kinks, in an order that lets common sums settle in one sweep."""
        return [*self.jumps, *([self.magnitudes] if self.magnitudes else []), *self.norms]

    @property
    def direct(self) -> bool:
        """Whether the proximal step needs no iteration."""
        return len(self.kinked) <= 1 or (not self.jumps and len(self.norms) <= 1)

    def value(self, x: Array) -> Array:
        smooth = self.l2 @ (x - self.center) ** 2 / 2
        return sum((term.value(x) for term in (*self.kinked, *self.folded)), smooth)

    def times(self, factor: Any) -> "Composite":
        magnitudes = self.magnitudes and self.magnitudes.times(factor)
        others: Any = [tuple(term.times(factor) for term in terms) for terms in self[3:]]
        return Composite(factor * self.l2, self.center, magnitudes, *others)

    def tangent(self, x: Array) -> "Composite":
        """The convex penalty that lies above this one and, up to a constant, touches it at x."""
        if not self.folded or self.magnitudes is None:
            return self
        weights = sum((term.slopes(x) for term in self.folded), self.l1)
        return self._replace(magnitudes=self.magnitudes.replace(weights=weights), folded=())

    def at_zero(self) -> "Composite":
        """With SCAD and MCP as the lasso that they start from."""
        return self.tangent(0 * self.center)

    def has_kinks(self) -> Array:
        """Whether any strength can zero a coefficient."""
        return self.at_zero()._kink_weights().any()

    def degrees_of_freedom(self, x: Array, curvature: Array) -> Array:
        """About how many rows' worth of freedom a fit at x has, if its loss has this curvature."""
        xp, shares = namespace(x), curvature / (curvature + self.l2) * (x != 0)
        for groups in self.norms:
            shares = xp.minimum(shares, groups.freedom(x, curvature))
        for runs in self.jumps:
            shares = xp.minimum(shares, runs.freedom(x))
        return shares.sum()

    def memory(self) -> Array:
        """The first duals for `prox`: one row for each term, if it iterates."""
        shape = (0 if self.direct else len(self.kinked), len(self.l2))
        return namespace(self.l2).zeros(shape, self.l2.dtype)

    def prox(self, v: Array, d: Any, duals: Array, tol: Any) -> tuple[Array, Array]:
        """The proximal step of a convex penalty, and duals that warm the next one up.

        Sums take turns (Dykstra's method) until no dual moves by `tol`.
        """
        xp, total = namespace(v), d + self.l2
        v, d = (d * v + self.l2 * self.center) / total, total
        if self.direct:
            for term in self.kinked:
                v = term.prox(v, d)
            return v, duals

        def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
            _, old, _, rounds = state
            z, new, zeroed = v - old.sum(axis=0) / d, [], xp.zeros(len(v), bool)
            for term, dual in zip(self.kinked, old, strict=True):
                free = z + dual / d
                z = term.prox(free, d)
                new.append(d * (free - z))
                zeroed |= z == 0
            duals = xp.array(new)
            return xp.where(zeroed, 0, z), duals, abs(duals - old).max() > tol, rounds + 1

        start = (v, duals, xp.bool_(True), xp.int32(0))
        z, duals, *_ = xp.while_loop(lambda s: s[2] & (s[3] < _MAX_DYKSTRA_ROUNDS), sweep, start)
        return z, duals

    def unevenness(self) -> tuple[Array, Array]:
        """The lightest weight on a coefficient, over their geometric mean and over the heaviest."""
        xp, weights = namespace(self.l2), self._kink_weights()
        least = xp.where(weights > 0, weights, weights.max()).min()
        mean_log = xp.log(xp.where(weights > 0, weights, 1)).sum() / (weights > 0).sum()
        return least / xp.exp(mean_log), least / weights.max()

    def zeroing_strength(self, x: Array, gradient: Array, d: Array) -> Array:
        """The least factor on this penalty at which a proximal step from x lands on its kinks."""
        xp, kinks = namespace(x), self.at_zero()._replace(l2=0 * self.l2)
        v, eps = x - gradient / d, xp.finfo(x.dtype).eps
        size = kinks.value(v)

        def halve(bounds: tuple[Array, ...]) -> tuple[Array, ...]:
            low, high, rounds = bounds
            middle = xp.sqrt(low) * xp.sqrt(high)
            z, _ = kinks.times(middle).prox(v, d, kinks.memory(), eps**0.6 * d * abs(v).max())
            zeroed = kinks.value(z) <= eps**0.5 * size
            return *xp.select(zeroed, (low, middle), (middle, high)), rounds + 1

        guess = xp.select(size > 0, d * (v @ v) / size, 1 + size)
        start = (_BELOW * guess, _ABOVE * guess, xp.int32(0))
        return xp.while_loop(lambda bounds: bounds[2] < _HALVINGS, halve, start)[1]

    def _kink_weights(self) -> Array:
        return sum((term.weights * term.units for term in self.kinked), 0 * self.l2)
