"""What every estimator shares: scikit-learn's checks and conventions around a fit."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from smoothjax._arrays import require_unmasked
from smoothjax.data.containers import require_same_order
from smoothjax.data.inputs import Inputs
from smoothjax.losses.base import BaseLoss
from smoothjax.penalties.objects import Penalty
from smoothjax.regression.fit import fit_inputs
from smoothjax.regression.rank import minimum_norm_fit
from smoothjax.regression.result import Fit
from smoothjax.regression.solve import Options
from smoothjax.status import ConvergenceWarning, convergence_category


class LinearModel(BaseEstimator):
    fit_intercept: bool
    tol: float | None
    max_iter: int | None

    def _inputs(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Inputs:
        return self._inputs_of(*self._validated(X, y, sample_weight, **checks))

    def _validated(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Any, Any, Any]:
        require_plain_rows(X=X, y=y, sample_weight=sample_weight)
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
        return X if isinstance(X, np.memmap) else checked, y, sample_weight

    def _inputs_of(self, X: Any, y: Any, sample_weight: Any) -> Inputs:
        return Inputs.of(X, self._targets(y), sample_weight, "frequency")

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
        require_plain_rows(X=X)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def require_plain_rows(**arrays: Any) -> None:
    """Refuse what scikit-learn's conversion would drop in silence: a mask, or an order of rows."""
    require_unmasked([array for array in arrays.values() if isinstance(array, np.ndarray)])
    require_same_order(**arrays)


class EstimatorConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on either library's warning applies to it."""


@contextlib.contextmanager
def as_sklearn_warnings() -> Iterator[None]:
    token = convergence_category.set(EstimatorConvergenceWarning)
    try:
        yield
    finally:
        convergence_category.reset(token)
