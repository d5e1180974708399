"""Answers that owe nothing to smoothjax: quadrature, linear programs, and R's stored output."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
from scipy import optimize, sparse

ROOT = Path(__file__).parents[1]
ENGEL = json.loads((ROOT / "tests/data/engel-reference.json").read_text())
INCOME, FOOD = np.loadtxt(ROOT / "examples/data/engel.csv", delimiter=",", skiprows=1).T

# Each density, with the point past which it is 0 or negligible.
DENSITIES = {
    "gaussian": (lambda v: np.exp(-(v**2) / 2) / math.sqrt(2 * math.pi), 10),
    "logistic": (lambda v: 0.25 / np.cosh(v / 2) ** 2, 45),
    "laplace": (lambda v: np.exp(-abs(v)) / 2, 45),
    "bump": (lambda v: 2.252283621043585 * np.exp(-1 / np.maximum(1 - v**2, 1e-9)), 1),
    "uniform": (lambda v: 0.5 + 0 * v, 1),
    "epanechnikov": (lambda v: 0.75 * (1 - v**2), 1),
    "triangular": (lambda v: 1 - abs(v), 1),
    "biweight": (lambda v: 15 / 16 * (1 - v**2) ** 2, 1),
}
COMPACT = [name for name, (_, edge) in DENSITIES.items() if edge == 1]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)


def density(kernel, v):
    function, edge = DENSITIES[kernel]
    return np.where(abs(v) < edge, function(np.clip(v, -edge, edge)), 0)


def convolve(function, kinks, kernel, bandwidth, points):
    """E function(u + h V) at each point, by Gauss-Legendre panels that end at every kink."""
    edge, answers = DENSITIES[kernel][1], []
    for u in points:
        inside = np.clip([(kink - u) / bandwidth for kink in kinks], -edge, edge)
        ends = np.unique([*np.linspace(-edge, edge, 21), *inside])
        total = 0.0
        for low, high in itertools.pairwise(ends):
            v = low + (high - low) * (_NODES + 1) / 2
            total += (
                (high - low) / 2 * _WEIGHTS @ (function(u + bandwidth * v) * density(kernel, v))
            )
        answers.append(total)
    return np.array(answers)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def pinball(X, y, params, level, weights=None):
    residuals = y - with_ones(X) @ params
    return np.average(np.maximum(level * residuals, (level - 1) * residuals), weights=weights)


def exact_quantile_fit(X, y, level, weights=None):
    """Intercept and slopes by HiGHS, as the multipliers of the dual program."""
    weights = np.ones(len(y)) if weights is None else weights
    design = sparse.csr_array(with_ones(X).T)
    bounds = np.column_stack([(level - 1) * weights, level * weights])
    result = optimize.linprog(-y, A_eq=design, b_eq=np.zeros(design.shape[0]), bounds=bounds)
    assert result.success
    return -result.eqlin.marginals
