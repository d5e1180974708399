"""Quantile and Huber regression on data frames, with formulas, standard errors and tables."""

from smoothjax._extras import require_stats

require_stats("cloudpickle", "formulaic", "narwhals", "pandas", "tqdm", "matplotlib")

from smoothjax.formula.models import quantreg, rlm
from smoothjax.formula.results import Results
from smoothjax.formula.tables import Summary

__all__ = ["Results", "Summary", "quantreg", "rlm"]
