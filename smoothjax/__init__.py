"""Kernel-smoothed losses and activations, and fast quantile regression, in JAX."""

from smoothjax import blocks, nn
from smoothjax.activations import abs, clip, hard_tanh, leaky_relu, maximum, minimum, relu, relu6
from smoothjax.bandwidth.suggest import suggest_bandwidth
from smoothjax.data.chunks import Chunks
from smoothjax.data.placement import shard_rows
from smoothjax.inference.bootstrap import bootstrap
from smoothjax.inference.cautions import InferenceWarning
from smoothjax.inference.covariance import confidence_intervals, covariance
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
from smoothjax.optimize.minimize import minimize
from smoothjax.optimize.slin import slin
from smoothjax.penalties.objects import (
    L1,
    L2,
    MCP,
    SCAD,
    ElasticNet,
    FusedLasso,
    GroupLasso,
    Penalty,
)
from smoothjax.regression.fit import fit
from smoothjax.regression.path import Path, fit_path
from smoothjax.regression.pivotal import pivotal_strength
from smoothjax.regression.result import Fit
from smoothjax.regression.tuning import CrossValidation, cross_validate
from smoothjax.smoothing.bounds import bandwidth_for_error, error_bound
from smoothjax.smoothing.convexity import check_convexity
from smoothjax.smoothing.convolution import smooth
from smoothjax.smoothing.user_kernel import Kernel
from smoothjax.status import ConvergenceWarning, Status

__all__ = [
    "L1",
    "L2",
    "MCP",
    "SCAD",
    "Absolute",
    "Chunks",
    "ConvergenceWarning",
    "CrossValidation",
    "ElasticNet",
    "Expectile",
    "Fit",
    "FusedLasso",
    "GroupLasso",
    "Hinge",
    "Huber",
    "InferenceWarning",
    "Kernel",
    "Logistic",
    "Loss",
    "Path",
    "Penalty",
    "Quantile",
    "Squared",
    "Status",
    "abs",
    "absolute_loss",
    "bandwidth_for_error",
    "blocks",
    "bootstrap",
    "check_convexity",
    "clip",
    "confidence_intervals",
    "covariance",
    "cross_validate",
    "epsilon_insensitive_loss",
    "error_bound",
    "fit",
    "fit_path",
    "hard_tanh",
    "hinge_loss",
    "huber_loss",
    "intervals",
    "leaky_relu",
    "maximum",
    "minimize",
    "minimum",
    "nn",
    "pivotal_strength",
    "quadratic_approximation",
    "quantile_loss",
    "relu",
    "relu6",
    "sandwich",
    "shard_rows",
    "slin",
    "smooth",
    "suggest_bandwidth",
]
