"""From a formula and a data frame to arrays, with one mask for missing values."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import formulaic
import narwhals
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from scipy import sparse

# A name in backticks or Q(), any other string, or a bare name that is no call and no keyword.
_NAME = re.compile(
    r"""`(.+?)`|\bQ\(["'](.+?)["']\)|".*?"|'.*?'|(?<![\w.])(\w+(?:\.\w+)*)(?![\w.]|\s*\(|\s*=[^=])"""
)


class Sample(NamedTuple):
    """The rows in use. X has no column for the intercept."""

    X: Any
    y: Any
    weights: Any
    clusters: Any
    index: pd.Index
    spec: formulaic.ModelSpec
    response: str
    missing: int
    weightless: int


def sample(
    formula: str, data: Any, weights: Any, cluster: Any, context: Mapping[str, Any]
) -> Sample:
    frame = _frame(data, formula)
    weights, clusters = (
        _column(data, frame, "weights", weights),
        _column(data, frame, "cluster", cluster),
    )
    complete = frame.notna().all(axis=1).to_numpy()
    for extra in (weights, clusters):
        complete = complete if extra is None else complete & extra.notna().to_numpy()
    used = complete if weights is None else complete & (weights.fillna(0) != 0).to_numpy(bool)
    if not used.any():
        raise ValueError(
            "No rows are left once those with a missing value or weight 0 are dropped."
        )
    frame = frame if used.all() else frame[used]
    categories = frame.select_dtypes("category")
    for name in categories:
        frame[name] = frame[name].cat.remove_unused_categories()
    sides = _evaluate(formula, frame, context, _output(formula, frame))
    if not hasattr(sides, "lhs") or not hasattr(sides.rhs, "shape") or sides.lhs.shape[1] != 1:
        raise ValueError(f"{formula!r} needs one numeric response and one right side: 'y ~ x'.")
    return Sample(
        without_intercept(sides.rhs),
        (sides.lhs.toarray() if sparse.issparse(sides.lhs.__wrapped__) else np.asarray(sides.lhs))[
            :, 0
        ],
        None if weights is None else weights[used].to_numpy(float),
        None if clusters is None else pd.factorize(clusters[used])[0],
        frame.index,
        sides.rhs.model_spec,
        sides.lhs.model_spec.column_names[0],
        int((~complete).sum()),
        int((complete & ~used).sum()),
    )


def new_rows(
    spec: formulaic.ModelSpec, data: Any, context: Mapping[str, Any]
) -> tuple[Any, Any, pd.Index]:
    """X for the complete rows of new data, which rows those are, and the index of all rows."""
    frame = _frame(data, " ".join(f"`{name}`" for name in spec.required_variables))
    complete = frame.notna().all(axis=1).to_numpy()
    rows = frame[complete]
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.remove_unused_categories()
    return without_intercept(_evaluate(spec, rows, context, spec.output)), complete, frame.index


def has_intercept(spec: formulaic.ModelSpec) -> bool:
    return any(term.degree == 0 for term in spec.terms)


def without_intercept(matrix: Any) -> Any:
    X = matrix.__wrapped__[:, int(has_intercept(matrix.model_spec)) :]
    return sparse.csr_array(X) if sparse.issparse(X) else X


def _output(formula: str, frame: pd.DataFrame) -> str:
    """Sparse, if a column may turn into many dummies."""
    categorical = re.findall(r"\bC\(\s*`?([^`,)]+)", formula)
    probe = frame.iloc[:: len(frame) // 20_000 + 1]
    many = [name for name in frame if 40 < probe[name].nunique() < len(probe) / 3]
    return (
        "sparse"
        if any(frame[name].dtype.kind in "OU" or name in categorical for name in many)
        else "numpy"
    )


def _evaluate(spec: Any, frame: pd.DataFrame, context: Mapping[str, Any], output: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return formulaic.model_matrix(
                spec, frame, context=context, output=output, na_action="raise"
            )
        except TypeError as error:
            raise ValueError(
                f"Terms must be numbers or categories; convert any dates ({error})."
            ) from error
        except (DataMismatchWarning, FormulaicError) as error:
            raise ValueError(str(error).split(" They are being")[0]) from error


def _frame(data: Any, formula: str) -> pd.DataFrame:
    """The columns that a formula may use, in pandas."""
    table = narwhals.from_native(
        pd.DataFrame(data) if isinstance(data, Mapping) else data, eager_only=True
    )
    names = {name for match in _NAME.findall(formula) for name in match}
    names |= {name.split(".")[0] for name in names}
    everything = re.search(r"(?<![\w.)\]])\.(?![\w.])", formula)
    columns = [name for name in table.columns if everything or name in names]
    if isinstance(native := table.to_native(), pd.DataFrame):
        return pd.DataFrame(
            {name: _typed(native[name]) for name in columns}, native.index, copy=False
        )
    return pd.DataFrame({name: _typed(_series(table[name])) for name in columns}, range(len(table)))


def _series(column: Any) -> pd.Series:
    if isinstance(column.dtype, narwhals.Enum):
        return pd.Series(pd.Categorical(column.to_numpy(), column.dtype.categories))
    return pd.Series(column.to_numpy())


def _typed(column: pd.Series) -> pd.Series:
    """Numbers held as objects would otherwise become one category each."""
    numeric = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    if column.dtype == object and pd.api.types.infer_dtype(column) in numeric:
        return pd.to_numeric(column).astype(float)
    return column


def _column(data: Any, frame: pd.DataFrame, role: str, value: Any) -> pd.Series | None:
    """A column by its name, a pandas Series by its index, or any other values in order."""
    if value is None:
        return None
    if isinstance(value, str):
        found = _frame(data, f"`{value}`")
        if value not in found:
            raise ValueError(f"{role}={value!r} is not a column of the data.")
        return found[value]
    if isinstance(value, pd.Series) and isinstance(data, pd.DataFrame):
        return value if value.index.equals(frame.index) else value.reindex(frame.index)
    if len(value) != len(frame):
        raise ValueError(f"{role} has {len(value)} values, but the data have {len(frame)} rows.")
    return pd.Series(np.asarray(value), index=frame.index)
