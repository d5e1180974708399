"""No NaN serves as a signal, so `jax.debug_nans` finds only the caller's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import heavy_tailed

X, Y = heavy_tailed(40, 2)


@pytest.fixture(autouse=True)
def _debug_nans():
    with jax.debug_nans(True):
        yield


@pytest.mark.parametrize("loss", [sj.Quantile([0.3, 0.6]), sj.Quantile(0.3, 0), sj.Huber()])
def test_host_fits_and_paths_raise_nothing(loss):
    assert np.isfinite(sj.fit(X, Y, loss).params).all()
    assert np.isfinite(sj.fit_path(X, Y, loss, strengths=3).params).all()


def test_a_compiled_path_raises_nothing():
    found = sj.fit_path(jnp.asarray(X), Y, sj.Huber(1.0), strengths=3)
    assert_allclose(found.params, sj.fit_path(X, Y, sj.Huber(1.0), strengths=3).params, atol=0.01)


def test_a_batch_of_gradients_raises_nothing():
    def intercept(y):
        return sj.fit(X, y, sj.Quantile(0.3)).intercept

    gradients = jax.vmap(jax.grad(intercept))(jnp.stack([Y, -Y]))
    assert_allclose(gradients.sum(axis=1), 1, rtol=1e-3)  # a shift of y moves the fit as far
