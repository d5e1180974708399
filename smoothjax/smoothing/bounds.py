"""How far smoothing can move a function."""

import functools
from typing import Any

import numpy as np

from smoothjax._arrays import ArrayLike, as_array, require_nonnegative, require_positive
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel


def error_bound(
    bandwidth: ArrayLike, *, lipschitz: ArrayLike = 1.0, kernel: KernelLike = "gaussian"
) -> Any:
    """C h E|V|: the most that smoothing at bandwidth h changes a function of slope at most C.

    `lipschitz` is C: 1 for the absolute value and ReLU, max(q, 1 - q) for the quantile loss, and
    delta for Huber's. The absolute value attains the bound, at 0.

    Examples
    --------
    >>> sj.error_bound(0.5, kernel="uniform")
    0.25
    """
    require_nonnegative("bandwidth", bandwidth)
    require_positive("lipschitz", lipschitz)
    return as_array(lipschitz) * as_array(bandwidth) * _mean_size(get_kernel(kernel))


def bandwidth_for_error(
    error: ArrayLike, *, lipschitz: ArrayLike = 1.0, kernel: KernelLike = "gaussian"
) -> Any:
    """The widest bandwidth whose `error_bound` is `error`: error / (C E|V|).

    Examples
    --------
    >>> sj.bandwidth_for_error(0.25, kernel="uniform")
    0.5
    """
    require_nonnegative("error", error)
    return as_array(error) / error_bound(1.0, lipschitz=lipschitz, kernel=kernel)


@functools.lru_cache(maxsize=32)
def _mean_size(kernel: BaseKernel) -> float:
    return 2 * float(kernel.tail(1, np.zeros(1))[0])
