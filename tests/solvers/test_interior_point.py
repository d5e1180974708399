import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import counts, heavy_tailed
from smoothjax.solvers.interior_point import LinearProgram
from tests.oracles import exact_quantile_fit, pinball
from tests.solvers.designs import prepared


def solved(X, y, level, weights, tol, start=0):
    ready, share = prepared(X, y, weights), np.full(len(y), 1 - level)
    program = LinearProgram(ready.design, ready.design.moment(share), tol, ready.scale)
    with np.errstate(all="ignore"):
        found = program.solve(ready.guess + start, share, ready.scale / len(y), ready.status)
    return found, ready.design.coefficients(found.params)


@pytest.mark.parametrize("data", [heavy_tailed(400, 5), counts(400, 6)], ids=["continuous", "ties"])
@pytest.mark.parametrize("start", [0, 100])
def test_it_reaches_the_optimum_of_highs_in_few_steps(data, start, rng):
    weights = rng.exponential(size=400)
    found, params = solved(*data, 0.8, weights, 1e-13, start)
    assert_allclose(params, exact_quantile_fit(*data, 0.8, weights), atol=1e-9)
    assert found.imbalance < 1e-9
    assert found.steps <= 30


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_the_gap_bounds_the_excess_loss_when_it_stops_early(tol):
    X, y = heavy_tailed(400, 5)
    found, params = solved(X, y, 0.8, None, tol)
    excess = pinball(X, y, params, 0.8) - pinball(X, y, exact_quantile_fit(X, y, 0.8), 0.8)
    assert 0 < excess <= found.gap <= 2 * tol


def test_a_flat_optimum_gives_one_point_in_every_order_of_the_rows():
    orders = itertools.permutations([1, 2, 6, 9])
    medians = [sj.fit(np.empty((4, 0)), y, sj.Quantile(0.5, 0)).intercept for y in orders]
    assert 2 < medians[0] < 6
    assert_allclose(medians, medians[0], rtol=1e-7)
