"""How a fit ended."""

import contextvars
import enum
import warnings
from typing import Any

import numpy as np

from smoothjax._arrays import is_traced


class Status(enum.IntEnum):
    """The codes in `Fit.status`. From `BAD_PARAMETER` on, the coefficients are NaN.

    Examples
    --------
    >>> print(sj.Status(1).name)
    MAX_STEPS
    """

    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    SEPARATED = 3
    BAD_PARAMETER = 4
    BAD_WEIGHTS = 5
    BAD_LABELS = 6
    NOT_FINITE = 7
    TOO_FEW_ROWS = 8
    COLLINEAR = 9
    LOST_DIGITS = 10

    @property
    def message(self) -> str:
        """What happened, and what would cure it."""
        return _MESSAGES[self]


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance."""


convergence_category = contextvars.ContextVar("convergence_category", default=ConvergenceWarning)
"""The class of that warning. Each thread has its own, which the filters in `warnings` do not."""


class RankError(ValueError):
    """The data do not determine every coefficient."""


# Solvers use plain integers, which NumPy compares fifty times sooner than members of an enum.
RUNNING = -1
CONVERGED = Status.CONVERGED.value
MAX_STEPS = Status.MAX_STEPS.value
STALLED = Status.STALLED.value
SEPARATED = Status.SEPARATED.value
BAD_PARAMETER = Status.BAD_PARAMETER.value
BAD_WEIGHTS = Status.BAD_WEIGHTS.value
BAD_LABELS = Status.BAD_LABELS.value
NOT_FINITE = Status.NOT_FINITE.value
TOO_FEW_ROWS = Status.TOO_FEW_ROWS.value
COLLINEAR = Status.COLLINEAR.value
LOST_DIGITS = Status.LOST_DIGITS.value

_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.MAX_STEPS: "The fit did not converge within max_steps. Raise it, or loosen tol.",
    Status.SEPARATED: (
        "The classes separate perfectly, in all rows or in a group of them, so the loss has no "
        "minimum. Add a penalty, or merge any category that holds only one class."
    ),
    Status.STALLED: (
        "The fit did not converge: no step lowers the loss any further. Use float64, a looser "
        "tol, a wider bandwidth, or a smooth loss."
    ),
    Status.BAD_PARAMETER: (
        "A parameter is out of range. Levels lie strictly between 0 and 1; bandwidths, thresholds "
        "and strengths are finite and not negative."
    ),
    Status.BAD_WEIGHTS: "The weights must be finite and not negative, and not all zero.",
    Status.BAD_LABELS: "The labels in y must be -1 and +1, or 0 and 1.",
    Status.NOT_FINITE: (
        "The data hold NaN or inf, or values so large that the loss overflows. Drop those rows, or "
        "give them weight 0. A masked entry counts as NaN."
    ),
    Status.TOO_FEW_ROWS: (
        "There are fewer rows than coefficients. Add rows, drop columns, or add a penalty."
    ),
    Status.COLLINEAR: (
        "Some columns of X are collinear or constant, to within the precision of their type. Drop "
        "the redundant columns, add a penalty, or use float64."
    ),
    Status.LOST_DIGITS: (
        "y or a column of X lies so far from 0 that float32 keeps almost none of its variation. "
        "Subtract a typical value before it becomes float32, or use float64."
    ),
}


def first_that_holds(xp: Any, *cases: tuple[Any, Any], otherwise: Any) -> Any:
    """The code of the first (condition, code) pair whose condition is true."""
    status = otherwise
    for condition, code in reversed(cases):
        status = xp.select(condition, code, status)
    return xp.int32(status)


def is_running(state: Any) -> Any:
    """The condition of every solver's loop."""
    return state.status == RUNNING


def warn_unless_converged(status: Any, stacklevel: int = 3) -> None:
    if not is_traced(status) and (worst := Status(int(np.max(np.asarray(status))))):
        warnings.warn(worst.message, convergence_category.get(), stacklevel=stacklevel)
