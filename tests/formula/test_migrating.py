"""What the page for users of other packages calls the same. More is in the tests of inference."""

import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from smoothjax.formula import quantreg
from tests.oracles import FOOD, INCOME

ENGEL = pd.DataFrame({"y": FOOD, "x": INCOME.ravel()})


def test_the_test_between_levels_is_the_anova_of_quantreg():
    result = quantreg("y ~ x", ENGEL, [0.25, 0.5, 0.75], bandwidth=0, vcov="nid")
    test = result.wald_test(between="all")
    assert_allclose(test.statistic / test.df, 15.5567008, rtol=1e-6)


def test_the_attributes_are_those_of_statsmodels():
    ours, theirs = quantreg("y ~ x", ENGEL, 0.9, bandwidth=0), smf.quantreg("y ~ x", ENGEL).fit(0.9)
    for name in ("params", "nobs", "df_resid"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5)
    assert_allclose(ours.resid, theirs.resid, atol=1e-3)
