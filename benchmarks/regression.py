"""Whole regression calls beside their peers: NumPy float64 in, default settings."""

from functools import partial

import numpy as np

import smoothjax as sj
from benchmarks.peers import Case, compare
from benchmarks.problems import heavy_tailed, real_data


def from_exact(X, y, levels):
    """The root mean square distance of the coefficients from those of the exact fit."""
    exact = sj.fit(X, y, sj.Quantile(levels, bandwidth=1e-7 * y.std())).params.ravel()
    return lambda params: np.sqrt(np.mean((params - exact) ** 2))


def from_truth(X, y, levels):
    return lambda params: np.sqrt(np.mean((params - 1) ** 2))


def _case(name, task, rows, columns, peers, error=from_exact, **options):
    data = partial(heavy_tailed, rows, columns)
    return Case(f"{name}, {rows:,} x {columns}", task, data, peers, error, **options)


def smoothed():
    """Smoothed quantile regression at level 0.9, and Huber regression."""
    fit, others = partial(_case, "smoothed fit", "smoothed"), {"quantreg": None, "quantes": None}
    for case in [
        fit(5000, 10, {"conquer": 3, **others, "statsmodels": None, "scikit-learn": None}),
        fit(100_000, 100, {"conquer": 5, **others}),
        fit(100_000, 316, {"conquer": 5, "quantes": None}),
        fit(1_000_000, 20, {"conquer": 8, **others}),
        Case(
            "smoothed fit, CPS1988",
            "smoothed",
            partial(real_data, "CPS1988"),
            {"conquer": None},
            from_exact,
        ),
        Case(
            "smoothed fit, diamonds",
            "smoothed",
            partial(real_data, "diamonds"),
            {"conquer": None},
            from_exact,
        ),
        _case("Huber fit", "huber", 1_000_000, 20, {"scikit-learn": 10}, from_truth),
    ]:
        yield from compare(case)
