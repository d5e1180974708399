import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import smoothjax as sj
from tests.optional import flax_nnx

LEVELS = np.array([0.1, 0.5, 0.9])


@pytest.mark.parametrize("levels", [1, 2, 99])
def test_the_head_never_crosses(levels, rng):
    raw = jnp.asarray(
        rng.normal(size=(500, levels)) * rng.choice([1, 30, 1e4], (500, levels)), jnp.bfloat16
    )
    found = sj.nn.monotone_quantiles(raw)
    assert found.shape == raw.shape
    assert (np.diff(found) >= 0).all()
    assert (
        np.linalg.matrix_rank(jax.jacobian(sj.nn.monotone_quantiles)(jnp.zeros(levels))) == levels
    )


def test_metrics_match_their_definitions_under_masks_and_weights(rng):
    found, y, weights = rng.normal(size=(50, 3)), rng.normal(size=50), rng.uniform(size=50)
    low, high, r = found[:, 0], found[:, 2], y[:, None] - found
    options = {"where": np.arange(50) >= 5, "weights": weights}
    spoilt = np.where(options["where"], y, np.nan)
    for value, each in [
        (
            sj.nn.pinball(found, spoilt, quantile=LEVELS, **options),
            (r * (LEVELS - (r < 0))).mean(1),
        ),
        (sj.nn.coverage(low, high, spoilt, **options), (low <= y) & (y <= high)),
        (sj.nn.interval_width(low, high, **options), (high - low).clip(0)),
        (sj.nn.crossing_rate(found, **options), (np.sort(found) != found).any(axis=1)),
    ]:
        assert_allclose(value, np.average(each[5:], weights=weights[5:]), rtol=1e-5)
    assert np.isnan(sj.nn.coverage(low, high, spoilt))
    with pytest.raises(ValueError, match="never broadcast"):
        sj.nn.coverage(low[:, None], high[:, None], y)


def test_crps_is_that_of_a_normal_forecast(rng):
    levels = rng.permutation(np.linspace(0.005, 0.995, 100))
    expected = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - np.pi**-0.5
    assert_allclose(
        sj.nn.crps(stats.norm.ppf([levels]), [0.7], quantile=levels), expected, rtol=1e-3
    )


def test_conformal_intervals_cover_with_few_examples(rng):
    y = rng.standard_t(2, size=(25, 40_000))
    y[19:24], zeros = np.nan, np.zeros((24, 40_000))
    margins = sj.nn.conformalize(
        zeros, zeros + 0.1, y[:24], coverage=0.9, where=~np.isnan(y[:24]), axis=0
    )
    assert_allclose(sj.nn.coverage(-margins, 0.1 + margins, y[24]), 0.9, atol=0.005)
    assert sj.nn.conformalize(np.zeros(8), np.ones(8), np.ones(8), coverage=0.9) == np.inf


def flax_model():
    nnx = flax_nnx()
    linear = lambda m, n, seed: nnx.Linear(m, n, dtype=jnp.bfloat16, rngs=nnx.Rngs(seed))  # noqa: E731
    graph, params = nnx.split(nnx.Sequential(linear(1, 16, 0), sj.relu, linear(16, 3, 1)))
    return params, lambda params, x: nnx.merge(graph, params)(x)


def equinox_model():
    model = eqx.nn.MLP(1, 3, 16, 1, activation=sj.relu, key=jax.random.key(0))
    params, static = eqx.partition(model, eqx.is_array)

    def apply(params, x):
        params, x = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), (params, x))
        return jax.vmap(eqx.combine(params, static))(x)

    return params, apply


@pytest.mark.parametrize("build", [flax_model, equinox_model])
def test_library_models_learn_quantiles_in_bfloat16_with_an_annealed_bandwidth(build, rng):
    x = rng.normal(size=(12_000, 1)).astype("f4")
    y, (start, apply) = abs(x[:, 0]) + 0.3 * rng.normal(size=12_000).astype("f4"), build()

    def loss(params, x, y, bandwidth):
        raw = jax.checkpoint(apply)(params, x)
        assert raw.dtype == jnp.bfloat16
        return sj.quantile_loss(
            sj.nn.monotone_quantiles(raw), y, quantile=LEVELS, bandwidth=bandwidth
        ).mean()

    options = {
        "steps": 800,
        "batch_size": 256,
        "schedules": {"bandwidth": optax.exponential_decay(1.0, 800, 0.01)},
    }
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 800))
    params, _ = sj.minimize(loss, start, optimizer, args=(x[:4000], y[:4000]), **options)
    found = sj.nn.monotone_quantiles(apply(params, jnp.asarray(x)))
    assert_allclose((y[4000:, None] <= np.asarray(found[4000:])).mean(axis=0), LEVELS, atol=0.03)
    margin = sj.nn.conformalize(
        found[4000:8000, 0], found[4000:8000, 2], y[4000:8000], coverage=0.95
    )
    assert_allclose(
        sj.nn.coverage(found[8000:, 0] - margin, found[8000:, 2] + margin, y[8000:]),
        0.95,
        atol=0.015,
    )


def test_an_activations_bandwidth_can_be_learned():
    x = jnp.linspace(-3, 3, 50)

    def loss(log_width):
        return (
            (sj.relu(x, bandwidth=jnp.exp(log_width), kernel="logistic") - jax.nn.softplus(x)) ** 2
        ).mean()

    assert_allclose(sj.minimize(loss, -1.0, optax.lbfgs(), steps=20).params, 0, atol=1e-3)


def test_a_million_examples_do_not_round_the_rank_down():
    scores = np.arange(1.0, 1_000_009)
    assert 900_009 <= sj.nn.conformalize(0 * scores, 0 * scores, scores) <= 900_010
