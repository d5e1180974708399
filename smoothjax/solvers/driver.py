"""The loop that runs every solver, and control flow that stays cheap under vmap."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import is_traced
from smoothjax.solvers.status import RUNNING

State = TypeVar("State")
Result = TypeVar("Result")


def run(step: Callable[[Any], Any], state: State) -> State:
    """Apply a solver's `step` to its initial state until the state has a final `status`."""
    running: Callable[[Any], Array] = lambda state: state.status == RUNNING  # noqa: E731
    return jax.lax.while_loop(running, step, state)


# JAX 0.10 compiles a solver in half the time with its older CPU emitters. Later ones lack them.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


# JAX keeps every program, each of which maps up to a thousand regions of memory. Linux allows
# 65,530, so a search over hundreds of column counts would crash.
_MAX_PROGRAMS = 48
_compiled: list[Any] = []


def program(*static: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Like `jax.jit`, with full-precision products. On concrete arguments it runs at once.

    If its first argument is sharded `Data`, each device runs it on its own rows.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(function)
        def precise(*args: Any, **options: Any) -> Result:
            with jax.default_matmul_precision("highest"):
                if getattr(args[0], "shards", None):
                    return args[0].shards.run(functools.partial(function, **options), *args)
                return function(*args, **options)

        nested = jax.jit(precise, static_argnames=static)

        @functools.partial(jax.jit, static_argnames=static, compiler_options=_QUICK)
        @functools.wraps(function)
        def direct(*args: Any, **options: Any) -> Result:
            _compiled.append(direct)
            return precise(*args, **options)

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Result:
            if is_traced(args):
                return nested(*args, **options)
            if len(_compiled) > _MAX_PROGRAMS:
                for jitted in set(_compiled):
                    jitted.clear_cache()
                _compiled.clear()
            with jax.core.eval_context():
                return direct(*args, **options)

        return call

    return decorate


def in_chunks(function: Callable[[Any], Result], batch: Any, limit: int) -> Result:
    """`vmap`, over at most `limit` members at a time, compiled once."""
    members = len(jax.tree.leaves(batch)[0])
    chunks = -(-members // max(limit, 1))
    size = -(-members // chunks)
    if size == 1:
        return jax.lax.map(function, batch)
    if chunks == 1:
        return jax.vmap(function)(batch)
    order = np.minimum(np.arange(chunks * size), members - 1).reshape(chunks, size)
    results = jax.lax.map(jax.vmap(function), jax.tree.map(lambda x: x[order], batch))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:members], results)


def with_chunked_vmap(
    function: Callable[..., Result], limit: Callable[[Any], int | None]
) -> Callable[..., Result]:
    """`function`, which vmap runs `limit(which arguments are batched)` members at a time.

    A limit of None means all of them. No derivative passes through it.
    """
    function = jax.jit(function)  # traced once, for the call and for the rule
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(members: int, batched: Any, *args: Any) -> tuple[Result, Any]:
        flags, (leaves, structure) = jax.tree.leaves(batched), jax.tree.flatten(args)

        def one(own: list[Any]) -> Result:
            merged = [a if flag else b for flag, a, b in zip(flags, own, leaves, strict=True)]
            return function(*jax.tree.unflatten(structure, merged))

        batch = [leaf if flag else None for flag, leaf in zip(flags, leaves, strict=True)]
        results = in_chunks(one, batch, limit(batched) or members)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *args: wrapped(*jax.lax.stop_gradient(args))


def select(condition: Array, if_true: State, if_false: State) -> State:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


@jax.custom_batching.custom_vmap
def any_in_batch(condition: Array) -> Array:
    """`condition` itself; under vmap, whether it holds for any member of the batch."""
    return condition


@any_in_batch.def_vmap
def _any_in_batch_rule(size: int, batched: Any, condition: Array) -> tuple[Array, bool]:
    return any_in_batch(condition.any()), False


def when(condition: Array, compute: Callable[[], State], otherwise: State) -> State:
    """`compute()` if `condition` holds. Under vmap, `lax.cond` would always pay for it."""
    return jax.lax.cond(
        any_in_batch(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise
    )
