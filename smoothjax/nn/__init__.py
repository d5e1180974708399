"""Pure functions for quantile networks and for regularising any network."""

from smoothjax.nn.gradients import (
    fgsm,
    logit_pairing,
    loss_gradient_penalty,
    pgd,
    tikhonov_penalty,
    tv_penalty,
)
from smoothjax.nn.graphs import graph_tikhonov_penalty, graph_tv_penalty
from smoothjax.nn.metrics import coverage, crossing_rate, crps, interval_width, pinball
from smoothjax.nn.quantiles import conformalize, monotone_quantiles

__all__ = [
    "conformalize",
    "coverage",
    "crossing_rate",
    "crps",
    "fgsm",
    "graph_tikhonov_penalty",
    "graph_tv_penalty",
    "interval_width",
    "logit_pairing",
    "loss_gradient_penalty",
    "monotone_quantiles",
    "pgd",
    "pinball",
    "tikhonov_penalty",
    "tv_penalty",
]
