import numpy as np
import pytest
from numpy.testing import assert_allclose

import smoothjax as sj
from smoothjax.data.inputs import Inputs
from smoothjax.regression.rank import independent_fit
from tests.oracles import with_ones


@pytest.mark.parametrize("seed", range(20))
def test_only_the_redundant_columns_are_dropped(seed):
    rng = np.random.default_rng(seed)
    start, length, z, y = rng.normal(size=(4, 500))
    start = 1.7e9 + 10.0 ** rng.integers(4) * start
    constant = np.full(500, rng.choice([1, 0.1, 2024]))
    X = np.column_stack([constant, start, length, start + length, 3 * constant, z, z - length])
    fit, kept, null = independent_fit(Inputs.of(X, y), sj.Squared(), True)
    assert np.flatnonzero(kept).tolist() == [1, 2, 5]
    assert null.shape == (8, 4)
    assert_allclose(fit.coef, np.linalg.lstsq(with_ones((X - X[0])[:, kept]), y)[0][1:], rtol=1e-6)


def test_the_error_blames_no_column_that_follows_a_constant(rng):
    x, y = rng.normal(size=(2, 500))
    with pytest.raises(ValueError, match=r"intercept: 0\.$"):
        sj.fit(np.column_stack([np.ones(500), x]), y, sj.Squared())
