"""Where rows go for a compiled program: one device, or the devices of a mesh."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from smoothjax._arrays import ArrayLike, direct_call, is_traced, unsharded
from smoothjax.data.rows import Shards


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
