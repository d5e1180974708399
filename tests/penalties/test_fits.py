import cvxpy as cp
import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model

import smoothjax as sj
from benchmarks.problems import correlated_columns, overlapping, sparse_model, sparse_truth
from smoothjax.penalties.terms import Magnitudes
from tests.oracles import exact_quantile_fit, pinball, with_ones

X, Y = sparse_model(60, 80)
X = X * np.geomspace(0.5, 3, 80) + 2
WEIGHTS = np.r_[0, np.linspace(0.5, 2, 79)]
DISJOINT, OVERLAPPING = overlapping(8, 10, 0), overlapping(7, 14, 3)


def norms(b, groups):
    return sum(len(group) ** 0.5 * cp.norm(b[group]) for group in groups)


PENALTIES = {
    "weighted L1": (sj.L1(0.1, weights=WEIGHTS), lambda b: 0.1 * WEIGHTS @ cp.abs(b)),
    "L2": (sj.L2(0.5), lambda b: 0.25 * cp.sum_squares(b)),
    "standardized net": (
        sj.ElasticNet(0.1, 0.7, standardize=True),
        lambda b: 0.07 * X.std(0) @ cp.abs(b) + 0.015 * X.var(0) @ b**2,
    ),
    "sparse groups": (
        sj.GroupLasso(0.1, DISJOINT) + sj.L1(0.02),
        lambda b: 0.1 * norms(b, DISJOINT) + 0.02 * cp.norm1(b),
    ),
    "overlapping": (sj.GroupLasso(0.08, OVERLAPPING), lambda b: 0.08 * norms(b, OVERLAPPING)),
    "fused": (sj.FusedLasso(0.2), lambda b: 0.2 * cp.tv(b)),
    "three": (
        sj.FusedLasso(0.05) + sj.GroupLasso(0.05, OVERLAPPING) + sj.L1(0.03),
        lambda b: 0.05 * cp.tv(b) + 0.05 * norms(b, OVERLAPPING) + 0.03 * cp.norm1(b),
    ),
}
LOSSES = {
    "huber": (sj.Huber(1.0), Y, lambda fitted: cp.huber(Y - fitted, 1) / 2),
    "exact quantile": (
        sj.Quantile(0.7, 0),
        Y,
        lambda fitted: cp.abs(Y - fitted) / 2 + 0.2 * (Y - fitted),
    ),
    "exact hinge": (
        sj.Hinge(0),
        Y > 1,
        lambda fitted: cp.pos(1 - cp.multiply(np.sign(Y - 1), fitted)),
    ),
    "logistic": (
        sj.Logistic(),
        Y > 1,
        lambda fitted: cp.logistic(-cp.multiply(np.sign(Y - 1), fitted)),
    ),
    "own": (sj.Loss(lambda u: u**2 / 2), Y, lambda fitted: (Y - fitted) ** 2 / 2),
}
CASES = [
    *[("huber", name, solver) for name in PENALTIES for solver in (None, "slin")],
    ("exact quantile", "weighted L1", None),
    ("exact quantile", "three", None),
    ("exact hinge", "standardized net", None),
    ("exact hinge", "standardized net", "slin"),
    ("logistic", "sparse groups", None),
    ("own", "fused", None),
]


@pytest.mark.parametrize(("loss", "penalty", "solver"), CASES)
def test_the_objective_is_that_of_cvxpy(loss, penalty, solver):
    (loss, y, their_loss), (penalty, their_penalty) = LOSSES[loss], PENALTIES[penalty]
    b = cp.Variable(81)
    objective = cp.mean(their_loss(with_ones(X) @ b)) + their_penalty(b[1:])
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    expected, b.value = b.value, sj.fit(X, y, loss, penalty=penalty, solver=solver).params
    assert objective.value <= best * (1 + 1e-6)
    assert (b.value[abs(expected) < 1e-9] == 0).all()


@given(seed=st.integers(0, 10**6), strength=st.floats(1e-3, 3))
@example(seed=1533, strength=3.0)  # all fused, so that the penalty is nothing but rounding
def test_the_fused_fit_is_optimal_for_columns_of_any_size(seed, strength):
    rng = np.random.default_rng(seed)
    sizes, y = rng.lognormal(0, 1.5, 30), rng.integers(-3, 4, 30) * rng.choice([0.1, 30])
    coef = sj.fit(
        np.diag(sizes), y, sj.Squared(), penalty=sj.FusedLasso(strength), intercept=False, tol=1e-10
    ).coef
    duals = np.cumsum(sizes * (sizes * coef - y) / 30)[:-1] / strength
    jumps = abs(np.diff(coef)) > 1e-9
    assert (abs(duals) <= 1 + 1e-3).all()
    assert_allclose(duals[jumps], np.sign(np.diff(coef))[jumps], atol=1e-3)


@pytest.mark.parametrize(("kind", "flat", "end"), [(sj.SCAD, 1, 3.7), (sj.MCP, 0, 3)])
def test_folded_penalties_are_stationary_and_beat_the_lasso(kind, flat, end):
    X, y = sparse_model(300, 1200)
    lasso = sj.fit_path(X, y, sj.Huber(1.5), sj.L1(1.0), np.geomspace(0.3, 0.05, 6))
    fit = sj.fit(X, y, sj.Huber(1.5), penalty=kind(0.15))
    pull = np.clip(y - fit.predict(X), -1.5, 1.5) @ X / len(y)
    slopes, used = np.clip((end * 0.15 - abs(fit.coef)) / (end - flat), 0, 0.15), fit.coef != 0
    assert_allclose(pull[used], (slopes * np.sign(fit.coef))[used], atol=1e-4)
    assert abs(pull[~used]).max() <= 0.15 + 1e-4
    errors = [np.linalg.norm(coef - sparse_truth(1200), axis=-1) for coef in (fit.coef, lasso.coef)]
    assert errors[0] < 0.7 * errors[1].min()


def test_the_automatic_bandwidth_follows_units_and_survives_interpolation():
    weak, strong, scaled = (
        sj.fit(X, unit * Y, sj.Quantile([0.3, 0.5]), penalty=sj.L1(s))
        for unit, s in [(1, 1e-3), (1, 0.2), (1e6, 0.2)]
    )
    assert_allclose(weak.bandwidth, strong.bandwidth)
    assert (weak.bandwidth > 0.1).all()
    assert_allclose(scaled.params / 1e6, strong.params, atol=1e-5)


def test_vmap_and_derivatives(x64):
    def params(y, strength):
        return sj.fit(
            X[:, :20],
            y,
            sj.Huber(1.0),
            penalty=sj.L1(strength) + sj.GroupLasso(0.05, DISJOINT[:2]),
            tol=1e-10,
        ).params

    up, down, bad = jax.vmap(params)(
        Y + np.outer([1e-4, -1e-4, 0], Y**2), np.array([0.1001, 0.0999, -1])
    )
    assert np.isnan(bad).all()
    by_y, by_strength = jax.jit(jax.jacrev(params, (0, 1)))(Y, 0.1)
    assert_allclose(by_y @ Y**2 + by_strength, (up - down) / 2e-4, atol=1e-3)


def test_a_users_own_penalty_gets_jax_arrays_even_for_host_data():
    class FirstFree(sj.Penalty):
        def terms(self, units):
            weights = (self.strength + 0 * units).at[0].set(0)
            return [Magnitudes().replace(weights=weights, units=units)]

    expected = sj.fit(X, Y, sj.Squared(), penalty=sj.L1(0.3, weights=np.arange(80) > 0))
    assert_allclose(sj.fit(X, Y, sj.Squared(), penalty=FirstFree(0.3)).params, expected.params)


def test_a_ridge_has_standard_errors_with_collinear_columns():
    x = X[:, [0, 1, 1]]
    fit, Z = sj.fit(x, Y, sj.Squared(), penalty=sj.L2(0.3), tol=1e-9), with_ones(x)
    inverse = np.linalg.inv(Z.T @ Z / 60 + np.diag([0, 0.3, 0.3, 0.3]))
    expected = inverse @ np.cov(Z.T * (Y - Z @ fit.params), ddof=0) @ inverse / 60
    assert_allclose(sj.covariance(fit, x, Y, kind="hc0"), expected, rtol=1e-6)


def test_only_a_ridge_has_standard_errors(rng):
    x, y = X[:, :3], Y
    with pytest.raises(ValueError, match="select and shrink"):
        sj.covariance(sj.fit(x, y, sj.Squared(), penalty=sj.L1(0.1)), x, y)
    fit, Z = sj.fit(x, y, sj.Squared(), penalty=sj.L2(0.3), tol=1e-9), with_ones(x)
    inverse = np.linalg.inv(Z.T @ Z / 60 + np.diag([0, 0.3, 0.3, 0.3]))
    expected = inverse @ np.cov(Z.T * (y - Z @ fit.params), ddof=0) @ inverse / 60
    assert_allclose(sj.covariance(fit, x, y, kind="hc0"), expected, rtol=1e-6)
    draws = sj.bootstrap(jax.random.key(0), fit, x, y)
    assert_allclose(draws.std(axis=0), np.diag(expected) ** 0.5, rtol=0.15)


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (lambda: sj.L1(-1), "strength must be"),
        (lambda: sj.L1([1, 2]), "use fit_path"),
        (lambda: sj.L1(1, weights=[1, 2]), "2 weights for 80 columns"),
        (lambda: sj.ElasticNet(1, 2), "l1_ratio"),
        (lambda: sj.SCAD(1, gamma=1), "gamma"),
        (lambda: sj.GroupLasso(1, [[0], []]), "group is empty"),
        (lambda: sj.GroupLasso(1, [[0, 80]]), "names column 80"),
        (lambda: sj.GroupLasso(1, [0, 0, 1]), "list of different column"),
    ],
)
def test_bad_penalties_name_the_cause(penalty, message):
    with pytest.raises(ValueError, match=message):
        sj.fit(X, Y, sj.Squared(), penalty=penalty())


def test_a_mass_point_and_a_tiny_bandwidth_reach_the_exact_fit(rng):
    X, y = sparse_model(600, 20)
    heaped = np.where(rng.uniform(size=600) < 0.35, 0, np.exp(y / 10))
    assert not sj.fit(X, heaped, sj.Quantile(0.2), penalty=sj.L1(0.01)).params.any()
    expected = linear_model.QuantileRegressor(quantile=0.2, alpha=0.01).fit(X, y).coef_
    assert_allclose(
        sj.fit(X, y, sj.Quantile(0.2, 1e-4), penalty=sj.L1(0.01)).coef, expected, atol=2e-3
    )


def test_groups_on_the_very_edge_of_zero_stay_there(rng, x64):
    v, d = rng.normal(size=(2000, 3)), rng.lognormal(size=(2000, 3))
    edge = np.linalg.norm(d * v, axis=1) * (1 - 2e-16)
    (term,) = sj.GroupLasso(1.0, np.arange(6000).reshape(-1, 3), weights=edge).terms(np.ones(6000))
    assert_allclose(term.prox(v.ravel(), d.ravel()), 0, atol=1e-12)


def test_nearly_parallel_columns_reach_the_objective_of_cvxpy(rng):
    X, y = correlated_columns(rng, 500, 4, correlation=0.99999), rng.standard_t(2, 500)
    b = cp.Variable(5)
    objective = cp.mean(cp.huber(y - with_ones(X) @ b, 1)) / 2 + 1e-6 * cp.norm1(b[1:])
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    b.value = sj.fit(X, y, sj.Huber(1.0), penalty=sj.L1(1e-6)).params
    assert objective.value <= best * (1 + 1e-6)


def test_the_pilot_does_not_take_signal_for_noise(rng):
    X = correlated_columns(rng, 2200, 4, correlation=0.99)
    y = 10 * (X[:, 0] - X[:, 1]) + 0.1 * rng.normal(size=2200)
    fit = sj.fit(X[:200], y[:200], sj.Quantile(0.9), penalty=sj.L1(1e-6))
    assert abs(np.mean(y[200:] < fit.predict(X[200:])) - 0.9) < 0.05


def test_columns_that_agree_to_three_digits_reach_the_exact_fit(rng):
    X = correlated_columns(rng, 25, 4, correlation=1 - 1e-6)
    y = X @ [2, -1, 0, 0] + 1e-3 * rng.normal(size=25)
    found = sj.fit(X, y, sj.Quantile(0.9, 0), penalty=sj.L1(1e-12)).params
    assert pinball(X, y, found, 0.9) <= pinball(X, y, exact_quantile_fit(X, y, 0.9), 0.9) * 1.0001


def test_a_tall_svm_reaches_the_objective_of_cvxpy():
    X, y = sparse_model(4000, 40)
    coef = sj.fit(X, y > 1, sj.Hinge(0), penalty=sj.L2(0.01), intercept=False).coef
    b = cp.Variable(40)
    objective = cp.mean(cp.pos(1 - cp.multiply(np.sign(y - 1), X @ b))) + 0.005 * cp.sum_squares(b)
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    b.value = coef
    assert objective.value <= best * (1 + 1e-6)
