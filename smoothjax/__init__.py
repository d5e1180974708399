"""Kernel-smoothed losses and activations, and fast quantile regression, in JAX."""

from smoothjax.activations import abs, clip, hard_tanh, leaky_relu, maximum, minimum, relu, relu6
from smoothjax.inference.bootstrap import bootstrap
from smoothjax.inference.covariance import InferenceWarning, covariance
from smoothjax.inference.intervals import intervals
from smoothjax.inference.quadratic import quadratic_approximation
from smoothjax.inference.sandwich import sandwich
from smoothjax.losses.elementwise import (
    absolute_loss,
    epsilon_insensitive_loss,
    hinge_loss,
    huber_loss,
    quantile_loss,
)
from smoothjax.losses.objects import (
    Absolute,
    Expectile,
    Hinge,
    Huber,
    Logistic,
    Loss,
    Quantile,
    Squared,
)
from smoothjax.regression.bandwidth import suggest_bandwidth
from smoothjax.regression.fit import fit
from smoothjax.regression.result import Fit
from smoothjax.smoothing.bounds import bandwidth_for_error, error_bound
from smoothjax.smoothing.convexity import check_convexity
from smoothjax.smoothing.convolution import smooth
from smoothjax.smoothing.user_kernel import Kernel
from smoothjax.solvers.optimizers import minimize
from smoothjax.solvers.status import ConvergenceWarning, Status

__all__ = [
    "Absolute",
    "ConvergenceWarning",
    "Expectile",
    "Fit",
    "Hinge",
    "Huber",
    "InferenceWarning",
    "Kernel",
    "Logistic",
    "Loss",
    "Quantile",
    "Squared",
    "Status",
    "abs",
    "absolute_loss",
    "bandwidth_for_error",
    "bootstrap",
    "check_convexity",
    "clip",
    "covariance",
    "epsilon_insensitive_loss",
    "error_bound",
    "fit",
    "hard_tanh",
    "hinge_loss",
    "huber_loss",
    "intervals",
    "leaky_relu",
    "maximum",
    "minimize",
    "minimum",
    "quadratic_approximation",
    "quantile_loss",
    "relu",
    "relu6",
    "sandwich",
    "smooth",
    "suggest_bandwidth",
]
