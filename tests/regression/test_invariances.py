"""What must not change an unpenalised fit, nor its standard errors."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import smoothjax as sj
from tests.oracles import with_ones

LOSSES = {
    "smoothed": sj.Quantile,
    "exact": functools.partial(sj.Quantile, bandwidth=0),
    "huber": lambda level: sj.Huber(),
}
# In standard errors, and as a share of them. A solver stops within 0.005 of the minimiser.
CLOSE = 0.02


@st.composite
def problems(draw, rounded):
    """X with a dummy, y whose noise may be heavy, unequal or rounded, clusters, and a level.

    No level is a whole number of rows, which would make the optimum flat.
    """
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows = draw(st.sampled_from([60, 200, 1500]))
    X = np.column_stack([rng.normal(size=rows), rng.lognormal(size=rows), np.arange(rows) % 3 == 0])
    noise = (
        rng.standard_t(2, rows) * (1 + X[:, 2]) if draw(st.booleans()) else rng.normal(size=rows)
    )
    y = X @ [1, 0.5, -1] + noise
    y = y.round() if draw(rounded) else y
    return X, y, rng.integers(20, size=rows), draw(st.sampled_from([0.2531, 0.5071, 0.8111]))


def invariance(losses=tuple(LOSSES), rounded=(False, True)):
    def decorate(test):
        test = settings(max_examples=15)(given(problem=problems(st.sampled_from(rounded)))(test))
        return pytest.mark.parametrize("loss", [LOSSES[name] for name in losses], ids=losses)(test)

    return decorate


def estimates(X, y, clusters, loss, **weights):
    """The params, and their covariances without and with clusters."""
    fit = sj.fit(X, y, loss, **weights)
    covariances = [sj.covariance(fit, X, y, clusters=c, **weights) for c in (None, clusters)]
    return fit.params, np.stack(covariances, axis=-3)


def assert_same(found, expected):
    errors = [np.sqrt(np.diagonal(both[1], axis1=-2, axis2=-1)) for both in (found, expected)]
    assert_allclose((found[0] - expected[0]) / errors[1][0], 0, atol=CLOSE)
    assert_allclose(*errors, rtol=CLOSE)


@invariance()
def test_the_order_of_the_rows_does_not_matter(loss, problem):
    X, y, clusters, level = problem
    order = y.argsort()
    found = estimates(X[order], y[order], clusters[order], loss(level))
    assert_same(found, estimates(X, y, clusters, loss(level)))


@invariance()
@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (3e5, -2e10)])
def test_the_units_and_offset_of_y_carry_over(loss, unit, offset, problem):
    X, y, clusters, level = problem
    params, covariances = estimates(X, unit * y + offset, clusters, loss(level))
    found = (params - [offset, 0, 0, 0]) / unit, covariances / unit**2
    assert_same(found, estimates(X, y, clusters, loss(level)))


@invariance()
def test_the_units_and_offsets_of_the_columns_carry_over(loss, problem):
    X, y, clusters, level = problem
    change = np.diag([1, 1e-5, 1e6, -7])
    change[0, 1:] = 0.02, -3e7, 2000
    params, covariances = estimates((with_ones(X) @ change)[:, 1:], y, clusters, loss(level))
    found = change @ params, change @ covariances @ change.T
    assert_same(found, estimates(X, y, clusters, loss(level)))


@invariance(rounded=[False])  # the signal would take y off its lattice, which errors allow for
@pytest.mark.parametrize(
    "signal", [[0, 1e3, 0, -1e3], [0, 1e6, 0, -1e6], [0, 0, 1e3, 0], [0, 0, 1e6, 0]]
)
def test_the_size_of_the_signal_does_not_matter(loss, signal, problem):
    X, y, clusters, level = problem
    params, covariances = estimates(X, y + with_ones(X) @ signal, clusters, loss(level))
    assert_same((params - signal, covariances), estimates(X, y, clusters, loss(level)))


@invariance(["smoothed", "exact"])
def test_other_levels_do_not_matter(loss, problem):
    X, y, clusters, level = problem
    params, covariances = estimates(X, y, clusters, loss([0.7, level, 0.3]))
    assert_same((params[1], covariances[1]), estimates(X, y, clusters, loss(level)))


@invariance()
def test_a_frequency_weight_of_two_is_a_repeated_row(loss, problem):
    X, y, clusters, level = problem
    counts = 1 + (np.arange(len(y)) % 4 == 0)
    found = estimates(X, y, clusters, loss(level), weights=counts, weight_type="frequency")
    repeated = (np.repeat(values, counts, axis=0) for values in (X, y, clusters))
    assert_same(found, estimates(*repeated, loss(level)))


@pytest.mark.parametrize("rows", [40, 4000], ids=["all rows", "doubtful"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_flat_optimum_is_one_point_in_any_order_of_the_rows(rng, rows, weighted):
    group, y = np.arange(rows) % 5, rng.normal(size=rows)
    X, weights = np.eye(5)[group, 1:], np.ones(rows)
    if weighted:  # in each group, the lowest quarter holds half the weight
        weights = np.where(y.reshape(-1, 5).argsort(0).argsort(0).ravel() < rows // 20, 3.0, 1.0)
    orders = y.argsort(), (-y).argsort(), rng.permutation(rows)
    first, *others = (sj.fit(X[i], y[i], sj.Absolute(0), weights=weights[i]) for i in orders)
    below = rows // (20 if weighted else 10)
    low, high = np.sort(y.reshape(-1, 5), axis=0)[below - 1 : below + 1]
    assert (abs(first.predict(X[:5]) - (low + high) / 2) < 0.49 * (high - low)).all()
    assert_allclose([fit.params for fit in others], [first.params] * 2, atol=1e-5)


def test_the_exact_median_of_four_values_is_one_value_in_any_order():
    orders = itertools.permutations([1, 2, 6, 9])
    medians = [sj.fit(np.empty((4, 0)), y, sj.Quantile(0.5, 0)).intercept for y in orders]
    assert 2 < medians[0] < 6
    assert_allclose(medians, medians[0], rtol=1e-6)
