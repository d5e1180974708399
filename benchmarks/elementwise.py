"""Losses on four million float32 values."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import norm

import smoothjax as sj

LEVEL, BANDWIDTH = 0.9, 0.1
ours = partial(sj.quantile_loss, quantile=LEVEL, bandwidth=BANDWIDTH)


def check(u):
    return jnp.maximum(LEVEL * u, (LEVEL - 1) * u)


def textbook(predictions, targets):
    u = targets - predictions
    return u * (LEVEL - norm.cdf(-u / BANDWIDTH)) + BANDWIDTH * norm.pdf(u / BANDWIDTH)


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def race(work, calls, targets, rounds=5, repeats=9):
    """Rows for calls that take turns, so that all see the same machine. The first one is ours."""
    first = {name: seconds(call) for name, call in calls.items()}
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name] += [seconds(call) for _ in range(repeats)]
    warm = {name: np.median(values) for name, values in times.items()}
    base = next(iter(calls))
    for name in calls:
        yield {
            "work": work,
            "contender": name,
            "warm ms": 1000 * warm[name],
            "first s": first[name],
            "speed-up": None if name == base else warm[name] / warm[base],
            "target": targets.get(name),
        }


def on_four_million(transform, losses):
    arrays = jnp.asarray(np.random.default_rng(0).normal(size=(2, 4_000_000)), jnp.float32)
    return {
        name: partial(jax.jit(transform(lambda x, y, f=loss: f(x, y).mean())), *arrays)
        for name, loss in losses.items()
    }


def losses():
    """The mean Gaussian quantile loss beside other losses."""
    rivals = {
        "smoothjax": ours,
        "optax.huber_loss": optax.huber_loss,
        "textbook formula": textbook,
        "plain pinball": lambda x, y: check(y - x),
    }
    targets = {"optax.huber_loss": 2, "textbook formula": 4, "plain pinball": 1}
    yield from race("value and gradient", on_four_million(jax.value_and_grad, rivals), targets)
    rivals = {"smoothjax": ours, "optax.l2_loss": optax.l2_loss}
    yield from race("gradient alone", on_four_million(jax.grad, rivals), {"optax.l2_loss": 1 / 1.3})


def quadrature(predictions, targets):
    nodes, weights = np.polynomial.hermite_e.hermegauss(64)
    shifted = (targets - predictions)[:, None] + BANDWIDTH * nodes[None]
    return check(shifted) @ (weights / weights.sum())


def tables():
    """The quantile loss smoothed by FFT."""
    build = partial(sj.smooth, check, bandwidth=BANDWIDTH, domain=(-4, 4))
    yield from race("build a table", {"smoothjax": build}, {})
    table = build()
    rivals = {
        "table": lambda x, y: table(y - x),
        "closed form": ours,
        "64-point quadrature": quadrature,
    }
    calls = on_four_million(jax.value_and_grad, rivals)
    targets = {"closed form": 1 / 3, "64-point quadrature": 5}
    yield from race("value and gradient", calls, targets, rounds=3, repeats=3)
