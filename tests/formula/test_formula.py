import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import smoothjax as sj
from smoothjax.formula import quantreg, rlm
from tests.oracles import ENGEL, FOOD, INCOME

LEVELS = [0.25, 0.5, 0.75]


def test_exact_results_match_r():
    levels = [case["quantile"] for case in ENGEL["exact"]]
    engel = {"food": FOOD, "income": INCOME}
    result = quantreg("food ~ income", engel, levels, bandwidth=0, vcov="nid")
    assert_allclose(result.params.T, [case["coef"] for case in ENGEL["exact"]])
    assert_allclose(result.bse.T, [case["se_nid"] for case in ENGEL["exact"]])
    expected = smf.quantreg("food ~ income", pd.DataFrame(engel)).fit(0.5)
    assert_allclose(result.prsquared[0.5], expected.prsquared, rtol=1e-6)
    assert "Level 0.5; bandwidth 0 (exact)" in str(result.summary())


def test_a_huber_fit_with_a_vast_threshold_is_statsmodels_clustered_wls(data):
    result = rlm("y ~ x + g", data, delta=1e6, weights="w", cluster="firm", vcov="hc0")
    model = smf.wls("y ~ x + g", data, weights=data.w)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": data.firm}, use_t=True)
    for name in ("params", "bse", "tvalues", "pvalues", "resid"):
        assert_allclose(
            getattr(result, name).sort_index(), getattr(expected, name).sort_index(), 1e-6
        )
    assert_allclose(result.conf_int().sort_index(), expected.conf_int().sort_index())
    assert_allclose(
        result.wald_test("x = 1, g[T.b] = 0").pvalue, expected.f_test("x = 1, g[T.b] = 0").pvalue
    )
    bands = expected.get_prediction(data[:3]).summary_frame().iloc[:, :2]
    assert_allclose(result.predict(data[:3], interval=True)[["fit", "std_error"]], bands)


def test_missing_values_share_one_mask_in_pandas_and_polars(data):
    formula, options = "y ~ center(x) + g", {"weights": "w", "cluster": "firm"}
    expected = quantreg(formula, data[6:], **options)
    spoilt = data.astype({"firm": float, "x": object})
    for row, column in enumerate(["y", "x", "g", "w", "firm"]):
        spoilt.loc[row, column] = None
    spoilt.loc[5, "w"], spoilt["unused"] = 0, np.nan
    polars = pl.DataFrame(
        {name: [None if pd.isna(v) else v for v in spoilt[name]] for name in spoilt}
    )
    for frame in (spoilt.sample(frac=1, random_state=0), polars):
        result = quantreg(formula, frame, **options)
        assert result.nobs == 494
        assert result.notes == [
            "Dropped 5 rows with missing values.",
            "Dropped 1 rows of weight 0.",
        ]
        assert_allclose(result.tidy().iloc[:, 2:], expected.tidy().iloc[:, 2:], rtol=1e-7)


def test_a_series_of_weights_is_aligned_by_its_index(data):
    expected = quantreg("y ~ x + g", data, weights="w").params
    assert_allclose(quantreg("y ~ x + g", data, weights=data.w[::-1]).params, expected)


def test_collinear_columns_are_dropped_and_named(data):
    result = quantreg("y ~ x + one + twice + g", data.assign(one=1.0, twice=2 * data.x))
    assert result.notes == ["Dropped as collinear: one, twice."]
    assert_allclose(result.params, quantreg("y ~ x + g", data).params)


def test_a_pickled_result_predicts_and_tests_without_its_data(data):
    result = quantreg("y ~ bs(x, df=3) + C(g)", data, LEVELS)
    stored = pickle.dumps(result)
    assert data.y[0].tobytes() not in stored
    again = pickle.loads(stored)
    reordered = data.astype({"g": pd.CategoricalDtype(["c", "z", "b", "a"])})
    assert_allclose(again.predict(reordered[7:8]), result.predict()[7:8])
    assert again.predict(data[:2].assign(x=[1, np.nan])).isna().sum(axis=1).tolist() == [0, 3]
    assert again.wald_test(between="all").pvalue == result.wald_test(between="all").pvalue
    assert str(again.summary()) == str(result.summary())
    with pytest.raises(ValueError, match="'north'"):
        again.predict(data[:1].assign(g="north"))


def test_tests_across_levels_find_the_slope_that_changes(data):
    result = quantreg("y ~ x + g", data, LEVELS)
    gap = result.wald_test("x", between=(0.25, 0.75))
    assert abs(gap.estimate[0] - 2 * stats.norm.ppf(0.75)) < 2.5 * gap.std_error[0]
    assert gap.pvalue < 1e-6
    assert result.wald_test("g[T.b], g[T.c]", between="all").pvalue > 0.05
    assert result.wald_test(between="all").df == 6
    drawn = quantreg("y ~ x + g", data, LEVELS, vcov="score")
    assert_allclose(drawn.wald_test("x", between=(0.25, 0.75)).std_error, gap.std_error, rtol=0.1)
    assert (drawn.conf_int(uniform=True)[1] > drawn.conf_int(kind="normal")[1]).all()


def test_names_stay_text_and_tables_keep_their_columns(data):
    name = "<b>été 5%_$x^$"
    results = [
        quantreg(f"y ~ `{name}` + g", data.rename(columns={"x": name}), LEVELS),
        rlm("y ~ x + g", data),
    ]
    summary = results[0].summary()
    assert name in summary.as_text()
    assert "<b>" not in summary.as_html()
    assert r"\textless{}b\textgreater{}été 5\%\_\$x" in summary.as_latex()
    assert list(results[0].tidy()) == list(results[1].tidy())
    figure = results[0].plot()
    figure.canvas.draw()
    assert figure.axes[1].get_title() == name
    plt.close(figure)


def test_thin_tails_and_ties_are_admitted(data):
    with pytest.warns(sj.InferenceWarning, match="too few rows"):
        result = quantreg("y ~ x", data[:30], [0.01, 0.5, 0.2])
    assert result.bse.isna().all().tolist() == [True, False, False]
    assert result.degrees_of_freedom.loc["x", 0.2] < result.degrees_of_freedom.loc["x", 0.5] < 28
    tied = quantreg("y ~ x + g", data.assign(y=data.y.clip(0) * (data.w > 2)), 0.2)
    assert not tied.bse.any()
    assert "tied" in tied.notes[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ z", {}, "`z`"),
        ("x + g", {}, "one numeric response"),
        ("g ~ x", {}, "one numeric response"),
        ("y ~ x", {"weights": "v"}, "not a column"),
        ("y ~ x", {"vcov": "hc9"}, "one of 'robust'"),
    ],
)
def test_bad_requests_name_the_cause(formula, options, message, data):
    with pytest.raises(ValueError, match=message):
        quantreg(formula, data, **options)


def test_without_the_extra_the_error_names_it():
    program = "import sys; sys.modules['formulaic'] = None; import smoothjax.formula"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert "smoothjax[stats]" in done.stderr


def test_column_types_do_not_change_the_fit(data):
    data = data.assign(age=data.firm + 60)
    formula, narrow = "y ~ x + g + I(age**2)", data.astype({"age": "int8"})
    for held in (narrow, narrow.convert_dtypes()):
        assert_allclose(quantreg(formula, held).params, quantreg(formula, data).params)


def test_a_category_stays_one_when_it_arrives_as_numbers(data):
    data = data.assign(firm=data.firm % 4)
    result = quantreg("y ~ x + firm", data.astype({"firm": "category"}))
    assert_allclose(result.predict(data[:9]), result.fittedvalues[:9])
    assert_allclose(result.predict(data.iloc[0]), result.fittedvalues[0])
    with pytest.raises(ValueError, match="99"):
        result.predict({"x": 1.0, "firm": 99})


def test_only_the_columns_that_terms_use_are_read(data):
    data = data.assign(unused=np.nan).rename(columns={"x": "Petal.Length"})
    result = quantreg("y ~ . - unused - w - firm + w.clip(1, 2)", data)
    assert result.nobs == 500
    assert_allclose(result.predict(data[["Petal.Length", "g", "w"]]), result.fittedvalues)


def test_the_power_of_r_is_refused(data):
    with pytest.raises(ValueError, match=r"Write \*\*"):
        quantreg("y ~ I(firm^2)", data)


def test_hypotheses_name_interactions_and_keep_their_values(data):
    result = quantreg("y ~ x * w", data, [0.25, 0.75])
    gap = result.params.loc["x:w", 0.75] - result.params.loc["x:w", 0.25]
    assert_allclose(result.wald_test("x:w = 5", between="all").estimate, gap - 5)
    with pytest.raises(ValueError, match="contradict"):
        result.wald_test("x = 0, x = 2")


def test_a_category_of_one_row_has_no_standard_error(data):
    data.loc[0, "g"] = "z"
    result = quantreg("y ~ x + g", data)
    assert list(result.tidy().dropna().term) == ["Intercept", "x", "g[T.b]", "g[T.c]"]
    assert "One or two rows decide g[T.z]" in result.notes[0]
    assert result.predict(data[1:5], interval=True).notna().all(axis=None)
