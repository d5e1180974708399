import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import smoothjax as sj
from tests.oracles import DENSITIES, ENGEL, FOOD, INCOME
from tests.smoothing.test_closed_forms import CASES, derivatives

FUNCTIONS = {
    "absolute": jnp.abs,
    "quantile": lambda u: jnp.maximum(0.9 * u, -0.1 * u),
    "huber": lambda u: jnp.where(jnp.abs(u) < 0.5, u**2 / 2, 0.5 * jnp.abs(u) - 0.125),
    "relu": jax.nn.relu,
}


def points_for(bandwidth):
    near = np.add.outer([-0.5, 0, 0.5], bandwidth * np.linspace(-3, 3, 98))
    return np.r_[near.ravel(), 0, np.linspace(-45, 45, 301), -1e4, 1e6]


def profile(function, u):
    """Value, slope and curvature. Not jitted as a whole, so that tables share their programs."""
    slope = jax.grad(lambda u: function(u).sum())
    return np.array([function(u), slope(u), jax.grad(lambda u: slope(u).sum())(u)])


@pytest.mark.parametrize("kernel", DENSITIES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tables_match_the_closed_forms(name, kernel, x64):
    for h in (0.01, 0.3, 1.0):
        u = points_for(h)
        table = sj.smooth(
            FUNCTIONS[name], bandwidth=h, domain=(-0.7, 0.6), kernel=kernel, min_bandwidth=0.01
        )
        found = profile(table, u)
        expected = profile(lambda u, h=h: CASES[name].smooth(u, bandwidth=h, kernel=kernel), u)
        errors = abs(found - expected)
        smooth_there = (kernel != "uniform") | (abs(abs(u) - h) > 0.005 * h)
        assert errors[0].max() < 1e-6
        assert errors[1].max() < 1e-4
        assert errors[2][smooth_there].max() < 1e-3 * expected[2].max()
        assert found[2].min() >= 0


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
@pytest.mark.parametrize("name", ["quantile", "huber"])
def test_a_traced_float32_bandwidth_anneals_in_one_compilation(name, kernel, compilations):
    @jax.jit
    def errors(h, u):
        options = {"domain": (-4, 4), "kernel": kernel, "min_bandwidth": 0.02}
        table = lambda u, h: sj.smooth(FUNCTIONS[name], bandwidth=h, **options)(u)  # noqa: E731
        closed = lambda u, h: CASES[name].smooth(u, bandwidth=h, kernel=kernel)  # noqa: E731
        found, expected = (
            jnp.array([*derivatives(lambda u, f=f: f(u, h), u), jax.jacfwd(f, 1)(u, h)])
            for f in (table, closed)
        )
        return abs(found - expected).max(axis=1), expected[2].max()

    for h in np.float32([0.02, 0.2, 1.0]):
        (value, slope, curvature, by_bandwidth), peak = jax.device_get(
            errors(h, np.float32(points_for(h)[:294]))
        )
        assert value < 1e-5
        assert slope < 1e-4
        assert curvature < 2e-3 * peak
        assert by_bandwidth < 1e-3
    assert np.isnan(errors(np.float32(0.01), np.zeros(294, "f4"))[0]).all()
    assert len(compilations) == 1


def test_a_table_is_a_pytree_and_is_exact_for_a_quadratic(x64):
    tables = [
        sj.smooth(jnp.square, bandwidth=h, domain=(0, 0), min_bandwidth=0.1) for h in (0.1, 2)
    ]
    u = jnp.array([0.0, 0.5, 30, 1e8])
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *tables)
    assert_allclose(jax.jit(jax.vmap(lambda f: f(u)))(stacked), [u**2 + 0.01, u**2 + 4], atol=1e-9)


def test_holder_functions_and_steps_have_their_stated_accuracy(x64):
    u = np.array([-0.3, 0, 0.02, 0.5, 100])
    root = sj.smooth(lambda u: jnp.sqrt(jnp.abs(u)), bandwidth=0.2, domain=(-1, 1))
    expected = [
        integrate.quad(
            lambda t, x=x: t**0.5 * stats.norm.pdf([t, -t], x, 0.2).sum(), 0, 103, points=[1, 97]
        )[0]
        for x in u
    ]
    assert_allclose(root(u), expected, atol=1e-5)
    step = sj.smooth(lambda u: u > 0, bandwidth=0.2, domain=(-1, 1))
    assert_allclose(profile(step, u)[0], stats.norm.cdf(u, scale=0.2), atol=2e-4)
    assert_allclose(profile(step, u)[1], stats.norm.pdf(u, scale=0.2), atol=1e-3)


def test_gradients_reach_what_the_function_closes_over(x64):
    def table(level, shift):
        check = lambda u: jnp.maximum(level * (u - shift), (level - 1) * (u - shift))  # noqa: E731
        return sj.smooth(check, bandwidth=0.3, domain=(-1, 1))(jnp.array([0.1, 0.4, 9])).sum()

    def closed(level, shift):
        u = jnp.array([0.1, 0.4, 9])
        return sj.quantile_loss(shift + 0 * u, u, quantile=level, bandwidth=0.3).sum()

    expected = jax.grad(closed, (0, 1))(0.8, 0.2)
    assert_allclose(jax.jit(jax.grad(table, (0, 1)))(0.8, 0.2), expected, atol=5e-4)
    with pytest.raises(ValueError, match="only first derivatives"):
        jax.hessian(table, 1)(0.8, 0.2)


def test_the_location_of_a_step_has_no_silent_derivative():
    def at_zero(height, location):
        return sj.smooth(lambda u: height * (u > location), bandwidth=0.5, domain=(-1, 1))(0.0)

    assert_allclose(jax.grad(at_zero)(3.0, 0.0), 0.5, atol=1e-3)
    with pytest.raises(ValueError, match="location of a step"):
        jax.grad(at_zero, 1)(3.0, 0.0)
    assert np.isnan(jax.jit(jax.grad(at_zero, 1))(3.0, 0.0))


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (jnp.log, {}, "must be finite"),
        (lambda u: 1 / u, {}, r"fn\(0\) is inf"),
        (jnp.abs, {"bandwidth": 1e-6}, "limit is 8,388,608"),
        (jnp.abs, {"bandwidth": 0}, "positive"),
        (jnp.abs, {"domain": (1, -1)}, "finite interval"),
        (jnp.abs, {"min_bandwidth": 1.0}, "at least 1.0"),
    ],
)
def test_bad_requests_are_refused(fn, options, message):
    with pytest.raises(ValueError, match=message):
        sj.smooth(fn, **{"bandwidth": 0.1, "domain": (-4, 4), **options})


def test_a_traced_bandwidth_asks_for_its_minimum():
    with pytest.raises(ValueError, match="needs min_bandwidth"):
        jax.jit(lambda h: sj.smooth(jnp.abs, bandwidth=h, domain=(0, 0)))(0.1)


def test_regression_with_a_table_matches_conquer():
    table = sj.smooth(FUNCTIONS["quantile"], bandwidth=25, domain=(-1, 1))
    fit = sj.fit(INCOME, FOOD, sj.Loss(table))
    assert_allclose(fit.params, ENGEL["smoothed"][2]["coef"], rtol=1e-6)


def test_a_nonconvex_loss_ignores_a_fifth_of_the_rows_being_wrong(rng):
    x = rng.normal(size=200)
    y = 1 + 2 * x + 0.3 * rng.normal(size=200) + 50 * (np.arange(200) < 40)
    capped = sj.smooth(lambda u: jnp.minimum(jnp.abs(u), 2), bandwidth=0.1, domain=(-2, 2))
    clean = sj.fit(x[40:], y[40:], sj.Absolute(0.1))
    assert_allclose(sj.fit(x, y, sj.Loss(capped)).params, clean.params, rtol=1e-6)


def test_fn_may_close_over_a_batch_or_an_integer():
    def capped(cap):
        return sj.smooth(lambda u: jnp.minimum(abs(u), cap), bandwidth=0.1, domain=(-3, 3))(2.5)

    assert_allclose(jax.jit(jax.vmap(capped))(jnp.array([1, 2])), [1, 2], rtol=1e-5)


def test_a_step_is_found_beside_far_larger_values():
    def height(c):
        return sj.smooth(lambda u: u * u + (u > c), bandwidth=1.0, domain=(-100, 100))(0.5)

    with pytest.raises(ValueError, match="location of a step"):
        jax.grad(height)(0.5)


def test_a_range_that_rounding_would_swamp_is_refused():
    found = sj.smooth(jnp.exp, bandwidth=0.1, domain=(-10, 10))(0.0)
    assert_allclose(found, np.exp(0.005), rtol=1e-5)
    with pytest.raises(ValueError, match="swamp"):
        sj.smooth(jnp.exp, bandwidth=0.1, domain=(-40, 40))


@pytest.mark.parametrize(
    ("fn", "place"),
    [
        (lambda u: abs(u - 3), "3"),
        (lambda u: u * u + (u < -7.25), "-7.25"),
        (lambda u: 1e-9 * jnp.minimum(abs(u), 500), "-500"),
        (lambda u: jnp.sin(u) + jnp.sqrt(abs(u - 4)), "4"),
    ],
)
def test_a_kink_or_a_step_outside_the_domain_is_named(fn, place):
    with pytest.raises(ValueError, match=f"a step at {place}, outside"):
        sj.smooth(fn, bandwidth=0.1, domain=(-1, 1))


def test_a_traced_kink_that_leaves_the_domain_gives_nan():
    @jax.jit
    def at_the_kink(c):
        return sj.smooth(lambda u: abs(u - c), bandwidth=0.1, domain=(-1, 1))(c)

    assert_allclose(at_the_kink(1.0), 0.1 * np.sqrt(2 / np.pi), rtol=1e-4)
    assert np.isnan(at_the_kink(3.0))


@pytest.mark.parametrize(
    "fn",
    [lambda u: jnp.tan(u / 4), lambda u: jnp.log(1 + jnp.exp(u)), lambda u: jnp.clip(u, -1, 1)],
)
def test_a_far_pole_or_overflow_is_no_kink_nor_is_one_at_the_domains_end(fn):
    expected = integrate.quad(lambda v: fn(0.1 * v) * stats.norm.pdf(v), -8, 8, epsabs=1e-6)[0]
    with jax.debug_nans(True):
        assert_allclose(sj.smooth(fn, bandwidth=0.1, domain=(-1, 1))(0.0), expected, atol=2e-6)


def test_a_kink_at_a_timestamp_is_smoothed():
    late = sj.smooth(lambda t: jnp.maximum(t - 1.7e9, 0), bandwidth=10, domain=(1.7e9, 1.7e9))
    assert_allclose(late(np.array([0, 200]) + 1_700_000_000), [10 * stats.norm.pdf(0), 200], 1e-5)


def test_constants_need_no_cpu_back_end(monkeypatch):
    def without_cpu(*args, **options):
        raise RuntimeError("Unknown backend cpu")

    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, without_cpu)
    kernel = sj.Kernel(lambda v: 1 - abs(v), support=1)
    assert_allclose(sj.error_bound(3.0, kernel=kernel), 1)
    assert_allclose(sj.smooth(jnp.abs, bandwidth=3, domain=(0, 0), kernel=kernel)(0.0), 1, 1e-5)
    chunks = sj.Chunks(lambda: [(INCOME, FOOD)])
    assert_allclose(sj.fit(chunks, FOOD, sj.Squared()).params, np.polyfit(INCOME, FOOD, 1)[::-1])
