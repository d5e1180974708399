"""The values of one factor: numbers in one or more columns, or labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.utils.cast import as_columns
from scipy import sparse

from smoothjax.formula import categories
from smoothjax.formula.columns import series

# A function may round otherwise when it is given fewer rows, by this share of their spread.
_ROUNDING = 1e-4


class Values(NamedTuple):
    """They are held only for the rows that have them."""

    columns: dict[Any, pd.Series]
    """A single column has the key None."""
    present: Any
    """For each row of the table, whether the factor has a value there."""
    metadata: Any
    """formulaic's, which says how to encode and name the columns."""

    @classmethod
    def of(cls, result: Any, rows: int) -> "Values":
        """From what a factor's code returned."""
        result = FactorValues(result)
        columns = _columns(result)
        if wrong := {len(column) for column in columns.values()} - {rows}:
            raise ValueError(f"it has {wrong.pop()} values for {rows} rows")
        missing = np.zeros(rows, bool)
        for column in columns.values():
            missing |= np.asarray(column.array.isna())
        return cls(columns, np.ones(rows, bool), result.__formulaic_metadata__).only(~missing)

    @property
    def single(self) -> pd.Series | None:
        return self.columns.get(None)

    @property
    def declared(self) -> bool:
        """Whether they are categorical by a transform or by their type, and not just text."""
        if self.single is None:
            return False
        typed = isinstance(self.single.dtype, pd.CategoricalDtype)
        return typed or categories.is_declared(FactorValues(self.single, self.metadata))

    def only(self, wanted: Any) -> "Values":
        """For only the rows of the table in a mask."""
        if (kept := wanted[self.present]).all():
            return self
        columns = {key: column[kept] for key, column in self.columns.items()}
        return self._replace(columns=columns, present=self.present & wanted)

    def within(self, rows: Any) -> "Values":
        """As the values of a larger table, from which a mask took these rows."""
        present = rows.copy()
        present[rows] = self.present
        return self._replace(present=present)

    def take(self, run: slice) -> "Values":
        """As the values of a smaller table, of just these rows."""
        first = np.count_nonzero(self.present[: run.start])
        held = slice(first, first + np.count_nonzero(self.present[run]))
        columns = {key: column.iloc[held] for key, column in self.columns.items()}
        return self._replace(columns=columns, present=self.present[run])

    def agree_with(self, other: "Values") -> bool:
        """Whether they are the same wherever both are present."""
        ours, theirs = self.only(other.present).columns, other.only(self.present).columns
        return ours.keys() == theirs.keys() and all(_same(ours[key], theirs[key]) for key in ours)

    def for_formulaic(self, convert: Callable[[pd.Series], Any]) -> Any:
        columns = {key: convert(column) for key, column in self.columns.items()}
        return FactorValues(columns.get(None, columns), self.metadata)


def numbers(name: str, column: pd.Series) -> Any:
    """As float64, or an error that says why they are not numbers."""
    if column.dtype.kind not in "biuf":
        categories.refuse_misreadings(name, column)
        raise ValueError(f"{name} must hold real numbers, but its type is {column.dtype}.")
    return column.to_numpy(float, na_value=np.nan)


def _columns(result: Any) -> dict[Any, pd.Series]:
    plain = result.__wrapped__
    if sparse.issparse(plain):
        plain = plain.toarray()
    if not isinstance(plain, dict | pd.DataFrame):
        if np.ndim(plain) == 0:
            raise ValueError(f"it is {plain!r}, and not a value for each row")
        if np.ndim(plain) == 1:
            return {None: series(plain)}
        plain = np.asarray(plain)
    columns = as_columns(FactorValues(plain, result.__formulaic_metadata__))
    return {key: series(column) for key, column in columns.items() if not str(key).startswith("__")}


def _same(ours: pd.Series, theirs: pd.Series) -> bool:
    if ours.dtype.kind == theirs.dtype.kind == "f":
        found, expected = np.nan_to_num([ours.to_numpy(), theirs.to_numpy()], posinf=0, neginf=0)
        spread = np.ptp(expected) if len(expected) else 0
        return np.allclose(found, expected, rtol=1e-12, atol=_ROUNDING * spread)
    return ours.tolist() == theirs.tolist()
