"""The summary of a result, as text, HTML and LaTeX."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_COVARIANCES = {
    "robust": "robust to unequal noise",
    "hc0": "robust to unequal noise, uncorrected",
    "iid": "iid",
    "hac": "HAC (Newey-West)",
    "nid": "nid (Hendricks-Koenker)",
    "ker": "ker (Powell)",
    "bootstrap": "multiplier bootstrap",
    "score": "score bootstrap",
}
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # these would join the \\ that ends the row before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


@dataclass(frozen=True, repr=False)
class Summary:
    """Lines of text above and below one table of strings for each level."""

    heading: list[str]
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    def as_text(self) -> str:
        tables = [
            f"{title}\n{table.to_string(col_space=10)}" for title, table in self.tables.items()
        ]
        notes = "\n".join(textwrap.fill(note, 88) for note in self.notes)
        return "\n\n".join(["\n".join(self.heading), *tables, notes]).rstrip()

    def as_html(self) -> str:
        def paragraph(*lines: str) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"

        tables = [paragraph(title) + table.to_html() for title, table in self.tables.items()]
        return "\n".join([paragraph(*self.heading), *tables, paragraph(*self.notes)])

    def as_latex(self) -> str:
        """It needs the booktabs package."""

        def row(*cells: str) -> str:
            return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

        def across(text: str) -> str:
            return rf"\multicolumn{{7}}{{p{{0.9\linewidth}}}}{{{text.translate(_LATEX)}}} \\"

        lines = [r"\begin{tabular}{lrrrrrr}", r"\toprule", *map(across, self.heading)]
        for title, table in self.tables.items():
            lines += [r"\midrule", across(title), row("", *table.columns)]
            lines += [row(*cells) for cells in table.itertuples()]
        return "\n".join([*lines, r"\bottomrule", *map(across, self.notes), r"\end{tabular}"])

    __repr__ = as_text
    _repr_html_ = as_html


def summarise(results: Any, numbers: Any, alpha: float) -> Summary:
    """`numbers` has a row of six for each level and term."""
    huber = np.isnan(results.levels[0])
    facts = [f"{results.nobs:,} observations"]
    facts += [f"{results.weight_type} weights"] * bool(results.weight_type)
    covariance = _COVARIANCES[results.vcov]
    if results.draws is not None:
        covariance += f", {len(results.draws):,} draws"
    if results.clusters:
        covariance = covariance.replace("robust to unequal noise", "cluster-robust")
        covariance += f", {results.clusters:,} clusters"
    heading = [
        f"{'Huber' if huber else 'Quantile'} regression of {results.response}",
        "; ".join([*facts, f"covariance: {covariance}"]),
    ]
    letter, tables = "z" if np.isinf(results.degrees_of_freedom).all(axis=None) else "t", {}
    columns = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    formats = ["#.5g", "#.3g", ".2f", ".3f", "#.4g", "#.4g"]
    for index, rows in enumerate(numbers):
        cells = [list(map(format, row, formats)) for row in rows]
        tables[_title(results, index)] = pd.DataFrame(cells, list(results.terms), columns)
    return Summary(heading, tables, results.notes)


def _title(results: Any, index: int) -> str:
    level, loss = results.levels[index], results.fit.loss
    if np.isnan(level):
        return f"Threshold {float(loss.delta):.4g}; bandwidth 0"
    width, explained = np.ravel(results.fit.bandwidth)[index], np.ravel(results.prsquared)[index]
    smoothing = f"{width:.3g} ({loss.kernel.name})" if width else "0 (exact)"
    return f"Level {level:g}; bandwidth {smoothing}; pseudo R-squared {explained:.3f}"
