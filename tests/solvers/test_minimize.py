import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from tests.oracles import ENGEL, FOOD, INCOME

ARGS = ((INCOME - 1000) / 500, FOOD / 100)
INTERCEPT, SLOPE = ENGEL["smoothed"][1]["coef"]
BEST = {"a": (INTERCEPT + 1000 * SLOPE) / 100, "b": 5 * SLOPE}


def loss(params, x, y):
    return sj.quantile_loss(params["a"] + params["b"] * x, y, quantile=0.5, bandwidth=0.25).mean()


@pytest.mark.parametrize(
    ("optimizer", "steps"), [(optax.sgd(1.0), 500), (optax.adam(0.05), 1000), (optax.lbfgs(), 60)]
)
def test_optimizers_reach_the_fit_of_conquer(optimizer, steps):
    result = sj.minimize(loss, {"a": 0, "b": 0.0}, optimizer, args=ARGS, steps=steps)
    assert result.params == pytest.approx(BEST, rel=1e-6)
    assert result.losses.shape == (steps,)
    assert result.params["a"].dtype == np.float64


def test_batches_are_seeded_and_compile_once(compilations):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 2000))
    start, keys = {"a": jnp.zeros(()), "b": jnp.zeros(())}, [jax.random.key(k) for k in (0, 0, 1)]
    compilations.clear()
    runs = [
        sj.minimize(loss, start, optimizer, args=ARGS, steps=2000, batch_size=32, key=key).params
        for key in keys
    ]
    assert len(compilations) == 1
    assert runs[0]["a"] == runs[1]["a"] != runs[2]["a"]
    assert_allclose([runs[2][k] for k in BEST], list(BEST.values()), rtol=0.02)


def test_batches_need_rows_that_line_up():
    with pytest.raises(ValueError, match=r"lengths are \[3, 235\]"):
        sj.minimize(loss, BEST, optax.sgd(1.0), args=(INCOME, FOOD[:3]), batch_size=2)


def test_a_model_with_functions_among_its_leaves_and_integer_labels():
    def squares(model, x, labels):
        return ((model["activation"](model["w"] * x) - labels) ** 2).mean()

    model, args = {"w": np.float32(1), "activation": jnp.abs}, (np.ones(3, "f4"), np.full(3, 2))
    found = sj.minimize(squares, model, optax.sgd(0.3), args=args, steps=30).params
    assert found["activation"] is jnp.abs
    assert_allclose(found["w"], 2, rtol=1e-5)
