"""Quantile lines for Engel's data, and a small quantile network with smoothed ReLUs."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import networks
import numpy as np
import optax

import smoothjax as sj

LEVELS = np.array([0.1, 0.5, 0.9])


def engel_lines(axes):
    income, food = np.loadtxt(Path(__file__).parent / "data/engel.csv", delimiter=",", skiprows=1).T
    fit = sj.fit(income, food, sj.Quantile(LEVELS))

    print("Engel's households: food = intercept + slope * income")
    for level, (intercept, slope), bandwidth in zip(LEVELS, fit.params, fit.bandwidth, strict=True):
        print(
            f"  level {level}: {intercept:6.1f} + {slope:.3f} * income (bandwidth {bandwidth:.1f})"
        )

    grid = np.linspace(income.min(), income.max())
    draw(axes, income, food, grid, fit.predict(grid))
    axes.set(title="Quantile regression", xlabel="income (francs)", ylabel="food (francs)")


def wavy_data(rng, rows):
    x = rng.uniform(-3, 3, rows)
    return x, np.sin(2 * x) + (0.1 + 0.08 * (x + 3)) * rng.normal(size=rows)


def loss(layers, x, y):
    predictions = networks.apply(layers, x[:, None])
    bandwidth = sj.suggest_bandwidth(y[:, None] - predictions, quantile=LEVELS)
    return sj.quantile_loss(predictions, y, quantile=LEVELS, bandwidth=bandwidth).mean()


def quantile_network(axes):
    rng = np.random.default_rng(0)
    x, y = wavy_data(rng, 2000)
    layers = networks.init(0, 1, 32, 32, len(LEVELS), bias=0.5)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 3000))
    layers, _ = sj.minimize(
        loss, layers, optimizer, args=(x, y), steps=3000, batch_size=256, key=jax.random.key(0)
    )

    new_x, new_y = wavy_data(rng, 20_000)
    below = (new_y[:, None] <= networks.apply(layers, new_x[:, None])).mean(axis=0)
    print("Quantile network: share of new points below each curve")
    for level, share in zip(LEVELS, below, strict=True):
        print(f"  level {level}: {share:.3f}")

    grid = np.linspace(-3, 3, 200)
    draw(axes, x, y, grid, networks.apply(layers, grid[:, None]))
    axes.set(title="Quantile network with smoothed ReLUs", xlabel="x", ylabel="y")


def draw(axes, x, y, grid, curves):
    axes.scatter(x, y, s=8, color="0.7", linewidths=0)
    axes.plot(grid, curves, label=[f"level {level}" for level in LEVELS])
    axes.legend(frameon=False, reverse=True)
    axes.spines[["top", "right"]].set_visible(False)


def main():
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    engel_lines(left)
    quantile_network(right)
    figure.savefig("demo.png", dpi=110)
    print("Saved demo.png")


if __name__ == "__main__":
    main()
