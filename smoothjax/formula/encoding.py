"""From the values of factors to the columns of X, in the same way for the fit and for new rows."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from scipy import sparse

from smoothjax.formula import categories
from smoothjax.formula.columns import Table
from smoothjax.formula.factors import Evaluated, Recipe, is_text, repeat
from smoothjax.formula.scope import Snapshot
from smoothjax.formula.values import numbers
from smoothjax.regression.fit import MAX_COEFFICIENTS

_MOST_DENSE_LEVELS = 40


class Encoding:
    """What a fit learnt of its formula. It holds none of the rows.

    Parameters
    ----------
    spec
        formulaic's record of the terms, their levels and their columns.
    factors
        By their labels in the terms. Without them, `spec` alone says how to compute each.
    """

    def __init__(
        self, spec: formulaic.ModelSpec, factors: Mapping[str, Evaluated] | None = None
    ) -> None:
        self.spec = spec
        self.types: dict[str, Any] | None = None
        """For each column that the factors read, what of its type new data must share."""
        if factors is None:
            self.recipes = recipes_of(spec.terms, spec.transform_state)
            self.snapshot = Snapshot({})
            return
        self.recipes = {label: factor.recipe for label, factor in factors.items()}
        self.snapshot = Snapshot({k: v for f in factors.values() for k, v in f.variables.items()})
        self.types = {k: _type_of(v) for f in factors.values() for k, v in f.columns.items()}

    @property
    def intercept(self) -> bool:
        return _has_intercept(self.spec)

    @property
    def names(self) -> list[str]:
        """Of the columns of X, which has none for the intercept."""
        return list(self.spec.column_names[self.intercept :])

    def encode(self, table: Table) -> tuple[Any, Any]:
        """X for the rows where no factor is missing, and the mask of those rows."""
        table, variables = self._conformed(table), self.snapshot.variables()
        found = {label: repeat(r, table, variables).values for label, r in self.recipes.items()}
        complete = np.ones(len(table.index), bool)
        for values in found.values():
            complete &= values.present
        if not complete.any():
            return np.empty((0, len(self.names))), complete
        columns = {
            label: values.only(complete).for_formulaic(functools.partial(self._as_fitted, label))
            for label, values in found.items()
        }
        return _matrix(self.spec, columns, complete.sum())[0], complete

    def _conformed(self, table: Table) -> Table:
        """With only the fit's columns, so that no other hides one of the caller's variables."""
        if (types := self.types) is None:
            return table
        if absent := [name for name in types if name not in table]:
            raise ValueError(f"To predict, the data need the columns {absent}, as in the fit.")
        return Table(types, lambda name: _as_type(table[name], types[name]), table.index)

    def _as_fitted(self, label: str, column: pd.Series) -> Any:
        kind, state = self.spec.encoder_state.get(label, (None, {}))
        if kind is not Factor.Kind.CATEGORICAL:
            return numbers(label, column)
        if "categories" not in state:  # its transform fixes the levels, as `hashed` does
            return column.reset_index(drop=True)
        return categories.recoded(label, column, state["categories"])


def recipes_of(terms: Iterable[Term], state: dict[str, Any]) -> dict[str, Recipe]:
    factors = (factor for term in terms for factor in term.factors)
    return {f.expr: Recipe.of(f, state) for f in factors if not _is_literal(f)}


def first_encoding(
    terms: list[Term], factors: Mapping[str, Evaluated], rows: int
) -> tuple[Any, Encoding, list[str]]:
    """X for factors with a value in each of this many rows; its encoding; and any warnings."""
    columns = {
        label: factor.values.for_formulaic(functools.partial(_as_first_seen, label, factor))
        for label, factor in factors.items()
    }
    levels = {k: v.cat.categories for k, v in columns.items() if isinstance(v, pd.Series)}
    most = max((_cells(term, levels, rows) for term in terms), default=0)
    output = "sparse" if most > _MOST_DENSE_LEVELS else "numpy"
    formula = formulaic.SimpleFormula(terms, _ordering="none")
    X, spec = _matrix(formulaic.ModelSpec(formula, output=output), columns, rows)
    doubts = (categories.lookalikes(label, found) for label, found in levels.items())
    return X, Encoding(spec, factors), [doubt for doubt in doubts if doubt]


def _as_first_seen(label: str, factor: Evaluated, column: pd.Series) -> Any:
    """Numbers as an array, and labels as a categorical Series."""
    values = factor.values
    if not values.declared and (values.single is None or column.dtype.kind in "biufc"):
        return numbers(label, column)
    labels = categories.as_categories(label, column.reset_index(drop=True))
    made_text = is_text(column) and not any(map(is_text, factor.columns.values()))
    if not (values.declared or made_text):
        categories.refuse_misreadings(label, labels)
    return labels


def _cells(term: Term, levels: Mapping[str, Any], rows: int) -> int:
    """How many combinations of levels a term has, if a fit could have that many."""
    counts = [len(levels[factor.expr]) for factor in term.factors if factor.expr in levels]
    cells = math.prod(counts)
    if cells > MAX_COEFFICIENTS or 1 < rows == max(counts, default=0):
        raise ValueError(
            f"{term} has {cells:,} categories in {rows:,} rows. A fit needs more rows than "
            f"coefficients, and takes at most {MAX_COEFFICIENTS:,}. If it is an id, leave it out."
        )
    return cells


def _matrix(spec: formulaic.ModelSpec, columns: Mapping[str, Any], rows: int) -> tuple[Any, Any]:
    """formulaic's encoding of factors that are already evaluated, and its filled-in spec."""
    terms = [
        Term([f if _is_literal(f) else Factor(f.expr, eval_method="lookup") for f in term.factors])
        for term in spec.terms
    ]
    spec = spec.update(formula=formulaic.SimpleFormula(terms, _ordering="none"), na_action="ignore")
    try:
        matrix = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=columns)
    except FormulaicError as error:
        raise ValueError(str(error)) from error
    X = matrix.__wrapped__[:, int(_has_intercept(spec)) :]
    return sparse.csr_array(X) if sparse.issparse(X) else X, matrix.model_spec


def _has_intercept(spec: formulaic.ModelSpec) -> bool:
    return any(term.degree == 0 for term in spec.terms)


def _is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def _type_of(column: Any) -> Any:
    """What code can see of a column besides its values: an order of levels, or a unit of time."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return list(dtype.categories), dtype.ordered
    is_time = isinstance(dtype, np.dtype | pd.DatetimeTZDtype) and dtype.kind in "mM"
    return dtype if is_time else None


def _as_type(column: pd.Series, fitted: Any) -> pd.Series:
    if fitted is None:
        return column
    if not isinstance(fitted, tuple):
        return column.astype(fitted)
    levels, ordered = fitted
    levels = list(dict.fromkeys([*levels, *column.dropna().unique()]))
    recoded = categories.recoded("", column, levels).set_axis(column.index)
    return recoded.cat.as_ordered() if ordered else recoded
