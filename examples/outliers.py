"""A matrix factorisation and a clustering that resist outliers, by the smoothed absolute loss."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import smoothjax as sj


def squared(predictions, targets, *, bandwidth):
    return (predictions - targets) ** 2


LOSSES = {"squared": squared, "smoothed absolute": sj.absolute_loss}


def anneal(objective, start, data, steps):
    """The bandwidth falls from the size of the data to a hundredth of it."""
    schedules = {"bandwidth": optax.exponential_decay(np.median(abs(data)), steps, 0.01)}
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, steps))
    return sj.minimize(
        objective, start, optimizer, args=(data,), steps=steps, schedules=schedules
    ).params


def factorise(axes, rng, steps):
    """A matrix of rank 3, with a tenth of its entries ruined."""
    truth = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 60))
    seen = truth + np.where(rng.uniform(size=truth.shape) < 0.1, 20, 0.05) * rng.normal(
        size=truth.shape
    )
    start = 0.1 * rng.normal(size=(80, 3)), 0.1 * rng.normal(size=(3, 60))
    for name, loss in LOSSES.items():

        def objective(factors, matrix, bandwidth, loss=loss):
            return loss(factors[0] @ factors[1], matrix, bandwidth=bandwidth).mean()

        found = np.matmul(*anneal(objective, start, seen, steps))
        print(f"Factorisation, {name} loss: error {np.std(found - truth):.3f}")
        axes.scatter(truth, found, s=3, label=name)
    axes.set(title="Rank 3 factorisation", xlabel="true entry", ylabel="recovered", ylim=(-12, 12))
    axes.legend(frameon=False, markerscale=3)


def cluster(axes, rng, steps):
    """Three clusters, and a few points far away."""
    truth = np.array([[-3.0, 0], [3, 0], [0, 4]])
    points = np.r_[
        np.repeat(truth, 100, axis=0) + 0.6 * rng.normal(size=(300, 2)),
        rng.normal([25, -15], 8, size=(15, 2)),
    ]
    axes.scatter(*points.T, s=5, color="0.7")
    for name, loss in LOSSES.items():

        def objective(centres, points, bandwidth, loss=loss):
            pairs = jnp.broadcast_arrays(centres[None], points[:, None])
            return loss(*pairs, bandwidth=bandwidth).sum(axis=2).min(axis=1).mean()

        centres = anneal(objective, points[[0, 100, 200]], points, steps)
        print(f"Clustering, {name} loss: a centre is off by up to {abs(centres - truth).max():.2f}")
        axes.scatter(*centres.T, marker="X", s=70)
    axes.set(title="k-means and k-medians")


def main(steps=2000):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    factorise(left, np.random.default_rng(0), steps)
    cluster(right, np.random.default_rng(0), steps)
    figure.savefig("outliers.png", dpi=100)


if __name__ == "__main__":
    main()
