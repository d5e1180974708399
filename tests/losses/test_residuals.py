"""Values with a large offset give the answers of the same values without it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import smoothjax as sj

GUESS, Y = np.random.default_rng(0).integers(-20, 20, (2, 39))
LEVELS = np.array([0.2, 0.9])
PAIR, R = np.c_[GUESS, GUESS[::-1]], Y - GUESS
PINBALL = (Y[:, None] - PAIR) * (LEVELS - (Y[:, None] < PAIR))
GAPS = abs(Y[:, None] - Y)[
    (np.arange(39)[:, None] % 3 == np.arange(39) % 3) & ~np.eye(39, dtype=bool)
]

CASES = {
    "quantile_loss": (
        lambda o: sj.quantile_loss(o + PAIR, o + Y, quantile=LEVELS, bandwidth=0),
        PINBALL,
    ),
    "absolute_loss": (lambda o: sj.absolute_loss(o + GUESS, o + Y, bandwidth=0), abs(R)),
    "numbers": (lambda o: sj.huber_loss(o.item(), o.item() + 3, bandwidth=0), 2.5),
    "pinball": (lambda o: sj.nn.pinball(o + PAIR, o + Y, quantile=LEVELS), PINBALL.mean()),
    "crps": (lambda o: sj.nn.crps(o + PAIR, o + Y, quantile=LEVELS), PINBALL.mean(0) @ [1.1, 0.9]),
    "coverage": (
        lambda o: sj.nn.coverage(o + GUESS, o + GUESS + 9, o + Y),
        np.mean((R >= 0) & (R <= 9)),
    ),
    "interval_width": (lambda o: sj.nn.interval_width(o + GUESS, o + Y), R.clip(0).mean()),
    "crossing_rate": (lambda o: sj.nn.crossing_rate(o + PAIR), np.mean(np.diff(PAIR) < 0)),
    "conformalize": (
        lambda o: sj.nn.conformalize(o + GUESS, o + GUESS, o + Y),
        np.sort(abs(R))[35],
    ),
    "classes": (lambda o: sj.nn.graph_tv_penalty(o + Y, np.arange(39) % 3), GAPS.mean()),
    "edges": (lambda o: sj.nn.graph_tikhonov_penalty(o + Y, edges=[[0, 1]]), (Y[0] - Y[1]) ** 2),
}


@pytest.mark.parametrize("name", CASES)
def test_losses_and_metrics_subtract_before_they_round(name):
    function, expected = CASES[name]
    for offset in (np.float64(1.7e9), np.int64(1.7e9), np.int64(1.7e18)):
        assert_allclose(function(offset), expected, rtol=1e-6)


def test_host_targets_and_traced_integers_keep_their_digits_beside_float32_predictions():
    def total(x, y):
        return sj.absolute_loss(x, y, bandwidth=0).sum()

    x, y = jnp.full(39, 1.7e9), 1_700_000_000 + Y
    value, gradient = jax.jit(jax.value_and_grad(lambda x: total(x, y + 0.5)))(x)
    assert value == abs(Y + 0.5).sum()
    assert_array_equal(gradient, -np.sign(Y + 0.5))
    assert jax.jit(total)(x, y) == abs(Y).sum()
    assert sj.nn.conformalize(x, x, y) == np.sort(abs(Y))[35]


def test_results_that_lie_at_the_offset_keep_their_digits():
    y = 1.7e9 + Y
    assert_array_equal(y - sj.nn.conformalize(y, y, y + 3), y - 3)
    assert_array_equal(sj.clip(y, 1.7e9, 1.7e9 + 5, bandwidth=0), 1.7e9 + Y.clip(0, 5))
    assert sj.maximum(1.7e9, 1.7e9, bandwidth=1, kernel="uniform") == 1.7e9 + 0.25
    assert_allclose(np.diff(sj.nn.monotone_quantiles([0, 1.7e9, 0])), np.log(2), rtol=1e-6)
    assert sj.relu(np.array([2**32])) == 2.0**32


def test_a_bandwidth_for_raw_targets_ignores_their_offset(rng):
    y = rng.normal(size=200)
    expected = sj.suggest_bandwidth(jnp.asarray(y), quantile=0.8)
    assert_allclose(sj.suggest_bandwidth(1.7e9 + y, quantile=0.8), expected, rtol=1e-4)


def test_inputs_that_a_model_would_see_flattened_are_refused():
    with pytest.raises(ValueError, match="x has values from 1700000000 to 1700000038"):
        sj.nn.fgsm(lambda x, y: x.sum(), np.c_[Y, 1.7e9 + np.arange(39)], Y, epsilon=1)
