"""Settings with a known truth, in which intervals are hard to get right.

Each draws a `Sample` for a quantile level. Noise is symmetric, so the truth at level 0.5 is also
that of Huber regression.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import signal, special, stats

from benchmarks.problems import SETTINGS, engel, location_scale


class Sample(NamedTuple):
    X: Any
    y: Any
    truth: Any
    """The first params; NaN where there is nothing to check."""
    options: dict
    """For `covariance`."""


def _linear(X, noise, level, spread=(1,), **options):
    """All params are 1 at the median. The noise is standard normal, times a line in X."""
    spread = np.pad(spread, (0, X.shape[1] + 1 - len(spread)))
    y = 1 + X.sum(axis=1) + (spread[0] + X @ spread[1:]) * noise
    return Sample(X, y, 1 + special.ndtri(level) * spread, options)


def small(rng, level, rows, columns=2):
    return _linear(rng.normal(size=(rows, columns)), rng.normal(size=rows), level)


def heavy_tail(rng, level, rows):
    return Sample(*location_scale(rng, "t(2)", level, rows, columns=2), {})


def leverage(rng, level, rows, spread=(0.5, 0.5)):
    """A lognormal x, and noise that grows with it."""
    return _linear(rng.lognormal(size=(rows, 1)), rng.normal(size=rows), level, spread)


INCOMES = engel()[0] / 1000


def incomes(rng, level):
    """Engel's 235 incomes, and noise in proportion to them."""
    return _linear(INCOMES, rng.normal(size=len(INCOMES)), level, (0, 0.1))


def rare_dummy(rng, level, ones, rows=400):
    X = np.column_stack([np.arange(rows) < ones, rng.normal(size=rows)])
    return _linear(X, rng.normal(size=rows), level)


def counts(rng, level, mean, rows=2000, dummies=True):
    """Poisson counts, and two columns with no effect."""
    X = rng.integers(2, size=(rows, 2)) if dummies else rng.normal(size=(rows, 2))
    return Sample(X, rng.poisson(mean, rows), np.array([stats.poisson.ppf(level, mean), 0, 0]), {})


def rounded(rng, level, slope, rows=2000):
    """Normal noise of spread 2 on a dummy and a normal x. The truth is that before rounding."""
    X = np.column_stack([rng.integers(2, size=rows), rng.normal(size=rows)])
    y = 0.3 + slope * X.sum(axis=1) + 2 * rng.normal(size=rows)
    return Sample(X, y.round(), np.array([0.3 + 2 * special.ndtri(level), slope, slope]), {})


def zeros(rng, level, rows=1000):
    """35% of y is 0 and the rest is exponential, whatever a dummy is."""
    y = np.maximum(np.log(0.65 / rng.uniform(size=rows)), 0)
    truth = np.array([max(np.log(0.65 / (1 - level)), 0), 0])
    return Sample(rng.integers(2, size=(rows, 1)), y, truth, {})


def heaped(rng, level, digits, rows=1500):
    """Half of y is rounded to fives, and the rest to some digits. A dummy has no effect."""
    y = rng.normal(40, 9, rows)
    y = np.where(rng.uniform(size=rows) < 0.5, 5 * (y / 5).round(), y.round(digits))
    return Sample(rng.integers(2, size=(rows, 1)), y, np.array([np.nan, 0]), {})


def binary(rng, level, rows=400):
    """y is 1 or 2, about evenly, whatever a dummy is."""
    y = 1 + (rng.uniform(size=rows) < 0.49)
    return Sample(rng.integers(2, size=(rows, 1)), y, np.array([1, 0]), {})


def _shared(rng, clusters):
    """Standard normal, with a third of its variance common to each cluster."""
    common = rng.normal(size=clusters.max() + 1)[clusters]
    return (common + 2**0.5 * rng.normal(size=len(clusters))) / 3**0.5


def clustered(rng, level, sizes, treated=0):
    """The noise and one column are correlated within clusters. A dummy marks any `treated`."""
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    other = clusters < treated if treated else rng.normal(size=len(clusters))
    X = np.column_stack([_shared(rng, clusters), other])
    return _linear(X, _shared(rng, clusters), level, clusters=clusters)


def panel(rng, level, units=60, periods=8):
    """Two slopes beside a dummy for each unit, clustered by unit."""
    clusters = np.repeat(np.arange(units), periods)
    columns = [_shared(rng, clusters), rng.normal(size=len(clusters))]
    X = np.column_stack([*columns, np.eye(units)[clusters, 1:]])
    sample = _linear(X, rng.normal(size=len(X)), level, clusters=clusters)
    return sample._replace(truth=np.array([np.nan, 1, 1]))


def persistent(rng, level, memory, rows=2000):
    """x and the noise are AR(1)."""
    shocks = rng.normal(size=(2, rows))
    shocks[:, 1:] *= np.sqrt(1 - memory**2)
    x, noise = signal.lfilter([1], [1, -memory], shocks)
    return _linear(x[:, None], noise, level, kind="hac")


def plain(rng, level, draw):
    return Sample(*draw(rng, level=level, rows=2000), {})


def weighted(rng, level):
    """Sampling weights from 1 to 10."""
    problem = location_scale(rng, "normal", level, 2000)
    return Sample(*problem, {"weights": 10 ** rng.uniform(size=2000)})


EASY = {
    **{name: partial(plain, draw=draw) for name, draw in SETTINGS.items()},
    "50 clusters": partial(clustered, sizes=[40] * 50),
    "unequal weights": weighted,
}

HUBER = None
"""In place of a level."""

HARD = {
    "20 rows": (partial(small, rows=20), [HUBER, 0.5]),
    "50 rows": (partial(small, rows=50), [HUBER, 0.5, 0.9]),
    "200 rows": (partial(small, rows=200), [HUBER, 0.5, 0.9, 0.02]),
    "200 rows, 20 columns": (partial(small, rows=200, columns=20), [HUBER, 0.5, 0.8]),
    "t(2), 100 rows": (partial(heavy_tail, rows=100), [HUBER, 0.5, 0.9]),
    "t(2), 1,000 rows": (partial(heavy_tail, rows=1000), [0.99]),
    "lognormal x, 30 rows": (partial(leverage, rows=30), [HUBER, 0.5]),
    "lognormal x, 200 rows": (partial(leverage, rows=200), [HUBER, 0.5, 0.9]),
    "noise in proportion, 30 rows": (partial(leverage, rows=30, spread=(0, 1)), [HUBER, 0.5]),
    "Engel's x": (incomes, [HUBER, 0.1, 0.5]),
    "a dummy of 5 rows": (partial(rare_dummy, ones=5), [HUBER, 0.5, 0.9]),
    "a dummy of 20 rows": (partial(rare_dummy, ones=20), [HUBER, 0.5, 0.9]),
    "Poisson(20.5), dummies": (partial(counts, mean=20.5), [0.5, 0.9]),
    "Poisson(20.5), normal x": (partial(counts, mean=20.5, dummies=False), [0.5]),
    "Poisson(1.7), 200 rows": (partial(counts, mean=1.7, rows=200), [0.5, 0.9]),
    "rounded, slopes 0.2": (partial(rounded, slope=0.2), [0.5, 0.9]),
    "rounded, slopes 1.3": (partial(rounded, slope=1.3), [0.5, 0.9]),
    "fives among integers": (partial(heaped, digits=0), [0.25, 0.4]),
    "fives among reals": (partial(heaped, digits=9), [0.25, 0.4]),
    "two values": (binary, [0.5]),
    "35% zeros": (zeros, [0.2, 0.36, 0.5]),
    "5 clusters": (partial(clustered, sizes=[100] * 5), [HUBER, 0.5]),
    "10 clusters": (partial(clustered, sizes=[100] * 10), [HUBER, 0.5, 0.9]),
    "1 of 50 clusters is half": (partial(clustered, sizes=[980] + [20] * 49), [HUBER, 0.5, 0.9]),
    "2 of 50 treated": (partial(clustered, sizes=[40] * 50, treated=2), [HUBER, 0.5, 0.9]),
    "60 unit dummies": (panel, [HUBER, 0.5, 0.9]),
    "AR(0.9), hac": (partial(persistent, memory=0.9), [HUBER, 0.5, 0.9]),
    "AR(0.5), 200 rows, hac": (partial(persistent, memory=0.5, rows=200), [HUBER, 0.5]),
}
