"""From a formula and a data frame to arrays, with one mask for missing values."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from smoothjax.formula.categories import refuse_misreadings, require_exact
from smoothjax.formula.columns import Table
from smoothjax.formula.encoding import Encoding, first_encoding, recipes_of
from smoothjax.formula.expressions import marked, marked_name, unmarked
from smoothjax.formula.factors import Evaluated, Recipe, is_text, learn
from smoothjax.formula.scope import with_vectors
from smoothjax.formula.values import numbers

# A column with one of these names would be taken for the intercept.
_INTERCEPTS = ("1", "Intercept")


class Sample(NamedTuple):
    """The rows in use. X has no column for the intercept."""

    X: Any
    y: Any
    weights: Any
    clusters: Any
    index: pd.Index
    encoding: Encoding
    response: str
    missing: int
    weightless: int


def sample(
    formula: str, data: Any, weights: Any, cluster: Any, variables: Mapping[str, Any]
) -> Sample:
    """`variables` are the caller's, which the formula may name."""
    table = with_vectors(Table.of(data), variables)
    recipe, terms = _parse(formula, table)
    response = learn(recipe, table, variables)
    if "." in formula:  # which stands for the columns that the response does not use
        _, terms = _parse(formula, [name for name in table if name not in response.columns])
    recipes = recipes_of(terms, {})
    factors = {label: learn(recipe, table, variables) for label, recipe in recipes.items()}
    weights, clusters = _column(table, "weights", weights), _column(table, "cluster", cluster)
    weights = None if weights is None else numbers("weights", weights)
    complete = _complete([response, *factors.values()], weights, clusters)
    used = complete if weights is None else complete & (weights != 0)
    if not used.any():
        raise ValueError(
            "No rows are left once those with a missing value or weight 0 are dropped."
        )
    if not used.all():
        table = table.take(np.flatnonzero(used))
        response = _on_rows(response, recipe, used, table, variables)
        factors = {k: _on_rows(f, recipes[k], used, table, variables) for k, f in factors.items()}
    y = _response(formula, response)
    X, encoding, doubts = first_encoding(terms, factors, len(y))
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return Sample(
        X,
        y,
        None if weights is None else weights[used],
        None if clusters is None else _codes(clusters[used]),
        table.index,
        encoding,
        recipe.name,
        int((~complete).sum()),
        int((complete & ~used).sum()),
    )


def new_rows(encoding: Encoding, data: Any) -> tuple[Any, Any, pd.Index]:
    """X for the complete rows of new data, which rows those are, and the index of all rows."""
    table = Table.of(data)
    return *encoding.encode(table), table.index


def _parse(formula: str, columns: Iterable[str]) -> tuple[Recipe, list[Term]]:
    """The response, and the terms of the right side."""
    # The key is formulaic's way to say what "." stands for.
    context = {"__formulaic_variables_available__": list(map(marked_name, columns))}
    try:
        parsed: Any = formulaic.Formula.from_spec(marked(formula), context=context)
    except FormulaicError as error:
        raise ValueError(unmarked(str(error))) from error
    except SyntaxError as error:
        raise ValueError(
            f"{formula!r} holds code that is not Python ({error.msg}). Put backticks round a name "
            "that has spaces or is a keyword, as in log(`yield`), and I() round a chain of calls."
        ) from error
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    simple = all(isinstance(side, formulaic.SimpleFormula) for side in sides)
    if not simple or [len(term.factors) for term in parsed.lhs] != [1]:
        raise ValueError(f"{formula!r} needs one numeric response and one right side: 'y ~ x'.")
    intercept = any(term.degree == 0 for term in parsed.rhs)
    terms = [Term([_restored(f, intercept) for f in term.factors]) for term in parsed.rhs]
    return Recipe.of(_restored(parsed.lhs[0].factors[0], False), {}), terms


def _restored(factor: Factor, intercept: bool) -> Factor:
    """With its name as the caller wrote it, unless that is also the intercept's."""
    name = unmarked(factor.expr)
    if intercept and name in _INTERCEPTS and factor.eval_method is Factor.EvalMethod.LOOKUP:
        return Factor(f"Q({name!r})", eval_method="python")
    return Factor(name, eval_method=factor.eval_method)


def _column(table: Table, role: str, value: Any) -> pd.Series | None:
    """A column by its name, or values for each row."""
    if not isinstance(value, str):
        return None if value is None else table.aligned(role, value)
    if value not in list(table):
        raise ValueError(f"{role}={value!r} is not a column of the data.")
    return table[value]


def _complete(factors: list[Evaluated], *others: Any) -> Any:
    """The rows where nothing is missing."""
    for factor in factors:
        if not factor.values.present.any():
            raise ValueError(f"No rows are left, since none has a value for {factor.recipe.name}.")
    masks = [np.asarray(pd.notna(values)) for values in others if values is not None]
    return np.all([factor.values.present for factor in factors] + masks, axis=0)


def _on_rows(
    factor: Evaluated, recipe: Recipe, used: Any, rows: Table, variables: Mapping[str, Any]
) -> Evaluated:
    """A factor for the rows in use. Its knots or means come from those alone, where they can."""
    learnt = factor.recipe
    has_learnt = any(learnt.state.values()) or (learnt.expression and learnt.expression.constants)
    if has_learnt and learnt.digest is None:
        again = learn(recipe, rows, variables)
        if again.values.present.all():
            return again
    return factor._replace(values=factor.values.only(used))


def _response(formula: str, response: Evaluated) -> Any:
    name, (column, *others) = response.recipe.name, response.values.columns.values()
    if is_text(column):
        refuse_misreadings(name, column)
    if others or response.values.declared or is_text(column):
        raise ValueError(f"{formula!r} needs one numeric response.")
    return numbers(name, column).copy()


def _codes(clusters: pd.Series) -> Any:
    codes, labels = pd.factorize(clusters)
    require_exact("cluster", labels)
    return codes
