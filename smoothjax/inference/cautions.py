"""When there are no standard errors, and what to tell their reader."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax._arrays import is_traced
from smoothjax.inference.scores import Diagnosis

TOO_FEW = (
    "There are too few rows for standard errors: each coefficient needs at least one on either "
    "side of the fit. Add rows, drop columns, or choose a level nearer 0.5."
)
TIED = (
    "The fit passes through a heap of tied values of y, and small changes in the data do not move "
    "it. Standard errors are 0 for what the ties hold in place."
)
LONELY = (
    "One or two rows{} decide {}, as in a rare category, so there is no standard error. Merge rare "
    "categories, or assume equal noise with the 'iid' covariance."
)
_MOST_NAMED = 5


class InferenceWarning(UserWarning):
    """Standard errors or bootstrap draws that are missing, or that ties have made 0."""


def require_solved(diagnosis: Diagnosis) -> None:
    if not is_traced(diagnosis) and not np.all(diagnosis.solves):
        raise ValueError(
            "The fit does not minimise its loss on these data. Pass the same X, y and weights as "
            "to fit, and check that it converged and that X has full rank."
        )


def require_enough(diagnosis: Diagnosis) -> None:
    if not is_traced(diagnosis) and not np.any(diagnosis.enough):
        raise ValueError(TOO_FEW)


def level_cautions(enough: Any, tied: Any) -> list[str]:
    """What a reader of one level's standard errors must know."""
    return [TIED] * bool(tied) if enough else [TOO_FEW]


def term_cautions(lonely: Any, names: Sequence[str], clustered: bool) -> list[str]:
    """The same for single coefficients."""
    listed = list(itertools.compress(names, lonely))
    more = [f"{len(listed) - _MOST_NAMED} more"] * (len(listed) > _MOST_NAMED)
    named = ", ".join(listed[:_MOST_NAMED] + more)
    return [LONELY.format(", or single clusters," * clustered, named)] * bool(listed)


def warn_about_levels(diagnosis: Diagnosis, stacklevel: int) -> None:
    if not is_traced(diagnosis):
        require_enough(diagnosis)
        for message in level_cautions(np.all(diagnosis.enough), np.any(diagnosis.tied)):
            warnings.warn(message, InferenceWarning, stacklevel=stacklevel)


def warn_about_terms(lonely: Any, clustered: bool, stacklevel: int) -> None:
    if not is_traced(lonely):
        names = [f"params[{j}]" for j in range(len(lonely))]
        for message in term_cautions(np.asarray(lonely), names, clustered):
            warnings.warn(message, InferenceWarning, stacklevel=stacklevel)
