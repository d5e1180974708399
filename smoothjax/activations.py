"""The ReLU family, smoothed: f becomes E f(x + h V), with bandwidth h and V drawn from a kernel."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from smoothjax._arrays import (
    ArrayLike,
    as_array,
    is_host,
    is_nonnegative,
    is_traced,
    require,
    require_nonnegative,
    unwrapped,
    working_dtype,
)
from smoothjax._backend import namespace
from smoothjax.smoothing import closed_forms
from smoothjax.smoothing.kernels import BaseKernel, KernelLike, get_kernel

# For a hidden layer, whose inputs are near unit size. It is the best of 0.1, 0.25, 0.5 and 1 over
# the tasks in docs/networks.md.
BANDWIDTH = 0.5


def relu(
    x: ArrayLike, *, bandwidth: ArrayLike = BANDWIDTH, kernel: KernelLike = "gaussian"
) -> Array:
    """Smoothed max(x, 0).

    Parameters
    ----------
    x
        Input of any shape.
    bandwidth
        Width of the smoothing, in the units of `x`. It broadcasts against `x`, and may be traced
        or learned. 0 gives the exact function.
    kernel
        A kernel's name, or a `Kernel`. At bandwidth 1, "logistic" gives softplus.

    Returns
    -------
    An array of the float type of `x`. Half precision is computed in float32.

    Examples
    --------
    >>> print(sj.relu([-2.0, 0.0, 2.0], bandwidth=1, kernel="uniform"))
    [0.   0.25 2.  ]
    """
    return _activation(closed_forms.ramp, kernel, bandwidth, (x,))


def leaky_relu(
    x: ArrayLike,
    negative_slope: ArrayLike = 0.01,
    *,
    bandwidth: ArrayLike = BANDWIDTH,
    kernel: KernelLike = "gaussian",
) -> Array:
    """Smoothed x for x >= 0, and `negative_slope` x below. Options are as in `relu`.

    Examples
    --------
    >>> print(sj.leaky_relu([-4.0, 4.0], 0.25))
    [-1.  4.]
    """
    return _activation(closed_forms.wedge, kernel, bandwidth, (x,), (negative_slope, 1.0))


def abs(x: ArrayLike, *, bandwidth: ArrayLike, kernel: KernelLike = "gaussian") -> Array:
    """Smoothed |x|. Options are as in `relu`, but `bandwidth` has no default: `x` has any units.

    Examples
    --------
    >>> print(sj.abs([-2.0, 0.0], bandwidth=1, kernel="uniform"))
    [2.  0.5]
    """
    return leaky_relu(x, -1.0, bandwidth=bandwidth, kernel=kernel)


def clip(
    x: ArrayLike,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    bandwidth: ArrayLike,
    kernel: KernelLike = "gaussian",
) -> Array:
    """Smoothed `x` held between `min` and `max`; None is no bound. Options are as in `abs`.

    The result lies where the bounds do, which may be too far from 0 for float32. So if every
    argument is on the host, NumPy computes it.

    Examples
    --------
    >>> print(sj.clip([-5.0, 0.0, 5.0], 0.0, 3.0, bandwidth=1, kernel="uniform"))
    [0.   0.25 3.  ]
    """
    low = -jnp.inf if min is None else as_array(min)
    high = jnp.inf if max is None else as_array(max)
    if not is_traced(low, high):
        require("max - min", high - low, lambda gap: gap >= 0, "0 or more")
    return _comparison(closed_forms.clipped, kernel, bandwidth, (x,), (low, high))


def relu6(
    x: ArrayLike, *, bandwidth: ArrayLike = BANDWIDTH, kernel: KernelLike = "gaussian"
) -> Array:
    """Smoothed min(max(x, 0), 6). Options are as in `relu`.

    Examples
    --------
    >>> print(sj.relu6([3.0, 9.0]))
    [3. 6.]
    """
    return _activation(closed_forms.clipped, kernel, bandwidth, (x,), (0.0, 6.0))


def hard_tanh(
    x: ArrayLike, *, bandwidth: ArrayLike = BANDWIDTH, kernel: KernelLike = "gaussian"
) -> Array:
    """Smoothed min(max(x, -1), 1). Options are as in `relu`.

    Examples
    --------
    >>> print(sj.hard_tanh([-9.0, 9.0]))
    [-1.  1.]
    """
    return _activation(closed_forms.clipped, kernel, bandwidth, (x,), (-1.0, 1.0))


def maximum(
    x: ArrayLike, y: ArrayLike, *, bandwidth: ArrayLike, kernel: KernelLike = "gaussian"
) -> Array:
    """Smoothed larger of two arrays, E max(x + h V, y). Options and types are as in `clip`.

    Examples
    --------
    >>> print(sj.maximum([1.0, 5.0], 1.0, bandwidth=1, kernel="uniform"))
    [1.25 5.  ]
    """
    return _comparison(_larger, kernel, bandwidth, (x, y))


def minimum(
    x: ArrayLike, y: ArrayLike, *, bandwidth: ArrayLike, kernel: KernelLike = "gaussian"
) -> Array:
    """Smoothed smaller of two arrays, E min(x + h V, y). Options and types are as in `clip`.

    Examples
    --------
    >>> print(sj.minimum([1.0, 5.0], 1.0, bandwidth=1, kernel="uniform"))
    [0.75 1.  ]
    """
    return _comparison(_smaller, kernel, bandwidth, (x, y))


def _larger(kernel: BaseKernel, x: Array, y: Array, bandwidth: Array) -> Array:
    return namespace(x).where(x < y, y, x) + closed_forms.excess_at(kernel, x, bandwidth, y)


def _smaller(kernel: BaseKernel, x: Array, y: Array, bandwidth: Array) -> Array:
    return -_larger(kernel, -x, -y, bandwidth)


def _activation(
    form: Callable[..., Array],
    kernel: KernelLike,
    bandwidth: ArrayLike,
    inputs: tuple[ArrayLike, ...],
    parameters: tuple[ArrayLike, ...] = (),
) -> Array:
    require_nonnegative("bandwidth", bandwidth)
    arrays = [as_array(value) for value in (*inputs, bandwidth, *parameters)]
    return _evaluate(form, get_kernel(kernel), len(inputs), *map(unwrapped, arrays))


def _comparison(
    form: Callable[..., Array],
    kernel: KernelLike,
    bandwidth: ArrayLike,
    inputs: tuple[ArrayLike, ...],
    parameters: tuple[ArrayLike, ...] = (),
) -> Array:
    """Like `_activation`, but by NumPy for host data."""
    arrays = [as_array(value) for value in (*inputs, bandwidth, *parameters)]
    if not is_host(arrays):
        return _activation(form, kernel, bandwidth, inputs, parameters)
    require_nonnegative("bandwidth", bandwidth)
    with np.errstate(all="ignore"):  # infinite bounds, and a bandwidth of 0
        result = form(get_kernel(kernel), *(np.asarray(array, float) for array in arrays))
    return result.astype(np.result_type(0.0, *arrays[: len(inputs)]))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(form: Callable[..., Array], kernel: BaseKernel, inputs: int, *arrays: Array) -> Array:
    """`arrays` are the inputs, which set the type of the result, the bandwidth, then the rest."""
    dtype = jnp.result_type(float, *arrays[:inputs])
    rank = max(array.ndim for array in arrays)
    cast = [jax.lax.broadcast_to_rank(a.astype(working_dtype(dtype)), rank) for a in arrays]
    cast[inputs] = jnp.where(is_nonnegative(cast[inputs]), cast[inputs], jnp.nan)
    return form(kernel, *cast).astype(dtype)
