"""What the names in a formula stand for: columns, the caller's variables, and transforms."""

import builtins
import contextlib
import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from smoothjax.formula import categories
from smoothjax.formula.columns import Table, View
from smoothjax.formula.expressions import Expression


def _skipping_missing(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A stateful transform that learns only from the values that are there, as splines do."""

    @stateful_transform
    def tolerant(data: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        data = np.asarray(data)
        if not _state and (missing := pd.isna(data).reshape(len(data), -1).any(axis=1)).any():
            transform(data[~missing], *args, _state=_state, **options)
        return transform(data, *args, _state=_state, **options)

    return tolerant


_TRANSFORMS = {
    **TRANSFORMS,
    **{name: _skipping_missing(TRANSFORMS[name]) for name in ("center", "scale", "standardize")},
    "C": categories.C,
}


class Scope:
    """Has formulaic evaluate code, and notes which columns and variables it looks up."""

    def __init__(self, table: Table, variables: Mapping[str, Any]) -> None:
        self.table, self.variables = table, variables
        self.columns_read: dict[str, Any] = {}
        self.variables_read: dict[str, Any] = {}

    def run(self, expression: Expression, state: dict[str, Any]) -> Any:
        """The value of some code. Its stateful transforms use `state`, or fill it in.

        Integers wrap round, so code gets them as floats. It gets them as they are if it then
        fails, as an index does, or if it makes labels of them.
        """
        if not expression.makes_text:
            with contextlib.suppress(Exception):
                value = self._run(expression, state, lambda column: _real(column, expression))
                integers = any(map(_is_whole, self.columns_read.values()))
                if not (integers and categories.are_labels(value)):
                    return value
        return self._run(expression, state, lambda column: column)

    def column(self, name: str) -> Any:
        if name not in self.table:
            raise NameError(f"`{name}` is not a column of the data")
        self.columns_read[name] = self.table[name]
        return self.table[name]

    def _run(self, expression: Expression, state: dict[str, Any], cast: Callable[..., Any]) -> Any:
        columns = View(self.table, functools.cache(lambda name: cast(self.column(name))))
        variables = View(self.variables, self._variable)
        names = LayeredMapping(LayeredMapping(columns, name="data"), variables, _TRANSFORMS)
        bound = expression.constants | {name: self._function(name) for name in expression.functions}
        for identifier, name in expression.aliases.items():
            is_variable = name in variables and name not in columns
            bound[identifier] = variables[name] if is_variable else columns[name]
        with np.errstate(all="ignore"):  # what comes out as NaN is dropped and counted
            return stateful_eval(expression.source, LayeredMapping(bound, names), None, state, None)

    def _variable(self, name: str) -> Any:
        self.variables_read[name] = self.variables[name]
        return self.variables[name]

    def _function(self, name: str) -> Any:
        if callable(self.variables.get(name)):
            return self._variable(name)
        if name not in _TRANSFORMS and not hasattr(builtins, name):
            raise NameError(f"there is no function called {name}")
        return _TRANSFORMS[name] if name in _TRANSFORMS else getattr(builtins, name)


def _is_whole(column: Any) -> bool:
    return isinstance(column, pd.Series) and (
        column.dtype.kind in "iu" or column.dtype == "boolean"
    )


def _real(column: Any, expression: Expression) -> Any:
    """Integers as floats. Those that a float would round stay, unless they may be multiplied."""
    if not _is_whole(column):
        return column
    real = column.astype(float)
    rounded = (abs(real.to_numpy()) >= 2**53).any()
    return column if rounded and not expression.multiplies else real


def with_vectors(table: Table, variables: Mapping[str, Any]) -> Table:
    """With those of the caller's variables that have a value for each row, which are data too."""

    def has_rows(value: Any) -> bool:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", None)
        return isinstance(shape, tuple) and shape[:1] == table.index.shape

    class Names(View):
        def __contains__(self, name: Any) -> bool:
            return name in table or has_rows(variables.get(name))

    def read(name: str) -> Any:
        if name in table:
            return table[name]
        value = variables[name]
        return table.aligned(name, value) if np.ndim(value) == 1 else value

    return Table(Names(table, read), read, table.index)


class Snapshot:
    """The caller's variables as they were at the fit, with all that their functions refer to."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.pickled: dict[str, bytes] = {}
        self.live: dict[str, Any] = {}
        """Those that cannot be pickled, such as a function that holds a connection."""
        for name, value in variables.items():
            try:
                self.pickled[name] = cloudpickle.dumps(value)
            except Exception:  # each class refuses in its own way
                self.live[name] = value

    def variables(self) -> dict[str, Any]:
        return {name: pickle.loads(value) for name, value in self.pickled.items()} | self.live
