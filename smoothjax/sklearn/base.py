"""What every estimator shares: scikit-learn's checks and conventions around a fit."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from smoothjax.data.inputs import Inputs
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.rank import minimum_norm_fit
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options
from smoothjax.status import ConvergenceWarning


class LinearModel(BaseEstimator):
    fit_intercept: bool
    tol: float | None
    max_iter: int | None

    def _inputs(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Inputs:
        # The fit finds NaN itself, in a pass that it makes anyway.
        checked, y = validate_data(
            self,
            X,
            y,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            **checks,
        )
        if isinstance(sample_weight, numbers.Number):
            sample_weight = np.full(len(y), sample_weight)
        return Inputs.of(
            X if isinstance(X, np.memmap) else checked, self._targets(y), sample_weight, "frequency"
        )

    def _targets(self, y: Any) -> Any:
        return y

    def _solve(self, inputs: Inputs, loss: BaseLoss, penalty: Penalty | None) -> Fit:
        options = Options(None, self.tol, self.max_iter)
        with as_sklearn_warnings():
            if penalty is None:
                return minimum_norm_fit(inputs, loss, self.fit_intercept, options=options)
            return fit_inputs(inputs, loss, self.fit_intercept, penalty, options=options)

    def _keep(self, fit: Fit) -> None:
        self.coef_, self.intercept_ = fit.coef, fit.intercept
        self.n_iter_ = int(np.max(fit.steps))

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@contextlib.contextmanager
def as_sklearn_warnings() -> Iterator[None]:
    """So that filters on scikit-learn's `ConvergenceWarning` apply."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        ours = warning.category is ConvergenceWarning
        warnings.warn(
            str(warning.message),
            exceptions.ConvergenceWarning if ours else warning.category,
            stacklevel=4,
        )
