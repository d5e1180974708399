"""Kernel-smoothed losses and activations, and fast quantile regression, in JAX."""

from smoothjax.activations import abs, clip, hard_tanh, leaky_relu, maximum, minimum, relu, relu6
from smoothjax.losses.elementwise import (
    absolute_loss,
    epsilon_insensitive_loss,
    hinge_loss,
    huber_loss,
    quantile_loss,
)
from smoothjax.losses.objects import Absolute, Expectile, Hinge, Huber, Logistic, Quantile, Squared
from smoothjax.regression.bandwidth import suggest_bandwidth
from smoothjax.regression.fit import fit
from smoothjax.regression.result import Fit
from smoothjax.solvers.optimizers import minimize
from smoothjax.solvers.status import ConvergenceWarning, Status

__all__ = [
    "Absolute",
    "ConvergenceWarning",
    "Expectile",
    "Fit",
    "Hinge",
    "Huber",
    "Logistic",
    "Quantile",
    "Squared",
    "Status",
    "abs",
    "absolute_loss",
    "clip",
    "epsilon_insensitive_loss",
    "fit",
    "hard_tanh",
    "hinge_loss",
    "huber_loss",
    "leaky_relu",
    "maximum",
    "minimize",
    "minimum",
    "quantile_loss",
    "relu",
    "relu6",
    "suggest_bandwidth",
]
