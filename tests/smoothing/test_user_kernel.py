import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from tests.oracles import FOOD, INCOME
from tests.smoothing.test_closed_forms import CASES, POINTS, derivatives

TWINS = {
    "gaussian": (lambda v: jnp.exp(-(v**2) / 2), None),
    "logistic": (lambda v: jnp.exp(v) / (1 + jnp.exp(v)) ** 2, None),
    "uniform": (lambda v: jnp.abs(v) <= 1, None),
    "triangular": (lambda v: jnp.maximum(1 - jnp.abs(v), 0), None),
    "bump": (lambda v: jnp.exp(-1 / (1 - v**2)), 1),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_density_gives_what_its_built_in_twin_does(name, x64):
    kernel = sj.Kernel(TWINS[name][0], support=TWINS[name][1])
    for case in (CASES["quantile"], CASES["huber"]):
        found, expected = (
            derivatives(lambda u, k=k, f=case.smooth: f(u, bandwidth=0.7, kernel=k), POINTS)
            for k in (kernel, name)
        )
        assert_allclose(found, expected, atol=1e-9)
    assert_allclose(sj.error_bound(1, kernel=kernel), sj.error_bound(1, kernel=name))


def test_a_density_serves_fits_and_tables():
    kernel = sj.Kernel(lambda v: jnp.exp(-((v / 100) ** 2) / 2))
    found, expected = (
        sj.fit(INCOME, FOOD, sj.Quantile(0.3, kernel=k)) for k in (kernel, "gaussian")
    )
    assert_allclose(found.params, expected.params, rtol=1e-7)
    table = sj.smooth(jnp.abs, bandwidth=0.01, domain=(0, 0), kernel=kernel)
    assert_allclose(table(0.0), np.sqrt(2 / np.pi), rtol=1e-5)


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (lambda v: 1 - v**2, "not be negative"),
        (lambda v: jnp.exp(-((v - 0.1) ** 2)), "symmetric"),
        (lambda v: 1 / (1 + v**2), "finite variance"),
        (lambda v: 0 * v, "positive somewhere"),
    ],
)
def test_what_is_no_kernel_is_refused(density, message):
    with pytest.raises(ValueError, match=message):
        sj.Kernel(density)
