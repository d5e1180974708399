"""Many levels in one call, and many fits under vmap."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import smoothjax as sj
from benchmarks.problems import heavy_tailed


@pytest.mark.parametrize("bandwidth", [None, 0])
def test_each_level_equals_its_single_fit(bandwidth, rng):
    X, y = heavy_tailed(3000, 3)
    levels = rng.permutation(np.linspace(0.03, 0.97, 35))
    fit = sj.fit(X, y, sj.Quantile(levels, bandwidth))
    singles = [sj.fit(X, y, sj.Quantile(level, bandwidth)) for level in levels]
    assert_allclose(fit.params, [single.params for single in singles], rtol=1e-8)
    assert_allclose(fit.bandwidth, [single.bandwidth for single in singles], rtol=1e-8)


@pytest.mark.parametrize("rows", [200, 9000])
@pytest.mark.parametrize(
    "loss",
    [lambda q: sj.Quantile(q, 0.3), sj.Expectile, sj.Huber, lambda h: sj.Absolute(h, "biweight")],
    ids=["given bandwidth", "no width", "thresholds", "bandwidths"],
)
def test_members_of_a_list_that_finish_at_different_steps_equal_their_single_fits(loss, rows):
    (X, y), numbers = heavy_tailed(rows, 3), [0.01, 0.3, 0.5, 0.9, 0.999]
    fit = sj.fit(X, y, loss(numbers))
    assert len(set(fit.steps)) > 1
    assert_allclose(fit.params, [sj.fit(X, y, loss(x)).params for x in numbers], rtol=1e-7)


def test_predictions_do_not_cross_and_keep_the_order_of_the_levels():
    X, y = heavy_tailed(60, 2)
    fit, far = sj.fit(X, y, sj.Quantile([0.6, 0.4, 0.5])), 30 * X
    raw = fit.predict(far, rearrange=False)
    assert_allclose(raw, fit.intercept + far @ fit.coef.T)
    assert (raw[:, 1] > raw[:, 0]).any()
    assert_array_equal(fit.predict(far)[:, [1, 2, 0]], np.sort(raw))
    assert_allclose(jax.jit(fit.predict)(far), fit.predict(far), atol=1e-4)


def test_memory_does_not_grow_as_rows_times_levels():
    def temporaries(levels):
        shapes = [jax.ShapeDtypeStruct(shape, "f4") for shape in [(10**6, 10), (10**6,)]]
        program = jax.jit(sj.fit).lower(*shapes, sj.Quantile(np.linspace(0.1, 0.9, levels), 0))
        return program.compile().memory_analysis().temp_size_in_bytes

    assert temporaries(200) < 200 * 10**6  # a quarter of one number for each row and level


@pytest.mark.parametrize("wide", [False, True])
def test_a_batch_of_unequal_groups_with_one_bad_member(wide):
    X, y = (array.reshape(4, 200, *array.shape[1:]) for array in heavy_tailed(800, 2))
    sizes, loss = np.array([200, 150, 90, 200]), sj.Quantile(0.7, 0.3)
    weights = np.arange(200) < sizes[:, None]
    y[~weights], X[3, :, 1] = np.nan, 1
    with jax.enable_x64(wide):
        fits = jax.device_get(
            jax.vmap(lambda X, y, w: sj.fit(X, y, loss, weights=w))(X, y, weights)
        )
    assert fits.status.tolist() == [0, 0, 0, sj.Status.COLLINEAR]
    expected = [sj.fit(X[i, :n], y[i, :n], loss).params for i, n in enumerate(sizes[:3])]
    assert_allclose(fits.params[:3], expected, rtol=1e-7 if wide else 1e-4)


def test_responses_that_share_a_large_design(x64):
    X, y = heavy_tailed(3000, 3)
    responses, loss = np.stack([y, 2 * y, np.nan * y, -y]), sj.Huber(1.0)
    fits = jax.lax.map(lambda y: sj.fit(X, y, loss).params, responses, batch_size=2)
    assert np.isnan(fits[2]).all()
    for i in (0, 1, 3):
        assert_allclose(fits[i], sj.fit(X, responses[i], loss).params, rtol=1e-7)
