"""Every feature through every interface, each call in a new process.

With `BASELINE` set to another checkout, each figure comes with its ratio to that checkout's.
`CALLS` may list some of the calls, with semicolons between.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SIZES = [(200, 3), (30_000, 12), (10**6, 20)]
ROUNDS = int(os.environ.get("ROUNDS", "3"))


def host_calls(X, y):
    import jax
    import pandas as pd

    import smoothjax as sj
    from smoothjax.formula import quantreg
    from smoothjax.sklearn import HuberRegressor, LinearSVC, QuantileRegressor

    loss, key, frame = sj.Quantile(0.9), jax.random.key(0), pd.DataFrame(X).add_prefix("x")
    frame["y"] = y
    return {
        "sj.fit": partial(sj.fit, X, y, loss),
        "estimator": lambda: QuantileRegressor(quantile=0.9).fit(X, y).coef_,
        "formula, with errors": lambda: quantreg("y ~ .", frame, 0.9).bse.to_numpy(),
        "exact": partial(sj.fit, X, y, sj.Quantile(0.9, 0)),
        "9 levels": partial(sj.fit, X, y, sj.Quantile(np.arange(1, 10) / 10)),
        "Huber": partial(sj.fit, X, y, sj.Huber()),
        "Huber estimator": lambda: HuberRegressor().fit(X, y).coef_,
        "fit and covariance": lambda: sj.covariance(sj.fit(X, y, loss), X, y),
        "fit and 100 draws": lambda: sj.bootstrap(key, sj.fit(X, y, loss), X, y, draws=100),
        "lasso": partial(sj.fit, X, y, loss, penalty=sj.L1(0.01)),
        "lasso path": partial(sj.fit_path, X, y, loss),
        "LinearSVC": lambda: LinearSVC().fit(X, y > 1).coef_,
    }


def jitted_calls(X, y):
    import jax

    import smoothjax as sj

    loss, key = sj.Quantile(0.9), jax.random.key(0)
    X, y = jax.device_put((np.float32(X), np.float32(y)))
    jax.jit(lambda x: x @ x)(y[:3])  # so that starting the compiler is not counted
    fit, rows = partial(sj.fit, loss=loss), min(len(y), 200)
    functions = {
        "fit": fit,
        "gradient": jax.grad(lambda X, y: fit(X, y).coef[0], 1),
        "given bandwidth": partial(sj.fit, loss=sj.Quantile(0.9, 0.1)),
        "exact": partial(sj.fit, loss=sj.Quantile(0.9, 0)),
        "9 levels": partial(sj.fit, loss=sj.Quantile(np.arange(1, 10) / 10)),
        "Huber": partial(sj.fit, loss=sj.Huber()),
        "vmap over sets of 200 rows": lambda X, y: jax.vmap(fit)(
            X.reshape(-1, rows, X.shape[1])[:1000], y.reshape(-1, rows)[:1000]
        ),
        "fit and covariance": lambda X, y: sj.covariance(fit(X, y), X, y),
        "fit and 100 draws": lambda X, y: sj.bootstrap(key, fit(X, y), X, y, draws=100),
        "lasso": partial(fit, penalty=sj.L1(0.01)),
        "lasso path": partial(sj.fit_path, loss=loss),
    }
    return {name: partial(jax.jit(function), X, y) for name, function in functions.items()}


def _measure(calls, name, rows, columns):
    """In the new process: seconds for the first call, and for a later one."""
    import jax
    from problems import heavy_tailed

    call, times = globals()[calls](*heavy_tailed(int(rows), int(columns)))[name], []
    while len(times) < 2 or (sum(times[1:]) < 0.5 and len(times) < 200):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    print(json.dumps([times[0], np.median(times[1:])]))


def _table(calls):
    chosen = os.environ.get("CALLS")
    checkouts = [ROOT, *filter(None, [os.environ.get("BASELINE")])]

    def run(checkout, *arguments):
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        command = [sys.executable, __file__, calls.__name__, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, env=environment))

    for name in chosen.split(";") if chosen else calls(np.ones((200, 1)), np.ones(200)):
        row = {"call": name}
        for size in SIZES:
            rounds = [[run(checkout, name, *size) for checkout in checkouts] for _ in range(ROUNDS)]
            ours, *baseline = np.median(rounds, axis=0)
            cell = " / ".join(f"{1000 * s:,.{int(s < 0.01) + int(s < 0.001)}f}" for s in ours)
            ratios = [" (" + " / ".join(f"{r:.2g}x" for r in ours / old) + ")" for old in baseline]
            row["{:,} x {}".format(*size)] = cell + "".join(ratios)
        yield row


def interfaces():
    """NumPy float64 or a data frame in: milliseconds for the first call / for a later one."""
    return _table(host_calls)


def jit():
    """Float32 under jit: milliseconds for the first call, which compiles / for a later one."""
    return _table(jitted_calls)


if __name__ == "__main__":
    _measure(*sys.argv[1:])
