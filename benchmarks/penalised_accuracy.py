"""How a penalised fit with the default bandwidth predicts, beside the exact penalised fit."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import smoothjax as sj

LEVELS = (0.02, 0.5, 0.9)  # the noise is symmetric, so these also stand for 0.98 and 0.1
SEEDS = 7
# In units of the strength that keeps noise out, sqrt(q (1 - q) 2 log(2 p) / n).
STRENGTHS = np.array([1.4, 1, 0.7, 0.4, 0.2])
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(101)


class Setting(NamedTuple):
    """Normal columns, of which some have the coefficient `signal`; and normal noise."""

    rows: int
    columns: int
    level: float
    signal: float
    unequal: bool = False
    """Whether the noise has the spread exp(x1), and not 1."""
    used: int = 3

    @property
    def truth(self):
        return self.signal * (np.arange(self.columns) < self.used)

    def draw(self, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(self.rows, self.columns))
        return X, X @ self.truth + np.exp(self.unequal * X[:, 0]) * rng.normal(size=self.rows)

    def test_loss(self, fit):
        """On new rows. Given x1 the residual is normal, and quadrature does the rest."""
        errors = self.truth - np.atleast_2d(fit.coef)
        means = errors[:, :1] * _NODES - np.reshape(fit.intercept, (-1, 1))
        spreads = np.hypot(
            np.linalg.norm(errors[:, 1:], axis=1)[:, None], np.exp(self.unequal * _NODES)
        )
        z = means / spreads
        losses = means * (self.level - stats.norm.cdf(-z)) + spreads * stats.norm.pdf(z)
        return losses @ _WEIGHTS / _WEIGHTS.sum()

    @property
    def strengths(self):
        variance = self.level * (1 - self.level)
        return STRENGTHS * np.sqrt(variance * 2 * np.log(2 * self.columns) / self.rows)

    def path(self, X, y, loss):
        return sj.fit_path(X, y, loss, strengths=self.strengths)

    def cross_validated(self, X, y, loss):
        return sj.cross_validate(X, y, loss, strengths=self.strengths).fit

    def ratio(self, method, seeds):
        """The default's test loss over the exact fit's: the median, at the worst strength."""
        ratios = []
        for X, y in map(self.draw, range(seeds)):
            fits = (method(self, X, y, sj.Quantile(self.level, h)) for h in (None, 0))
            ratios.append(np.divide(*map(self.test_loss, fits)))
        return np.median(ratios, axis=0).max()


def settings(rows, columns, level):
    yield Setting(rows, columns, level, 0.5)
    yield Setting(rows, columns, level, 2, unequal=True)
    yield Setting(rows, columns, level, 1000, unequal=True)
    yield Setting(rows, columns, level, 1000, used=min(columns, rows // 5))


def _table(method, shapes):
    for rows, columns in shapes:
        yield {"rows x columns": f"{rows:,} x {columns:,}"} | {
            f"level {level}": max(s.ratio(method, SEEDS) for s in settings(rows, columns, level))
            for level in LEVELS
        }


def penalised_bandwidth():
    """A lasso's median test loss over the exact lasso's, at the worst setting and strength."""
    yield from _table(Setting.path, [(30, 3), (30, 120), (100, 60), (100, 400), (2000, 50)])


def tuned_bandwidth():
    """The same, with the strength of each chosen by cross-validation."""
    yield from _table(Setting.cross_validated, [(30, 120), (100, 30), (2000, 10)])
