"""Large data: in memory, on disk, and sparse."""

from functools import partial

import numpy as np

from benchmarks.peers import Case, answers, compare
from benchmarks.problems import heavy_tailed


def panel(rows, groups=500):
    """Columns of X: two covariates, a group, a cluster and a weight."""
    X, y = heavy_tailed(rows, 2)
    rng = np.random.default_rng(1)
    group, cluster = rng.integers(groups, size=rows), rng.integers(50, size=rows)
    return np.column_stack([X, group, cluster, rng.uniform(1, 3, rows)]), y + np.sin(group)


def large():
    """Smoothed fits at level 0.9. Peak memory leaves out the pages of a mapped file."""
    for work, task, data, levels in [
        ("1,000,000 x 20", "smoothed", partial(heavy_tailed, 10**6, 20), [0.9]),
        ("10,000,000 x 20", "smoothed", partial(heavy_tailed, 10**7, 20), [0.9]),
        ("10,000,000 x 20, memmap", "memmap", partial(heavy_tailed, 10**7, 20), [0.9]),
        (
            "5,000,000 rows, 500 dummies, 9 levels",
            "table",
            partial(panel, 5 * 10**6),
            np.arange(1, 10) / 10,
        ),
    ]:
        first, later, peak = answers(["smoothjax"], task, *data(), levels)["smoothjax"][:3]
        yield {"work": work, "first s": first, "later s": later, "peak MB": peak}


def sparse():
    """Two covariates and 500 dummies at level 0.9. The error is in the first slope."""

    def error(X, y, levels):
        return lambda params: abs(params[1] - 1)

    yield from compare(
        Case("sparse, 200,000 x 501", "sparse", partial(panel, 200_000), {"quantreg": 5}, error)
    )
