"""Running one computation for each level of a loss."""

from collections.abc import Callable
from typing import Any

from smoothjax.data.rows import Data
from smoothjax.losses.base import BaseLoss

# The most fits that run together, and the numbers that they may hold if X is smaller than that.
# Under vmap all wait for the slowest. On the host none does, but all should stay in the cache.
_ON_DEVICE, _ON_HOST = (32, 2**21), (256, 2**18)
# Below this many entries, X is in the cache, and compiled fits gain nothing by sharing it.
_SHARED_ENTRIES = 2**13


def each_level(
    function: Callable[..., Any],
    xp: Any,
    loss: BaseLoss,
    *values: Any,
    limit: int = 1,
    batches: bool = False,
) -> Any:
    """`function(loss, *values)` for one loss. For k losses, its k results, `limit` at a time.

    Each of `values` then has a first axis of k. `batches` says that the function takes a batch on
    the host.
    """
    if not loss.shape:
        return function(loss, *values)
    numbers = {name: xp.broadcast_to(x, loss.shape) for name, x in loss.numbers().items()}
    run = xp.map_together if batches and loss.in_closed_form else xp.map
    return run(
        lambda item: function(loss.replace(**item[0]), *item[1]), (numbers, values), limit, "levels"
    )


def is_worth_sharing(data: Data) -> bool:
    """Whether fits that have little else in common should share their passes over X."""
    return not data.xp.compiles or data.X.shape[0] * data.X.shape[1] >= _SHARED_ENTRIES


def together(data: Data, vectors: int) -> int:
    """How many fits should share passes over X, if each keeps this many values for each row."""
    rows, columns = data.X.shape
    most, room = _ON_DEVICE if data.xp.compiles else _ON_HOST
    if data.X.in_memory and not data.X.sparse:
        room = max(room, rows * columns // (1 if data.xp.compiles else 2))
    return max(min(most, room // (columns**2 + vectors * rows)), 1)
