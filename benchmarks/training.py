"""What smoothing and the regularisers do to trained networks. Cells are mean ± sd over 5 seeds."""

import functools
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import smoothjax as sj
from benchmarks.problems import real_data

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import digits
import networks
import neumann

SEEDS, LEVELS, STEPS = range(5), np.linspace(0.1, 0.9, 9), 1500
ACTIVATIONS = {
    "jax.nn.relu": jax.nn.relu,
    **{f"bandwidth {h}": functools.partial(sj.relu, bandwidth=h) for h in (0.1, 0.25, 0.5, 1.0)},
}
OPTIMIZER = optax.adam(optax.cosine_decay_schedule(5e-3, STEPS))


def spread(values, digits=3):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


@functools.cache
def _recipe(activation, widening):
    def predict(layers, x):
        return sj.nn.monotone_quantiles(networks.apply(layers, x, activation) - 2)

    def loss(layers, x, y):
        found = predict(layers, x)
        width = widening and widening * sj.suggest_bandwidth(y[:, None] - found, quantile=LEVELS)
        return sj.quantile_loss(found, y, quantile=LEVELS, bandwidth=width).mean()

    return jax.jit(predict), loss


@functools.cache
def _standardised(name):
    return [np.float32((a - a.mean(axis=0)) / a.std(axis=0)) for a in real_data(name)]


def _quantile_network(name, seed, activation=sj.relu, widening=1):
    """Test pinball loss, in hundredths of y's spread, and the worst miss of a level, in percent."""
    (x, y), (predict, loss) = _standardised(name), _recipe(activation, widening)
    order = np.random.default_rng(seed).permutation(len(y))
    train, test = np.split(order, [min(len(y) * 2 // 3, 10_000)])
    start, key = networks.init(seed, x.shape[1], 64, 64, len(LEVELS)), jax.random.key(seed)
    layers, _ = sj.minimize(
        loss, start, OPTIMIZER, args=(x[train], y[train]), steps=STEPS, batch_size=128, key=key
    )
    found = np.asarray(predict(layers, x[test]))
    miss = abs((y[test, None] <= found).mean(axis=0) - LEVELS).max()
    return 100 * sj.nn.pinball(found, y[test], quantile=LEVELS), 100 * miss


def quantile_networks():
    """Nine quantiles from a 2 x 64 network, by the bandwidth of the loss."""
    for name in ("diamonds", "CPS1988", "Computers"):
        for label, widening in {"plain": 0, "suggested": 1, "4 x suggested": 4}.items():
            scores = np.transpose([_quantile_network(name, s, widening=widening) for s in SEEDS])
            yield {
                "data": name,
                "loss": label,
                "test pinball": spread(scores[0], 2),
                "worst level, %": spread(scores[1], 1),
            }


def _digits(name, seed, rows=1200, width=128, activation=sj.relu):
    """Accuracy on the training images, on the test images, and on those under attack."""
    training, test = digits.split(seed, rows)
    layers = digits.train(name, training, seed, width=width, activation=activation)
    own = (
        100 * (networks.apply(layers, training[0], activation).argmax(axis=1) == training[1]).mean()
    )
    return own, *digits.accuracies(layers, *test, activation=activation)


def regularisers():
    """Test accuracy on digits in percent, clean and under 20 steps of PGD of size 0.1."""
    for name in digits.PENALTIES:
        _, clean, attacked = np.transpose([_digits(name, seed) for seed in SEEDS])
        yield {"regulariser": name, "clean": spread(clean, 1), "PGD": spread(attacked, 1)}


def generalisation():
    """Training less test accuracy on digits, in percent."""
    for rows, width in [(75, 128), (300, 128), (1200, 128), (1200, 32), (1200, 256)]:
        row = {"images": str(rows), "width": str(width)}
        for name in ("none", "loss gradient"):
            own, clean, _ = np.transpose([_digits(name, seed, rows, width) for seed in SEEDS])
            row[name] = spread(own - clean, 1)
        yield row


def activations():
    """Three tasks by the activation's bandwidth."""
    for name, activation in ACTIVATIONS.items():
        errors = [neumann.h1_norm(neumann.solve(activation, seed)) for seed in SEEDS]
        losses = [_quantile_network("diamonds", seed, activation, 0)[0] for seed in SEEDS]
        _, clean, attacked = np.transpose(
            [_digits("loss gradient", seed, activation=activation) for seed in SEEDS]
        )
        yield {
            "activation": name,
            "Neumann H1 error": spread(errors, 4),
            "diamonds pinball": spread(losses, 2),
            "digits clean": spread(clean, 1),
            "digits PGD": spread(attacked, 1),
        }
