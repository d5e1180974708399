"""NumPy or JAX behind one set of names, so that each algorithm is written once.

`xp = namespace(array)` gives the array library that `array` belongs to, together with the loops,
branches and updates that the two spell differently. `Host` documents each of them.
"""

from typing import Any

import jax
import numpy as np

from smoothjax._backend.device import Device
from smoothjax._backend.host import Host

HOST: Any = Host()
DEVICE: Any = Device()

_NUMPY_TYPES = (np.ndarray, np.generic)

Array = Any
"""An array or a scalar of either library."""


def namespace(array: Array) -> Any:
    """`DEVICE` for a JAX array or tracer, and `HOST` for anything else."""
    if isinstance(array, _NUMPY_TYPES):  # the test for a JAX array is slow to say no
        return HOST
    return DEVICE if isinstance(array, jax.Array) else HOST
