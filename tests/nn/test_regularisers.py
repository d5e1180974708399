import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.elementwise import pairwise

X, W = np.random.default_rng(0).normal(size=(6, 4)), np.random.default_rng(1).normal(size=(4, 3))
Y = np.arange(6) % 3


def model(w):
    return lambda x: jnp.tanh(x @ w)


def loss(w):
    return lambda x, y: (x @ w)[y] ** 2


def lengths(w):
    """Of each output's gradient at each example, in closed form."""
    return (1 - jnp.tanh(X @ w) ** 2) * jnp.linalg.norm(w, axis=0)[None]


def loss_lengths(w):
    return 2 * abs((X @ w)[np.arange(6), Y]) * jnp.linalg.norm(w, axis=0)[Y]


PENALTIES = {
    "tv": (lambda w: sj.nn.tv_penalty(model(w), X), lambda w: lengths(w).sum(1).mean()),
    "tikhonov": (
        lambda w: sj.nn.tikhonov_penalty(model(w), X),
        lambda w: (lengths(w) ** 2).sum(1).mean(),
    ),
    "loss": (
        lambda w: sj.nn.loss_gradient_penalty(loss(w), X, Y),
        lambda w: loss_lengths(w).mean(),
    ),
    "squared loss": (
        lambda w: sj.nn.loss_gradient_penalty(loss(w), X, Y, squared=True),
        lambda w: (loss_lengths(w) ** 2).mean(),
    ),
    "pairing": (
        lambda w: sj.nn.logit_pairing(model(w), X, 2 * X),
        lambda w: jnp.linalg.norm(jnp.tanh(2 * X @ w) - jnp.tanh(X @ w), axis=1).mean(),
    ),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_penalties_match_closed_forms_and_are_finite_at_a_zero_jacobian(name, x64):
    found, expected = (jax.jit(jax.value_and_grad(f)) for f in PENALTIES[name])
    jax.tree.map(assert_allclose, found(W), expected(W))
    assert not found(0 * W)[1].any()


@pytest.mark.parametrize("penalty", [sj.nn.tv_penalty, sj.nn.tikhonov_penalty])
def test_projections_are_unbiased(penalty):
    estimate = jax.vmap(lambda key: penalty(model(W), X, projections=2, key=key))
    estimates = jax.jit(estimate)(jax.random.split(jax.random.key(0), 4000))
    assert estimates.std() > 0
    assert_allclose(estimates.mean(), penalty(model(W), X), rtol=0.02)


@pytest.mark.parametrize(
    ("penalty", "size"),
    [(sj.nn.graph_tv_penalty, jnp.abs), (sj.nn.graph_tikhonov_penalty, jnp.square)],
)
def test_graph_penalties_match_all_pairs_with_ties_and_lone_members(penalty, size, rng, x64):
    outputs, labels = rng.normal(size=(40, 3)).round(), np.r_[-5, rng.choice([0, 7, 10**6], 39)]
    expected = jax.jit(jax.value_and_grad(functools.partial(pairwise, size)))(outputs, labels)
    edges = np.argwhere((labels[:, None] == labels) & ~np.eye(40, dtype=bool))
    edges, weights = np.r_[edges, [[0, 1]]], np.r_[np.full(len(edges), 3), 0]
    for options in ({"labels": labels}, {"edges": edges, "weights": weights}):
        found = jax.jit(jax.value_and_grad(penalty))(outputs, **options)
        jax.tree.map(functools.partial(assert_allclose, atol=1e-12), found, expected)
    assert_allclose(penalty(outputs, labels.astype(str)), expected[0])
    assert penalty(outputs, np.arange(40)) == 0
    shapes = jax.ShapeDtypeStruct((100_000, 10), "f4"), jax.ShapeDtypeStruct((100_000,), "i4")
    assert (
        jax.jit(jax.grad(penalty)).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
        < 1e8
    )


@pytest.mark.parametrize(
    "attack",
    [
        sj.nn.fgsm,
        sj.nn.pgd,
        functools.partial(sj.nn.pgd, steps=99, key=jax.random.key(0), step_size=0.1),
    ],
)
def test_attacks_find_the_worst_point_of_a_linear_loss_and_pass_no_gradient(attack):
    def moved(w, **options):
        return attack(lambda x, y: (x @ w)[y], X, Y, epsilon=0.3, **options)

    slopes = W.T[Y]
    assert_allclose(moved(W, bounds=(None, 9)), X + 0.3 * np.sign(slopes), atol=1e-6)
    assert_allclose(
        moved(W, norm="l2"), X + 0.3 * slopes / np.linalg.norm(slopes, axis=1)[:, None], atol=1e-3
    )
    assert not jax.grad(lambda w: moved(w, norm="l2").sum())(W).any()


def test_attacks_spend_their_budget_in_half_precision_and_on_confident_models():
    x = jnp.full((1, 4), 0.75, jnp.bfloat16)
    assert_allclose(sj.nn.pgd(jnp.dot, x, x, epsilon=1 / 32, steps=50).astype(float), 0.75 + 1 / 32)
    found = sj.nn.pgd(
        lambda x, y: jnp.exp(-y * x[0]), [[2.0, 0]], np.full(1, 30), epsilon=1, norm="l2"
    )
    assert_allclose(found, [[1, 0]], atol=1e-6)
