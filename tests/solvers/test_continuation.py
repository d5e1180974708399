import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from smoothjax.solvers.continuation import Toward
from tests.oracles import exact_quantile_fit, with_ones
from tests.solvers.designs import history, newton_path, prepared

X, Y = heavy_tailed(500, 8)


def test_it_narrows_to_its_target_in_fewer_steps_than_starting_there():
    ready, target = prepared(X, Y), np.float64(1e-8)
    states = history(*newton_path(ready, sj.Quantile(0.7, 1.0), Toward(target), tol=1e-6))
    widths = [state.objective.loss.width for state in states]
    assert (np.diff(widths) <= 0).all()
    assert widths[-1] == target
    found = ready.design.coefficients(states[-1].iterate.point.params)
    assert_allclose(found, exact_quantile_fit(X, Y, 0.7), atol=1e-6)
    direct = history(*newton_path(ready, sj.Quantile(0.7, target), tol=1e-6))
    assert 2 * len(states) < len(direct)


def test_the_tangent_is_the_derivative_of_the_minimiser_in_the_width():
    ready = prepared(X, Y)
    newton, path = newton_path(ready, sj.Quantile(0.7, 0.3), Toward(np.float64(0.3)))
    tangent = ready.design.changes(newton.tangent(history(newton, path)[-1].iterate))
    narrower, wider = (sj.fit(X, Y, sj.Quantile(0.7, 0.3 * f), tol=1e-11) for f in (0.999, 1.001))
    assert_allclose(tangent, (narrower.params - wider.params) / 0.002, atol=1e-5)


@pytest.mark.parametrize("bandwidth", [None, 0.01])
def test_a_large_fit_that_skips_far_rows_solves_the_equations_of_all(bandwidth, rng):
    X, y = heavy_tailed(150_000, 15)
    X[:, 0] = rng.standard_cauchy(len(y))  # such rows, and a rare dummy's, move far more than most
    X[:, 1] = np.isin(np.arange(len(y)), rng.integers(len(y), size=7))
    y += 50 * X[:, 1]
    fit = sj.fit(X, y, sj.Quantile(0.8, bandwidth))
    basis = np.linalg.qr(with_ones(X))[0]
    scores = (special.ndtr((fit.predict(X) - y) / fit.bandwidth) - 0.8) @ basis / 0.4
    assert np.sqrt(np.mean(scores**2)) < 0.005
