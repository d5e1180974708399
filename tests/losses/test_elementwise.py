import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import smoothjax as sj

PARAMETRISED = {
    "quantile": lambda x, y, h, a, k: sj.quantile_loss(x, y, quantile=a, bandwidth=h, kernel=k),
    "huber": lambda x, y, h, a, k: sj.huber_loss(x, y, delta=a, bandwidth=h, kernel=k),
    "epsilon": lambda x, y, h, a, k: sj.epsilon_insensitive_loss(
        x, y, epsilon=a, bandwidth=h, kernel=k
    ),
    "clip": lambda x, y, h, a, k: sj.clip(x, y, a, bandwidth=h, kernel=k),
}


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("quantile", "gaussian"), ("huber", "logistic"), ("epsilon", "bump"), ("clip", "gaussian")],
)
@pytest.mark.parametrize("x", [0.1, 0.35])
def test_every_argument_has_right_derivatives_to_third_order(name, kernel, x, x64):
    function = lambda v: PARAMETRISED[name](*v, kernel)  # noqa: E731
    point = jnp.array([x, 0.1, 0.8, 0.3])
    chain = [function, jax.jacrev(function), jax.jacfwd(jax.jacrev(function))]
    for derivative in chain:
        check_grads(jax.jit(derivative), (point,), order=1, eps=1e-5, atol=1e-6, rtol=1e-6)


def test_the_residual_is_targets_minus_predictions():
    loss = sj.quantile_loss([8, 12], [10, 10], quantile=0.9, bandwidth=0)
    assert_allclose(loss, [1.8, 0.2], rtol=1e-6)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((8, 1), (8,)), {}, r"pass predictions\[:, 0\]"),
        (((8,), (8, 1)), {}, r"pass targets\[:, 0\]"),
        (((8,), ()), {}, "must be equal"),
        (((8,), (8,)), {"quantile": [0.1, 0.9]}, r"needs shape \(8, 2\)"),
        (((8, 2), (8, 2)), {"bandwidth": np.ones(2)}, "2 axes"),
        (((8,), (8,)), {"where": np.ones((8, 1), bool)}, "where has shape"),
        (((8,), (8,)), {"quantile": 75}, "between 0 and 1"),
        (((8,), (8,)), {"bandwidth": -1.0}, "not negative"),
        (((8,), (8,)), {"kernel": "gauss"}, "choose one of gaussian"),
    ],
)
def test_bad_arguments_are_refused_with_the_cure(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        sj.quantile_loss(*map(np.zeros, shapes), **{"quantile": 0.5, "bandwidth": 1.0, **options})


def test_bad_traced_parameters_give_nan():
    loss = jax.jit(lambda q, h: sj.quantile_loss(0.0, 1.0, quantile=q, bandwidth=h))
    assert np.isnan([loss(1.5, 1.0), loss(0.5, -1.0)]).all()


def test_as_many_levels_as_rows_is_a_loop_over_levels(rng):
    levels, y, x = [0.1, 0.5, 0.9], rng.normal(size=3), rng.normal(size=(3, 3))
    widths = np.array([[0.1, 0.2, 0.3]])
    looped = [
        sj.quantile_loss(x[:, k], y, quantile=q, bandwidth=widths[0, k])
        for k, q in enumerate(levels)
    ]
    assert_allclose(sj.quantile_loss(x, y, quantile=levels, bandwidth=widths).T, looped, rtol=1e-6)


def test_a_masked_nan_has_no_loss_or_gradient_and_other_nans_stay():
    y, where = jnp.array([1.0, jnp.nan]), jnp.array([True, False])

    def total(x, h, q, where):
        return sj.quantile_loss(x, y, quantile=q, bandwidth=h, where=where).sum()

    arguments = (jnp.zeros((2, 2)), 0.5, jnp.array([0.2, 0.7]))
    value, gradients = jax.value_and_grad(total, (0, 1, 2))(*arguments, where)
    assert value == sj.quantile_loss(jnp.zeros(2), 1.0, quantile=arguments[2], bandwidth=0.5).sum()
    assert all(np.isfinite(g).all() for g in gradients)
    assert_array_equal(gradients[0][1], 0)
    value, gradient = jax.value_and_grad(total)(*arguments, None)
    assert np.isnan([value, *gradient[1]]).all()


def test_half_precision_rounds_neither_targets_nor_level():
    x = jnp.full(2, 9984, jnp.bfloat16)
    loss = sj.quantile_loss(x, np.array([9980, 10010], "f4"), quantile=0.999, bandwidth=0.01)
    assert loss.dtype == jnp.float32
    assert_allclose(loss, [0.001 * 4, 0.999 * 26], rtol=1e-6)
    assert sj.relu(x).dtype == jnp.bfloat16


def test_traced_level_and_bandwidth_compose_in_one_compilation(compilations):
    def loss(q, h):
        return sj.quantile_loss(0.0, 1.0, quantile=q, bandwidth=h, kernel="uniform")

    @jax.jit
    def slopes(levels, widths):
        def step(_, h):
            gradient = jax.vmap(jax.grad(jax.checkpoint(loss), 1), (0, None))
            return None, jax.lax.cond(h > 0, gradient, lambda q, h: 0 * q, levels, h)

        return jax.lax.scan(step, None, widths)[1]

    for widths in np.array([[2, 4], [3, 5]], "f4"):
        # With u = 1 < h, the loss is (q - 1/2) + (h + 1/h) / 4.
        found = np.asarray(slopes(np.array([0.3], "f4"), widths))
        assert_allclose(found[:, 0], (1 - widths**-2) / 4, rtol=1e-5)
    assert len(compilations) == 1


def test_hinge_reads_zero_as_minus_one_and_refuses_other_labels():
    assert sj.hinge_loss(0.3, 0, bandwidth=0.5) == sj.hinge_loss(0.3, -1, bandwidth=0.5)
    with pytest.raises(ValueError, match="labels must be"):
        sj.hinge_loss(0.3, 2, bandwidth=0.5)


def test_activations_pass_infinities_and_clip_takes_one_bound():
    assert_array_equal(sj.relu(np.array([-np.inf, np.inf])), [0, np.inf])
    x = jnp.linspace(-2, 2, 9)
    assert_allclose(
        jax.vmap(jax.grad(lambda x: sj.clip(x, 0.0, bandwidth=0.5)))(x),
        jax.vmap(jax.grad(sj.relu))(x),
    )
    with pytest.raises(ValueError, match="max - min"):
        sj.clip(x, 1.0, 0.0, bandwidth=0.5)


def test_levels_of_0_and_1_have_the_one_sided_loss():
    def loss(x, q):
        return sj.quantile_loss(x, 0.0, quantile=q, bandwidth=1, kernel="uniform")

    x, levels = jnp.array([2.0, -2, 0, 2, -2, 0]), jnp.array([0.0, 0, 0, 1, 1, 1])
    values, (slopes, by_level) = jax.vmap(jax.value_and_grad(loss, (0, 1)))(x, levels)
    assert_array_equal(values, [2, 0, 0.25, 0, 2, 0.25])
    assert_array_equal(slopes, [1, 0, 0.5, 0, -1, -0.5])
    assert_array_equal(by_level, -x)
    assert loss(-2.0, jnp.bfloat16(0.999)) == 2
    assert_allclose(loss(2.0, jnp.bfloat16(2**-10)), 2 - 2**-9, rtol=1e-7)
    assert sj.nn.pinball([[1.0, 1.0]], [4.0], quantile=[0, 1]) == 1.5
    widths = sj.suggest_bandwidth(jnp.c_[x, x], quantile=[0, 1])
    assert_array_equal(widths, [[0, 0]])


@pytest.mark.parametrize(
    "call",
    [
        lambda **bandwidth: sj.abs(1.0, **bandwidth),
        lambda **bandwidth: sj.clip(1.0, 0.8, 1.2, **bandwidth),
        lambda **bandwidth: 1000 * sj.maximum(0.001, 1e-6, **bandwidth),
        lambda **bandwidth: 1e6 * sj.minimum(0.001, 1e-6, **bandwidth),
    ],
)
def test_a_function_of_values_in_any_units_needs_a_bandwidth(call):
    with pytest.raises(TypeError, match="bandwidth"):
        call()
    assert_allclose(call(bandwidth=1e-5), 1, rtol=1e-6)


def test_hinge_checks_the_labels_that_a_mask_keeps():
    assert sj.hinge_loss([0.0, 0], [1, 7], bandwidth=0, where=[True, False]).sum() == 1
    with pytest.raises(ValueError, match="labels must be"):
        sj.hinge_loss([0.0, 0], [1, 7], bandwidth=0, where=[False, True])
