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


def _training_step(activation):
    def loss(layers, x):
        for weights, bias in layers:
            x = activation(x @ weights + bias[None])
        return (x**2).mean()

    def step(layers, x):
        return jax.tree.map(lambda p, g: p - 0.01 * g, layers, jax.grad(loss)(layers, x))

    return jax.jit(step)


def steps():
    """A training step of a 4 x 256 perceptron, and the memory that it takes on the way."""
    rivals = {
        "smoothjax": sj.relu,
        "relu": jax.nn.relu,
        "gelu": jax.nn.gelu,
        "softplus": jax.nn.softplus,
    }
    layers = [
        (jax.random.normal(jax.random.key(i), (256, 256)) / 12, jnp.zeros(256)) for i in range(4)
    ]
    for batch in (256, 2048):
        x = jax.random.normal(jax.random.key(9), (batch, 256))
        calls = {name: partial(_training_step(f), layers, x) for name, f in rivals.items()}
        for row in race(
            f"batch of {batch}", calls, {"relu": 1 / 1.1, "gelu": 1, "softplus": 1}, 15
        ):
            memory = calls[row["contender"]].func.lower(layers, x).compile().memory_analysis()
            yield {**row, "temporary MB": memory.temp_size_in_bytes / 1e6}


def pairwise(size, outputs, labels):
    same = (labels[:, None] == labels[None]) & ~jnp.eye(len(labels), dtype=bool)
    return (same * size(outputs[:, None] - outputs[None]).sum(axis=2)).sum() / same.sum()


def graphs():
    """Value and gradient of the graph penalties, for 10 outputs and 10 classes."""
    for rows in (4096, 100_000):
        arrays = jax.random.normal(jax.random.key(0), (rows, 10)), jnp.arange(rows) % 10
        for penalty, size in [
            (sj.nn.graph_tv_penalty, jnp.abs),
            (sj.nn.graph_tikhonov_penalty, jnp.square),
        ]:
            forms = {"smoothjax": penalty} | (
                {"pairwise": partial(pairwise, size)} if rows < 5000 else {}
            )
            calls = {
                name: partial(jax.jit(jax.value_and_grad(f)), *arrays) for name, f in forms.items()
            }
            yield from race(f"{penalty.__name__}, {rows:,}", calls, {"pairwise": 20}, 2, 3)
