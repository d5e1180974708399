"""The Python code of a factor, such as `log(x)`, rewritten so that each name has one meaning."""

import ast
import keyword
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from formulaic.utils.code import sanitize_variable_names

# formulaic reads these names as code even in backticks, unless a mark makes them odd.
_RESERVED = (*keyword.kwlist, "1")
_MARK = " (reserved)"
# Names inside these have no value until the code runs.
_NESTED_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These compare their input with something, and so give an ordinary answer for a missing value.
_COMPARISONS = (
    *("eq", "ne", "lt", "le", "gt", "ge", "between", "isin", "digitize", "get_dummies"),
    *("contains", "startswith", "endswith", "bs", "hashed"),
)


def marked_name(name: str) -> str:
    return name + _MARK if name in _RESERVED else name


def marked(text: str) -> str:
    """With each reserved name in backticks made safe for formulaic."""
    for name in _RESERVED:
        text = text.replace(f"`{name}`", f"`{marked_name(name)}`")
    return text


def unmarked(text: str) -> str:
    return text.replace(_MARK, "")


class Expression(NamedTuple):
    """Plain Python, for formulaic to evaluate."""

    source: str
    aliases: dict[str, str]
    """The variable for which an identifier stands, where their names differ."""
    functions: frozenset[str]
    """The names that are called, which a column or a number of the same name must not hide."""
    constants: dict[str, Any]
    """The values of the parts that were computed once and for all."""

    @classmethod
    def of(cls, code: str) -> "Expression":
        quoted: dict[str, str] = {}
        source = sanitize_variable_names(marked(code), {}, quoted, template="_quoted_{}")
        tree = ast.parse(source, mode="eval")
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {code}, Python reads ^ as exclusive or. Write ** for a power.")
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        called = _called(tree)
        functions = frozenset(node.id for node in names if node in called)
        taken = {node.id for node in names} | set(keyword.kwlist)
        identifiers: dict[str, str] = {}
        for node in names:
            if node.id in quoted or (node.id in functions and node not in called):
                name = unmarked(quoted.get(node.id, node.id))
                if name not in identifiers:
                    identifiers[name] = _identifier(name, taken | set(identifiers.values()))
                node.id = identifiers[name]
        aliases = {identifier: name for name, identifier in identifiers.items()}
        return cls(ast.unparse(tree), aliases, functions, {})

    def with_constants(self, constant: Callable[["Expression"], Any]) -> "Expression":
        """With a fixed value for each inner part that has one, as `x.mean()` has in `x - x.mean()`.

        `constant` gives the value of a part, or None if it has one for each row.
        """
        tree = ast.parse(self.source, mode="eval")
        constants: dict[str, Any] = {}
        skipped = {tree.body, *_called(tree)}

        def fixed(node: ast.AST) -> ast.AST | None:
            if node in skipped or not isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
                return None
            if (value := constant(self._part(node))) is None:
                return None
            constants[name := f"_constant_{len(constants)}"] = value
            return ast.Name(name)

        return self._part(_Rewriter(fixed).visit(tree))._replace(constants=constants)

    def with_real_powers(self) -> "Expression":
        """With powers taken in floats, since those of integers wrap round."""
        tree = ast.parse(self.source, mode="eval")
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
                node.left = ast.BinOp(ast.Constant(1.0), ast.Mult(), node.left)
        return self._part(tree)

    def compared(self) -> list["Expression"]:
        """The parts that are compared with something."""
        operands: list[ast.expr] = []
        for node in _walk(ast.parse(self.source, mode="eval")):
            match node:
                case ast.Compare():
                    operands += [node.left, *node.comparators]
                case ast.Call(func=ast.Name(id=name)) if name in _COMPARISONS:
                    operands += node.args[:1]
                case ast.Call(func=ast.Attribute(ast.Attribute(owner, "str") | owner, name)) if (
                    name in _COMPARISONS
                ):
                    operands += [owner, *node.args[:1]]
        return [self._part(node) for node in operands if not isinstance(node, ast.Constant)]

    @property
    def multiplies(self) -> bool:
        return "*" in self.source

    @property
    def makes_text(self) -> bool:
        return "str" in compile(self.source, "", "eval").co_names

    def _part(self, node: ast.AST) -> "Expression":
        return self._replace(source=ast.unparse(node))


class _Rewriter(ast.NodeTransformer):
    """Replaces the outermost nodes for which a function gives another."""

    def __init__(self, replacement: Callable[[ast.AST], ast.AST | None]) -> None:
        self.replacement = replacement

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _NESTED_SCOPES):
            return node
        return self.replacement(node) or self.generic_visit(node)


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _NESTED_SCOPES):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _called(tree: ast.AST) -> set[ast.AST]:
    return {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}


def _identifier(name: str, taken: set[str]) -> str:
    """formulaic's own where that is free, since it files a transform's state under its code."""
    identifier = sanitize_variable_names(f"`{name}`", {}, {})
    while identifier in taken:
        identifier += "_"
    return identifier
