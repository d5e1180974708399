"""The columns of any kind of table, as pandas Series of a few plain types."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import narwhals
import numpy as np
import pandas as pd

_PLAIN = (np.dtype(np.float64), np.dtype(np.int64))
_REAL = ("floating", "mixed-integer-float", "decimal", "empty")


class View(Mapping[str, Any]):
    """Some names, with values from a function."""

    def __init__(self, names: Collection[str], read: Callable[[str], Any]) -> None:
        self.names, self.read = names, read

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class Table(View):
    """Columns by name. Each is converted when it is first read, so the others cost nothing."""

    def __init__(self, names: Collection[str], read: Callable[[str], Any], index: pd.Index) -> None:
        super().__init__(names, read)
        self.index = index
        self._columns: dict[str, Any] = {}

    @classmethod
    def of(cls, data: Any) -> "Table":
        """A Series, or a dict of single values, is one row."""
        if isinstance(data, pd.Series | Mapping):
            data = _frame(dict(data))
        if isinstance(data, pd.DataFrame):  # narwhals would spend 20 ms on importing its adapter
            index = data.index
        else:
            data = narwhals.from_native(data, eager_only=True)
            index = pd.RangeIndex(len(data))
        keys = {str(key): key for key in data.columns}
        counts = Counter(map(str, data.columns))

        def read(name: str) -> pd.Series:
            if counts[name] > 1:
                raise ValueError(f"The data have more than one column called {name!r}.")
            return series(data[keys[name]]).set_axis(index)

        return cls(keys, read, index)

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self.read(name)
        return self._columns[name]

    def take(self, rows: Any) -> "Table":
        """With only the rows at these positions."""
        return Table(self.names, lambda name: take(self[name], rows), self.index[rows])

    def aligned(self, name: str, values: Any) -> pd.Series:
        """Values from outside the table: a Series by its index, and any others in order."""
        if isinstance(values, pd.Series) and not values.index.equals(self.index):
            values = series(values)
            exact = values.convert_dtypes() if values.dtype.kind in "iu" else values
            return series(exact.reindex(self.index))
        if len(values) != len(self.index):
            raise ValueError(
                f"{name} has {len(values)} values, but the data have {len(self.index)} rows."
            )
        return series(values).set_axis(self.index)


def take(values: Any, rows: Any) -> Any:
    return values.iloc[rows] if isinstance(values, pd.Series | pd.DataFrame) else values[rows]


def series(values: Any) -> pd.Series:
    """Floats as float64; integers and booleans exactly, even beside a missing value."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, list | tuple):
        return _plain(pd.Series(values, dtype=object))
    if not isinstance(values, pd.Series | np.ndarray):
        values = narwhals.from_native(values, series_only=True, pass_through=True)
    if isinstance(values, narwhals.Series):
        return _plain(_from_narwhals(values))
    if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asarray(values)
    return _plain(values if isinstance(values, pd.Series) else pd.Series(values, copy=False))


def _frame(columns: dict[Any, Any]) -> pd.DataFrame:
    if all(map(pd.api.types.is_scalar, columns.values())):
        columns = {name: [value] for name, value in columns.items()}
    as_given = (pd.Series, Mapping)  # which pandas aligns by their labels
    return pd.DataFrame(
        {
            name: v if pd.api.types.is_scalar(v) or isinstance(v, as_given) else series(v).array
            for name, v in columns.items()
        }
    )


def _from_narwhals(column: Any) -> pd.Series:
    dtype = column.dtype
    if dtype == narwhals.Enum:
        return pd.Series(pd.Categorical(column.to_numpy(), list(dtype.categories)))
    if dtype == narwhals.Categorical:
        return series(column.to_list()).astype("category")  # Arrow's to_numpy fills in its nulls
    if dtype.is_integer() and column.null_count():
        missing = column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), missing))
    if dtype == narwhals.Datetime and dtype.time_zone:
        instants = pd.Series(
            column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        )
        return instants.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return pd.Series(column.to_numpy(), copy=False)


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype in _PLAIN:
        return column
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.type is pd.CategoricalDtype.type:
        return _from_arrow_dictionary(column)
    if getattr(column.dtype, "na_value", None) is pd.NA and column.dtype.kind in "OU":
        column = pd.Series(column.to_numpy(object, na_value=np.nan), column.index, object)
    if column.dtype == object:
        column = _from_objects(column)
    kind = column.dtype.kind
    if kind == "b":
        return column.astype("boolean" if column.hasnans else bool)
    if kind in "iu":
        wide = "UInt64" if kind == "u" and (column >= 2**63).any() else "Int64"
        return column.astype(wide if column.hasnans else wide.lower())
    return column.astype(float) if kind == "f" else column


def _from_arrow_dictionary(column: pd.Series) -> pd.Series:
    arrow = column.dtype.pyarrow_dtype
    if arrow.ordered:
        return column.array.__arrow_array__().to_pandas().set_axis(column.index)
    return _plain(column.astype(pd.ArrowDtype(arrow.value_type))).astype("category")


def _from_objects(column: pd.Series) -> pd.Series:
    """Numbers held as objects would each be a category."""
    kind = pd.api.types.infer_dtype(column)
    if kind == "string":
        return column
    kind = pd.api.types.infer_dtype(present := column.dropna())
    if kind == "boolean":
        return column.astype("boolean")
    if kind == "integer" and present.abs().max() < 2**63:
        return column.astype("Int64")
    if kind in _REAL:
        return column.where(column.notna(), np.nan).astype(float)
    return column.infer_objects()
