"""A linear support vector machine."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from smoothjax._arrays import require_choice, require_positive
from smoothjax.losses.objects import Hinge
from smoothjax.penalties.objects import L1, L2, Penalty
from smoothjax.sklearn.base import LinearModel, require_plain_rows
from smoothjax.smoothing.kernels import KernelLike

_PENALTIES = {"l1": L1(1.0), "l2": L2(1.0)}


class LinearSVC(ClassifierMixin, LinearModel):
    """Minimises C times the summed hinge loss, plus the penalty. Classes go one against the rest.

    Unlike scikit-learn's, its loss is the hinge and not its square, and the intercept is free.

    Parameters
    ----------
    penalty
        "l2", "l1", or any smoothjax penalty, such as `L1(1.0) + L2(1.0)`.
    C, class_weight
        As in scikit-learn.
    bandwidth, kernel
        As in `smoothjax.Hinge`. A bandwidth of 0 gives the exact machine.

    Examples
    --------
    >>> print(LinearSVC().fit([[0], [1], [4], [5]], ["a", "a", "b", "b"]).predict([[-1], [9]]))
    ['a' 'b']
    """

    def __init__(
        self,
        penalty: str | Penalty = "l2",
        *,
        C: float = 1.0,
        class_weight: Any = None,
        bandwidth: float | None = None,
        kernel: KernelLike = "gaussian",
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.penalty, self.C, self.class_weight = penalty, C, class_weight
        self.bandwidth, self.kernel = bandwidth, kernel
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def _targets(self, y: Any) -> Any:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; a classifier needs at least two.")
        return codes

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_positive("C", self.C)
        if not isinstance(self.penalty, Penalty):
            require_choice("penalty", self.penalty, _PENALTIES)
        inputs = self._inputs(X, y, sample_weight)
        weights = np.ones(len(inputs.y)) if inputs.weights is None else inputs.weights
        labels = self.classes_[inputs.y]
        weights = (
            weights
            * compute_class_weight(
                self.class_weight, classes=self.classes_, y=labels, sample_weight=weights
            )[inputs.y]
        )
        penalty = _PENALTIES[self.penalty] if isinstance(self.penalty, str) else self.penalty
        penalty *= 1 / float(self.C * (abs(weights.sum()) or 1))
        loss, count = Hinge(self.bandwidth, self.kernel), len(self.classes_)
        fits = [
            self._solve(inputs._replace(y=inputs.y == code, weights=weights), loss, penalty)
            for code in ([1] if count == 2 else range(count))
        ]
        self._keep(jax.tree.map(lambda *leaves: np.stack(leaves), *fits))
        return self

    def decision_function(self, X: Any) -> Any:
        """Shape (n,) for two classes, and (n, classes) for more."""
        scores = self._checked(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classed rightly."""
        require_plain_rows(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)
