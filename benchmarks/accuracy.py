"""How the default bandwidth compares with exact quantile regression."""

from functools import partial

import numpy as np

import smoothjax as sj
from benchmarks.problems import LEVELS, SETTINGS, real_data


def _exact(X, y, level, weights=None):
    return sj.fit(X, y, sj.Quantile(level, bandwidth=0), weights=weights).params


def bandwidth():
    """Root mean square error of the coefficients, over that of the exact fit; n = 2,000."""
    for name, draw in SETTINGS.items():
        row = {"noise": name}
        for level in LEVELS:
            rng, errors = np.random.default_rng(0), []
            for _ in range(300):
                X, y, truth = draw(rng, level=level, rows=2000)
                errors.append(
                    [sj.fit(X, y, sj.Quantile(level)).params, _exact(X, y, level)] - truth
                )
            smoothed, exact = np.square(errors).sum(axis=(0, 2))
            row[f"level {level}"] = np.sqrt(smoothed / exact)
        yield row


def real():
    """The largest distance of a coefficient from the exact fit, in bootstrap standard errors."""
    for name in ("mcycle", "diamonds", "CPS1988"):
        (X, y), row = real_data(name), {"data": name}
        for level in (0.05, 0.5, 0.95):
            rng, exact = np.random.default_rng(0), partial(_exact, X, y, level)
            errors = np.std([exact(rng.exponential(size=len(y))) for _ in range(50)], axis=0)
            gaps = sj.fit(X, y, sj.Quantile(level)).params - exact()
            row[f"level {level}"] = np.max(abs(gaps) / errors)
        yield row
