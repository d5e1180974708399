"""What `quantreg` and `rlm` return."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from smoothjax._arrays import require_choice, require_level
from smoothjax.data.inputs import Inputs
from smoothjax.formula.encoding import Encoding
from smoothjax.formula.frames import Sample, new_rows
from smoothjax.formula.hypotheses import restrictions
from smoothjax.formula.plots import plot_process
from smoothjax.formula.tables import Summary, summarise
from smoothjax.inference.carriers import Freedom
from smoothjax.inference.covariance import Errors, errors_of, without
from smoothjax.inference.goodness import fitted_variance, pseudo_r_squared
from smoothjax.inference.intervals import intervals
from smoothjax.inference.wald import WaldTest, wald
from smoothjax.regression.rank import RowSpace
from smoothjax.regression.result import Fit


class Model(NamedTuple):
    rows: Sample
    inputs: Inputs
    kept: Any
    """Which columns of `rows.X` are in `inputs.X`."""
    row_space: RowSpace | None
    """Which new rows can be predicted, if some columns were dropped."""
    vcov: str
    lags: int | None


class Results:
    """A fitted formula, with statsmodels' names.

    For one level, `params`, `bse`, `tvalues` and `pvalues` are Series by term. For a list of levels
    they are data frames with a column for each. A pickled result keeps everything but the data, and
    so loses `fittedvalues` and `resid`.

    Attributes
    ----------
    fit
        The underlying `smoothjax.Fit`.
    nobs
        The number of rows used, or the sum of frequency weights.
    clusters
        Their number, or None.
    draws
        Bootstrap draws of shape (draws, levels, terms), or None.
    notes
        What was dropped, and any reason to doubt the standard errors.
    """

    def __init__(
        self, fit: Fit, model: Model, errors: Errors, draws: Any, notes: list[str]
    ) -> None:
        rows, inputs = model.rows, model.inputs
        self.fit, self.draws, self.notes, self.vcov = fit, draws, notes, model.vcov
        self.response, self.weight_type = rows.response, None
        if rows.weights is not None:
            self.weight_type = "frequency" if inputs.counted else "sampling"
        self.terms = pd.Index(
            ["Intercept"] * fit.has_intercept + list(inputs.columns or ()), name="term"
        )
        self.levels = np.atleast_1d(getattr(fit.loss, "quantile", np.nan))
        self.nobs = (
            int(rows.weights.sum().round())
            if inputs.counted and rows.weights is not None
            else len(rows.y)
        )
        self.df_resid = self.nobs - len(self.terms)
        self.clusters = None if rows.clusters is None else int(rows.clusters.max()) + 1
        self._model: Model | None = model._replace(rows=rows._replace(X=None))
        self._encoding, self._row_space = rows.encoding, model.row_space
        self._kept, self._lonely, self._freedom = model.kept, errors.lonely, errors.freedom
        self._estimates = np.atleast_2d(fit.params)
        self._covariance = errors.covariance.reshape(len(self.levels), len(self.terms), -1)
        if draws is not None:
            centred = (draws - draws.mean(axis=0)).swapaxes(0, 1)
            self._covariance = centred.mT @ centred / (len(draws) - 1)

    @property
    def params(self) -> Any:
        return self._by_level(self._estimates.T, self.terms)

    @property
    def bse(self) -> Any:
        return self._by_level(self._errors.T, self.terms)

    @property
    def tvalues(self) -> Any:
        return self._by_level(self._statistics.T, self.terms)

    @property
    def pvalues(self) -> Any:
        return self._by_level(self._pvalues.T, self.terms)

    @property
    def degrees_of_freedom(self) -> Any:
        """Of each term's t statistic: about the number of rows or clusters that carry it."""
        return self._by_level(self._degrees().T, self.terms)

    @property
    def fittedvalues(self) -> Any:
        model = self._data()
        return self._by_level(self.fit.predict(model.inputs.X, rearrange=False), model.rows.index)

    @property
    def resid(self) -> Any:
        return self.fittedvalues.rsub(self._data().rows.y, axis=0)

    @functools.cached_property
    def prsquared(self) -> Any:
        """The pseudo R^2 of each level; NaN for Huber regression."""
        if np.isnan(self.levels[0]):
            return np.nan
        rows, lines = (
            self._data().rows,
            np.atleast_2d(self.fit.predict(self._data().inputs.X, rearrange=False).T),
        )
        values = [
            pseudo_r_squared(rows.y, *pair, rows.weights)
            for pair in zip(lines, self.levels, strict=True)
        ]
        return pd.Series(values, self._level_index) if self.fit.many_levels else values[0]

    def cov_params(self) -> pd.DataFrame:
        """For a list of levels, the joint covariance, labelled by (quantile, term)."""
        return pd.DataFrame(without(self._joint, self._lonely), self._labels, self._labels)

    def conf_int(
        self, alpha: float = 0.05, *, kind: str = "percentile", uniform: bool = False
    ) -> pd.DataFrame:
        """Lower and upper ends in columns 0 and 1; for a list of levels, by (quantile, term).

        `kind` and `uniform` are as in `smoothjax.intervals`, and apply to bootstrap results.
        """
        return pd.DataFrame(self._intervals(alpha, kind, uniform).reshape(-1, 2), self._labels)

    def tidy(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """One row for each level and term. Options are those of `conf_int`."""
        names = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
        numbers = self._numbers(alpha, **options).reshape(-1, len(names))
        labels = pd.MultiIndex.from_product([self._level_index, self.terms]).to_frame(index=False)
        return labels.assign(**dict(zip(names, numbers.T, strict=True)))

    def summary(self, alpha: float = 0.05) -> Summary:
        """A table that prints as text, shows as HTML in a notebook, and converts to LaTeX."""
        return summarise(self, self._numbers(alpha), alpha)

    def predict(
        self,
        data: Any = None,
        *,
        interval: bool = False,
        alpha: float = 0.05,
        rearrange: bool = True,
    ) -> Any:
        """Fitted values for new data, or for the rows used.

        A row gives NaN if a term is missing there, or if the fit's rows do not determine its value,
        as in an empty cell of `g * h`.

        With `interval`, a frame with columns `fit`, `std_error`, `conf_low` and `conf_high`, under
        each level if there is a list. It is a confidence interval for the quantile. For an interval
        that holds a new y, predict two levels.
        """
        if data is None:
            X, index = self._data().inputs.X, self._data().rows.index
            complete = np.ones(len(index), bool)
        else:
            X, complete, index = new_rows(self._encoding, data)
            if self._row_space is not None:
                estimable = self._row_space.contains(X)
                complete[np.flatnonzero(complete)] = estimable
                X = X[estimable]
            X = X[:, self._kept]

        def spread(values: Any) -> Any:
            whole = np.full((len(index), len(self.levels)), np.nan)
            whole[complete] = values.reshape(-1, len(self.levels))
            return whole

        fitted = spread(self.fit.predict(X, rearrange=rearrange))
        if not interval:
            return self._by_level(fitted, index)
        require_level("alpha", alpha)
        variances, degrees = (
            np.array([fitted_variance(X, c) for c in self._covariance]),
            self._degrees(X),
        )
        errors = spread(np.where(np.isnan(degrees), np.nan, np.sqrt(variances)).T)
        ends = _ends(fitted, errors, spread(degrees.T), alpha)
        table = np.dstack([fitted, errors, ends]).reshape(len(index), 4 * len(self.levels))
        names = pd.Index(["fit", "std_error", "conf_low", "conf_high"])
        many = self.fit.many_levels
        return pd.DataFrame(
            table, index, pd.MultiIndex.from_product([self._level_index, names]) if many else names
        )

    def wald_test(
        self, hypothesis: Any = None, *, between: str | Sequence[float] | None = None
    ) -> WaldTest:
        """Test linear restrictions, at every level at once, or that they are equal between levels.

        Parameters
        ----------
        hypothesis
            Such as "x = 0" or "x = 2 * z, w = 1", or a matrix with a column for each term. By
            default, every term but the intercept.
        between
            Levels, or "all". The hypothesis is then about the change from the first of these levels
            to each other one. With (0.1, 0.9), "x = 0" tests for no 90-10 gap in x's slope.
        """
        matrix, values = restrictions(hypothesis, list(self.terms), self.fit.has_intercept)
        contrasts = np.eye(len(self.levels))
        if between is not None:
            wanted = self.levels if isinstance(between, str) and between == "all" else between
            chosen = np.isclose(np.array(wanted, float)[:, None], self.levels).astype(float)
            if len(chosen) < 2 or not chosen.any(axis=1).all():
                raise ValueError(f"between needs two or more of the levels {self.levels.tolist()}.")
            contrasts = chosen[1:] - chosen[0]
        stacked = np.kron(contrasts, matrix)
        used = stacked.any(axis=0)
        estimate = stacked @ self._estimates.ravel() - np.tile(values, len(contrasts))
        covariance = stacked[:, used] @ self._joint[np.ix_(used, used)] @ stacked[:, used].T
        if (lonely := self._lonely & matrix.any(axis=0)).any():
            raise ValueError(f"{list(self.terms[lonely])} have no standard errors; see `notes`.")
        return wald(estimate, covariance, self.clusters, self._degrees().ravel()[used].min())

    def plot(
        self, terms: Sequence[str] | None = None, *, alpha: float = 0.05, **options: Any
    ) -> Any:
        """A matplotlib figure of each term's coefficient by level, with its band."""
        terms = list(self.terms) if terms is None else [terms] if isinstance(terms, str) else terms
        for term in terms:
            require_choice("Each term", term, list(self.terms))
        return plot_process(self.tidy(alpha, **options), terms)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_joint": self._joint, "prsquared": self.prsquared, "_model": None}
        return state | {"terms": list(self.terms)}  # an Index of text may need pyarrow to load

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_spec" in state:  # the first stored format
            state |= {"_encoding": Encoding(state.pop("_spec")), "_row_space": None}
            most = np.float64(np.inf if state["clusters"] is None else state["clusters"] - 1)
            state["_freedom"] = Freedom(None, most, None)
        vars(self).update(state, terms=pd.Index(state["terms"], name="term"))

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the data."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @functools.cached_property
    def _joint(self) -> Any:
        if len(self.levels) == 1:
            return self._covariance[0]
        if self.draws is not None:
            return np.cov(self.draws.reshape(len(self.draws), -1).T)
        model = self._data()
        kind = model.vcov if model.vcov not in ("bootstrap", "score") else "robust"
        return errors_of(self.fit, model.inputs, kind, model.lags, joint=True).covariance

    @property
    def _errors(self) -> Any:
        return np.sqrt(np.where(self._lonely, np.nan, self._covariance.diagonal(axis1=1, axis2=2)))

    @property
    def _statistics(self) -> Any:
        return self._estimates / np.where(self._errors > 0, self._errors, np.nan)

    @property
    def _pvalues(self) -> Any:
        return 2 * special.stdtr(self._degrees(), -abs(self._statistics))

    def _intervals(self, alpha: float, kind: str = "percentile", uniform: bool = False) -> Any:
        require_choice("kind", kind, ("percentile", "pivotal", "normal"))
        require_level("alpha", alpha)
        if self.draws is not None:
            ends = intervals(
                self._estimates, self.draws, kind=kind, coverage=1 - alpha, uniform=uniform
            )
            # Draws take their spread as known, so widen them as t does the normal (Hesterberg).
            widening = special.stdtrit(self._degrees(), 1 - alpha / 2) / special.ndtri(
                1 - alpha / 2
            )
            ends += (widening - 1)[..., None] * (ends - self._estimates[..., None])
        elif uniform:
            raise ValueError("Uniform bands need draws; fit with vcov='score' or 'bootstrap'.")
        else:
            ends = _ends(self._estimates, self._errors, self._degrees(), alpha)
        return np.where(self._lonely[:, None], np.nan, ends)

    def _numbers(self, alpha: float, **options: Any) -> Any:
        """The columns of `tidy`, with shape (levels, terms, 6)."""
        ends = self._intervals(alpha, **options)
        return np.dstack([self._estimates, self._errors, self._statistics, self._pvalues, ends])

    def _degrees(self, X: Any = None) -> Any:
        """Of freedom, for each level and each term, or each fitted value at X."""
        shape = len(self.levels), len(self.terms) if X is None else X.shape[0]
        return np.broadcast_to(self._freedom.degrees(np, X), shape)

    @property
    def _level_index(self) -> pd.Index:
        return pd.Index(self.levels, name="quantile")

    @property
    def _labels(self) -> pd.Index:
        many = self.fit.many_levels
        return pd.MultiIndex.from_product([self._level_index, self.terms]) if many else self.terms

    def _data(self) -> Model:
        if self._model is None:
            raise ValueError("A pickled result holds no data; pass the data to predict.")
        return self._model

    def _by_level(self, values: Any, index: pd.Index) -> Any:
        if self.fit.many_levels:
            return pd.DataFrame(values, index, self._level_index)
        return pd.Series(np.ravel(values), index)


def _ends(estimates: Any, errors: Any, degrees: Any, alpha: float) -> Any:
    half = special.stdtrit(degrees, 1 - alpha / 2) * errors
    return np.stack([estimates - half, estimates + half], axis=-1)
