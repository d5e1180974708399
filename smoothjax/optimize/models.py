"""A model's leaves, sorted into parameters, state and constants by its own library's convention."""

import dataclasses
import enum
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from smoothjax._arrays import PyTree, as_array


class Role(enum.Enum):
    PARAMETER = enum.auto()
    STATE = enum.auto()
    """An array that no optimizer moves. The model may: a running mean, or a count of keys."""
    CONSTANT = enum.auto()
    """Not an array, and so a part of the compiled program."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """What it takes to put a model together from its parameters and state. It is static."""

    structure: Any
    roles: tuple[Role, ...]
    constants: tuple[tuple[type, Any], ...]
    """With their types, because 1, 1.0 and True are equal as keys of jit's cache."""

    @classmethod
    def of(cls, model: PyTree) -> Self:
        leaves, structure = jax.tree.flatten(model)
        roles = tuple(_roles(model, plain=True))
        if Role.PARAMETER not in roles:
            raise ValueError(
                "params has nothing to train. Arrays of integers never are; use floats."
            )
        _require_unshared(model)
        constants = [x for x, role in zip(leaves, roles, strict=True) if role is Role.CONSTANT]
        return cls(structure, roles, tuple((type(x), x) for x in constants))

    def parameters(self, model: PyTree) -> PyTree:
        """The model with None for its other leaves, which is what masks in optax expect."""
        pairs = zip(jax.tree.leaves(model), self.roles, strict=True)
        return self.structure.unflatten(
            [as_array(leaf) if role is Role.PARAMETER else None for leaf, role in pairs]
        )

    def state(self, model: PyTree) -> list[Any]:
        leaves, structure = jax.tree.flatten(model)
        if structure != self.structure:
            raise ValueError("loss_fn changes the structure of params; let it change only values.")
        return [leaf for leaf, role in zip(leaves, self.roles, strict=True) if role is Role.STATE]

    def join(self, parameters: PyTree, state: list[Any]) -> PyTree:
        sources = {
            Role.PARAMETER: iter(jax.tree.leaves(parameters)),
            Role.STATE: iter(state),
            Role.CONSTANT: (value for _, value in self.constants),
        }
        return self.structure.unflatten([next(sources[role]) for role in self.roles])


def flax_values(tree: PyTree) -> list[Any]:
    """The arrays in any Flax variables, which a call may replace."""
    return jax.tree.leaves([part for part in _variables_and_leaves(tree) if _is_variable(part)])


def _roles(node: PyTree, plain: bool, in_module: bool = False) -> Iterator[Role]:
    """For each leaf in order. `plain` says that only dicts, lists and tuples hold this node."""
    _require_trainable(node)
    if _is(node, "flax.nnx", "Module"):  # which trains only what is in a Param
        for part in _variables_and_leaves(node):
            if _is_variable(part):
                yield from _roles(part, plain=False)
            else:
                yield Role.STATE if _is_array(part) else Role.CONSTANT
    elif _is_state(node):
        yield from (Role.STATE for _ in jax.tree.leaves(node))
    elif jax.tree_util.all_leaves([node]):
        yield _role(node, plain, in_module)
    else:
        plain = plain and isinstance(node, Mapping | list | tuple)
        for child in _children(node):
            yield from _roles(child, plain, in_module or _is(node, "equinox", "Module"))


def _role(leaf: Any, plain: bool, in_module: bool) -> Role:
    """In a module, a Python number is a setting, such as the rate of a dropout."""
    if _is_array(leaf):
        return Role.PARAMETER if jnp.issubdtype(leaf.dtype, jnp.inexact) else Role.STATE
    if type(leaf) in (float, complex):
        return Role.CONSTANT if in_module else Role.PARAMETER
    if type(leaf) is int and plain:
        return Role.PARAMETER
    return Role.CONSTANT


def _require_trainable(node: PyTree) -> None:
    """Refuse state that a model returns, and so `loss_fn` would drop."""
    if isinstance(node, Mapping) and "batch_stats" in node:
        culprit = "Flax's batch_stats"
    elif _is_stateful_layer(node) and not getattr(node, "inference", False):
        culprit = f"the state of Equinox's {type(node).__name__}"
    else:
        return
    raise ValueError(
        f"minimize cannot update {culprit}, because loss_fn returns only the loss. Write the loop "
        "with optax, and pass the state from step to step; or use a layer with none, as LayerNorm."
    )


def _require_unshared(model: PyTree) -> None:
    variables = [id(part) for part in _variables_and_leaves(model) if _is_variable(part)]
    if len(set(variables)) < len(variables):
        raise ValueError(
            "The model holds one Flax variable in two places, which training would untie. Pass the "
            "state from `graph, state = nnx.split(model)`, and call nnx.merge in loss_fn."
        )


def _children(node: PyTree) -> list[Any]:
    return jax.tree.leaves(node, is_leaf=lambda other: other is not node)


def _variables_and_leaves(node: PyTree) -> list[Any]:
    return jax.tree.leaves(node, is_leaf=_is_variable)


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and not callable(leaf)


def _is_variable(node: PyTree) -> bool:
    return _is(node, "flax.nnx", "Variable")


def _is_state(node: PyTree) -> bool:
    if _is_variable(node):
        return not _is(node, "flax.nnx", "Param")
    return _is(node, "equinox.nn", "State") or _is(node, "equinox.nn", "StateIndex")


def _is_stateful_layer(node: PyTree) -> bool:
    parts = _children(node) if _is(node, "equinox", "Module") else []
    return any(_is(part, "equinox.nn", "StateIndex") for part in parts)


def _is(node: PyTree, module: str, name: str) -> bool:
    """`isinstance`, for a library that is loaded only if the caller uses it."""
    return module in sys.modules and isinstance(node, getattr(sys.modules[module], name))
