"""float32 is never chosen for numbers that it would flatten."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj
from smoothjax.data.inputs import Inputs
from tests.oracles import with_ones

x, e = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
STAMPS = 1.7e9 + (10 * x + e).astype(float)
WHOLE = STAMPS.round().astype(np.int64)


def slope(x, y):
    x, y = np.asarray(x, float), np.asarray(y, float)
    return np.linalg.lstsq(with_ones(x - x[0]), y - y[0])[0][1]


@pytest.mark.parametrize(
    ("X", "y"),
    [(x, WHOLE), (x, 1000 * WHOLE), (jnp.asarray(x), STAMPS), (1000 * WHOLE, jnp.asarray(x))],
    ids=["seconds", "milliseconds", "beside a JAX X", "beside a JAX y"],
)
def test_a_direct_call_gives_the_float64_answer(X, y):
    fit = sj.fit(X, y, sj.Squared())
    assert_allclose(fit.coef, slope(X, y), rtol=1e-7)
    assert_allclose(np.std(np.asarray(fit.predict(X))), abs(slope(X, y)) * np.std(X), rtol=1e-5)


def test_a_float32_fit_predicts_for_integers_beyond_int32():
    counts = (1e12 * x).astype(np.int64)
    assert_allclose(sj.fit(counts, jnp.asarray(x), sj.Squared()).predict(counts), x, atol=1e-5)


def test_standard_errors_and_penalties_keep_the_digits_too():
    for loss, options in ((sj.Quantile(0.8), {}), (sj.Huber(), {"penalty": sj.L2(0.1)})):
        found, plain = (sj.fit(X, WHOLE, loss, **options) for X in (x, x.astype(float)))
        assert_allclose(found.params, plain.params, rtol=1e-12)
        assert_allclose(sj.covariance(found, x, WHOLE), sj.covariance(plain, 1.0 * x, 1.0 * WHOLE))


@pytest.mark.parametrize(
    ("X", "y", "dtype"),
    [
        (x, np.where(x > 2, 0, WHOLE), np.float64),
        (x, np.where(x > 0, 10**9, 10**9 + 1), np.float64),
        (jnp.asarray(x), jnp.asarray(WHOLE.astype(np.int32)), np.float64),
        (jnp.asarray(x), 1 + 1e-6 * x.astype(float), np.float64),
        (np.c_[x, np.r_[np.nan, STAMPS[1:]]], jnp.asarray(x), np.float64),
        (sparse.csr_array(np.c_[x > 1, STAMPS]), jnp.asarray(x), np.float64),
        (x, (x > 0).astype(int), np.float32),
        (x, 2000 + np.arange(1000) % 20, np.float32),
        (jnp.asarray(x), 1e12 * x.astype(float), np.float32),
        (np.c_[x, e].astype(float), jnp.asarray(x), np.float32),
    ],
)
def test_float32_is_kept_unless_it_would_flatten_a_column(X, y, dtype):
    assert Inputs.of(X, y).dtype == dtype


def test_digits_that_are_already_lost_give_a_status_or_an_error():
    fit = jax.jit(lambda y: sj.fit(x, y, sj.Squared()))
    for y in (STAMPS, STAMPS + 100 * x, 1e4 + 1e-3 * x):
        assert fit(y).status == sj.Status.LOST_DIGITS
        with pytest.raises(ValueError, match="Subtract a typical value"):
            sj.fit(x, y.astype(np.float32), sj.Quantile(0.5))
    assert fit(np.full(1000, 0.1)).converged
    assert_allclose(fit(1e6 + 10 * x + e).coef, slope(x, 10 * x + e), rtol=1e-3)
    with pytest.raises(ValueError, match="Subtract a typical value"):
        sj.fit(np.c_[e, STAMPS].astype(np.float32), x, sj.Huber(), penalty=sj.L1(0.01))
