"""Compiling a function for JAX, and running it under a caller's vmap."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from smoothjax._arrays import is_traced
from smoothjax._backend import DEVICE

# JAX 0.10 compiles a solver in half the time with its older CPU emitters. Later ones lack them.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

# JAX keeps every program, each of which maps up to a thousand regions of memory. Linux allows
# 65,530, so a search over hundreds of shapes would crash.
_MAX_PROGRAMS = 48
_compiled: list[Any] = []


@functools.cache
def program(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Like `jax.jit`, with full-precision products. On concrete arguments it runs at once.

    If its first argument is sharded `Data`, each device runs it on its own rows.
    """

    @functools.wraps(function)
    def precise(*args: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            if getattr(args[0], "shards", None):
                return args[0].shards.run(functools.partial(function, **options), *args)
            return function(*args, **options)

    nested = jax.jit(precise, static_argnames=static)

    @functools.partial(jax.jit, static_argnames=static, compiler_options=_QUICK)
    @functools.wraps(function)
    def direct(*args: Any, **options: Any) -> Any:
        _compiled.append(direct)
        return precise(*args, **options)

    def call(*args: Any, **options: Any) -> Any:
        if is_traced(args):
            return nested(*args, **options)
        if len(_compiled) > _MAX_PROGRAMS:
            for jitted in set(_compiled):
                jitted.clear_cache()
            _compiled.clear()
        with jax.core.eval_context():
            return direct(*args, **options)

    return call


def with_chunked_vmap(
    function: Callable[..., Any], limit: Callable[[Any], int | None]
) -> Callable[..., Any]:
    """`function`, which vmap runs `limit(which arguments are batched)` members at a time.

    A limit of None means all of them. No derivative passes through it.
    """
    function = jax.jit(function)  # traced once, for the call and for the rule
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(members: int, batched: Any, *args: Any) -> tuple[Any, Any]:
        flags, (leaves, structure) = jax.tree.leaves(batched), jax.tree.flatten(args)

        def one(own: list[Any]) -> Any:
            merged = [a if flag else b for flag, a, b in zip(flags, own, leaves, strict=True)]
            return function(*jax.tree.unflatten(structure, merged))

        batch = [leaf if flag else None for flag, leaf in zip(flags, leaves, strict=True)]
        results = DEVICE.map(one, batch, limit(batched) or members)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *args: wrapped(*jax.lax.stop_gradient(args))
