"""The host's memory: refusing a problem that would run it out, and reusing what is there."""

import math

import numpy as np

_SMALL = 2**28  # bytes that any machine can spare
_SHARE_OF_MEMORY = 0.45  # the caller's own copy is there too
_SCRATCH = 2**22  # bytes; about the temporary arrays of one block


def keep_heap(size: int) -> None:
    """Allocate a large block, of at most `size` bytes, and free it unwritten.

    glibc hands freed memory back to the system until it has seen a block this large. In a new
    process each temporary array would then fault its pages in afresh, which doubles a fit's time.
    """
    np.empty(min(size, _SCRATCH), np.uint8)


def require_room(size: int) -> None:
    """Raise unless a working copy of the data, of this many bytes, is safe to make."""
    if size < _SMALL:
        return
    import proclimits  # only large fits pay for the import

    budget = proclimits.get_memory_budget()  # None outside a container or a job
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes() or math.inf
    limit = _SHARE_OF_MEMORY * memory
    if size > limit:
        raise ValueError(
            f"A working copy of the data needs {size / 1e9:,.1f} GB, and the limit here is "
            f"{limit / 1e9:,.1f} GB. Pass a NumPy memmap or sj.Chunks, which are read "
            "piece by piece; or use float32, a sparse matrix, or sj.shard_rows."
        )
