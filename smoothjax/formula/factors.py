"""A factor of a formula, such as `x` or `bs(x, df=4)`: how the fit learns it, and repeats it."""

import copy
import datetime
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor

from smoothjax.formula import categories
from smoothjax.formula.columns import Table
from smoothjax.formula.expressions import Expression
from smoothjax.formula.scope import Scope
from smoothjax.formula.values import Values

# Runs of this many rows are evaluated alone, to see whether their values depend on other rows.
_PROBED_ROWS = (2, 5, 32)


class Recipe(NamedTuple):
    """All that it takes to compute a factor for new rows."""

    name: str
    expression: Expression | None
    """None if the factor is just the column of that name."""
    state: dict[str, Any]
    """What its stateful transforms learnt."""
    digest: str | None = None
    """If each value depends on the other rows, a hash of the only columns that it is right for."""

    @classmethod
    def of(cls, factor: Factor, state: dict[str, Any]) -> "Recipe":
        is_code = factor.eval_method is Factor.EvalMethod.PYTHON
        return cls(factor.expr, Expression.of(factor.expr) if is_code else None, state)


class Evaluated(NamedTuple):
    recipe: Recipe
    values: Values
    columns: dict[str, Any]
    """Those that it read."""
    variables: dict[str, Any]
    """Those of the caller's that it needs."""


def learn(recipe: Recipe, table: Table, variables: Mapping[str, Any]) -> Evaluated:
    """Evaluate a factor for the fit, and keep all that it takes from the data as a whole."""

    def attempt(scope: Scope) -> Evaluated:
        if recipe.expression is None:
            return _evaluate(recipe, scope)
        expression = recipe.expression.with_real_powers().with_constants(
            lambda part: _summary(scope.run(part, {}), len(scope.table.index))
        )
        scope.columns_read.clear()
        scope.variables_read.clear()
        return _evaluate(Recipe(recipe.name, expression, {}), scope)

    found = _tolerating_gaps(recipe.name, attempt, Scope(table, variables))
    if recipe.expression is None or not _depends_on_other_rows(found, table, variables):
        return found
    return found._replace(recipe=found.recipe._replace(digest=_digest(found, table)))


def repeat(recipe: Recipe, table: Table, variables: Mapping[str, Any]) -> Evaluated:
    """Evaluate a factor for new rows, as it was for the fit."""
    scope = Scope(table, variables)
    found = _tolerating_gaps(recipe.name, lambda scope: _evaluate(recipe, scope), scope)
    if recipe.digest is not None and recipe.digest != _digest(found, table):
        raise ValueError(
            f"{recipe.name} depends on all the rows that it is given, so it would mean something "
            "else for new data. Use a transform that remembers the fit's rows, such as center, "
            "scale or bs, or compute it beforehand as a column."
        )
    return found


def _evaluate(recipe: Recipe, scope: Scope) -> Evaluated:
    rows, expression = len(scope.table.index), recipe.expression
    if expression is None:
        values = Values.of(scope.column(recipe.name), rows)
    else:
        values = Values.of(scope.run(expression, recipe.state), rows)
        # Python says that a missing x is not above 0. Here, as in R, the answer is missing.
        for operand in expression.compared():
            if getattr(compared := scope.run(operand, recipe.state), "shape", ()) == (rows,):
                values = values.only(~np.asarray(pd.isna(compared)))
    return Evaluated(recipe, values, scope.columns_read, scope.variables_read)


def _tolerating_gaps(name: str, attempt: Callable[[Scope], Evaluated], scope: Scope) -> Evaluated:
    """Code that cannot take a missing value is given only the rows that have none."""
    try:
        found = attempt(scope)
        if found.values.present.any() or _complete(scope).all():
            return found
    except Exception as error:
        if _complete(scope).all():
            for column_name, column in scope.columns_read.items():
                if is_text(column):
                    categories.refuse_misreadings(column_name, column)
            raise ValueError(f"Cannot evaluate {name}: {error}") from error
    complete = _complete(scope)
    if not complete.any():
        return Evaluated(Recipe(name, None, {}), Values({}, complete, None), scope.columns_read, {})
    rest = Scope(scope.table.take(np.flatnonzero(complete)), scope.variables)
    found = _tolerating_gaps(name, attempt, rest)
    return found._replace(values=found.values.within(complete))


def is_text(column: Any) -> bool:
    return isinstance(column, pd.Series) and (
        column.dtype == object or isinstance(column.dtype, pd.StringDtype)
    )


def _complete(scope: Scope) -> Any:
    """The rows with a value in every column that has been read."""
    complete = np.ones(len(scope.table.index), bool)
    for column in scope.columns_read.values():
        if isinstance(column, pd.Series):
            complete &= column.notna().to_numpy()
    return complete


def _summary(value: Any, rows: int) -> Any:
    """A copy of a value that sums up the data or comes from the caller; None for any other."""
    single = np.isscalar(value) or isinstance(value, datetime.date | datetime.timedelta)
    several = isinstance(value, np.ndarray | pd.Series | list | tuple) and 2 * np.size(value) < rows
    return copy.deepcopy(value) if single or several else None


def _depends_on_other_rows(found: Evaluated, table: Table, variables: Mapping[str, Any]) -> bool:
    """As ranks do. A lag does not count: without the row that it needs, it is missing."""
    rows = len(table.index)
    starts = np.linspace(0, rows, len(_PROBED_ROWS) + 2, dtype=int)[1:-1]
    runs = [
        slice(start, start + length) for start, length in zip(starts, _PROBED_ROWS, strict=True)
    ]
    single = found.values.single
    if single is not None and single.dtype.kind in "iuf" and len(single):
        # Alone, the row with the highest code or rank would have the lowest.
        highest = np.flatnonzero(found.values.present)[single.argmax()]
        runs.append(slice(highest, highest + 1))
    for run in runs:
        try:
            alone = repeat(found.recipe, table.take(run), variables).values
        except ValueError:
            return True
        if alone.present.any() and not alone.agree_with(found.values.take(run)):
            return True
    return False


def _digest(found: Evaluated, table: Table) -> str:
    digest = hashlib.sha256(str(len(table.index)).encode())
    for name in sorted(found.columns):
        digest.update(pd.util.hash_pandas_object(pd.DataFrame(table[name]), index=False).to_numpy())
    return digest.hexdigest()
