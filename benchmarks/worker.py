"""Time one contender on one task, in a process of its own: `worker.py contender task folder`.

It imports nothing but the contender, so it runs in the peers' environment too. It reads the data
from the folder, and writes there the first and warm times, the peak memory and the answer.
"""

import contextlib
import gc
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

ABSENT = 3
GROUPS = [list(range(90 * g, 90 * g + 100)) for g in range(20)]


def smoothjax(task, X, y, levels):
    import jax

    import smoothjax as sj

    level = levels if len(levels) > 1 else levels[0]

    def quantile(bandwidth, X=X, y=y):
        return sj.fit(X, y, sj.Quantile(level, bandwidth)).params

    def batch(bandwidth):
        with jax.enable_x64(True):
            sets = X.reshape(-1, 200, X.shape[1]), y.reshape(-1, 200)
            return np.asarray(jax.vmap(partial(quantile, bandwidth))(*sets))

    def bootstrap():
        return sj.bootstrap(0, sj.fit(X, y, sj.Quantile(level)), X, y, draws=500).std(axis=0)

    def with_dummies():
        from scipy import sparse

        rows = np.arange(len(y))
        dummies = sparse.csr_array((np.ones(len(y)), (rows, X[:, 2].astype(int))))[:, 1:]
        return partial(quantile, None, sparse.hstack([X[:, :2], dummies], format="csr"))

    def formula(text, names, **options):
        import pandas as pd

        from smoothjax.formula import quantreg

        frame = pd.DataFrame(X, columns=names).assign(y=y)

        def call():
            result = quantreg(text, frame, level, **options)
            assert str(result.summary())
            return result.params

        return call

    if task in ("formulas", "small_formula"):
        from smoothjax.formula import quantreg

        return _summaries(task, X, y, lambda text, frame: quantreg(text, frame, level))
    if task == "sparse":
        return with_dummies()
    if task == "formula":
        return formula("y ~ .", [f"x{j}" for j in range(X.shape[1])])
    if task == "table":
        return formula("y ~ a + b + C(g)", list("abgcw"), weights="w", cluster="c")
    if task == "estimator":
        from smoothjax.sklearn import QuantileRegressor

        return lambda: _params(QuantileRegressor(quantile=level).fit(X, y))
    return {
        "smoothed": partial(quantile, None),
        "memmap": partial(quantile, None),
        "bootstrap": bootstrap,
        "path": lambda: sj.fit_path(X, y, sj.Quantile(0.5, 0.175), strengths=levels).params,
        "cv": lambda: sj.cross_validate(X, y, sj.Quantile(0.5), strengths=levels).fit.params,
        "huber_lasso": lambda: sj.fit(X, y, sj.Huber(1.345), penalty=sj.L1(level)).params,
        "groups": lambda: sj.fit(X, y, sj.Squared(), penalty=sj.GroupLasso(level, GROUPS)).params,
        "svm": lambda: (
            sj.fit(X, y, sj.Hinge(0), penalty=sj.L1(level) + sj.L2(level), intercept=False).coef
        ),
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

    def path():
        found = linear.high_dim(X, y).l1_path(
            0.5, levels, h=0.175, kernel="Gaussian", standardize=False
        )
        return found["beta_seq"].T[np.argsort(-found["lambda_seq"])]

    return {"smoothed": lambda: linear.low_dim(X, y).fit(levels[0])["beta"], "path": path}[task]


def skglm(task, X, y, levels):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    parts = datafits.Huber(1.345), penalties.L1(levels[0]), solvers.AndersonCD()
    return lambda: _params(GeneralizedLinearEstimator(*parts).fit(X, y))


def cvxpy(task, X, y, levels):
    import cvxpy as cp

    def call():
        intercept, coef = cp.Variable(), cp.Variable(X.shape[1])
        penalty = 10 * levels[0] * sum(cp.norm(coef[group]) for group in GROUPS)
        cp.Problem(
            cp.Minimize(cp.sum_squares(y - intercept - X @ coef) / (2 * len(y)) + penalty)
        ).solve("SCS")
        return np.r_[intercept.value, coef.value]

    return call


def rehline(task, X, y, levels):
    from rehline import plqERM_ElasticNet

    options = {"C": 1 / (2 * levels[0] * len(y)), "l1_ratio": 0.5, "max_iter": 100_000}
    return lambda: plqERM_ElasticNet({"name": "svm"}, **options).fit(X, y).coef_


def statsmodels(task, X, y, levels):
    import statsmodels.api as sm

    if task in ("formulas", "small_formula"):
        from statsmodels.formula.api import quantreg

        def fit(text, frame):
            return quantreg(text.replace("log(", "np.log("), frame).fit(levels[0])

        return _summaries(task, X, y, fit)
    return lambda: sm.QuantReg(y, sm.add_constant(X)).fit(levels[0]).params


def scikit_learn(task, X, y, levels):
    from sklearn import linear_model

    model = {
        "smoothed": lambda: linear_model.QuantileRegressor(quantile=levels[0], alpha=0),
        "huber": linear_model.HuberRegressor,
    }[task]
    return lambda: _params(model().fit(X, y))


def _summaries(task, X, y, fit):
    """Fit formulas and print their summaries. The answer is each one's first slope."""
    import pandas as pd

    if task == "small_formula":
        formulas, frame = ["food ~ income"], pd.DataFrame({"income": X[:, 0], "food": y})
    else:
        formulas = Path(__file__).with_name("formulas.txt").read_text().splitlines()
        frame = pd.DataFrame({"education": X[:, 0], "experience": X[:, 1], "wage": y})
        for name, codes in zip(("ethnicity", "smsa", "region", "parttime"), X.T[2:], strict=True):
            frame[name] = pd.Categorical.from_codes(
                codes.astype(int), list("abcd")[: int(codes.max()) + 1]
            )

    def call():
        results = [fit(text, frame) for text in formulas]
        print(*(result.summary() for result in results))
        return [result.params[frame.columns[0]] for result in results]

    return call


def _params(model):
    return np.r_[model.intercept_, model.coef_]


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call):
    """Seconds for the first call and a later one, the first's peak megabytes, and the answer."""
    times, peak = [], np.nan
    while not times or ((sum(times[1:]) < 0.5 or len(times) < 4) and sum(times) < 10):
        before = np.nan
        if len(times) < 4:
            gc.collect()
        with contextlib.suppress(OSError):  # only Linux can reset the peak
            Path("/proc/self/clear_refs").write_text("5")
            before = _megabytes("VmRSS") - _megabytes("RssFile")
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        if len(times) == 1 and not np.isnan(before):
            peak = _megabytes("VmHWM") - _megabytes("RssFile") - before
    return np.r_[times[0], np.median(times[1:] or times), peak, np.ravel(answer)]


if __name__ == "__main__":
    contender, task, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    y, levels = np.fromfile(folder / "y"), np.fromfile(folder / "levels")
    X = (partial(np.memmap, mode="r") if task == "memmap" else np.fromfile)(
        folder / "X", float
    ).reshape(len(y), -1)
    try:
        call = globals()[contender.replace("-", "_")](task, X, y, levels)
    except ImportError:
        sys.exit(ABSENT)
    warnings.simplefilter("ignore")
    measure(call).tofile(folder / "result")
