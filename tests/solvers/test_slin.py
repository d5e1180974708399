import cvxpy as cp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import smoothjax as sj
from benchmarks.problems import overlapping, sparse_model
from smoothjax import blocks

A, B = sparse_model(70, 50)
LABELS, GROUPS = np.sign(B - 1), overlapping(5, 14, 5)
CASES = {
    "overlapping groups": (
        [blocks.LeastSquares(A, B), sj.GroupLasso(12.0, GROUPS)],
        lambda x: cp.sum_squares(B - A @ x) / 2 + 12 * 14**0.5 * sum(cp.norm(x[g]) for g in GROUPS),
    ),
    "doubly regularised SVM": (
        [blocks.Hinge(A, LABELS), sj.L1(0.03) + sj.L2(0.1)],
        lambda x: (
            cp.mean(cp.pos(1 - cp.multiply(LABELS, A @ x)))
            + 0.03 * cp.norm1(x)
            + 0.05 * cp.sum_squares(x)
        ),
    ),
    "square-root fused lasso": (
        [blocks.SquareRoot(A, B), sj.L1(0.7), sj.FusedLasso(0.3)],
        lambda x: cp.norm(B - A @ x) + 0.7 * cp.norm1(x) + 0.3 * cp.tv(x),
    ),
    "absolute": (
        [blocks.Absolute(A, B), sj.ElasticNet(0.1)],
        lambda x: cp.mean(cp.abs(B - A @ x)) + 0.05 * cp.norm1(x) + 0.025 * cp.sum_squares(x),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_objective_is_that_of_cvxpy(name):
    x = cp.Variable(50)
    objective = CASES[name][1](x)
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    result = sj.slin(CASES[name][0], np.zeros(50))
    expected, x.value = x.value, result.x
    assert_allclose([objective.value, result.value], best, rtol=1e-6)
    assert (result.x[abs(expected) < 1e-9] == 0).all()
    assert 0 < result.descent_steps < result.steps


def test_the_nuclear_norm_shrinks_singular_values_under_jit():
    left, values, right = np.linalg.svd(A[:9, :6], full_matrices=False)
    solve = jax.jit(
        lambda s: sj.slin(
            [blocks.LeastSquares(None, A[:9, :6]), blocks.NuclearNorm(s)], np.zeros((9, 6))
        )
    )
    assert_allclose(solve(1.5).x, left * np.maximum(values - 1.5, 0) @ right, atol=1e-2)


def test_a_metric_far_off_still_converges_and_running_out_warns():
    parts = CASES["overlapping groups"][0]
    values = [sj.slin(parts, np.zeros(50), metric=np.float64(d)).value for d in (0.7, 70, 7000)]
    assert_allclose(values, values[1], rtol=1e-6)
    with pytest.warns(sj.ConvergenceWarning):
        sj.slin(parts, np.zeros(50), max_steps=3)


def test_a_constraint_gives_nonnegative_least_squares():
    positive = blocks.Custom(
        lambda x: jax.numpy.where((x >= 0).all(), 0, np.inf), lambda center, _: center.clip(0)
    )
    found = sj.slin([blocks.LeastSquares(A, B), positive], np.zeros(50))
    assert_allclose(found.value, optimize.nnls(A, B)[1] ** 2 / 2, rtol=1e-6)


def test_a_block_may_close_over_a_batch():
    def shrunk(t):
        pull = blocks.Custom(lambda x: (x - t) @ (x - t) / 2, lambda c, d: (t + d * c) / (1 + d))
        return sj.slin([pull, sj.L1(0.2)], np.zeros(1)).x[0]

    assert_allclose(jax.vmap(shrunk)(np.array([0.1, 0.5])), [0, 0.3], atol=1e-3)
