"""A penalised fit is the same however its data are written down."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj

LOSSES = {
    "smoothed": lambda level: sj.Quantile(level),
    "uniform kernel": lambda level: sj.Quantile(level, kernel="uniform"),
    "exact": lambda level: sj.Quantile(level, 0),
    "huber": lambda level: sj.Huber(),
}
# In units of the noise. A default fit's standard errors are 0.05 and more.
TOL = 2e-3


class Problem(NamedTuple):
    X: Any
    y: Any
    level: float
    kind: Any
    rng: Any

    def fitted(self, loss, X=None, y=None, strength=0.04, **options):
        X, y = self.X if X is None else X, self.y if y is None else y
        penalty = self.kind(strength, standardize=True)
        return sj.fit(X, y, LOSSES[loss](self.level), penalty=penalty, **options)


@st.composite
def problems(draw, kinds=(sj.L1, sj.SCAD)):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.sampled_from([(401, 4), (61, 20), (41, 60)]))
    X = rng.uniform(1, 3, shape) * (rng.uniform(size=shape) < 0.7)
    y = X[:, :2] @ [3, -3] + rng.standard_t(3, len(X)) * (0.5 + X[:, 2] / 3)
    level, kind = draw(st.sampled_from([0.15, 0.5, 0.8])), draw(st.sampled_from(kinds))
    return Problem(X, y, level, kind, rng)


def for_each_loss(*strategies):
    def decorate(test):
        test = settings(max_examples=4)(given(*strategies)(test))
        return pytest.mark.parametrize("loss", LOSSES)(test)

    return decorate


@for_each_loss(problems())
def test_row_order(loss, problem):
    order = np.argsort(problem.y)
    found = problem.fitted(loss, problem.X[order], problem.y[order])
    assert_allclose(found.params, problem.fitted(loss).params, atol=TOL)


@for_each_loss(problems(), st.sampled_from([1e-6, 1e6]))
def test_units_and_offsets(loss, problem, unit):
    units, offsets = 10 ** problem.rng.uniform(-6, 6, (2, problem.X.shape[1]))
    X, strength = (problem.X + offsets) * units, 0.04 * (unit if loss == "huber" else 1)
    found = problem.fitted(loss, X, unit * (problem.y + 1e5), strength).predict(X)
    assert_allclose(found / unit - 1e5, problem.fitted(loss).predict(problem.X), atol=10 * TOL)


@for_each_loss(problems(kinds=[sj.L1]), st.sampled_from([1e2, 1e4, 1e6]))
def test_the_size_of_the_signal(loss, problem, size):
    """Once its sign is settled, a coefficient's size is nothing to a lasso."""
    more = np.r_[0, 1, -1, np.zeros(problem.X.shape[1] - 2)]
    weak, strong = (
        problem.fitted(loss, y=problem.y + c * problem.X @ more[1:]).params - c * more
        for c in (5, size)
    )
    assert_allclose(strong, weak, atol=TOL if loss == "exact" else 0.05)


@pytest.mark.parametrize("loss", ["smoothed", "exact"])
@settings(max_examples=3)
@given(problems())
def test_the_other_levels(loss, problem):
    among = problem._replace(level=[0.3, problem.level, 0.9]).fitted(loss)
    assert_allclose(among.params[1], problem.fitted(loss).params, atol=1e-12)


@for_each_loss(problems())
def test_a_weight_of_two_is_a_repeated_row(loss, problem):
    counts = problem.rng.integers(3, size=len(problem.y))
    weighted = problem.fitted(loss, weights=counts, weight_type="frequency")
    repeated = problem.fitted(loss, problem.X.repeat(counts, 0), problem.y.repeat(counts))
    assert_allclose(weighted.params, repeated.params, atol=TOL)


@for_each_loss(problems())
def test_sparse_storage(loss, problem):
    found, expected = problem.fitted(loss, sparse.csr_array(problem.X)), problem.fitted(loss)
    assert_allclose(found.loss.width, expected.loss.width, rtol=0.02)
    assert_allclose(found.params, expected.params, atol=10 * TOL)
