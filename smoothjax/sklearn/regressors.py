"""Quantile and Huber regression as estimators."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from smoothjax._arrays import require_choice, require_nonnegative
from smoothjax.losses.objects import Huber, Quantile
from smoothjax.penalties.objects import L1, Penalty
from smoothjax.regression.result import Fit
from smoothjax.regression.tuning import cross_validate
from smoothjax.sklearn.base import LinearModel, as_sklearn_warnings, require_plain_rows
from smoothjax.smoothing.kernels import KernelLike


class _Regressor(RegressorMixin, LinearModel):
    def _keep(self, fit: Fit) -> None:
        super()._keep(fit)
        self.fit_ = fit

    def predict(self, X: Any) -> Any:
        """Shape (n,); or (n, k) for k levels, which do not cross."""
        X = self._checked(X)
        return self.fit_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. For several levels, its counterpart D^2 for the pinball loss, averaged over them."""
        require_plain_rows(X=X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X)
        if predictions.size == len(predictions):
            return r2_score(y, predictions, sample_weight=sample_weight)
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=float(level))
            for column, level in zip(
                predictions.T, self.fit_.loss.numbers()["quantile"], strict=True
            )
        ]
        return float(np.mean(scores))


class QuantileRegressor(_Regressor):
    """Linear quantile regression. With `bandwidth=0` it solves scikit-learn's own problem.

    `sample_weight` counts repeated rows. Collinear columns get the fit of least norm.

    Parameters
    ----------
    quantile
        A level, or a list of levels.
    alpha
        The strength of an L1 penalty. The default is 0, where scikit-learn's is 1.
    penalty
        Any smoothjax penalty, added to that one.
    bandwidth, kernel
        As in `smoothjax.Quantile`.
    fit_intercept, tol, max_iter
        As `intercept`, `tol` and `max_steps` in `smoothjax.fit`.

    Attributes
    ----------
    coef_, intercept_, bandwidth_, n_iter_
        From `fit_`, the `smoothjax.Fit`.

    Examples
    --------
    >>> model = QuantileRegressor(quantile=0.5).fit([[0], [1], [2], [3], [4]], [0, 2, 4, 60, 8])
    >>> print(model.predict([[10]]).round(2))
    [20.]
    """

    def __init__(
        self,
        *,
        quantile: Any = 0.5,
        alpha: float = 0.0,
        penalty: Penalty | None = None,
        bandwidth: float | None = None,
        kernel: KernelLike = "gaussian",
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.quantile, self.alpha, self.penalty = quantile, alpha, penalty
        self.bandwidth, self.kernel = bandwidth, kernel
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_nonnegative("alpha", self.alpha)
        penalty = self.penalty
        if self.alpha:
            penalty = L1(float(self.alpha)) if penalty is None else L1(float(self.alpha)) + penalty
        loss = Quantile(self.quantile, self.bandwidth, self.kernel)
        self._keep(self._solve(self._inputs(X, y, sample_weight, y_numeric=True), loss, penalty))
        self.bandwidth_ = self.fit_.bandwidth
        return self


class QuantileRegressorCV(_Regressor):
    """`QuantileRegressor` with the penalty's strength chosen by cross-validation.

    Parameters
    ----------
    alphas
        The strengths to try, or the size of an automatic grid.
    penalty
        What they multiply; `L1(1.0)` by default.
    cv
        A number of folds, a splitter or an iterable of splits, as in `LassoCV`. A splitter gets
        `groups` from `fit`, and under metadata routing whatever it requests.
    rule
        "min" for the least held-out pinball loss, or "1se" for the one-standard-error rule.

    Attributes
    ----------
    alpha_, alphas_
        The chosen strength, and those tried.
    cross_validation_
        The `smoothjax.CrossValidation`, with its losses and plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 6))
    >>> print(QuantileRegressorCV().fit(X[:, :5], 9 * X[:, 2] + X[:, 5]).coef_[2].round())
    9.0
    """

    __metadata_request__fit: ClassVar = {"groups": False}  # only the splitter may want them

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alphas: Any = 50,
        penalty: Penalty | None = None,
        cv: Any = None,
        rule: str = "min",
        bandwidth: float | None = None,
        kernel: KernelLike = "gaussian",
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.quantile, self.alphas, self.penalty, self.cv, self.rule = (
            quantile,
            alphas,
            penalty,
            cv,
            rule,
        )
        self.bandwidth, self.kernel = bandwidth, kernel
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        require_choice("rule", self.rule, ("min", "1se"))
        require_plain_rows(X=X, y=y, groups=groups)
        X, y, sample_weight = self._validated(X, y, sample_weight, y_numeric=True)
        inputs = self._inputs_of(X, y, sample_weight)
        metadata = self._for_splitter(sample_weight, groups, params)
        with as_sklearn_warnings():
            result = cross_validate(
                inputs.X,
                inputs.y,
                Quantile(self.quantile, self.bandwidth, self.kernel),
                L1(1.0) if self.penalty is None else self.penalty,
                list(check_cv(self.cv).split(X, y, **metadata)),
                strengths=self.alphas,
                weights=inputs.weights,
                weight_type="frequency",
                intercept=self.fit_intercept,
                tol=self.tol,
                max_steps=self.max_iter,
            )
        chosen = result.best if self.rule == "min" else result.best_1se
        self._keep(result.path[chosen])
        self.cross_validation_, self.bandwidth_ = result, self.fit_.bandwidth
        self.alphas_, self.alpha_ = result.strengths, float(result.strengths[chosen])
        return self

    def _for_splitter(self, sample_weight: Any, groups: Any, params: dict[str, Any]) -> Any:
        given = params if groups is None else {"groups": groups, **params}
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", sample_weight=sample_weight, **given).splitter.split
        if params:
            raise ValueError(
                f"fit passes {sorted(params)} to the splitter only under "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return given

    def get_metadata_routing(self) -> Any:
        """Metadata of `fit` goes to the splitter's `split`."""
        # `check_cv` would use up a generator of splits.
        splitter = self.cv if hasattr(self.cv, "split") else check_cv()
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=splitter, method_mapping=mapping)


class HuberRegressor(_Regressor):
    """Linear regression that resists outliers in y.

    Parameters
    ----------
    epsilon
        The threshold, in robust standard deviations of the residuals.
    penalty
        Any smoothjax penalty; none by default.

    Attributes
    ----------
    scale_
        That standard deviation.
    outliers_
        Which rows lie beyond the threshold.

    Examples
    --------
    >>> model = HuberRegressor().fit(np.arange(6)[:, None], [0, 2, 4, 60, 8, 10])
    >>> print(model.coef_.round(2))
    [2.]
    """

    def __init__(
        self,
        *,
        epsilon: float = 1.35,
        penalty: Penalty | None = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.epsilon, self.penalty = epsilon, penalty
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs = self._inputs(X, y, sample_weight, y_numeric=True)
        self._keep(self._solve(inputs, Huber(cutoff=self.epsilon), self.penalty))
        self.scale_ = float(self.fit_.loss.width) / self.epsilon
        self.outliers_ = np.abs(inputs.y - self.fit_.predict(inputs.X)) > self.fit_.loss.width
        return self
