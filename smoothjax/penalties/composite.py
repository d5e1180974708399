"""A sum of terms, arranged so that solvers can take its proximal step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.penalties.terms import Folded, Jumps, Magnitudes, Norms, Squares, Term


class Composite(NamedTuple):
    """sum l2 (x - center)^2 / 2 + sum l1 |x| + the other terms."""

    l2: Array
    center: Array
    l1: Any = None
    folded: tuple[Folded, ...] = ()
    norms: tuple[Norms, ...] = ()
    jumps: tuple[Jumps, ...] = ()

    @classmethod
    def of(cls, terms: list[Term]) -> "Composite":
        def all_of(kind: type) -> tuple[Any, ...]:
            return tuple(term for term in terms if isinstance(term, kind))

        zeros = jnp.zeros_like(terms[0].weights)
        l2 = sum((term.curvature for term in all_of(Squares)), zeros)
        l1 = sum((term.weights * term.units for term in all_of(Magnitudes)), zeros)
        sparse = all_of(Magnitudes) or all_of(Folded)
        return cls(l2, zeros, l1 if sparse else None, all_of(Folded), all_of(Norms), all_of(Jumps))

    @property
    def kinked(self) -> list[Term]:
        """The convex terms with kinks, in an order that lets common sums settle in one sweep."""
        if self.l1 is None:
            return [*self.jumps, *self.norms]
        return [
            *self.jumps,
            Magnitudes().replace(weights=self.l1, units=jnp.ones_like(self.l1)),
            *self.norms,
        ]

    @property
    def direct(self) -> bool:
        """Whether the proximal step needs no iteration."""
        return len(self.kinked) <= 1 or (not self.jumps and len(self.norms) <= 1)

    def value(self, x: Array) -> Array:
        smooth = self.l2 @ (x - self.center) ** 2 / 2
        return sum((term.value(x) for term in (*self.kinked, *self.folded)), smooth)

    def times(self, factor: Any) -> "Composite":
        l1 = None if self.l1 is None else factor * self.l1
        others: Any = [tuple(term.times(factor) for term in terms) for terms in self[3:]]
        return Composite(factor * self.l2, self.center, l1, *others)

    def tangent(self, x: Array) -> "Composite":
        """The convex penalty that lies above this one and, up to a constant, touches it at x."""
        if self.l1 is None:
            return self
        return self._replace(l1=sum((term.slopes(x) for term in self.folded), self.l1), folded=())

    def memory(self) -> Array:
        """The first duals for `prox`: one row for each term, if it iterates."""
        return jnp.zeros((0 if self.direct else len(self.kinked), len(self.l2)), self.l2.dtype)

    def prox(self, v: Array, d: Any, duals: Array, tol: Any) -> tuple[Array, Array]:
        """The proximal step of a convex penalty, and duals that warm the next one up.

        Sums take turns (Dykstra's method) until no dual moves by `tol`.
        """
        v, d = (d * v + self.l2 * self.center) / (d + self.l2), d + self.l2
        if self.direct:
            for term in self.kinked:
                v = term.prox(v, d)
            return v, duals

        def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
            _, old, _, rounds = state
            z, new, zeroed = v - old.sum(axis=0) / d, [], jnp.zeros(len(v), bool)
            for term, dual in zip(self.kinked, old, strict=True):
                free = z + dual / d
                z = term.prox(free, d)
                new.append(d * (free - z))
                zeroed |= z == 0
            change = abs(jnp.stack(new) - old).max()
            return jnp.where(zeroed, 0, z), jnp.stack(new), change > tol, rounds + 1

        start: Any = (v, duals, jnp.array(True), jnp.int32(0))
        z, duals, *_ = jax.lax.while_loop(lambda s: s[2] & (s[3] < 300), sweep, start)
        return z, duals

    def unevenness(self) -> tuple[Array, Array]:
        """The lightest weight on a coefficient, over their geometric mean and over the heaviest."""
        weights = sum((term.weights * term.units for term in self.kinked), 0 * self.l2)
        logs = jnp.log(jnp.where(weights > 0, weights, jnp.nan))
        least = jnp.nanmin(logs)
        return jnp.exp(least - jnp.nanmean(logs)), jnp.exp(least - jnp.nanmax(logs))

    def zeroing_strength(self, x: Array, gradient: Array, d: Array) -> Array:
        """The least factor on this penalty at which a proximal step from x lands on its kinks."""
        kinks = self.tangent(0 * x)._replace(l2=0 * self.l2)
        v, eps = x - gradient / d, jnp.finfo(x.dtype).eps
        size = kinks.value(v)

        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(bounds[0]) * jnp.sqrt(bounds[1])
            z, _ = kinks.times(middle).prox(v, d, kinks.memory(), eps**0.6 * d * abs(v).max())
            zeroed = kinks.value(z) <= eps**0.5 * size
            return jnp.where(zeroed, bounds[0], middle), jnp.where(zeroed, middle, bounds[1])

        guess = jnp.where(size > 0, d * (v @ v) / size, 1)
        return jax.lax.fori_loop(0, 22, halve, (guess / 1e6, guess * 1e10))[1]
