"""Monte Carlo checks of the theory: y = 1 + x1 + x2 + e, with one vmap over replications."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import smoothjax as sj

SIZES, REPLICATIONS, LEVEL = (200, 2000, 20_000), 400, 0.75
SHIFT = stats.norm.ppf(LEVEL)


def replicate(experiment, rows):
    """The results of `experiment(X, normal noise)` on many data sets."""
    with jax.enable_x64(True):
        draws = jax.random.normal(jax.random.key(rows), (REPLICATIONS, rows, 3))
        return jax.device_get(jax.jit(jax.vmap(experiment))(draws[..., :2], draws[..., 2]))


def estimators():
    """Root mean square error at level 0.75 over that of the exact fit, by bandwidth."""
    bandwidths = {f"h = {h}": h for h in (0.05, 0.2, 0.5, 1.0)}

    def errors(X, e):
        y = 1 + X.sum(axis=1) + e - SHIFT
        choices = (0, None, list(bandwidths.values()))
        return jnp.vstack([sj.fit(X, y, sj.Quantile(LEVEL, h)).params - 1 for h in choices])

    for rows in SIZES:
        exact, *others = np.sqrt((replicate(errors, rows) ** 2).sum(axis=2).mean(axis=0))
        ratios = dict(zip(["automatic", *bandwidths], others / exact, strict=True))
        yield {"n": f"{rows:,}", "exact error": exact, **ratios}


def _distances(loss, curvature, shift):
    directions = np.random.default_rng(0).normal(size=(64, 3))
    ball = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    ball *= np.linspace(2, 0.5, 64)[:, None]

    def experiment(X, noise):
        e, root = noise - shift, len(X) ** 0.5
        q = sj.quadratic_approximation(X, e, loss, curvature=curvature)
        moves = (ball[:, :1] + ball[:, 1:] @ X.T) / root
        change = jax.lax.map(lambda move: (loss(move, e) - loss(0 * move, e)).sum(), moves)
        gaps, beta = abs(change - q(ball)), root * sj.fit(X, e, loss).params
        z = beta[1] / jnp.sqrt(q.covariance[1, 1])
        return gaps[0], gaps.max(), jnp.linalg.norm(beta - q.minimizer), z

    return experiment


def rates():
    """Mean distances, their slopes against n on log scales, and a test of the normal limit."""
    cases = {
        "check": (sj.Quantile(LEVEL, 0.0), stats.norm.pdf(SHIFT), SHIFT),
        "Huber": (sj.Huber(1.0), 2 * stats.norm.cdf(1) - 1, 0),
    }
    names = ("L - Q at a point", "L - Q over a ball", "distance to beta_Q")
    for name, (loss, curvature, shift) in cases.items():
        loss, means = jax.tree.map(np.float64, loss), []
        for rows in SIZES:
            *distances, z = replicate(_distances(loss, curvature, shift), rows)
            means.append(np.mean(distances, axis=1))
            limit = {"sd of z": z.std(), "KS p-value": stats.kstest(z, "norm").pvalue}
            yield {
                "loss": name,
                "n": f"{rows:,}",
                **dict(zip(names, means[-1], strict=True)),
                **limit,
            }
        slopes = np.polyfit(np.log(SIZES), np.log(means), 1)[0]
        yield {
            "loss": name,
            "n": "slope",
            **dict(zip(names, slopes, strict=True)),
            **dict.fromkeys(limit),
        }
