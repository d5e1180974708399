"""From a formula and a data frame to arrays, with one mask for missing values."""

import contextlib
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import formulaic
import narwhals
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser.types import Factor
from scipy import sparse

from smoothjax.formula.encoding import Encoding

# A name in backticks or Q(), any other string, a function's name, a keyword, or any other name.
_NAME = re.compile(
    r"""`(.+?)`|\bQ\(["'](.+?)["']\)|".*?"|'.*?'|\w+\s*\(|\w+\s*=[^=]|(\w+(?:\.\w+)*)"""
)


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
    formula: str, data: Any, weights: Any, cluster: Any, context: Mapping[str, Any]
) -> Sample:
    table = _table(data)
    with _clear_errors():
        # The key is formulaic's way to say what "." stands for.
        columns = {"__formulaic_variables_available__": list(table.columns)}
        parsed: Any = formulaic.Formula.from_spec(formula, context=columns)
    if not all(isinstance(getattr(parsed, side, None), SimpleFormula) for side in ("lhs", "rhs")):
        raise ValueError(f"{formula!r} needs one numeric response and one right side: 'y ~ x'.")
    terms = [*parsed.lhs, *parsed.rhs]
    for code in (factor.expr for term in terms for factor in term.factors):
        if code not in table.columns and "^" in _NAME.sub("", code):
            raise ValueError(f"In {code}, Python reads ^ as exclusive or. Write ** for a power.")
    frame = _frame(table, _names(terms))
    weights = _column(table, frame, "weights", weights)
    clusters = _column(table, frame, "cluster", cluster)
    complete = frame.notna().all(axis=1).to_numpy()
    for extra in (weights, clusters):
        complete = complete if extra is None else complete & extra.notna().to_numpy()
    used = complete if weights is None else complete & (weights.fillna(0) != 0).to_numpy(bool)
    if not used.any():
        raise ValueError(
            "No rows are left once those with a missing value or weight 0 are dropped."
        )
    outside = [f.expr for term in parsed.rhs for f in term.factors if f.expr in context]
    if not used.all() and (outside := [name for name in outside if name not in frame]):
        raise ValueError(f"Some rows are dropped, so add {outside} to the data as columns.")
    frame = frame if used.all() else frame[used]
    sides = _evaluate(parsed, frame, context, _output(formula, frame))
    if sides.lhs.shape[1] != 1:
        raise ValueError(f"{formula!r} needs one numeric response.")
    return Sample(
        without_intercept(sides.rhs),
        (sides.lhs.toarray() if sparse.issparse(sides.lhs.__wrapped__) else np.asarray(sides.lhs))[
            :, 0
        ],
        None if weights is None else weights[used].to_numpy(float),
        None if clusters is None else pd.factorize(clusters[used])[0],
        frame.index,
        Encoding(sides.rhs.model_spec),
        sides.lhs.model_spec.column_names[0],
        int((~complete).sum()),
        int((complete & ~used).sum()),
    )


def new_rows(encoding: Encoding, data: Any) -> tuple[Any, Any, pd.Index]:
    """X for the complete rows of new data, which rows those are, and the index of all rows."""
    spec = encoding.spec
    frame = _frame(_table(data), _names(spec.terms))
    complete = frame.notna().all(axis=1).to_numpy(copy=True)
    rows = frame[complete]
    for name, (kind, _) in spec.encoder_state.items():
        if name in rows and kind == Factor.Kind.CATEGORICAL:  # it may now arrive as numbers
            rows[name] = rows[name].astype("category")
    return without_intercept(_evaluate(spec, rows, {}, spec.output)), complete, frame.index


def has_intercept(spec: formulaic.ModelSpec) -> bool:
    return any(term.degree == 0 for term in spec.terms)


def without_intercept(matrix: Any) -> Any:
    X = matrix.__wrapped__[:, int(has_intercept(matrix.model_spec)) :]
    return sparse.csr_array(X) if sparse.issparse(X) else X


def _output(formula: str, frame: pd.DataFrame) -> str:
    """Sparse, if a column may turn into many dummies."""
    categorical = re.findall(r"\bC\(\s*`?([^`,)]+)", formula)
    probe = frame.iloc[:: len(frame) // 20_000 + 1]
    labels = [name for name in frame if frame[name].dtype.kind in "OU" or name in categorical]
    many = any(40 < probe[name].nunique() < len(probe) / 3 for name in labels)
    return "sparse" if many else "numpy"


def _evaluate(spec: Any, frame: pd.DataFrame, context: Mapping[str, Any], output: Any) -> Any:
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    with _clear_errors():
        return formulaic.model_matrix(
            spec, frame, context=context, output=output, na_action="raise"
        )


@contextlib.contextmanager
def _clear_errors() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            yield
        except TypeError as error:
            raise ValueError(
                f"Terms must be numbers or categories; convert any dates ({error})."
            ) from error
        except (DataMismatchWarning, FormulaicError) as error:
            raise ValueError(str(error).split(" They are being")[0]) from error


def _names(terms: Iterable[Any]) -> set[str]:
    """Every name in these terms that could be a column's. Those of R's data often hold dots."""
    texts = {factor.expr for term in terms for factor in term.factors}
    names = texts | {name for text in texts for match in _NAME.findall(text) for name in match}
    return {".".join(name.split(".")[:k]) for name in names for k in range(1, name.count(".") + 2)}


def _table(data: Any) -> Any:
    """A Series, or a dict of single values, is one row."""
    if isinstance(data, pd.Series | Mapping):
        columns = dict(data)
        data = pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
    # For pandas, narwhals would only spend 20 ms on importing its adapter.
    return data if isinstance(data, pd.DataFrame) else narwhals.from_native(data, eager_only=True)


def _frame(table: Any, names: Container[str]) -> pd.DataFrame:
    """The columns with these names, in pandas."""
    columns = [name for name in table.columns if name in names]
    if isinstance(table, pd.DataFrame):
        if repeated := set(table.columns[table.columns.duplicated()]) & set(columns):
            raise ValueError(f"The data have more than one column called {sorted(repeated)}.")
        return pd.DataFrame(
            {name: _typed(table[name]) for name in columns}, table.index, copy=False
        )
    return pd.DataFrame({name: _typed(_series(table[name])) for name in columns}, range(len(table)))


def _series(column: Any) -> pd.Series:
    if isinstance(column.dtype, narwhals.Enum):
        return pd.Series(pd.Categorical(column.to_numpy(), column.dtype.categories))
    return pd.Series(column.to_numpy())


def _typed(column: pd.Series) -> pd.Series:
    """In a type that formulaic reads rightly."""
    if column.dtype.kind in "iu":  # a product of small integers would wrap round
        return column.astype(float if column.hasnans else np.int64)
    if column.dtype == np.float16:
        return column.astype(float)
    if getattr(column.dtype, "na_value", None) is pd.NA and pd.api.types.is_string_dtype(column):
        return column.astype(object)
    numeric = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    if column.dtype == object and pd.api.types.infer_dtype(column) in numeric:
        return pd.to_numeric(column).astype(float)  # or each number would be a category
    return column


def _column(table: Any, frame: pd.DataFrame, role: str, value: Any) -> pd.Series | None:
    """A column by its name, a pandas Series by its index, or any other values in order."""
    if value is None:
        return None
    if isinstance(value, str):
        found = _frame(table, [value])
        if value not in found:
            raise ValueError(f"{role}={value!r} is not a column of the data.")
        return found[value]
    if isinstance(value, pd.Series) and isinstance(table, pd.DataFrame):
        return value if value.index.equals(frame.index) else value.reindex(frame.index)
    if len(value) != len(frame):
        raise ValueError(f"{role} has {len(value)} values, but the data have {len(frame)} rows.")
    return pd.Series(np.asarray(value), index=frame.index)
