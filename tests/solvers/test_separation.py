import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import smoothjax as sj
from tests.oracles import with_ones

pytestmark = pytest.mark.filterwarnings("ignore:The classes separate")


def separates(X, y):
    """By a linear program: whether margins can rise while none falls."""
    signed = with_ones(X) * (2 * y - 1)[:, None]
    return (
        optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-6
    )


def overlapping(rng, rows=200):
    x = rng.normal(size=rows)
    return x, (rng.uniform(size=rows) < special.expit(x)).astype(float)


def one_class_in_a_dummy(x, y):
    dummy = np.arange(len(y)) < 7
    return np.column_stack([x, dummy]), np.where(dummy, 1, y)


def one_class_in_the_baseline(x, y):
    group = np.arange(len(y)) % 4
    return np.column_stack([x, np.eye(4)[group, 1:]]), np.where(group == 0, 0, y)


def ties_on_the_boundary(x, y):
    x = np.where(abs(x) < 0.3, 0, x)
    return x[:, None] + 50, np.where(x == 0, y, x > 0)


def a_slope_that_separates_one_group(x, y):
    group = np.arange(len(y)) % 3 == 0
    return np.column_stack([x, group, group * x]), np.where(group, x > 0.3, y)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "make",
    [
        one_class_in_a_dummy,
        one_class_in_the_baseline,
        ties_on_the_boundary,
        a_slope_that_separates_one_group,
    ],
)
def test_classes_that_separate_in_part_are_reported(rng, make, dtype):
    X, y = make(*overlapping(rng))
    assert separates(X, y)
    for weights in (None, rng.lognormal(size=len(y))):
        with pytest.warns(sj.ConvergenceWarning, match="separate"):
            fit = sj.fit(X.astype(dtype), y.astype(dtype), sj.Logistic(), weights=weights)
        assert fit.status == sj.Status.SEPARATED


def test_small_categories_separate_just_when_a_linear_program_says_so(rng):
    found = []
    for _ in range(30):
        x, y = overlapping(rng, 40)
        X = np.column_stack([x, np.eye(7)[np.arange(40) % 7, 1:]])
        found.append(sj.fit(X, y, sj.Logistic()).status)
        assert found[-1] == (sj.Status.SEPARATED if separates(X, y) else sj.Status.CONVERGED)
    assert len(set(found)) == 2


def test_in_a_batch_only_the_member_that_leaves_out_the_exception_separates(rng):
    X, y = one_class_in_a_dummy(*overlapping(rng))
    y[0] = 0
    weights = np.arange(len(y)) >= np.array([[0], [1]])
    fits = jax.jit(jax.vmap(lambda w: sj.fit(X, y, sj.Logistic(), weights=w)))(weights)
    assert list(fits.status) == [sj.Status.CONVERGED, sj.Status.SEPARATED]


@pytest.mark.parametrize("rows", [200, 100_000])
def test_a_steep_but_finite_optimum_converges(rows):
    x = np.linspace(-1, 1, rows)
    y = x > 0
    y[[rows // 2 - 1, rows // 2]] = True, False
    fit = sj.fit(x, y, sj.Logistic())
    slope = optimize.brentq(lambda b: (special.expit(b * x) - y) @ x, 1, 10 * rows)
    assert fit.status == sj.Status.CONVERGED
    assert_allclose(fit.coef, slope, rtol=0.05)
