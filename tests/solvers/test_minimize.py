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


def distance(params):
    return sum(((leaf - 3) ** 2).sum() for leaf in jax.tree.leaves(params))


def test_a_schedule_free_optimizer_gives_its_average():
    free, start = optax.contrib.schedule_free_adamw(0.3), {"a": jnp.float32(0), "b": jnp.float32(0)}
    iterate, state = start["a"], free.init(start["a"])
    for _ in range(5):
        change, state = free.update(2 * (iterate - 3), state, iterate)
        iterate += change
    average = optax.contrib.schedule_free_eval_params(state, iterate)
    assert_allclose(sj.minimize(distance, start["a"], free, steps=5).params, average, rtol=1e-5)

    parts = {"a": optax.chain(optax.clip(99), free), "b": optax.sgd(0.25)}
    found = sj.minimize(distance, start, optax.partition(parts, {"a": "a", "b": "b"}), steps=5)
    assert_allclose([found.params["a"], found.params["b"]], [average, 3 - 3 / 32], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("lookahead", optax.chain(optax.clip(1), optax.lookahead(optax.sgd(0.1), 5, 0.5))),
        ("sam", optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01))),
        ("dpsgd", optax.contrib.dpsgd(0.1, 1.0, 1.0, 0)),
    ],
)
def test_an_optimizer_that_needs_a_loop_of_its_own_is_refused_by_name(name, optimizer):
    with pytest.raises(ValueError, match=name):
        sj.minimize(distance, np.zeros(2), optimizer)


@pytest.mark.parametrize(
    ("rate", "steps", "status"),
    [(9, 1000, "NOT_FINITE"), (1.1, 100, "STALLED"), (1e308, 1, "NOT_FINITE")],
)
def test_a_run_that_diverges_warns(rate, steps, status):
    with pytest.warns(sj.ConvergenceWarning, match="Lower the learning rate"):
        result = sj.minimize(distance, 0.0, optax.sgd(rate), steps=steps)
    assert result.status == sj.Status[status]


def test_under_jit_only_the_run_that_diverges_has_a_status():
    def run(steepness):
        return sj.minimize(lambda x, k: k * distance(x), 0.0, optax.sgd(1), args=(steepness,))

    params, _ = result = jax.jit(jax.vmap(run))(np.float32([0.1, 9]))
    assert result.status.tolist() == [0, sj.Status.NOT_FINITE]
    assert_allclose(params[0], 3, rtol=1e-6)


@pytest.mark.parametrize(
    "y", [1.7e9 + np.arange(9.0), 1_700_000_000 + np.arange(9), 2**33 * np.arange(9)]
)
def test_data_that_float32_would_flatten_are_used_in_float64_or_refused(y):
    def squares(center, y):
        return ((y - center) ** 2).mean()

    found = sj.minimize(squares, 0.0, optax.sgd(0.5), args=(y,), steps=1).params
    assert_allclose(found, y.mean(), rtol=1e-14)
    with pytest.raises(ValueError, match="Subtract their offset"):
        sj.minimize(squares, jnp.zeros(()), optax.sgd(0.5), args=(y,))
