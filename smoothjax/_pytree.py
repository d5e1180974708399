"""A base class for small objects that pass through jit, vmap and grad."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from smoothjax._arrays import is_traced


class Node:
    """A pytree. The attributes named in `leaves` may be traced; all others are static.

    JAX rebuilds it without calling `__init__`, which is therefore free to check its arguments.
    """

    leaves: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        static = tuple(sorted(item for item in vars(self).items() if item[0] not in self.leaves))
        return [getattr(self, name) for name in self.leaves], static

    @classmethod
    def _unflatten(cls, static: Any, leaves: Any) -> Self:
        return cls.from_fields([*static, *zip(cls.leaves, leaves, strict=True)])

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        node = object.__new__(cls)
        vars(node).update(fields)
        return node

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        return self.from_fields(vars(self) | changes)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)}" for name in self.leaves)
        return f"{type(self).__name__}({fields})"


def as_pytree(fn: Callable[..., Any], *examples: Any) -> Any:
    """A function as a pytree, whose leaves are the tracers that it closes over.

    It takes arguments like the `examples`, which are by default one number.
    """
    if isinstance(fn, Node):
        return fn
    # A new wrapper each time, because JAX caches the trace and the tracers go stale.
    traced, result = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(
        *(examples or [np.zeros((), jnp.result_type(float))])
    )
    if not is_traced(traced.consts):
        return fn if isinstance(fn, Partial) else Partial(fn)

    def converted(consts: list[Any], *args: Any) -> Any:
        pairs = zip(jax.tree.leaves(args), traced.in_avals, strict=True)
        cast = [jnp.asarray(leaf, like.dtype) for leaf, like in pairs]
        leaves = jax.core.eval_jaxpr(traced.jaxpr, consts, *cast)
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return Partial(converted, list(traced.consts))
