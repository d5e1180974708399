"""From data as users hold it to arrays that the solvers take."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced, require_choice, working_dtype
from smoothjax.solvers.data import Data


def numeric(name: str, value: ArrayLike) -> Any:
    """A JAX array as it is; anything else as a NumPy array of real numbers."""
    if isinstance(value, np.ma.MaskedArray):
        value = value.astype(float).filled(np.nan)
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
    X = numeric("X", X)
    if X.ndim not in (1, 2):
        raise ValueError(f"X has shape {X.shape}; pass (rows, columns), and use vmap for a batch.")
    return X[:, None] if X.ndim == 1 else X


def column_names(X: ArrayLike) -> tuple[Any, ...] | None:
    return tuple(X.columns) if hasattr(X, "columns") else None


def _vector(name: str, value: ArrayLike, rows: int) -> Any:
    value = numeric(name, value)
    if value.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {value.shape} but X has {rows} rows; pass ({rows},).")
    return value.reshape(rows)


def cluster_codes(clusters: ArrayLike, rows: int, weights: Any, name: str = "clusters") -> Any:
    """Labels of any kind, as 0, 1, 2, ... in the order in which they first appear."""
    traced = is_traced(clusters)
    labels = clusters if traced else np.asarray(clusters)
    if labels.shape != (rows,):
        raise ValueError(f"{name} has shape {labels.shape} but X has {rows} rows.")
    if traced:
        return jnp.unique(labels, return_inverse=True, size=rows)[1].astype(jnp.int32)
    used = (
        np.ones(rows, bool) if weights is None or is_traced(weights) else np.asarray(weights) != 0
    )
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


class Inputs(NamedTuple):
    """The caller's data, with their shapes checked."""

    X: Any
    y: Any
    weights: Any
    clusters: Any
    counted: bool
    columns: tuple[Any, ...] | None

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        weight_type: str = "sampling",
        clusters: ArrayLike | None = None,
    ) -> "Inputs":
        columns, X = column_names(X), matrix(X)
        rows = X.shape[0]
        if rows == 0:
            raise ValueError("X has no rows; pass at least one for each coefficient.")
        require_choice("weight_type", weight_type, ("sampling", "frequency"))
        weights = None if weights is None else _vector("weights", weights, rows)
        clusters = None if clusters is None else cluster_codes(clusters, rows, weights)
        return cls(X, _vector("y", y, rows), weights, clusters, weight_type == "frequency", columns)

    def only(self, kept: Any) -> "Inputs":
        """With only the columns that a mask keeps."""
        columns = self.columns and tuple(itertools.compress(self.columns, kept))
        return self._replace(X=self.X[:, kept], columns=columns)

    @property
    def traced(self) -> bool:
        return is_traced(self[:4])

    @property
    def on_host(self) -> bool:
        return not (isinstance(self.X, jax.Array) or isinstance(self.y, jax.Array))

    @property
    def dtype(self) -> np.dtype:
        """The precision for a direct call. Integers and booleans follow the floats beside them."""
        arrays = [a for a in (self.X, self.y) if self.on_host or isinstance(a, jax.Array)]
        floats = [a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
        if self.on_host:
            single = self.X.dtype == np.float32 and np.float64 not in floats
            return np.dtype(np.float32 if single else np.float64)
        return np.dtype(np.float64) if np.float64 in floats else working_dtype(*arrays)

    def run(self, program: Callable[..., Any], *args: Any, pad: bool = True, **static: Any) -> Any:
        """Call `program(data, *args)` in the right precision, and answer in the caller's arrays.

        Padding host data lets a call with a similar number of rows reuse the compiled program.
        """
        if self.traced or is_traced(args):
            return program(self._data(jnp.asarray, working_dtype(self.X, self.y)), *args, **static)
        with direct_call(self.dtype):
            if not self.on_host:
                return program(self._data(jnp.asarray, self.dtype), *args, **static)
            capacity = _capacity(*self.X.shape) if pad else len(self.X)
            data = self._data(functools.partial(_padded, capacity=capacity), self.dtype)
            result = program(data._replace(used=np.int32(len(self.X))), *args, **static)
            return jax.tree.map(np.array, result)

    def _data(self, convert: Callable[..., Any], dtype: np.dtype) -> Data:
        X, y, weights = jax.tree.map(lambda array: convert(array, dtype), self[:3])
        clusters = None if self.clusters is None else convert(self.clusters, np.dtype(np.int32))
        return Data(X, y, weights, counted=self.counted, clusters=clusters)


def _capacity(rows: int, columns: int) -> int:
    """Round up: to a power of two while that is cheap, and by at most an eighth after that."""
    power = 1 << (rows - 1).bit_length()
    if power * max(columns, 8) <= 2**19:
        return max(power, 256)
    step = max(power // 16, 1)
    return -(-rows // step) * step


def _padded(array: Any, dtype: np.dtype, capacity: int) -> Any:
    """A copy with room for more rows, which stays unwritten and so takes no memory.

    JAX's CPU back end adopts a buffer aligned to 64 bytes as it is. Its own copy of any other is
    five times slower than this one.
    """
    shape = (capacity, *array.shape[1:])
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    padded = memory[start : start + size].view(dtype).reshape(shape)
    parts = min(array.size // 2**20 + 1, os.cpu_count() or 1, 8)
    if parts == 1:
        padded[: len(array)] = array
    else:
        targets, sources = (np.array_split(a, parts) for a in (padded[: len(array)], array))
        with ThreadPoolExecutor(parts) as pool:
            list(pool.map(np.copyto, targets, sources))
    return padded
