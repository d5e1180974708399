import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from tests.oracles import DENSITIES
from tests.smoothing.test_closed_forms import CASES

GRID = np.linspace(-4, 4, 801)


def gap(name, h, kernel, u=GRID):
    return np.asarray(CASES[name].smooth(u, bandwidth=h, kernel=kernel)) - CASES[name].exact(u)


@pytest.mark.parametrize("kernel", DENSITIES)
def test_smoothing_keeps_convexity_and_stays_within_its_bound(kernel, x64):
    for name, lipschitz in {"absolute": 1, "quantile": 0.9, "huber": 0.5, "relu": 1}.items():
        gaps = gap(name, 0.3, kernel)
        assert np.diff(gaps + CASES[name].exact(GRID), 2).min() > -1e-13
        assert -1e-15 <= gaps.min() < gaps.max()
        assert gaps.max() <= sj.error_bound(0.3, lipschitz=lipschitz, kernel=kernel) + 1e-12


@pytest.mark.parametrize("kernel", DENSITIES)
def test_the_gap_is_of_order_h_at_a_kink_and_h_squared_for_huber(kernel, x64):
    for error in (1e-2, 1e-3):
        h = sj.bandwidth_for_error(error, kernel=kernel)
        assert_allclose(gap("absolute", h, kernel).max(), error)
        assert_allclose(gap("quantile", h, kernel).max(), error / 2)
        assert_allclose(
            gap("huber", h, kernel).max() / gap("huber", h / 2, kernel).max(), 4, rtol=1e-5
        )


def test_the_gap_of_a_holder_function_follows_its_exponent():
    root = lambda u: jnp.sqrt(jnp.abs(u))  # noqa: E731
    wide, narrow = (sj.smooth(root, bandwidth=h, domain=(0, 0))(0.0) for h in (0.4, 0.1))
    assert_allclose(wide / narrow, 2, rtol=1e-4)


def test_convex_functions_pass_as_evidence(rng):
    table = sj.smooth(jnp.abs, bandwidth=0.1, domain=(-1, 1), kernel="bump")
    assert "evidence, not proof" in str(sj.check_convexity(table, domain=(-3, 3)))
    X, y = rng.normal(size=(20, 40)).astype("f4"), rng.normal(size=20).astype("f4")
    objective = lambda p: sj.absolute_loss(X @ p["w"] + p["b"], y, bandwidth=0.5).mean()  # noqa: E731
    assert sj.check_convexity(objective, {"w": jnp.zeros(40), "b": 0.0})


def test_a_concave_kink_fails_the_first_order_condition():
    report = sj.check_convexity(lambda u: jnp.minimum(jnp.abs(u), 1), domain=(-3, 3))
    assert report.condition == "first-order"
    x, y = report.point, report.witness
    assert_allclose(min(abs(y), 1) - (abs(x) + np.sign(x) * (y - x)), report.violation)


def test_one_concave_direction_among_many_is_found():
    signs = np.r_[-0.5, np.ones(99)]
    report = sj.check_convexity(lambda w: signs @ w**2, np.zeros(100))
    assert not report
    assert_allclose([report.violation, abs(report.witness[0])], [-1, 1])


def test_rounding_does_not_pass_for_curvature():
    assert sj.check_convexity(lambda u: jnp.sqrt(u * u), domain=(-3, 3))
