"""How often default 95% intervals hold the truth."""

from functools import partial

import numpy as np
from scipy import stats

import smoothjax as sj
from benchmarks.peers import answers
from benchmarks.problems import LEVELS, SETTINGS, location_scale

ROWS, REPLICATIONS = 2000, 1000


def plain(draw, rng, level):
    return *draw(rng, level=level, rows=ROWS), {}


def clustered(rng, level):
    """Fifty clusters, which share a third of the variance of the noise and of a column."""
    clusters = np.arange(ROWS) % 50
    x, noise = (
        rng.normal(size=(2, 50))[:, clusters] / 3**0.5 + rng.normal(size=(2, ROWS)) * (2 / 3) ** 0.5
    )
    X = np.column_stack([x, rng.normal(size=ROWS)])
    return X, X.sum(axis=1) + noise, np.array([stats.norm.ppf(level), 1, 1]), {"clusters": clusters}


def weighted(rng, level):
    """Sampling weights from 1 to 10."""
    return *location_scale(rng, "normal", level, ROWS), {"weights": 10 ** rng.uniform(size=ROWS)}


DESIGNS = {
    **{name: partial(plain, draw) for name, draw in SETTINGS.items()},
    "50 clusters": clustered,
    "unequal weights": weighted,
}


def covered(X, y, truth, options, level):
    fit = sj.fit(X, y, sj.Quantile(level), weights=options.get("weights"))
    errors = np.sqrt(np.diag(sj.covariance(fit, X, y, **options)))
    critical = stats.t.ppf(0.975, 49 if "clusters" in options else np.inf)
    return abs(fit.params - truth) <= critical * errors


def _span(hits):
    percent = 100 * np.mean(hits, axis=0)
    return f"{percent.min():.1f} to {percent.max():.1f}"


def coverage():
    """Percent, for the least and the most covered coefficient; n = 2,000, 1,000 replications."""
    for name, draw in DESIGNS.items():
        for level in LEVELS:
            rng = np.random.default_rng(0)
            samples = [draw(rng, level) for _ in range(REPLICATIONS)]
            row = {
                "noise": name,
                "level": level,
                "smoothjax": _span([covered(*s, level) for s in samples]),
            }
            X, y, truth, options = zip(*samples, strict=True)
            for peer in ("conquer", "quantreg"):
                found = (
                    None
                    if options[0]
                    else answers([peer], "intervals", np.vstack(X), np.hstack(y), [level])[peer]
                )
                row[peer] = None
                if isinstance(found, np.ndarray):
                    low, high = found[3:].reshape(REPLICATIONS, 2, -1).swapaxes(0, 1)
                    row[peer] = _span((low <= truth) & (truth <= high))
            yield row
