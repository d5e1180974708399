"""Time one contender on one task, in a process of its own: `worker.py contender task folder`.

It imports nothing but the contender, so it runs in the peers' environment too. It reads the data
from the folder, and writes there the first and warm times, the peak memory and the answer.
"""

import contextlib
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

ABSENT = 3


def smoothjax(task, X, y, levels):
    import jax

    import smoothjax as sj

    jax.devices()
    level = levels if len(levels) > 1 else levels[0]

    def quantile(bandwidth, X=X, y=y):
        return sj.fit(X, y, sj.Quantile(level, bandwidth)).params

    def batch(bandwidth):
        with jax.enable_x64(True):
            sets = X.reshape(-1, 200, X.shape[1]), y.reshape(-1, 200)
            return np.asarray(jax.vmap(partial(quantile, bandwidth))(*sets))

    return {
        "smoothed": partial(quantile, None),
        "levels": partial(quantile, None),
        "exact": partial(quantile, 0),
        "exact_levels": partial(quantile, 0),
        "batch": partial(batch, None),
        "exact_batch": partial(batch, 0),
        "huber": lambda: sj.fit(X, y, sj.Huber()).params,
    }[task]


def pinball(task, X, y, levels):
    from pinball import QuantileRegressor

    return lambda: _params(QuantileRegressor(tau=levels[0], method="pfn").fit(X, y))


def quantes(task, X, y, levels):
    from quantes import linear

    return {"smoothed": lambda: linear.low_dim(X, y).fit(levels[0])["beta"]}[task]


def statsmodels(task, X, y, levels):
    import statsmodels.api as sm

    return {"smoothed": lambda: sm.QuantReg(y, sm.add_constant(X)).fit(levels[0]).params}[task]


def scikit_learn(task, X, y, levels):
    from sklearn import linear_model

    model = {
        "smoothed": lambda: linear_model.QuantileRegressor(quantile=levels[0], alpha=0),
        "huber": linear_model.HuberRegressor,
    }[task]
    return lambda: _params(model().fit(X, y))


def _params(model):
    return np.r_[model.intercept_, model.coef_]


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call):
    """Seconds for the first call and for a warm one, peak megabytes, and the answer."""
    times, peak = [], np.nan
    while not times or ((sum(times[1:]) < 2 or len(times) < 4) and sum(times) < 20):
        before = np.nan
        with contextlib.suppress(OSError):  # only Linux can reset the peak
            Path("/proc/self/clear_refs").write_text("5")
            before = _megabytes("VmRSS")
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        if not np.isnan(before):
            peak = _megabytes("VmHWM") - before
    return np.r_[times[0], np.median(times[1:] or times), peak, np.ravel(answer)]


if __name__ == "__main__":
    contender, task, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    y, levels = np.fromfile(folder / "y"), np.fromfile(folder / "levels")
    X = np.fromfile(folder / "X").reshape(len(y), -1)
    try:
        call = globals()[contender.replace("-", "_")](task, X, y, levels)
    except ImportError:
        sys.exit(ABSENT)
    warnings.simplefilter("ignore")
    measure(call).tofile(folder / "result")
