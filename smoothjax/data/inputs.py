"""The caller's data, checked, and the choice of the array library that computes with them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from smoothjax._arrays import ArrayLike, direct_call, is_traced, require_choice, working_dtype
from smoothjax._backend.programs import program
from smoothjax.data.blocks import Dense
from smoothjax.data.containers import (
    cluster_codes,
    column_names,
    matrix,
    require_same_order,
    vector,
)
from smoothjax.data.device_matrix import DeviceMatrix
from smoothjax.data.host_matrix import HostMatrix
from smoothjax.data.memory import keep_heap, require_room
from smoothjax.data.placement import on_host, shards_of, spread, whole
from smoothjax.data.precision import needs_float64
from smoothjax.data.rows import Data
from smoothjax.data.source import Source
from smoothjax.data.sparse import Padded, is_sparse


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
        require_same_order(X=X, y=y, weights=weights, clusters=clusters)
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
    def streamed(self) -> bool:
        return isinstance(self.X, Source)

    @property
    def on_host(self) -> bool:
        return self.streamed or not any(isinstance(array, jax.Array) for array in self[:2])

    @property
    def dtype(self) -> np.dtype:
        """The precision for a direct call.

        Integers follow the floats beside them, and host data follow JAX arrays, unless float32
        would flatten them.
        """
        if self.on_host:
            single = self.X.dtype == np.float32 and self.y.dtype != np.float64
        else:
            arrays = [array for array in self[:2] if isinstance(array, jax.Array)]
            double = any(array.dtype == np.float64 for array in arrays)
            single = not double and working_dtype(*arrays) == np.float32
        if single and not self.traced:
            single = not any(map(needs_float64, self[:2]))
        return np.dtype(np.float32 if single else np.float64)

    def run(self, function: Callable[..., Any], *args: Any, **static: Any) -> Any:
        """`function(data, *args, **static)`: by NumPy for host data, and otherwise compiled."""
        if not self.on_host or is_traced(self[:4], args):
            return self.run_compiled(function, *args, **static)
        args = jax.tree.map(lambda x: on_host(x) if isinstance(x, jax.Array) else x, args)
        keep_heap(self.X.size * self.dtype.itemsize)
        # Solvers look at their own results, and report by a status as they must under jit.
        with np.errstate(all="ignore"):
            return function(self._host_data(), *args, **static)

    def run_compiled(self, function: Callable[..., Any], *args: Any, **static: Any) -> Any:
        """The same by JAX, whatever the input. The answer to host data is still in NumPy."""
        if self.streamed:
            raise ValueError("Streamed data cannot be used under jit, vmap or grad.")
        compiled = program(function, *static)
        if is_traced(self[:4], args):
            dtype = working_dtype(jax.dtypes.canonicalize_dtype(self.X.dtype), self.y)
            return compiled(self._device_data(dtype), *args, **static)
        with direct_call(self.dtype), jax.core.eval_context():
            result = compiled(self._device_data(self.dtype), *args, **static)
        return jax.tree.map(np.array, result) if self.on_host else result

    def _host_data(self) -> Data:
        dtype, clusters, used = self.dtype, self.clusters, None
        if isinstance(self.X, np.ndarray):
            require_room(self.X.size * dtype.itemsize)
        y = np.ascontiguousarray(self.y, dtype)
        weights = np.asarray(1 if self.weights is None else on_host(self.weights), dtype)
        weights = np.broadcast_to(weights, y.shape)
        if self.weights is not None and weights.any() and not weights.all():
            used = np.flatnonzero(weights)
            y, weights = y[used], weights[used]
            clusters = None if clusters is None else clusters[used]
        return Data(HostMatrix(self.X, dtype, used), y, weights, self.counted, clusters, used)

    def _device_data(self, dtype: np.dtype) -> Data:
        shards = shards_of(self.X)
        place: Any = functools.partial(spread, shards=shards) if shards else whole
        X = Padded.of(self.X, dtype) if is_sparse(self.X) else Dense(place(self.X, dtype))
        y = place(self.y, dtype)
        weights = jnp.ones_like(y) if self.weights is None else place(self.weights, dtype)
        clusters = None if self.clusters is None else place(self.clusters, np.dtype(np.int32))
        return Data(DeviceMatrix(X), y, weights, self.counted, clusters, None, shards)
