"""Coefficients against the quantile level."""

from collections.abc import Sequence
from typing import Any

import pandas as pd


def plot_process(tidy: pd.DataFrame, terms: Sequence[str]) -> Any:
    import matplotlib.pyplot as plt  # slow to import, and seldom needed

    columns = min(len(terms), 3)
    rows = -(-len(terms) // columns)
    figure = plt.figure(figsize=(3.4 * columns, 2.6 * rows), layout="constrained")
    for position, term in enumerate(terms, start=1):
        axes = figure.add_subplot(rows, columns, position)
        part = tidy[tidy.term == term].fillna({"quantile": 0.5}).sort_values("quantile")
        axes.plot(part["quantile"], part.estimate, marker=".")
        band = axes.fill_between if len(part) > 1 else axes.vlines
        band(part["quantile"], part.conf_low, part.conf_high, alpha=0.25)
        if part.conf_low.min() < 0 < part.conf_high.max():
            axes.axhline(0, color="0.5", linewidth=0.8)
        axes.set_title(term, parse_math=False, fontsize=10)
        axes.set_xlabel("quantile")
        axes.spines[["top", "right"]].set_visible(False)
    return figure
