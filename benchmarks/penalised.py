"""Penalised fits beside their peers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import smoothjax as sj
from benchmarks.elementwise import seconds
from benchmarks.peers import Case, compare
from benchmarks.problems import overlapping, sparse_model, sparse_truth

GRID, BANDWIDTH = np.geomspace(0.22, 0.02, 50), 0.175


def smoothed_path(r, coef, strengths):
    z = r / BANDWIDTH
    loss = r * (stats.norm.cdf(z) - 0.5) + BANDWIDTH * stats.norm.pdf(z)
    return (loss.mean(axis=1) + strengths * abs(coef).sum(axis=1)).sum()


def huber_lasso(r, coef, strengths):
    core = np.minimum(abs(r), 1.345)
    return (core * (abs(r) - core / 2)).mean() + strengths[0] * abs(coef).sum()


def group_lasso(r, coef, strengths):
    return (r**2).mean() / 2 + 10 * strengths[0] * sum(
        np.linalg.norm(coef[0, g]) for g in overlapping()
    )


def excess(objective):
    def scorer(X, y, strengths):
        def score(params):
            params = params.reshape(-1, X.shape[1] + 1)
            return objective(
                y - params[:, :1] - params[:, 1:] @ X.T, params[:, 1:], np.array(strengths)
            )

        return _relative(score)

    return scorer


def svm_excess(X, y, strengths):
    def score(coef):
        return np.maximum(1 - y * (X @ coef), 0).mean() + strengths[0] * (
            abs(coef).sum() + coef @ coef / 2
        )

    return _relative(score)


def _relative(score):
    values = []

    def against_the_first(params):
        values.append(score(params))
        return values[-1] / values[0] - 1

    return against_the_first


def from_truth(X, y, strengths):
    return lambda params: np.linalg.norm(params[-X.shape[1] :] - sparse_truth(X.shape[1]))


def labelled(rows, columns):
    X, y = sparse_model(rows, columns)
    return X, np.sign(y - 1)


def penalised():
    """The error is the excess over our objective; for CV, the distance from the true slopes."""
    wide, path = partial(sparse_model, 500), excess(smoothed_path)
    for case in [
        Case("lasso path, 500 x 2,000", "path", sparse_model, {"quantes": None}, path, GRID),
        Case(
            "5-fold lasso CV, 500 x 2,000", "cv", sparse_model, {"conquer": None}, from_truth, GRID
        ),
        Case(
            "Huber lasso, 500 x 2,000",
            "huber_lasso",
            sparse_model,
            {"skglm": 1},
            excess(huber_lasso),
            [0.1],
        ),
        Case(
            "20 overlapping groups, 500 x 1,810",
            "groups",
            partial(wide, 1810),
            {"cvxpy": 5},
            excess(group_lasso),
            [0.03],
        ),
        Case(
            "L1 + L2 SVM, 500 x 2,000",
            "svm",
            partial(labelled, 500, 2000),
            {"rehline": 2},
            svm_excess,
            [0.02],
        ),
        Case(
            "L1 + L2 SVM, 50,000 x 100",
            "svm",
            partial(labelled, 50_000, 100),
            {"rehline": 2},
            svm_excess,
            [0.002],
        ),
        Case(
            "lasso path, 200 x 20,000",
            "path",
            partial(sparse_model, 200, 20_000),
            {},
            path,
            2 * GRID,
        ),
        Case(
            "lasso path, 100,000 x 500",
            "path",
            partial(sparse_model, 100_000, 500),
            {},
            path,
            GRID / 2,
        ),
    ]:
        yield from compare(case)


def _shrink(v, bound):
    return v * jnp.maximum(1 - bound / jnp.linalg.norm(v, axis=1, keepdims=True), 0)


@jax.jit
def admm(A, b, groups, weight, steps):
    """With a copy of each group, and a fixed step size."""
    rho, counts = 2 * weight, jnp.zeros(A.shape[1]).at[groups].add(1)
    inverse = jnp.linalg.inv(A.T @ A + rho * jnp.diag(counts))

    def step(_, state):
        _, z, u = state
        x = inverse @ (b @ A + rho * jnp.zeros(A.shape[1]).at[groups].add(z - u))
        z = _shrink(x[groups] + u, weight / rho)
        return x, z, u + x[groups] - z

    return jax.lax.fori_loop(0, steps, step, (0 * counts, 0.0 * groups, 0.0 * groups))[0]


@jax.jit
def proximal_average(A, b, groups, weight, steps):
    """Accelerated, on the average of the groups' steps. Its bias falls with the step size."""
    count, longest = len(groups), 1 / jnp.linalg.norm(A, 2) ** 2

    def step(k, state):
        x, before = state
        size, ahead = longest / (1 + k / 30), x + k / (k + 3) * (x - before)
        v = ahead - size * ((A @ ahead - b) @ A)
        return v.at[groups].add((_shrink(v[groups], size * count * weight) - v[groups]) / count), x

    return jax.lax.fori_loop(0, steps, step, (0 * A[0], 0 * A[0]))[0]


def _milliseconds_to(goal, objective, solve):
    for steps in (2 ** np.arange(3, 15.5, 0.5)).astype(int):
        if objective(np.asarray(solve(steps))) <= goal:
            return 1000 * min(seconds(partial(solve, steps)) for _ in range(3))
    return "not reached"


def splitting():
    """Milliseconds to within 1e-6 of the optimum; 300 rows, groups of 10 that share 3 columns."""
    for count in (10, 20, 50, 100, 200):
        groups = np.array(overlapping(count, 10, 3))
        (A, b), weight = sparse_model(300, groups.max() + 1), 60.0
        penalty = sj.GroupLasso(weight, groups, weights=np.ones(count))

        def objective(x, A=A, b=b, groups=groups, weight=weight):
            return ((b - A @ x) ** 2).sum() / 2 + weight * np.linalg.norm(x[groups], axis=1).sum()

        ours = {
            "SLIN": lambda A=A, b=b, p=penalty: (
                sj.slin([sj.blocks.LeastSquares(A, b), p], 0 * A[0]).x
            ),
            "sj.fit": lambda A=A, b=b, p=penalty: (
                sj.fit(A, b, sj.Squared(), penalty=p * (1 / 300), intercept=False).coef
            ),
        }
        goal, row = (
            min(objective(call()) for call in ours.values()) * (1 + 1e-6),
            {"groups": str(count)},
        )
        for name, call in ours.items():
            row[name] = (
                1000 * min(seconds(call) for _ in range(3))
                if objective(call()) <= goal
                else "not reached"
            )
        with jax.enable_x64(True):
            for name, method in {"ADMM": admm, "proximal average": proximal_average}.items():
                row[name] = _milliseconds_to(goal, objective, partial(method, A, b, groups, weight))
        yield row
