"""Refusing a problem before it runs the machine out of memory."""

import os

_SMALL = 2**28  # bytes that any machine can spare
_SHARE_OF_MEMORY = 0.45  # the caller's own copy is there too


def require_room(size: int, detail: str = "") -> None:
    """Raise unless a working copy of the data, of this many bytes, is safe to make."""
    if size < _SMALL or not hasattr(os, "sysconf"):
        return
    limit = _SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > limit:
        raise ValueError(
            f"A working copy of the data needs {size / 1e9:,.1f} GB, and the limit here is "
            f"{limit / 1e9:,.1f} GB.{detail} Pass a NumPy memmap or sj.Chunks, which are read "
            "piece by piece; or use float32, a sparse matrix, or sj.shard_rows."
        )
