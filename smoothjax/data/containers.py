"""From data as users hold it to arrays of numbers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, is_traced
from smoothjax.data.placement import on_host
from smoothjax.data.source import Source
from smoothjax.data.sparse import is_sparse


def numeric(name: str, value: ArrayLike) -> Any:
    """A JAX array as it is; anything else as a NumPy array of real numbers."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, jax.Array | np.ndarray) and not value.dtype.hasobject:
        if jnp.issubdtype(value.dtype, jnp.complexfloating) or value.dtype.kind in "SU":
            raise ValueError(f"{name} must hold real numbers, but its type is {value.dtype}.")
        return value if isinstance(value, jax.Array) else np.asarray(value)
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        if is_traced(value):
            return jnp.asarray(value)
        raise ValueError(
            f"{name} must be a rectangular array of numbers with none missing ({error}). Encode "
            "categories as columns of 0 and 1."
        ) from error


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
    return None if getattr(X, "columns", None) is None else tuple(X.columns)


def vector(name: str, value: ArrayLike, rows: int) -> Any:
    value = numeric(name, value)
    if value.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {value.shape} but X has {rows} rows; pass ({rows},).")
    return value.reshape(rows)


def cluster_codes(clusters: ArrayLike, rows: int, weights: Any, name: str = "clusters") -> Any:
    """Labels of any kind, as 0, 1, 2, ... in the order in which they first appear."""
    traced = is_traced(clusters)
    labels = clusters if traced else on_host(clusters)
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
