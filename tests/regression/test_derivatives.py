import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import counts, heavy_tailed


def params(X, y, weights, level, bandwidth):
    return sj.fit(X, y, sj.Quantile(level, bandwidth), weights=weights, tol=1e-12).params


@pytest.mark.parametrize("rows", [100, 2500])
def test_forward_and_reverse_derivatives_match_finite_differences(rows, rng, x64):
    weights = rng.exponential(size=rows) * (np.arange(rows) > 4)
    point = (*heavy_tailed(rows, 2), weights, np.array(0.7), np.array(0.4))
    jacobians = jax.jit(jax.jacrev(params, range(5)))(*point)
    forward = jax.jit(lambda tangents: jax.jvp(params, point, tangents)[1])
    for index, jacobian in enumerate(jacobians):
        tangents = [np.zeros_like(value) for value in point]
        tangents[index] = np.array(rng.uniform(size=point[index].shape))
        here, near, far = (
            params(*(x + step * dx for x, dx in zip(point, tangents, strict=True)))
            for step in (0, 1e-5, 2e-5)
        )
        expected = (4 * near - 3 * here - far) / 2e-5  # one-sided, since some weights are 0
        assert_allclose(forward(tuple(tangents)), expected, atol=1e-6)
        assert_allclose(
            np.tensordot(jacobian, tangents[index], jacobian.ndim - 1), expected, atol=1e-6
        )


@pytest.mark.parametrize("bandwidth", [None, 0])
def test_default_and_exact_fits_follow_a_shift_along_a_column(bandwidth, x64):
    X, y = heavy_tailed(100, 2)

    def shifted(t):
        return sj.fit(X, y + t * X[:, 1], sj.Quantile([0.3, 0.6], bandwidth)).params

    assert_allclose(jax.jacrev(shifted)(0.0), [[0, 0, 1]] * 2, atol=1e-8)


@pytest.mark.parametrize("loss", [lambda q: sj.Huber(), sj.Quantile], ids=["huber", "quantile"])
def test_derivatives_pass_through_an_automatic_width(loss, rng, x64):
    X, noise, weights = rng.normal(size=(400, 2)), rng.exponential(size=400), rng.uniform(1, 2, 400)

    def answers(t):
        y = X[:, 0] + t[0] * noise + t[1] * noise**2
        fit = sj.fit(X, y, loss(t[2]), weights=weights ** t[3], tol=1e-11)
        return fit.params.__array_namespace__().append(fit.params, fit.loss.width)

    point = np.array([1, 0.1, 0.6, 1])
    expected = [(answers(point + step) - answers(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert_allclose(jax.jit(jax.jacrev(answers))(point).T, expected, atol=1e-5)


def test_a_bad_member_of_a_batch_spoils_no_shared_gradient():
    X, y = heavy_tailed(100, 2)

    def first_slope(X, ys):
        return jax.vmap(lambda y: sj.fit(X, y, sj.Huber(1.0)).coef[0])(ys)[0]

    good, bad = (jax.grad(first_slope)(X, np.stack([y, other])) for other in (y, y * np.nan))
    assert_allclose(bad, good, atol=1e-6)


def test_the_median_of_four_moves_with_the_middle_two():
    def median(y):
        return sj.fit(np.empty((4, 0)), y, sj.Quantile(0.5, 0.01)).intercept

    assert_allclose(jax.jit(jax.grad(median))(np.arange(4.0)), [0, 0.5, 0.5, 0], atol=1e-5)


def test_a_fit_in_an_empty_window_moves_with_the_nearest_rows(x64):
    """The first group's median is anywhere from 1 to 2, and the second's is one of its rows."""
    group, y = np.r_[0, 0, 0, 0, 1, 1, 1.0], np.r_[0, 1, 2, 30, 5, 7, 11.0]
    medians = jax.jacrev(lambda y: sj.fit(group, y, sj.Absolute(0.1, "biweight")).params.cumsum())
    assert_allclose(jax.jit(medians)(y), [[0, 0.5, 0.5, 0, 0, 0, 0], np.arange(7) == 5], atol=1e-6)


def test_derivatives_pass_through_the_pilots_of_a_bandwidth_and_of_a_scale(rng, x64):
    X, noise, weights = rng.normal(size=(90, 20)), rng.exponential(size=90), rng.uniform(1, 2, 90)

    def answers(t):
        x, y = X + t[4] * X**2, 2 * X[:, 0] + 0.3 * X[:, 1] + t[0] * noise + t[1] * noise**2
        penalty = sj.MCP(t[5], standardize=True)
        fit = sj.fit(x, y, sj.Quantile(t[2]), penalty=penalty, weights=weights ** t[3], tol=1e-12)
        return fit.params.__array_namespace__().stack(
            [*fit.params[:4], fit.bandwidth, fit.penalty.scale]
        )

    point = np.array([1, 0.1, 0.6, 1, 0.1, 0.1])
    expected = [(answers(point + step) - answers(point - step)) / 2e-5 for step in 1e-5 * np.eye(6)]
    assert_allclose(jax.jit(jax.jacrev(answers))(point).T, expected, atol=1e-4)


def test_a_lasso_has_second_derivatives_in_reverse_mode(rng, x64):
    X, noise = rng.normal(size=(100, 2)), rng.exponential(size=100)

    def intercept(t):
        loss = sj.Quantile(0.7, 0.3)
        return sj.fit(X, X[:, 0] + t * noise, loss, penalty=sj.L1(0.01), tol=1e-12).intercept

    expected = (intercept(1.001) - 2 * intercept(1.0) + intercept(0.999)) / 1e-6
    assert_allclose(jax.jit(jax.grad(jax.grad(intercept)))(1.0), expected, rtol=1e-3)


def test_an_elastic_net_of_counts_moves_with_its_ties_beside_failed_neighbours(x64):
    X, y = counts(400, 4)
    X = np.column_stack([X, np.arange(400) < 8])  # so rare that the ridge decides its coefficient
    y[:8] += 9

    def fit(t, factor, shift):
        penalty = sj.ElasticNet(factor * t[2], 0.1)
        return sj.fit(
            (1 + t[1]) * X, t[0] * y + shift, sj.Quantile(t[3]), penalty=penalty, tol=1e-12
        )

    def first(t):
        fits = jax.vmap(fit, (None, 0, 0))(t, np.r_[1, -1, 1.0], np.r_[0, 0, np.nan])
        return fits.params[0]

    point = np.array([1, 0, 0.003, 0.5])
    assert fit(point, 1, 0).bandwidth == 0
    up, down = ([fit(point + h, 1, 0).params for h in size * np.eye(4)] for size in (1e-6, -1e-6))
    expected = np.subtract(up, down) / 2e-6
    assert_allclose(jax.jit(jax.jacrev(first))(point).T, expected, rtol=1e-4, atol=1e-3)
