"""A prediction depends on the fit and on the new row, and on nothing else."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smoothjax.formula import quantreg, rlm


@pytest.mark.parametrize("empty", [("a", 0), ("a", 1), ("c", 0), ("c", 1)])
@pytest.mark.parametrize("levels", [2, 45], ids=["dense", "sparse"])
def test_an_empty_cell_has_no_prediction(empty, levels, rng):
    cells = pd.MultiIndex.from_product([list("abc"), range(levels)], names=["g", "h"])
    rows = cells.drop(empty).repeat(8).to_frame(index=False)
    rows["y"] = rng.normal(size=len(rows))
    result = pickle.loads(pickle.dumps(rlm("y ~ g * C(h)", rows, delta=1e6)))
    found = result.predict(cells.to_frame(), interval=True)
    assert_allclose(found.fit, rows.groupby(["g", "h"]).y.mean().reindex(cells), atol=1e-6)
    assert found.loc[empty].isna().all()


@pytest.mark.parametrize("terms", ["start + w + end + one + firm", "one + start + w + end + firm"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_row_that_breaks_a_collinearity_has_no_prediction(offset, terms, data):
    def with_total(rows):
        return rows.assign(start=offset + 1000 * rows.x, end=offset + 1000 * rows.x + rows.w, one=1)

    result = quantreg(f"y ~ {terms}", with_total(data))
    new = with_total(data[:5].assign(x=[0, 1, 1, 1e4, 1], firm=[0, 1, 1, 1, 1e6]))
    new.loc[1, "end"] += 10
    new.loc[2, "one"] = 2
    expected = quantreg("y ~ start + w + firm", with_total(data)).predict(new)
    assert_allclose(result.predict(new), expected.mask(new.index.isin([1, 2])), rtol=1e-6)
    assert_allclose(result.predict(with_total(data)), result.fittedvalues)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_data(duplicate, data):
    result = quantreg("y ~ bs(x, df=4) + g", data, [0.3, 0.6])
    twin = duplicate(result)
    assert_array_equal(twin.resid, result.resid)
    assert_array_equal(twin.predict(data), result.predict())
    assert np.shares_memory(twin.fit.params, result.fit.params) == (duplicate is copy.copy)
