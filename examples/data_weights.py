"""Find corrupted rows by differentiating through a quantile regression.

A fifth of the training rows had their sign flipped. Each row gets a weight, and the weights are
trained so that the weighted fit does well on a small clean sample.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import smoothjax as sj

LEVEL = 0.9


def sample(rng, rows):
    x = rng.uniform(-2, 2, rows)
    return x, 2 * x + 0.5 * rng.normal(size=rows)


def weighted_fit(logits, x, y):
    return sj.fit(x, y, sj.Quantile(LEVEL, bandwidth=0.2), weights=jax.nn.sigmoid(logits))


def clean_loss(logits, x, y, clean_x, clean_y):
    predictions = weighted_fit(logits, x, y).predict(clean_x)
    return sj.quantile_loss(predictions, clean_y, quantile=LEVEL, bandwidth=0.2).mean()


def main():
    rng = np.random.default_rng(0)
    (x, y), clean = sample(rng, 500), sample(rng, 100)
    y[:100] *= -1
    start = np.zeros(500)
    logits, _ = sj.minimize(clean_loss, start, optax.adam(0.1), args=(x, y, *clean), steps=60)

    figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
    points = axes.scatter(x, y, c=jax.nn.sigmoid(logits), s=12, cmap="coolwarm_r")
    for name, values in {"equal weights": start, "trained weights": logits}.items():
        fit = weighted_fit(values, x, y)
        print(f"{name}: {fit.intercept:.2f} + {fit.coef[0]:.2f} x   (truth: 0.64 + 2 x)")
        axes.plot([-2, 2], fit.predict([-2, 2]), label=name)
    axes.legend(frameon=False, title="0.9 quantile")
    figure.colorbar(points, label="trained weight")
    figure.savefig("data_weights.png", dpi=100)


if __name__ == "__main__":
    main()
