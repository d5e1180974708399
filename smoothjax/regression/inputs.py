"""The caller's data, checked, and the running of a compiled program on them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from smoothjax._arrays import ArrayLike, direct_call, is_traced, require_choice, working_dtype
from smoothjax.regression.containers import cluster_codes, column_names, matrix, vector
from smoothjax.regression.placement import (
    capacity_for,
    padded,
    padded_sparse,
    shards_of,
    spread,
    whole,
)
from smoothjax.solvers.data import Data
from smoothjax.solvers.streams import Source, Streamed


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
        columns = column_names(X)
        X = Source.of_array(matrix(X)) if isinstance(X, np.memmap) else matrix(X)
        rows = X.shape[0]
        if rows == 0:
            raise ValueError("X has no rows; pass at least one for each coefficient.")
        require_choice("weight_type", weight_type, ("sampling", "frequency"))
        weights = None if weights is None else vector("weights", weights, rows)
        clusters = None if clusters is None else cluster_codes(clusters, rows, weights)
        return cls(X, vector("y", y, rows), weights, clusters, weight_type == "frequency", columns)

    def only(self, kept: Any) -> "Inputs":
        """With only the columns that a mask keeps."""
        columns = self.columns and tuple(itertools.compress(self.columns, kept))
        X = self.X.only(kept) if isinstance(self.X, Source) else self.X[:, np.flatnonzero(kept)]
        return self._replace(X=X, columns=columns)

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
        traced = self.traced or is_traced(args)
        dtype = (
            working_dtype(jax.dtypes.canonicalize_dtype(self.X.dtype), self.y)
            if traced
            else self.dtype
        )
        host = self.on_host and not traced

        def call(X: Any) -> Any:
            with direct_call(None if traced else dtype):
                result = program(self._placed(X, dtype, host, pad), *args, **static)
                return jax.tree.map(np.array, result) if host else result

        if not isinstance(self.X, Source):
            return call(self.X)
        if traced:
            raise ValueError("Streamed data cannot be used under jit, vmap or grad.")
        return self.X.run(dtype, call)

    def _placed(self, X: Any, dtype: np.dtype, host: bool, pad: bool) -> Data:
        shards, rows = shards_of(X), len(self.y)
        capacity = capacity_for(*X.shape) if host and pad else rows
        place: Any = functools.partial(spread, shards=shards) if shards else whole
        place = functools.partial(padded, capacity=capacity) if host else place
        if not isinstance(X, Streamed):
            X = padded_sparse(X, dtype, capacity) if sparse.issparse(X) else place(X, dtype)
        y, weights = jax.tree.map(lambda array: place(array, dtype), self[1:3])
        clusters = None if self.clusters is None else place(self.clusters, np.dtype(np.int32))
        return Data(X, y, weights, np.int32(rows) if host else None, self.counted, clusters, shards)
