"""A design whose rows carry random weights, which are computed in each pass and never stored."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from smoothjax.solvers.data import Rows
from smoothjax.solvers.design import Design
from smoothjax.solvers.matrices import product


def uniforms(seed: Array, rows: Rows) -> Array:
    """A uniform number for each id: a hash of it and of two 32-bit seeds."""
    bits = rows.ids.astype(jnp.uint32) ^ seed[0]
    for factor, shift in ((0x85EBCA6B, 13), (0xC2B2AE35, 16), (0x9E3779B1, 15)):
        bits = (bits ^ (bits >> 16)) * jnp.uint32(factor) + seed[1]
        bits ^= bits >> shift
    return (bits >> 8).astype(jnp.int32).astype(rows.y.dtype) * 2.0**-24


def multipliers(seed: Array, design: Design, rows: Rows) -> Array:
    """A positive weight for each id, with mean 1, variance 1 and skewness 1.06."""
    spread = (112 / 9) ** 0.5 * jnp.ones_like(rows.y)
    if design.data.clusters is None:  # w repeats of a row average their own w multipliers
        repeats = jnp.where(design.data.counted, rows.weights * design.total_weight, 1)
        spread *= jax.lax.rsqrt(jnp.maximum(repeats, 1)).astype(spread.dtype)
    return 1 + spread * (uniforms(seed, rows) ** 3 - 0.25)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Resampled(Design):
    parent: Design
    seed: Array
    origin: Array | None
    """If given, rows arrive in the basis and in float32, with y as the residual at these params."""

    @classmethod
    def of(cls, parent: Design, seed: Array, origin: Array | None = None) -> "Resampled":
        fields: Any = dict(vars(parent))
        if origin is not None:
            fields["basis"] = jnp.eye(parent.size, dtype=jnp.float32)
            fields["effective_rows"] = parent.effective_rows.astype(jnp.float32)
            fields["fragile"] = jnp.array(False)
        return cls(**fields, parent=parent, seed=seed, origin=origin)

    def centred(self, rows: Rows) -> Rows:
        rows = self.parent.centred(rows)
        if self.origin is not None:
            Z = self.parent.rotated(rows.X)
            local = (Z, rows.y - product(Z, self.origin), rows.weights)
            X, y, weights = (array.astype(jnp.float32) for array in local)
            rows = Rows(X, y, weights, rows.ids)
        return rows._replace(weights=rows.weights * multipliers(self.seed, self.parent, rows))
