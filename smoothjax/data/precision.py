"""Whether float32 can hold the caller's numbers."""

from typing import Any

import numpy as np

from smoothjax.data.placement import on_host
from smoothjax.data.source import Source
from smoothjax.data.sparse import is_sparse

_SAMPLED_ROWS = 256
# Neighbours in such a sample are about a hundredth of its spread apart. So below this many
# roundings between them, one rounding is over a ten-thousandth of the spread.
_FEWEST_ROUNDINGS = 100


def needs_float64(array: Any) -> bool:
    """Whether a column lies so far from 0, as timestamps do, that float32 would flatten it.

    It goes by the gaps between sorted values, so that ties and outliers have no say.
    """
    if isinstance(array, Source) or array.dtype == np.float32 or array.dtype.itemsize < 4:
        return False
    step = -(-array.shape[0] // _SAMPLED_ROWS)
    if is_sparse(array):
        rows = array[::step]
        stored = np.bincount(rows.indices, minlength=rows.shape[1])
        sample = rows[:, np.flatnonzero(2 * stored > rows.shape[0])].toarray()
    else:
        sample = on_host(array)[::step]
    ordered = np.sort(sample.astype(float), axis=0)
    with np.errstate(invalid="ignore"):
        gaps = np.diff(ordered, axis=0)
    close = gaps < _FEWEST_ROUNDINGS * np.finfo(np.float32).eps * abs(ordered[1:])
    return bool(np.any(((gaps > 0) & close).sum(axis=0) > (gaps > 0).sum(axis=0) / 2))
