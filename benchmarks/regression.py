"""Whole regression calls beside their peers: NumPy float64 in, default settings."""

from functools import partial

import numpy as np

import smoothjax as sj
from benchmarks.peers import Case, compare
from benchmarks.problems import counts, engel, heavy_tailed, real_data, wage_columns


def from_exact(X, y, levels):
    """The root mean square distance of the coefficients from those of the exact fit."""
    exact = sj.fit(X, y, sj.Quantile(levels, bandwidth=0)).params.ravel()
    return lambda params: np.sqrt(np.mean((params - exact) ** 2))


def from_exact_batch(X, y, levels):
    """The same, for the first hundred data sets of a batch."""
    parts = [slice(200 * i, 200 * (i + 1)) for i in range(100)]
    exact = np.ravel([sj.fit(X[i], y[i], sj.Quantile(levels[0], 0)).params for i in parts])
    return lambda params: np.sqrt(np.mean((params[: len(exact)] - exact) ** 2))


def from_truth(X, y, levels):
    return lambda params: np.sqrt(np.mean((params - 1) ** 2))


def from_first(X, y, levels):
    """The root mean square relative distance from the first contender's answer."""
    seen = []

    def score(answer):
        seen.append(answer)
        return np.sqrt(np.mean((answer / seen[0] - 1) ** 2))

    return score


def _case(name, task, rows, columns, peers, error=from_exact, **options):
    data = partial(heavy_tailed, rows, columns)
    return Case(f"{name}, {rows:,} x {columns}", task, data, peers, error, **options)


def _real(name, task, data, peers):
    return Case(f"{name}, {data}", task, partial(real_data, data), peers, from_exact)


def smoothed():
    """Smoothed quantile regression at level 0.9, and Huber regression."""
    fit, others = partial(_case, "smoothed fit", "smoothed"), {"quantreg": None, "quantes": None}
    for case in [
        fit(5000, 10, {"conquer": 3, **others, "statsmodels": None, "scikit-learn": None}),
        fit(100_000, 100, {"conquer": 6, **others}),
        fit(100_000, 316, {"conquer": 6, "quantes": None}),
        fit(1_000_000, 20, {"conquer": 10, **others}),
        _real("smoothed fit", "smoothed", "CPS1988", {"conquer": None}),
        _real("smoothed fit", "smoothed", "diamonds", {"conquer": None}),
        _case("Huber fit", "huber", 1_000_000, 20, {"scikit-learn": 15}, from_truth),
    ]:
        yield from compare(case)


def exact():
    """Exact fits at level 0.9, quantile processes, and batches."""
    fit, levels = partial(_case, "exact fit", "exact"), np.arange(5, 96) / 100
    batch = partial(
        Case, data=partial(heavy_tailed, 2_000_000, 5), error=from_exact_batch, compiles=True
    )
    for case in [
        fit(1_000_000, 20, {"quantreg": 4, "pinball": 4}),
        fit(100_000, 100, {"quantreg": 4, "pinball": 4}),
        _real("exact fit", "exact", "diamonds", {"quantreg": None, "pinball": None}),
        Case("exact fit, counts, 200,000 x 20", "exact", counts, {"quantreg": 2}, from_exact),
        _case("91 levels", "levels", 20_000, 20, {"quantreg": 5, "conquer": None}, levels=levels),
        _case("91 exact levels", "exact_levels", 20_000, 20, {"quantreg": None}, levels=levels),
        batch("10,000 fits of 200 x 5", "batch", peers={"quantreg": 6}),
        batch("10,000 exact fits of 200 x 5", "exact_batch", peers={"quantreg": 3}),
    ]:
        yield from compare(case)


def from_sandwich(X, y, levels):
    """The root mean square relative distance of standard errors from the default ones."""
    errors = np.diag(sj.covariance(sj.fit(X, y, sj.Quantile(levels[0])), X, y)) ** 0.5
    return lambda found: np.sqrt(np.mean((found / errors - 1) ** 2))


def inference():
    """The bootstrap with its fit, and formulas with standard errors and summaries; level 0.9."""
    for case in [
        Case(
            "ten formulas, CPS1988",
            "formulas",
            wage_columns,
            {"quantreg": 3, "statsmodels": None},
            from_first,
        ),
        Case("formula, Engel's 235 x 1", "small_formula", engel, {"statsmodels": 1}, from_first),
        _case("500 bootstrap draws", "bootstrap", 20_000, 20, {"conquer": 6}, from_sandwich),
        _case("sj.fit", "smoothed", 1_000_000, 20, {}),
        _case("estimator", "estimator", 1_000_000, 20, {}),
        _case("formula", "formula", 1_000_000, 20, {"statsmodels": None}),
    ]:
        yield from compare(case)
