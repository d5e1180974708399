"""What docs/architecture.md promises of the layout."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from smoothjax.losses.base import BaseLoss
from tests.oracles import ROOT, with_ones

X, Y = heavy_tailed(300, 3)


class PseudoHuber(BaseLoss):
    leaves = ("softness",)

    def __init__(self, softness):
        self.softness = np.asarray(softness)

    def __call__(self, predictions, targets):
        return jnp.sqrt(self.softness**2 + (targets - predictions) ** 2)


def slopes(params, softness):
    errors = with_ones(X) @ params - Y
    return errors / np.hypot(softness, errors)


def test_a_new_loss_is_one_class(x64):
    Z, loss = with_ones(X), PseudoHuber(0.5)
    roots = [optimize.root(lambda b, s=s: slopes(b, s) @ Z, np.ones(4)).x for s in (0.5, 2.0)]
    assert_allclose(sj.fit(X, Y, PseudoHuber([0.5, 2.0])).params, roots, rtol=1e-6)
    assert_allclose(jax.jit(sj.fit)(X, Y, loss).params, roots[0], rtol=1e-6)

    fit = sj.fit(X, Y, loss)
    bread = np.linalg.inv(0.25 * np.hypot(0.5, Y - Z @ fit.params) ** -3 * Z.T @ Z)
    sandwich = bread @ (slopes(fit.params, 0.5) ** 2 * Z.T @ Z) @ bread
    assert_allclose(sj.covariance(fit, X, Y, kind="hc0"), sandwich, rtol=1e-6)
    assert_allclose(sj.bootstrap(0, fit, X, Y, draws=200).std(0), sandwich.diagonal() ** 0.5, 0.2)

    lasso = sj.fit(X, Y, loss, penalty=sj.L1(0.1), tol=1e-8).params
    assert_allclose(slopes(lasso, 0.5) @ X / len(Y), -0.1 * np.sign(lasso[1:]), rtol=1e-5)


def test_imports_point_down_the_table_in_the_manual():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    depth = {name: i for i, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    for path in (ROOT / "smoothjax").glob("*/*.py"):
        imported = set(re.findall(r"^from smoothjax\.(\w+)", path.read_text(), re.MULTILINE))
        upward = {name for name in imported if depth[name] < depth[path.parent.name]}
        assert not upward, f"{path} imports {upward}"
