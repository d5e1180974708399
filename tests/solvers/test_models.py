"""`minimize` moves a model's parameters, and nothing else."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import smoothjax as sj
from tests.optional import flax_nnx

KEY, DECAYING = jax.random.key(0), optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1))
X = np.float32(np.random.default_rng(0).normal(10, 2, (16, 2)))


class Scaled(eqx.Module):
    weight: jax.Array
    scale: float
    order: jax.Array
    dropout: eqx.nn.Dropout


def test_an_equinox_module_keeps_its_settings_and_integers():
    def loss(model):
        outputs = model.dropout(model.scale * model.weight[model.order])
        return ((outputs - jnp.array([2.0, 4])) ** 2).sum()

    model = Scaled(jnp.zeros(2), 2.0, jnp.array([1, 0]), eqx.nn.Dropout(0.5, inference=True))
    found = sj.minimize(loss, model, DECAYING, steps=30).params
    assert_allclose(found.weight, np.array([2, 1]) * 8 / 8.1, rtol=1e-5)
    assert eqx.tree_equal(found, eqx.tree_at(lambda m: m.weight, model, found.weight))


def test_attention_with_dropout_takes_the_step_of_equinox():
    def loss(model, x):
        return (model(x, x, x, key=KEY) ** 2).mean()

    model = eqx.nn.MultiheadAttention(1, 2, dropout_p=0.25, key=KEY)
    gradient = eqx.filter_jit(eqx.filter_grad(loss))(model, X)
    found = sj.minimize(loss, model, optax.sgd(-1.0), args=(X,), steps=1).params
    assert eqx.tree_equal(found, eqx.apply_updates(model, gradient), rtol=1e-4, atol=1e-4)


def test_python_numbers_in_plain_containers_are_trained():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Power:
        shift: float
        exponent: int

    def loss(p):
        return sum(
            (x - 1) ** p["power"].exponent for x in (p["w"][p["i"]], p["b"], p["power"].shift)
        )

    start = {
        "w": np.zeros(1),
        "b": 0.0,
        "i": np.array(0),
        "power": Power(0.0, 2),
        "name": "a",
        "on": True,
    }
    found = sj.minimize(loss, start, DECAYING, steps=100).params
    assert_allclose([*found["w"], found["b"], found["power"].shift], 2 / 2.1)
    assert (found["i"], found["power"].exponent, found["name"], found["on"]) == (0, 2, "a", True)
    with pytest.raises(ValueError, match="use floats"):
        sj.minimize(jnp.sum, np.array([0, 0]), DECAYING)


def flax_model():
    nnx = flax_nnx()
    rngs = nnx.Rngs(0)
    return nnx, nnx.Sequential(
        nnx.BatchNorm(2, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    )


@pytest.mark.parametrize("split", [False, True])
def test_flax_keeps_running_means_and_draws_new_masks(split):
    nnx, model = flax_model()
    graph, state = nnx.split(model)
    build = (lambda state: nnx.merge(graph, state)) if split else (lambda model: model)

    def loss(model, x):
        return (build(model)(x) ** 2).mean()

    params, losses = sj.minimize(loss, state if split else model, optax.sgd(0), args=(X,), steps=4)
    assert_allclose(build(params).layers[0].mean[...], (1 - 0.5**4) * X.mean(axis=0), rtol=1e-5)
    assert len(set(losses.tolist())) == 4
    assert_array_equal(model.layers[0].mean[...], 0)


def test_flax_state_that_would_be_lost_or_untied_is_refused():
    nnx, model = flax_model()
    with pytest.raises(ValueError, match="pass it in params"):
        sj.minimize(lambda w, model: w * model(X).sum(), 1.0, DECAYING, args=(model,))
    with pytest.raises(ValueError, match="in two places"):
        sj.minimize(lambda model: model(X).sum(), nnx.Sequential(model, model), DECAYING)


@pytest.mark.parametrize(
    "build",
    [
        lambda: eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "rows", mode="batch")[0],
        lambda: {"params": {"scale": 1.0}, "batch_stats": {"mean": np.zeros(2)}},
    ],
)
def test_state_that_only_loss_fn_would_see_is_refused(build):
    with pytest.raises(ValueError, match="pass the state from step to step"):
        sj.minimize(lambda model: 0.0, build(), DECAYING)
