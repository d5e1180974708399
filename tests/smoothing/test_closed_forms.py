"""Every loss and activation, with every kernel, against quadrature."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from tests.oracles import COMPACT, DENSITIES, convolve, density


class Case(NamedTuple):
    smooth: object
    exact: object
    slope: object
    jumps: dict  # of the slope, by position
    curvature: object = np.zeros_like
    corners: tuple = ()


def of_residual(loss, **fixed):
    return lambda u, **options: loss(jnp.zeros_like(u), u, **fixed, **options)


def between(low, high):
    return lambda u: 1.0 * ((u > low) & (u < high))


CASES = {
    "quantile": Case(
        of_residual(sj.quantile_loss, quantile=0.9),
        lambda u: np.maximum(0.9 * u, -0.1 * u),
        lambda u: 0.9 - (u < 0),
        {0: 1},
    ),
    "absolute": Case(of_residual(sj.absolute_loss), np.abs, np.sign, {0: 2}),
    "huber": Case(
        of_residual(sj.huber_loss, delta=0.5),
        lambda u: np.where(abs(u) < 0.5, u**2 / 2, 0.5 * abs(u) - 0.125),
        lambda u: np.clip(u, -0.5, 0.5),
        {},
        between(-0.5, 0.5),
        (-0.5, 0.5),
    ),
    "epsilon": Case(
        of_residual(sj.epsilon_insensitive_loss, epsilon=0.5),
        lambda u: np.maximum(abs(u) - 0.5, 0),
        lambda u: np.sign(u) * (abs(u) > 0.5),
        {-0.5: 1, 0.5: 1},
    ),
    "hinge": Case(
        lambda u, **options: sj.hinge_loss(u, -jnp.ones_like(u), **options),
        lambda u: np.maximum(1 + u, 0),
        between(-1, np.inf),
        {-1: 1},
    ),
    "relu": Case(sj.relu, lambda u: np.maximum(u, 0), between(0, np.inf), {0: 1}),
    "leaky_relu": Case(
        sj.leaky_relu, lambda u: np.maximum(u, 0.01 * u), lambda u: 1 - 0.99 * (u < 0), {0: 0.99}
    ),
    "relu6": Case(sj.relu6, lambda u: np.clip(u, 0, 6), between(0, 6), {0: 1, 6: -1}),
    "hard_tanh": Case(sj.hard_tanh, lambda u: np.clip(u, -1, 1), between(-1, 1), {-1: 1, 1: -1}),
    "abs": Case(sj.abs, np.abs, np.sign, {0: 2}),
    "maximum": Case(
        lambda u, **options: sj.maximum(1.0, u, **options),
        lambda u: np.maximum(u, 1),
        between(1, np.inf),
        {1: 1},
    ),
    "minimum": Case(
        lambda u, **options: sj.minimum(u, 1.0, **options),
        lambda u: np.minimum(u, 1),
        between(-np.inf, 1),
        {1: -1},
    ),
}
POINTS = np.array([-20, -3.25, -1, -0.5, -0.375, -0.0, 0.0, 0.0625, 0.5, 0.875, 1, 2.5, 6, 40])


def derivatives(function, points, orders=3):
    chain = list(
        itertools.accumulate(range(orders - 1), lambda f, _: jax.grad(f), initial=function)
    )
    return jax.jit(jax.vmap(lambda u: [f(u) for f in chain]))(points)


@pytest.mark.parametrize("kernel", DENSITIES)
@pytest.mark.parametrize("name", CASES)
def test_value_and_two_derivatives_match_quadrature(name, kernel, x64):
    case, h = CASES[name], 0.7
    kinks = [*case.jumps, *case.corners]
    expected = [convolve(f, kinks, kernel, h, POINTS) for f in (*case[1:3], case.curvature)]
    expected[2] += sum(
        jump * density(kernel, (POINTS - k) / h) / h for k, jump in case.jumps.items()
    )
    for dtype, tolerance in ((np.float64, 1e-10), (np.float32, 5e-7)):
        found = derivatives(
            lambda u: case.smooth(u, bandwidth=h, kernel=kernel), POINTS.astype(dtype)
        )
        assert found[0].dtype == dtype
        assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_bandwidth_zero_is_exact_with_the_middle_subgradient(name, x64):
    case = CASES[name]
    value, slope, _ = derivatives(lambda u: case.smooth(u, bandwidth=0), POINTS)
    assert_allclose(value, case.exact(POINTS), rtol=1e-15)
    assert_allclose(slope, (case.slope(POINTS - 1e-9) + case.slope(POINTS + 1e-9)) / 2, atol=1e-9)


@pytest.mark.parametrize("kernel", DENSITIES)
def test_derivatives_at_the_kink_and_the_edges_are_the_mean_of_both_sides(kernel, x64):
    h, step = 0.3, 1e-7
    points = np.array([0.0, -0.0, h, -h, 0.4 * h])
    _, slope, second, third = derivatives(
        lambda u: sj.relu(u, bandwidth=h, kernel=kernel), points, 4
    )
    at = lambda shift: density(kernel, points / h + shift * step)  # noqa: E731
    assert_allclose(slope[:2], 0.5, atol=1e-12)
    assert_allclose(second, (at(1) + at(-1)) / (2 * h), atol=1e-6)
    assert_allclose(third, (at(2) - at(1) + at(-1) - at(-2)) / (2 * step * h**2), atol=1e-4)


@pytest.mark.parametrize("kernel", DENSITIES)
def test_extreme_residuals_and_bandwidths_stay_finite_and_bounded(kernel):
    sizes = [0, 1e-30, 1e-8, 1e-3, 1, 5, 1e5, 1e20, 1e30]
    u, h = (a.ravel() for a in np.meshgrid([*sizes, *np.negative(sizes)], [1e-8, 1, 1e3]))

    def everything(u, h):
        check = lambda u, h: CASES["quantile"].smooth(u, bandwidth=h, kernel=kernel)  # noqa: E731
        huber = lambda u, h: CASES["huber"].smooth(u, bandwidth=h, kernel=kernel)  # noqa: E731
        return [
            (*jax.value_and_grad(f, (0, 1))(u, h), jax.hessian(f)(u, h)) for f in (check, huber)
        ]

    results = jax.jit(jax.vmap(everything))(u.astype("f4"), h.astype("f4"))
    assert np.isfinite(jax.tree.leaves(results)).all()
    slope = results[0][1][0]
    assert (slope >= np.float32(0.9 - 1)).all()
    assert (slope <= np.float32(0.9)).all()


def test_relu_is_softplus_and_sparse_plus_with_their_kernels(x64):
    x = jnp.linspace(-30, 30, 601)
    assert_allclose(sj.relu(x, bandwidth=1, kernel="logistic"), jax.nn.softplus(x), rtol=1e-13)
    assert_allclose(sj.relu(x, bandwidth=1, kernel="uniform"), jax.nn.sparse_plus(x), atol=1e-15)


@pytest.mark.parametrize("kernel", COMPACT)
def test_a_compact_kernel_changes_nothing_away_from_the_kinks(kernel):
    u = np.array([-9, -0.76, 0.76, 3], "f4")
    for name in ("absolute", "relu", "huber"):
        assert (CASES[name].smooth(u, bandwidth=0.25, kernel=kernel) == CASES[name].exact(u)).all()


def test_a_kink_at_infinity_adds_nothing():
    by_bandwidth = jax.grad(lambda h: sj.clip(0.3, min=0.0, bandwidth=h))(0.5)
    assert_allclose(by_bandwidth, density("gaussian", 0.6), rtol=1e-5)
    assert sj.clip(np.inf, min=0.0, bandwidth=0.5) == np.inf
    assert sj.maximum(-np.inf, -np.inf, bandwidth=0.5) == -np.inf
