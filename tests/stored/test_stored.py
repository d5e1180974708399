"""What users pickled with any release still opens, and gives the answers that it gave then."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import smoothjax as sj
from tests.stored.samples import LABELS, SAMPLES, X, Y, answers

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(name, version="version_1"):
    return pickle.loads((HERE / version / f"{name}.pickle").read_bytes())


LATER = [(path.stem, path.parent.name) for path in sorted(HERE.glob("version_[2-9]/*.pickle"))]


@pytest.mark.parametrize(("name", "version"), [(name, "version_1") for name in SAMPLES] + LATER)
def test_a_stored_result_gives_its_stored_answers(name, version):
    result, expected = load(name, version)
    for found, wanted in zip(answers(result), expected, strict=True):
        if wanted.dtype.kind == "f":
            assert_allclose(found, wanted, rtol=1e4 * np.finfo(wanted.dtype).eps)
        else:
            assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", ["quantile", "levels", "exact", "huber", "hinge", "ridge"])
def test_a_stored_fit_is_refitted_by_its_loss_and_has_standard_errors(name):
    fit, y = load(name)[0], LABELS if name == "hinge" else Y
    again = sj.fit(X, y, fit.loss, penalty=fit.penalty)
    errors = np.sqrt(np.diagonal(sj.covariance(fit, X, y), axis1=-1, axis2=-2))
    assert (abs(again.params - fit.params) < 0.01 * errors).all()


@pytest.mark.parametrize("name", ["QuantileRegressor", "HuberRegressor"])
def test_a_stored_estimator_is_cloned_and_refitted(name):
    model = load(name)[0]
    assert_allclose(clone(model).fit(X, Y).predict(X), model.predict(X), atol=0.1)
