"""Where rows go for a compiled program: one device, or the devices of a mesh."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from smoothjax._arrays import ArrayLike, direct_call, is_traced, unsharded
from smoothjax.solvers.data import Shards
from smoothjax.solvers.matrices import Sparse


def capacity_for(rows: int, columns: int) -> int:
    """Round up: to a power of two while that is cheap, and by at most an eighth after that."""
    power = 1 << (rows - 1).bit_length()
    if power * max(columns, 8) <= 2**19:
        return max(power, 256)
    step = max(power // 16, 1)
    return -(-rows // step) * step


def padded(array: Any, dtype: np.dtype, capacity: int) -> Any:
    """A copy with room for more rows, which stays unwritten and so takes no memory.

    JAX's CPU back end adopts a buffer aligned to 64 bytes as it is. Its own copy of any other is
    five times slower than this one.
    """
    shape = (capacity, *array.shape[1:])
    size = int(np.prod(shape)) * dtype.itemsize
    _require_room(size)
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + size].view(dtype).reshape(shape)
    parts = min(array.size // 2**20 + 1, os.cpu_count() or 1, 8)
    if parts == 1:
        copy[: len(array)] = array
    else:
        targets, sources = (np.array_split(a, parts) for a in (copy[: len(array)], array))
        with ThreadPoolExecutor(parts) as pool:
            list(pool.map(np.copyto, targets, sources))
    return copy


def padded_sparse(X: Any, dtype: np.dtype, capacity: int) -> Sparse:
    """From SciPy's CSR format."""
    counts = np.diff(X.indptr)
    shape = (capacity, max(int(counts.max()), 1))
    _require_room(
        shape[0] * shape[1] * (dtype.itemsize + 5), f" Its fullest row has {shape[1]} entries."
    )
    values, columns = np.zeros(shape, dtype), np.zeros(shape, np.int32)
    stored = np.arange(shape[1]) < counts[:, None]
    values[: len(counts)][stored], columns[: len(counts)][stored] = X.data, X.indices
    return Sparse(values, columns, X.shape[1])


def _require_room(size: int, detail: str = "") -> None:
    if size < 2**28:
        return
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf) * 0.8
    if hasattr(os, "sysconf"):  # the caller's own copy is there too
        limit = min(limit, 0.45 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if size > limit:
        raise ValueError(
            f"A working copy of the data needs {size / 1e9:,.1f} GB, and the limit here is "
            f"{limit / 1e9:,.1f} GB.{detail} Pass a NumPy memmap or sj.Chunks, which are read "
            "piece by piece; or use float32, a sparse matrix, or sj.shard_rows."
        )


def shards_of(X: Any) -> Shards | None:
    """How the rows of X are spread, if they are."""
    if not isinstance(X, jax.Array):
        return None
    sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
    if not isinstance(sharding, NamedSharding):
        return None
    mesh, axes = sharding.mesh, (*sharding.spec, None)[0] or ()
    if is_traced(X) and not axes:  # jit hides how automatic axes are used; assume for rows
        axes = tuple(
            name
            for name, kind in zip(mesh.axis_names, mesh.axis_types, strict=True)
            if kind == AxisType.Auto
        )
    shards = Shards(mesh, (axes,) if isinstance(axes, str) else tuple(axes))
    return shards if shards.axes and len(X) % shards.count == 0 else None


def spread(array: Any, dtype: np.dtype, shards: Shards) -> jax.Array:
    """With its rows placed as those of X are."""
    array, sharding = array.astype(dtype), NamedSharding(shards.mesh, PartitionSpec(shards.axes))
    if isinstance(shards.mesh, jax.sharding.Mesh):
        return jax.device_put(array, sharding)
    return jax.reshard(array, sharding) if shards.mesh.explicit_axes else jnp.asarray(array)


def whole(array: Any, dtype: np.dtype) -> jax.Array:
    """Where X has no sharded rows, nothing else does."""
    return jnp.asarray(unsharded(array), dtype)


def on_host(array: Any) -> Any:
    """All of an array, even if other processes hold parts of it."""
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def shard_rows(
    *arrays: ArrayLike, weights: ArrayLike | None = None, mesh: Any = None
) -> tuple[jax.Array, ...]:
    """Spread rows over devices, with rows of weight 0 added so that they divide evenly.

    Under `jax.distributed`, each process passes its own rows, and their numbers may differ.

    Parameters
    ----------
    arrays
        Such as X and y, and any integer cluster labels. Their types are kept, float64 included.
    weights
        By default 1 for each row.
    mesh
        Rows go over all its axes. By default, one explicit axis of all devices.

    Returns
    -------
    The arrays, and then the weights. Pass those on: they are what marks the padding.

    Examples
    --------
    >>> X, y, weights = sj.shard_rows([0.0, 1, 2], [1.0, 3, 5])
    >>> print(np.asarray(sj.fit(X, y, sj.Squared(), weights=weights).params).round(3))
    [1. 2.]
    """
    given = [np.asarray(array) for array in arrays]
    if not given or any(array.dtype.kind not in "biuf" or not array.ndim for array in given):
        raise ValueError("Pass dense arrays of numbers; turn labels into integer codes first.")
    given.append(
        np.ones(len(given[0]), np.float32) if weights is None else np.asarray(weights, float)
    )
    if len(lengths := {len(array) for array in given}) > 1:
        raise ValueError(f"The arrays need one number of rows, but have {sorted(lengths)}.")
    mesh = jax.make_mesh((jax.device_count(),), ("rows",)) if mesh is None else mesh
    devices, most = (
        len(mesh.local_devices),
        int(multihost_utils.process_allgather(np.int32(lengths.pop())).max()),
    )
    rows, sharding = (
        -(-most // devices) * devices,
        NamedSharding(mesh, PartitionSpec(mesh.axis_names)),
    )

    def place(array: Any) -> jax.Array:
        if len(array) < rows:
            array = np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
        return jax.make_array_from_process_local_data(sharding, array)

    with direct_call(np.float64):
        return tuple(map(place, given))
