import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import smoothjax as sj
from tests.oracles import with_ones


def squared(params, row):
    return (row[1] - params["a"] - row[0] @ params["b"]) ** 2 / 2


def logistic(params, row):
    score = params["a"] + row[0] @ params["b"]
    return jax.nn.softplus(score) - row[1] * score


def named(params):
    return {"a": params[0], "b": params[1:]}


@pytest.mark.parametrize(("loss", "model"), [(squared, sm.OLS), (logistic, sm.Logit)])
@pytest.mark.parametrize("clusters", [None, np.arange(300) % 17], ids=["HC0", "cluster"])
def test_errors_and_tests_match_statsmodels(loss, model, clusters, rng):
    X = rng.normal(size=(300, 2))
    y = 1.0 * (rng.uniform(size=300) < special.expit(X[:, 0]))
    kind = (
        {"cov_type": "HC0"}
        if clusters is None
        else {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    )
    expected = model(y, with_ones(X)).fit(disp=0, **kind)
    found = sj.sandwich(loss, named(expected.params), (X, y), clusters=clusters)
    assert_allclose(found.covariance, expected.cov_params(), rtol=1e-9)
    assert_allclose(found.standard_errors["b"], expected.bse[1:], rtol=1e-9)
    statistic = expected.wald_test(np.eye(3)[1:], use_f=False, scalar=True).statistic
    assert_allclose(found.wald_test(lambda p: p["b"]).statistic, statistic, rtol=1e-9)


def test_excess_risk_matches_simulation(rng, x64):
    X = rng.normal(size=(2000, 500, 2))
    y = X[..., 0] * rng.normal(size=(2000, 500))  # tr(H^-1 V) = 1 + 3 + 1

    def one(X, y):
        params = jnp.linalg.lstsq(jnp.column_stack([jnp.ones(500), X]), y)[0]
        return params @ params / 2, sj.sandwich(squared, named(params), (X, y)).excess_risk

    simulated, predicted = jax.jit(jax.vmap(one))(X, y)
    assert_allclose([simulated.mean(), predicted.mean()], 5 / 1000, rtol=0.05)


def test_a_correct_likelihood_has_excess_risk_p_over_2n(rng):
    X = rng.normal(size=(100_000, 2))
    y = 1.0 * (rng.uniform(size=100_000) < special.expit(X[:, 0]))
    found = sj.sandwich(logistic, named(sj.fit(X, y, sj.Logistic()).params), (X, y))
    assert_allclose(found.excess_risk, 3 / 200_000, rtol=0.02)


def test_a_loss_with_no_curvature_is_refused():
    with pytest.raises(ValueError, match="positive definite"):
        sj.sandwich(lambda m, y: jnp.abs(y - m), 2.5, np.arange(6.0))


def test_the_loss_may_close_over_a_batch(rng):
    y = rng.normal(size=50)
    scaled = jax.vmap(lambda a: sj.sandwich(lambda m, y: a * (y - m) ** 2, y.mean(), y))
    assert_allclose(scaled(np.array([0.1, 5])).standard_errors, y.std() / 50**0.5, rtol=1e-5)
