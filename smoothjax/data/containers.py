"""From data as users hold it to arrays of numbers."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, is_traced
from smoothjax.data.placement import on_host
from smoothjax.data.source import Source
from smoothjax.data.sparse import is_sparse

# How the names of the types of dates and times begin, in NumPy, pandas, polars and Arrow.
_TIMES = ("date", "duration", "period", "time")

_SHARED_LABELS = 0.95


def numeric(name: str, value: ArrayLike) -> Any:
    """A JAX array as it is; anything else as a NumPy array of real numbers.

    A masked or missing entry becomes NaN.
    """
    if isinstance(value, jax.Array | np.ndarray) and value.dtype.kind not in "OMm":
        if jnp.issubdtype(value.dtype, jnp.complexfloating) or value.dtype.kind in "SU":
            raise ValueError(f"{name} must hold real numbers, but its type is {value.dtype}.")
        if not isinstance(value, np.ma.MaskedArray):
            return value if isinstance(value, jax.Array) else np.asarray(value)
    try:
        return _floats(value)
    except _TimeError as error:
        raise ValueError(
            f"{name} holds dates or times ({error}), which have no one unit. Convert them to "
            "numbers, as with (t - start) / np.timedelta64(1, 'D')."
        ) from None
    except (TypeError, ValueError) as error:
        if is_traced(value):
            return jnp.asarray(value)
        raise ValueError(
            f"{name} must be a rectangular array of numbers with none missing ({error}). Encode "
            "categories as columns of 0 and 1."
        ) from error


class _TimeError(Exception):
    """NumPy would turn a time into a count of whatever unit it is stored in."""


def _floats(value: ArrayLike) -> Any:
    if isinstance(value, list | tuple):
        has_masks = any(isinstance(row, np.ma.MaskedArray) for row in value[:1])
        value = np.ma.array(value) if has_masks else np.asarray(value)
    types = _types(value)
    if times := [found for found in types if found.lower().startswith(_TIMES)]:
        raise _TimeError(times[0])
    if any(found.startswith("complex") for found in types):
        raise TypeError("they are complex")
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if _is_pandas(value) and types != {"float64"}:
        return value.to_numpy(float, na_value=np.nan)
    return np.asarray(value, float)


def _types(value: ArrayLike) -> set[str]:
    """The names of the types of a table's columns, or of an array's entries."""
    if hasattr(value, "columns"):
        return set(map(str, set(value.dtypes if hasattr(value, "dtypes") else value.schema.types)))
    array = np.asarray(value)
    if array.dtype == object:
        return {found.__name__ for found in set(map(type, array.flat))}
    return {str(array.dtype)}


def _is_pandas(value: ArrayLike) -> bool:
    return hasattr(value, "iloc")


def require_same_order(**arrays: ArrayLike) -> None:
    """Rows are paired by position, so pandas objects must not list the same rows differently."""
    indexes = [(name, value.index) for name, value in arrays.items() if _is_pandas(value)]
    for (name, index), (other_name, other) in itertools.combinations(indexes, 2):
        if not index.equals(other) and _are_shuffled(index, other):
            raise ValueError(
                f"{name} and {other_name} have the same row labels in different orders. Pass "
                f"{other_name}.loc[{name}.index] to pair rows by label, or {other_name}.to_numpy() "
                "to pair them by position."
            )


def _are_shuffled(index: Any, other: Any) -> bool:
    """Whether nearly all labels are shared, in another order. Fewer may be so by chance."""
    first, second = index[index.isin(other)], other[other.isin(index)]
    return len(first) >= _SHARED_LABELS * len(index) and list(first) != list(second)


def matrix(X: ArrayLike) -> Any:
    """X with two axes. A vector is one column."""
    if isinstance(X, Source):
        return X
    if is_sparse(X):
        from scipy import sparse

        X = sparse.csr_array(X)
        numeric("X", X.data)
        return X if X.has_canonical_format else X.tocoo().tocsr()  # which adds up duplicates
    X = numeric("X", X)
    if X.ndim not in (1, 2):
        raise ValueError(f"X has shape {X.shape}; pass (rows, columns), and use vmap for a batch.")
    return X[:, None] if X.ndim == 1 else X


def column_names(X: ArrayLike) -> tuple[Any, ...] | None:
    names = getattr(X, "column_names" if hasattr(X, "num_columns") else "columns", None)  # Arrow
    return None if names is None else tuple(names)


def vector(name: str, value: ArrayLike, rows: int) -> Any:
    value = numeric(name, value)
    if value.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {value.shape} but X has {rows} rows; pass ({rows},).")
    return value.reshape(rows)


def cluster_codes(clusters: ArrayLike, rows: int, weights: Any, name: str = "clusters") -> Any:
    """Labels of any kind, as 0, 1, 2, ... in the order in which they first appear."""
    traced = is_traced(clusters)
    labels = clusters if traced else _labels(clusters)
    if labels.shape != (rows,):
        raise ValueError(f"{name} has shape {labels.shape} but X has {rows} rows.")
    if traced:
        return jnp.unique(labels, return_inverse=True, size=rows)[1].astype(jnp.int32)
    used = np.ones(rows, bool) if weights is None or is_traced(weights) else on_host(weights) != 0
    try:
        distinct, first, inverse = np.unique(labels[used], return_index=True, return_inverse=True)
        missing = (distinct != distinct).any()
    except TypeError:
        missing = True
    if missing:
        raise ValueError(f"{name} must be labels of one type with none missing; drop those rows.")
    if len(distinct) < 2:
        raise ValueError(f"{name} needs at least two different labels.")
    codes = np.zeros(rows, np.int32)
    codes[used] = first.argsort().argsort()[inverse]
    return codes


def _labels(clusters: ArrayLike) -> Any:
    """Beside a missing label, NumPy would make integers floats, and so merge long ones."""
    if isinstance(clusters, np.ma.MaskedArray):
        return np.array(clusters.tolist(), object)
    labels = on_host(clusters)
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        return np.array(clusters.to_list() if hasattr(clusters, "to_list") else clusters, object)
    return labels
