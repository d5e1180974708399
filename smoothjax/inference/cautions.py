"""When standard errors cannot be taken at face value, and what to tell their reader."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothjax._arrays import is_traced
from smoothjax._backend import Array
from smoothjax.design.base import Design
from smoothjax.inference.density import noise_shares
from smoothjax.inference.scores import Diagnosis

TOO_FEW = (
    "There are too few rows for standard errors: each coefficient needs at least one on either "
    "side of the fit. Add rows, drop columns, or choose a level nearer 0.5."
)
THIN = (
    "There are only {:.1f} rows for each coefficient on the thinner side of the fit, so intervals "
    "may cover far less often than they claim."
)
TIED = (
    "The fit passes through tied values of y. It does not move with small changes in the data, so "
    "standard errors are 0 for what the ties hold in place; the bootstrap shows if it can jump."
)
LONELY = (
    "One or two rows decide {}, as in a rare category, so there is no standard error. Merge rare "
    "categories, or assume equal noise with the 'iid' covariance."
)
RARE = "Few rows decide {}, so intervals there may cover far less often than they claim."


class InferenceWarning(UserWarning):
    """Standard errors or bootstrap draws that should not be taken at face value."""


def rows_per_coefficient(design: Design) -> Array:
    """About how many rows decide each coefficient; infinite unless far fewer than is usual.

    It is 1 over the rows' mean leverage, where each counts by its squared effect on the
    coefficient. For a dummy, that is the number of its rows.
    """
    identity = design.xp.eye(design.size, dtype=design.dtype)
    gram = design.gram(noise_shares(design) * design.leverages(identity))
    effects = design.changes(identity)
    effects = effects / abs(effects).max(axis=1, keepdims=True)
    rows = (effects**2).sum(axis=1) / (effects @ gram * effects).sum(axis=1)
    return design.xp.where(rows < design.effective_rows / design.size / 2, rows, np.inf)


def is_lonely(rows: Any) -> Any:
    return rows < 2.2  # two rows, and a little from the others


def require_solved(diagnosis: Diagnosis) -> None:
    if not is_traced(diagnosis) and not np.all(diagnosis.solves):
        raise ValueError(
            "The fit does not minimise its loss on these data. Pass the same X, y and weights as "
            "to fit, and check that it converged and that X has full rank."
        )


def cautions(support: float, tied: Any, thin: float) -> list[str]:
    """What a reader of one level's standard errors must know."""
    if support < 1:
        return [TOO_FEW]
    return [THIN.format(support)] * bool(support < thin) + [TIED] * bool(tied)


def term_cautions(rows: Any, names: Sequence[str], least: float) -> list[str]:
    """The same for single coefficients, given their `rows_per_coefficient`."""

    def naming(message: str, chosen: Any) -> list[str]:
        listed = list(itertools.compress(names, chosen))
        more = [f"{len(listed) - 5} more"] * (len(listed) > 5)
        return [message.format(", ".join(listed[:5] + more))] * bool(listed)

    return naming(LONELY, is_lonely(rows)) + naming(RARE, ~is_lonely(rows) & (rows < least))


def warn_about(diagnosis: Diagnosis, rows: Any) -> None:
    if is_traced(diagnosis):
        return
    if np.max(diagnosis.support) < 1:
        raise ValueError(TOO_FEW)
    names = [f"params[{j}]" for j in range(len(rows))]
    for message in [
        *cautions(np.min(diagnosis.support), np.any(diagnosis.tied), thin=3),
        *term_cautions(
            np.asarray(rows), names, least=min(1 / np.min(np.asarray(diagnosis.side)), 10)
        ),
    ]:
        warnings.warn(message, InferenceWarning, stacklevel=3)
