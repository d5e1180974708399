"""How often default 95% intervals hold the truth."""

import os
import warnings

import numpy as np

import smoothjax as sj
from benchmarks.peers import answers
from benchmarks.problems import LEVELS
from benchmarks.settings import EASY, HARD, HUBER

REPLICATIONS = int(os.environ.get("REPLICATIONS", 1000))


def intervals(sample, level):
    X, y, _, options = sample
    loss = sj.Huber() if level is HUBER else sj.Quantile(level)
    with warnings.catch_warnings(action="ignore", category=sj.InferenceWarning):
        fit = sj.fit(X, y, loss, weights=options.get("weights"))
        return sj.confidence_intervals(fit, X, y, **options)


def percent_covered(samples, ends):
    """For each param with a known truth. An interval that is missing has not covered."""
    truth = np.array([sample.truth for sample in samples])
    low, high = np.moveaxis(np.array(ends)[:, : truth.shape[1]], -1, 0)
    return 100 * ((low <= truth) & (truth <= high)).mean(axis=0)[~np.isnan(truth[0])]


def _span(samples, ends):
    percent = percent_covered(samples, ends)
    return f"{percent.min():.1f} to {percent.max():.1f}"


def _of_peer(peer, samples, level):
    """It is not told of any clusters or order."""
    X, y, _, options = zip(*samples, strict=True)
    if level is HUBER or "weights" in options[0] or X[0].shape[1] > 20:
        return None
    found = answers([peer], "intervals", np.vstack(X), np.hstack(y), [level, len(y[0])])[peer]
    if isinstance(found, str):
        return found
    return _span(samples, found[3:].reshape(len(samples), 2, -1).swapaxes(1, 2))


def _row(name, draw, level, peers):
    rng = np.random.default_rng(0)
    samples = [draw(rng, level or 0.5) for _ in range(REPLICATIONS)]
    ours = _span(samples, [intervals(sample, level) for sample in samples])
    theirs = {peer: _of_peer(peer, samples, level) for peer in peers}
    return {"setting": name, "level": level or "Huber", "smoothjax": ours, **theirs}


def coverage():
    """Percent, for the least and the most covered coefficient, with 2,000 rows."""
    for name, draw in EASY.items():
        for level in LEVELS:
            yield _row(name, draw, level, ("conquer", "quantreg"))


def hard_coverage():
    """The same in small samples, and with leverage, ties, few clusters or long memory."""
    for name, (draw, levels) in HARD.items():
        for level in levels:
            yield _row(name, draw, level, ("quantreg",))
