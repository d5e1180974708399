"""Every feature through every interface."""

from functools import partial

import jax
import numpy as np
import pandas as pd

import smoothjax as sj
from benchmarks.elementwise import seconds
from benchmarks.problems import heavy_tailed
from smoothjax.formula import quantreg
from smoothjax.sklearn import HuberRegressor, LinearSVC, QuantileRegressor


def _calls(X, y):
    loss, key, frame = (
        sj.Quantile(0.9),
        jax.random.key(0),
        pd.DataFrame(X).add_prefix("x").assign(y=y),
    )
    fit, single = (
        sj.fit(X, y, sj.Quantile(0.9, 0.1)),
        jax.device_put((np.float32(X), np.float32(y))),
    )
    return {
        "sj.fit": partial(sj.fit, X, y, loss),
        "jit, float32": partial(jax.jit(lambda X, y: sj.fit(X, y, loss)), *single),
        "estimator": lambda: QuantileRegressor(quantile=0.9).fit(X, y).coef_,
        "formula, with errors": lambda: quantreg("y ~ .", frame, 0.9).bse.to_numpy(),
        "exact": partial(sj.fit, X, y, sj.Quantile(0.9, 0)),
        "9 levels": partial(sj.fit, X, y, sj.Quantile(np.arange(1, 10) / 10)),
        "Huber": partial(sj.fit, X, y, sj.Huber()),
        "Huber estimator": lambda: HuberRegressor().fit(X, y).coef_,
        "gradient, float32": partial(
            jax.jit(jax.grad(lambda X, y: sj.fit(X, y, loss).coef[0], 1)), *single
        ),
        "covariance": partial(sj.covariance, fit, X, y),
        "100 bootstrap draws": partial(sj.bootstrap, key, fit, X, y, draws=100),
        "lasso": partial(sj.fit, X, y, loss, penalty=sj.L1(0.01)),
        "lasso path": partial(sj.fit_path, X, y, loss),
        "LinearSVC": lambda: LinearSVC().fit(X, y > 1).coef_,
    }


def interfaces():
    """Warm milliseconds, and in brackets the seconds of a first call with empty caches."""
    sizes = {
        f"{n:,} x {p}": _calls(*heavy_tailed(n, p))
        for n, p in [(200, 3), (30_000, 12), (10**6, 20)]
    }
    for name in next(iter(sizes.values())):
        row = {"call": name}
        for size, calls in sizes.items():
            jax.clear_caches()
            first = seconds(calls[name])
            warm = np.median([seconds(calls[name]) for _ in range(3 if first < 6 else 1)])
            row[size] = f"{1000 * warm:,.{int(warm < 0.01)}f} ({first:.1f})"
        yield row
