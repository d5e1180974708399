"""One result of each kind that users pickle, and the questions that it must still answer.

To store a new format, run `python -m tests.stored.samples tests/stored/version_N <names>` at
the commit that introduces it, for the samples whose format has changed.
The files of an earlier version never change.
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import smoothjax as sj
from smoothjax import sklearn
from smoothjax.formula import Results, quantreg, rlm

ROWS = np.arange(120)
X = np.column_stack([np.sin(ROWS), np.cos(ROWS**2), ROWS / 60])
Y = 1 + X @ [2, -1, 0] + np.tan(1.4 * np.sin(ROWS**3)) / 3
LABELS, WEIGHTS = 1 + X[:, 2] * np.cos(7 * ROWS) < Y, 1.0 + ROWS % 3
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    y=Y, w=WEIGHTS, g=np.array(list("pqrs"))[ROWS % 4], firm=ROWS // 6
)
LEVELS = [0.3, 0.5, 0.7]


def cosine(v):
    return jnp.cos(jnp.pi * v / 2)


def pseudo_huber(u):
    return jnp.sqrt(1 + u**2)


def penalised(penalty):
    return sj.fit(X, Y, sj.Quantile(0.6), penalty=penalty)


SAMPLES = {
    "quantile": lambda: sj.fit(X, Y, sj.Quantile(0.6)),
    "levels": lambda: sj.fit(X, Y, sj.Quantile(LEVELS, 0.2, "epanechnikov")),
    "exact": lambda: sj.fit(X, Y, sj.Quantile(0.6, 0)),
    "absolute": lambda: sj.fit(FRAME[list("abc")], Y, sj.Absolute(), intercept=False),
    "huber": lambda: sj.fit(X, Y, sj.Huber()),
    "smoothed_huber": lambda: sj.fit(X, Y, sj.Huber(1.0, 0.2)),
    "expectile": lambda: sj.fit(X, Y, sj.Expectile(0.8)),
    "squared": lambda: sj.fit(X, Y, sj.Squared()),
    "hinge": lambda: sj.fit(X, LABELS, sj.Hinge()),
    "logistic": lambda: sj.fit(X, LABELS, sj.Logistic()),
    "own_loss": lambda: sj.fit(X, Y, sj.Loss(pseudo_huber)),
    "own_kernel": lambda: sj.fit(X, Y, sj.Quantile(0.6, 0.5, sj.Kernel(cosine, support=1))),
    "jax_arrays": lambda: sj.fit(jnp.asarray(X), jnp.asarray(Y), sj.Quantile(0.6)),
    "ridge": lambda: penalised(sj.L2(0.05)),
    "lasso": lambda: penalised(sj.L1(0.02, weights=[1, 2, 3], standardize=True)),
    "net_and_fused": lambda: penalised(sj.ElasticNet(0.02) + sj.FusedLasso(0.01)),
    "groups": lambda: penalised(sj.GroupLasso(0.02, [[0, 1], [1, 2]])),
    "folded": lambda: penalised(sj.SCAD(0.02) + sj.MCP(0.01)),
    "path": lambda: sj.fit_path(X, Y, sj.Quantile(LEVELS), strengths=4),
    "cross_validation": lambda: sj.cross_validate(X, Y, sj.Huber(), strengths=6),
    "quantreg": lambda: quantreg("y ~ a + bs(c, df=3) + g", FRAME, LEVELS, weights="w"),
    "quantreg_bootstrap": lambda: quantreg("y ~ a + b", FRAME, vcov="bootstrap", draws=40),
    "rlm": lambda: rlm("y ~ center(a) * b", FRAME, cluster="firm"),
    "QuantileRegressor": lambda: sklearn.QuantileRegressor(quantile=LEVELS, alpha=0.01).fit(X, Y),
    "QuantileRegressorCV": lambda: sklearn.QuantileRegressorCV(alphas=5).fit(X, Y),
    "HuberRegressor": lambda: sklearn.HuberRegressor(penalty=sj.L2(0.1)).fit(X, Y),
    "LinearSVC": lambda: sklearn.LinearSVC().fit(X, np.digitize(Y, [0, 2])),
}


def answers(result):
    """What a user reads from a result, as a list of arrays and strings."""
    if isinstance(result, sj.CrossValidation):
        chosen = [result.strength, result.strength_1se, result.losses, result.standard_errors]
        return chosen + answers(result.path) + answers(result.fit_1se)
    if isinstance(result, sj.Fit):
        fields = [result.intercept, result.coef, result.bandwidth, result.converged, result.message]
        return [*fields, result.predict(X[:5]), *jax.tree.leaves(result), str(result.columns)]
    if isinstance(result, Results):
        tables = [result.tidy().iloc[:, 2:], result.cov_params(), result.conf_int()]
        predicted = result.predict(FRAME[:5], interval=True)
        return [*tables, predicted, result.wald_test().pvalue, str(result.summary())]
    return [result.coef_, result.intercept_, result.n_iter_, result.predict(X[:5])]


if __name__ == "__main__":
    from tests.stored import samples  # so that pickles name this module, and not __main__

    folder = Path(sys.argv[1])
    for name in sys.argv[2:]:
        result = samples.SAMPLES[name]()
        stored = result, [np.asarray(answer) for answer in answers(result)]
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored, protocol=5))
