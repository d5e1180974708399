"""Selective linearization (Du, Lin and Ruszczyński), for a sum of convex blocks.

Each step minimises one block, a linear minorant of every other, and a proximal term around the
centre. The centre moves only if the objective falls by enough (a descent step); otherwise the
minorant has improved (a null step). The block whose minorant is furthest off goes next.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import ArrayLike, as_array, require, require_positive, run_like
from smoothjax._backend import namespace
from smoothjax._backend.programs import program
from smoothjax.optimize.blocks import Block, Custom, TermBlock
from smoothjax.penalties.objects import MCP, Penalty
from smoothjax.status import (
    CONVERGED,
    MAX_STEPS,
    NOT_FINITE,
    RUNNING,
    first_that_holds,
    is_running,
    warn_unless_converged,
)

_DESCENT = 0.5


class SlinResult(NamedTuple):
    """What `slin` returns."""

    x: Any
    value: Any
    steps: Any
    descent_steps: Any
    status: Any

    @property
    def converged(self) -> Any:
        return self.status == CONVERGED


class Bundle(NamedTuple):
    center: Array
    value: Array
    points: Array
    heights: Array
    slopes: Array
    """Block i lies above heights[i] + slopes[i] (x - points[i])."""
    memories: tuple[Any, ...]
    chosen: Array
    scale: Array
    """The factor on the metric."""
    descents: Array
    steps: Array
    status: Array


def slin(
    blocks: Sequence[Block | Penalty],
    start: ArrayLike,
    *,
    metric: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: ArrayLike = 20_000,
) -> SlinResult:
    """Minimise a sum of convex functions, each of which has a proximal step. It is jittable.

    Parameters
    ----------
    blocks
        From `smoothjax.blocks`, and any convex penalties.
    start
        An array of any shape.
    metric
        The diagonal D of the proximal term. By default it comes from the blocks' curvature. Its
        overall size adapts in either case.
    tol
        Stop when the blocks' subgradients sum to nearly 0 and their minorants nearly touch, both
        relative to the objective: 1e-8 by default, or 1e-5 in float32.
    max_steps
        The most proximal steps to take.

    Returns
    -------
    The minimiser `x` with exact zeros, its `value`, `steps`, `descent_steps` and `status`.

    Examples
    --------
    >>> noisy = sj.blocks.LeastSquares(None, [0.1, -0.1, 3.0, 3.2])
    >>> print(sj.slin([noisy, sj.FusedLasso(0.4), sj.L1(0.3)], np.zeros(4)).x.round(3))
    [0.  0.  2.6 2.6]
    """
    parts = [
        part
        for block in blocks
        for part in (block.parts if isinstance(block, Penalty) else [block])
    ]
    if not parts or not all(isinstance(part, Block | Penalty) for part in parts):
        raise ValueError("blocks must list penalties and objects from smoothjax.blocks.")
    if any(isinstance(part, MCP) or getattr(part, "standardize", False) for part in parts):
        raise ValueError(
            "slin takes no SCAD, MCP or standardized penalty; fit(solver='slin') does."
        )
    require("start", start, np.isfinite, "finite")
    require_positive("metric", 1 if metric is None else metric)
    start, metric = as_array(start), None if metric is None else as_array(metric)

    parts = [part.traced_at(1.0 * start) if isinstance(part, Custom) else part for part in parts]
    result = run_like(
        (start, parts), functools.partial(program(_slin), parts, start, metric, tol, max_steps)
    )
    warn_unless_converged(result.status)
    return result


def _slin(parts: Any, start: Any, metric: Any, tol: Any, max_steps: Any) -> SlinResult:
    dtype = jnp.promote_types(
        jnp.result_type(float, start, *jax.tree.leaves([p for p in parts if isinstance(p, Block)])),
        jnp.float32,
    )
    x = jnp.asarray(start, dtype)
    blocks: list[Block] = []
    for part in parts:
        terms = part.terms(jnp.ones(x.size, dtype)) if isinstance(part, Penalty) else None
        blocks += [part] if terms is None else map(TermBlock, terms)
    return minimise(blocks, x, metric, tol, max_steps, jnp.int32(RUNNING))


def minimise(
    blocks: list[Block], x: Array, metric: Any, tol: Any, max_steps: Any, status: Array
) -> SlinResult:
    xp = namespace(x)
    if metric is None:
        metric = sum(block.curvature(x) for block in blocks) + 0 * x
        metric = xp.where(metric > 0, metric, xp.where(metric.any(), metric.mean(), 1))
    metric = xp.broadcast_to(metric, x.shape).astype(x.dtype)
    if any(block.needs_even_metric for block in blocks):
        metric = xp.full_like(x, metric.mean())
    tol = (1e-8 if x.dtype == xp.float64 else 1e-5) if tol is None else tol
    solver, zeros = (
        _Solver(blocks, metric, tol, max_steps),
        xp.zeros((len(blocks), *x.shape), x.dtype),
    )
    memories = tuple(block.memory(x, metric) for block in blocks)
    # A minorant at minus infinity is the furthest off, so every block first gets a turn.
    heights, count = xp.full(len(blocks), -xp.inf, x.dtype), xp.int32(0)
    start = (
        x,
        solver.values(x).sum(),
        zeros,
        heights,
        zeros,
        memories,
        count,
        xp.ones((), x.dtype),
    )
    state = xp.while_loop(is_running, solver.step, Bundle(*start, count, count, status), "steps")
    x = solver.sparse(state)
    return SlinResult(x, solver.values(x).sum(), state.steps, state.descents, state.status)


class _Solver(NamedTuple):
    blocks: list[Block]
    metric: Array
    tol: Any
    max_steps: Any

    def values(self, x: Array) -> Array:
        return namespace(x).array([block.value(x) for block in self.blocks], x.dtype)

    def step(self, state: Bundle) -> Bundle:
        xp, j, metric = namespace(state.center), state.chosen, state.scale * self.metric
        target = state.center - (state.slopes.sum(axis=0) - state.slopes[j]) / metric

        def turn(i: int) -> tuple[Array, Array, Any]:
            z, memory = self.blocks[i].prox(target, metric, state.memories[i])
            memories = (*state.memories[:i], memory, *state.memories[i + 1 :])
            return (
                z.astype(metric.dtype),
                self.blocks[i].floor(z, memory).astype(metric.dtype),
                memories,
            )

        z, height, memories = xp.switch(
            j, [functools.partial(turn, i) for i in range(len(self.blocks))]
        )
        points, heights = xp.put(state.points, j, z), xp.put(state.heights, j, height)
        slopes = xp.put(state.slopes, j, metric * (target - z))
        values = self.values(z)
        minorants = heights + (slopes * (z[None] - points)).reshape(len(heights), -1).sum(axis=1)
        promise, fall = state.value - minorants.sum(), state.value - values.sum()
        descent = (fall >= _DESCENT * promise) & (fall > 0)
        center, value = xp.select(descent, (z, values.sum()), (state.center, state.value))

        # The slopes sum to a subgradient at the centre, to within the promise.
        imbalance = (slopes.sum(axis=0) ** 2 / self.metric).sum()
        rounding = xp.finfo(z.dtype).eps * (
            (self.metric * z**2).sum() * xp.finfo(z.dtype).eps ** 0.5
            + 16 * abs(slopes * z[None]).sum()
        )
        size = xp.nan_to_num(abs(values), posinf=0).sum()  # z may break a constraint
        status = first_that_holds(
            xp,
            (xp.isnan(values).any(), NOT_FINITE),
            (
                xp.isfinite(promise) & (promise + imbalance <= self.tol * size + rounding),
                CONVERGED,
            ),
            (state.steps + 1 >= self.max_steps, MAX_STEPS),
            otherwise=RUNNING,
        )
        # Descent steps ask for longer ones, and null steps for shorter; ever more quietly.
        pace = 1 / (1 + state.steps / 200)
        scale = state.scale * xp.exp(
            pace * xp.where(descent, -0.15, 0.01 / len(self.blocks))
        ).astype(z.dtype)
        chosen = xp.put(values - minorants, j, -xp.inf).argmax().astype(xp.int32)
        counts = (state.descents + descent, state.steps + 1)
        return Bundle(
            center, value, points, heights, slopes, memories, chosen, scale, *counts, status
        )

    def sparse(self, state: Bundle) -> Array:
        """The centre, with the zeros that the penalties' own steps put there."""
        xp, x, metric = namespace(state.center), state.center, state.scale * self.metric
        for block, slope in zip(self.blocks, state.slopes, strict=True):
            if isinstance(block, TermBlock):
                x = xp.where(block.prox(state.center + slope / metric, metric, ())[0] == 0, 0, x)
        harmless = self.values(x).sum() <= state.value + 100 * self.tol * abs(state.value)
        return xp.where(harmless, x, state.center)
