"""A mask is honoured or refused, and never misread."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import smoothjax as sj

X, Y = np.float32([0, 0, 0]), np.float32([1, 2, 50])
WITH_WHERE = {
    "quantile_loss": lambda y, **o: sj.quantile_loss(X, y, quantile=0.3, bandwidth=1, **o).sum(),
    "suggest_bandwidth": sj.suggest_bandwidth,
    "pinball": lambda y, **o: sj.nn.pinball(X, y, quantile=0.3, **o),
    "interval_width": lambda y, **o: sj.nn.interval_width(X, y, **o),
    "conformalize": lambda y, **o: sj.nn.conformalize(X, X, y, coverage=0.5, **o),
}
OTHERS = {
    "relu": sj.relu,
    "maximum": lambda y: sj.maximum(0, y, bandwidth=1),
    "a list of rows": lambda y: sj.nn.crossing_rate([y, y]),
    "monotone_quantiles": sj.nn.monotone_quantiles,
    "graph_tv_penalty": lambda y: sj.nn.graph_tv_penalty(y, [0, 0, 0]),
    "fgsm": lambda y: sj.nn.fgsm(lambda x, y: x * y, X, y, epsilon=1),
    "minimize": lambda y: sj.minimize(lambda c, y: c * y.sum(), 0.0, optax.sgd(1), args=(y,)),
    "sandwich": lambda y: sj.sandwich(lambda c, y: (y - c) ** 2, 0.0, y),
}


@pytest.mark.parametrize("name", WITH_WHERE | OTHERS)
def test_masked_entries_are_refused(name):
    with pytest.raises(ValueError, match="has masked entries"):
        (WITH_WHERE | OTHERS)[name](np.ma.masked_greater(Y, 9))


def test_a_masked_array_with_nothing_masked_is_its_values():
    assert_array_equal(sj.relu(np.ma.masked_invalid(Y), bandwidth=0), Y)


@pytest.mark.parametrize("name", WITH_WHERE)
def test_a_mask_of_numbers_holds_only_0_and_1(name):
    function = WITH_WHERE[name]
    with pytest.raises(ValueError, match="use weights"):
        function(Y, where=[0.25, 1, 1])
    traced = jax.jit(lambda where: function(Y, where=where))
    assert np.isnan(traced(np.float32([0.25, 1, 1])))
    assert traced(np.float32([1, 1, 0])) == pytest.approx(function(Y, where=Y < 9))
