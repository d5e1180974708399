"""NumPy and JAX run one source: they agree, and only JAX compiles."""

import chex
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from absl.testing import parameterized
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj
from benchmarks.problems import counts, heavy_tailed, sparse_model
from smoothjax import sklearn
from smoothjax.formula import quantreg, rlm

SMALL, TALL, WIDE = heavy_tailed(300, 3), heavy_tailed(12_000, 6), sparse_model(80, 200)
LABELS, TIED = (SMALL[0], np.sign(SMALL[1] - 1)), counts(3001, 4)
CLUSTERS = np.arange(300) % 25

# Fits whose width is given agree to their tolerance: data, loss, options, and that tolerance.
GIVEN = {
    "quantile": (TALL, sj.Quantile([0.2, 0.9], 0.1, "biweight"), {}, 1e-7),
    "absolute": (SMALL, sj.Absolute(0.3, "logistic"), {"intercept": False}, 1e-7),
    "smoothed huber": (SMALL, sj.Huber(1.0, 0.3), {}, 1e-7),
    "expectile": (SMALL, sj.Expectile(0.8), {}, 1e-7),
    "logistic": (LABELS, sj.Logistic(), {}, 1e-7),
    "hinge": (LABELS, sj.Hinge(), {}, 1e-7),
    "own loss": (SMALL, sj.Loss(lambda u: jax.numpy.sqrt(1 + u**2)), {}, 1e-7),
    "interior point": (SMALL, sj.Quantile(0.7, 0), {}, 1e-9),
    "doubtful rows": (TALL, sj.Quantile(0.7, 0), {}, 1e-9),
    "ties": (TIED, sj.Quantile(0.5), {}, 0),
    "lasso": (WIDE, sj.Huber(1.0), {"penalty": sj.L1(0.1, standardize=True)}, 1e-4),
    "net": (TALL, sj.Quantile(0.7, 0.1), {"penalty": sj.ElasticNet(0.02)}, 1e-4),
    "groups": (SMALL, sj.Squared(), {"penalty": sj.GroupLasso(0.3, [[0, 1], [1, 2]])}, 1e-4),
    "fused": (SMALL, sj.Squared(), {"penalty": sj.FusedLasso(0.1)}, 1e-4),
    "folded": (SMALL, sj.Huber(1.0), {"penalty": sj.SCAD(0.2) + sj.MCP(0.1)}, 1e-4),
    "multipliers": (LABELS, sj.Hinge(0), {"penalty": sj.L2(0.01)}, 1e-4),
    "slin": (SMALL, sj.Huber(1.0), {"penalty": sj.L1(0.1), "solver": "slin"}, 1e-4),
}
AUTOMATIC = {
    "quantile": (TALL, sj.Quantile(0.9), None),
    "other kernel": (SMALL, sj.Quantile(0.3, kernel="epanechnikov"), None),
    "huber": (TALL, sj.Huber(), None),
    "pilot": (TALL, sj.Quantile(0.9), sj.L1(0.01)),
}


def errors(X, y, fit):
    """Every kind of covariance, and both bootstraps, of a quantile fit."""
    kinds = [sj.covariance(fit, X, y, kind=kind) for kind in ("robust", "iid", "hac", "ker", "nid")]
    draws = [sj.bootstrap(0, fit, X, y, draws=20, method=method) for method in ("refit", "score")]
    return [*kinds, sj.covariance(fit, X, y, clusters=CLUSTERS), *draws]


class TestRoutes(chex.TestCase):
    """Each variant gives JAX the data in another way, and must match what NumPy finds."""

    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64(True))
        chex.clear_trace_counter()

    def both(self, function, *data):
        host = function(*data)
        assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(host))
        compiled = self.variant(chex.assert_max_traces(function, n=1))
        compiled(*jax.tree.map(np.flipud, data))
        return host, compiled(*data)

    @chex.variants(with_jit=True)
    @parameterized.named_parameters((name, *case) for name, case in GIVEN.items())
    def test_given_widths(self, data, loss, options, tol):
        host, device = self.both(lambda X, y: sj.fit(X, y, loss, **options), *data)
        assert np.all(host.converged & device.converged)
        assert_allclose(device.params, host.params, rtol=0, atol=tol)

    @chex.variants(with_jit=True)
    @parameterized.named_parameters((name, *case) for name, case in AUTOMATIC.items())
    def test_automatic_widths(self, data, loss, penalty):
        host, device = self.both(lambda X, y: sj.fit(X, y, loss, penalty=penalty), *data)
        standard_errors = np.diag(sj.covariance(sj.fit(*data, loss), *data)) ** 0.5
        assert (abs(device.params - host.params) < 0.02 * standard_errors).all()

    @chex.variants(with_jit=True)
    def test_covariances_and_bootstraps(self):
        fit = sj.fit(*SMALL, sj.Quantile(0.7))
        host, device = errors(*SMALL, fit), self.variant(errors)(*SMALL, fit)
        chex.assert_trees_all_close(device[:-2], host[:-2], rtol=1e-6)
        assert (abs(np.subtract(device[-2:], host[-2:])) < 0.02 * np.diag(host[0]) ** 0.5).all()

    @chex.variants(with_device=True)
    def test_a_path_and_its_cross_validation(self):
        def scores(X, y):
            result = sj.cross_validate(X, y, sj.Huber(1.0), strengths=5, folds=2, tol=1e-7)
            return result.path.params, result.losses

        chex.assert_trees_all_close(self.variant(scores)(*SMALL), scores(*SMALL), atol=1e-5)

    @chex.variants(with_jit=True)
    def test_an_optax_solver(self):
        loss, source = sj.Huber(1.0), sj.Chunks(lambda: [SMALL])
        fit = lambda X, y: sj.fit(X, y, loss, solver=optax.sgd(0.3)).params  # noqa: E731
        assert_allclose(self.variant(fit)(*SMALL), fit(source, source.y), atol=1e-6)


def test_host_calls_compile_nothing(compilations, tmp_path):
    (X, y), loss = SMALL, sj.Quantile(0.7)
    frame, key = pd.DataFrame(X, columns=list("abc")).assign(y=y, g=CLUSTERS), jax.random.key(0)
    np.save(tmp_path / "X.npy", X)
    jax.clear_caches()
    compilations.clear()
    for name, (data, own_loss, options, _) in GIVEN.items():
        if name != "own loss":
            sj.fit(*data, own_loss, **options)
    for stored in (X.astype("f4"), sparse.csr_array(X), np.load(tmp_path / "X.npy", mmap_mode="r")):
        errors(stored, y, sj.fit(stored, y, loss))
    sj.bootstrap(key, sj.fit(X, y, sj.Quantile(0.7, 0)), X, y, draws=5)
    sj.cross_validate(X, y, loss, strengths=5)
    sj.pivotal_strength(key, X)
    str(quantreg("y ~ a + b", frame, [0.3, 0.7], cluster="g", vcov="bootstrap", draws=9).summary())
    rlm("y ~ .", frame).predict(frame, interval=True)
    for model in (sklearn.QuantileRegressorCV(alphas=3), sklearn.HuberRegressor()):
        model.fit(X, y).predict(X)
    sklearn.LinearSVC().fit(*LABELS).predict(X)
    assert not compilations


@pytest.mark.parametrize(
    ("work", "label"),
    [
        (lambda X, y: sj.fit(X, y, sj.Quantile(0.7)), "steps"),
        (lambda X, y: sj.fit(X, y, sj.Quantile([0.3, 0.7], 0)), "levels"),
        (lambda X, y: sj.fit_path(X, y, sj.Huber(), strengths=3), "strengths"),
        (lambda X, y: sj.cross_validate(X, y, sj.Huber(), strengths=3), "folds"),
        (lambda X, y: sj.bootstrap(0, sj.fit(X, y, sj.Huber()), X, y), "draws"),
    ],
)
def test_only_long_work_shows_progress_and_only_in_a_terminal(work, label, monkeypatch, capsys):
    work(*SMALL)
    with monkeypatch.context() as long:
        long.setattr("smoothjax._backend.progress.PATIENCE", 0)
        work(*SMALL)
        assert not capsys.readouterr().err
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
        work(*SMALL)
        assert label in capsys.readouterr().err
    work(*SMALL)
    assert not capsys.readouterr().err
