"""Wald tests of linear restrictions."""

from typing import Any, NamedTuple

import numpy as np


class WaldTest(NamedTuple):
    """A test that every entry of `estimate` is 0."""

    statistic: float
    """`df` times an F statistic; with many rows, chi-squared with `df` degrees of freedom."""
    df: int
    pvalue: float
    estimate: Any
    """How far each restriction is from holding."""
    std_error: Any

    def __str__(self) -> str:
        return f"Wald statistic {self.statistic:.4g}, df = {self.df}, p = {self.pvalue:.3g}"


def wald(
    estimate: Any, covariance: Any, clusters: int | None = None, degrees: float = np.inf
) -> WaldTest:
    """For a covariance with these `degrees` of freedom. Repeated restrictions count once."""
    from scipy import special  # slow to import, and seldom needed

    estimate, covariance = np.asarray(estimate, float), np.asarray(covariance, float)
    error = np.sqrt(np.diag(covariance))
    if not (error > 0).all():
        return WaldTest(np.nan, len(estimate), np.nan, estimate, error)
    variances, directions = np.linalg.eigh(covariance / np.outer(error, error))
    kept = variances > 1e-11
    statistic, df = (
        ((estimate / error @ directions[:, kept]) ** 2 / variances[kept]).sum(),
        int(kept.sum()),
    )
    if clusters is not None:
        if len(estimate) >= clusters:
            raise ValueError(f"{clusters} clusters can test at most {clusters - 1} restrictions.")
        degrees = min(degrees, clusters - 1)
    known = degrees == np.inf
    pvalue = special.chdtrc(df, statistic) if known else special.fdtrc(df, degrees, statistic / df)
    return WaldTest(float(statistic), df, float(pvalue), estimate, error)
