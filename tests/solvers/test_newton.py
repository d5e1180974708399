import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from tests.oracles import with_ones
from tests.solvers.designs import history, newton_path, prepared


def test_a_quadratic_is_solved_from_afar_in_steps_that_grow():
    X, y = heavy_tailed(200, 3)
    ready = prepared(X, y)
    end = history(*newton_path(ready, sj.Squared(), start=np.full(4, 1e6)))[-1].iterate
    expected = np.linalg.lstsq(with_ones(X), y)[0]
    assert_allclose(ready.design.coefficients(end.point.params), expected, rtol=1e-8)
    assert end.steps <= 15


@pytest.mark.parametrize("shape", [(300, 3), (4000, 30)], ids=["true Hessians", "BFGS"])
def test_no_accepted_step_raises_the_loss_and_the_last_solves_the_equations(shape):
    X, y = heavy_tailed(*shape)
    ready = prepared(X, y)
    states = history(*newton_path(ready, sj.Quantile(0.8, 0.5, "logistic"), start=-ready.guess))
    values = [state.iterate.point.value for state in states[1:]]
    assert (np.diff(values) <= 1e-14).all()
    assert not all(state.iterate.accepted for state in states)
    found, Z = ready.design.coefficients(states[-1].iterate.point.params), with_ones(X)
    expected = optimize.root(lambda b: (special.expit((Z @ b - y) / 0.5) - 0.8) @ Z, 0.9 * found).x
    assert_allclose(found, expected, atol=1e-7)


def test_true_hessians_converge_faster_than_linearly():
    ready = prepared(*heavy_tailed(300, 3))
    states = history(*newton_path(ready, sj.Quantile(0.8, 1.0)))
    *_, before, after, _ = (np.linalg.norm(s.iterate.point.gradient) for s in states)
    assert before < 0.01
    assert after < before**1.3


def test_it_stops_at_its_limit_of_steps():
    ready = prepared(*heavy_tailed(300, 3))
    end = history(*newton_path(ready, sj.Quantile(0.8, 0.01), max_steps=2))[-1].iterate
    assert (end.status, end.steps) == (sj.Status.MAX_STEPS, 2)


def test_a_constant_float32_response_converges_to_the_kernels_quantile():
    fit = sj.fit(np.empty((8, 0), "f4"), np.ones(8, "f4"), sj.Quantile(0.75, 0.05))
    assert_allclose(fit.intercept, 1 + 0.05 * special.ndtri(0.75), rtol=1e-6)


@pytest.mark.parametrize("loss", [sj.Quantile(0.7, 0.5), sj.Quantile([0.3, 0.7]), sj.Huber()])
def test_a_tol_that_rounding_forbids_stalls_and_the_default_does_not(loss):
    X, y = heavy_tailed(300, 3)
    X, y = X.astype("f4"), (y + 1000 * X[:, 0]).astype("f4")
    default = sj.fit(X, y, loss)
    with pytest.warns(sj.ConvergenceWarning, match="looser tol"):
        strict = sj.fit(X, y, loss, tol=1e-9)
    assert np.all(strict.status == sj.Status.STALLED)
    assert_allclose(strict.params, default.params, atol=5e-3)
    assert np.all(sj.fit(X.astype("f8"), y, loss, tol=1e-9).status == sj.Status.CONVERGED)


def test_a_step_that_is_stuck_at_a_kink_has_not_converged():
    X, y = heavy_tailed(2000, 1)
    with pytest.warns(sj.ConvergenceWarning):
        sj.fit(X, y, sj.Loss(abs), tol=1e-4)


def test_an_exact_line_is_within_any_tol():
    x = np.linspace(0, 1, 50)
    assert_allclose(sj.fit(x, 0.3 + 0.7 * x, sj.Squared(), tol=1e-9).params, [0.3, 0.7])
