"""Running one computation for each level of a loss."""

from collections.abc import Callable
from typing import Any

from smoothjax.data.rows import Data
from smoothjax.losses.base import BaseLoss

# Past this many, fits that share a pass gain no more from it, and wait longer for the slowest.
_MOST_TOGETHER = 32
# Fits that run together may hold this many numbers, or as many as X if that is more.
_ROOM = 2**21
_MOST_TOGETHER_ON_HOST, _ROOM_ON_HOST = 256, 2**18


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


def together(data: Data, vectors: int) -> int:
    """How many fits should share passes over X, if each keeps this many values for each row."""
    rows, columns = data.X.shape
    if not data.xp.compiles:
        return max(
            min(
                _MOST_TOGETHER_ON_HOST,
                max(_ROOM_ON_HOST, rows * columns // 2) // (columns**2 + vectors * rows),
            ),
            1,
        )
    room = max(_ROOM, rows * columns if data.X.in_memory and not data.X.sparse else 0)
    return max(min(_MOST_TOGETHER, room // (1 + columns**2 + vectors * rows)), 1)
