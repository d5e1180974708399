"""Four nonsmooth functions, each with a sequence of smoothed versions that approaches it."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import smoothjax as sj

FUNCTIONS = {
    "absolute": jnp.abs,
    "check, level 0.75": lambda u: jnp.maximum(0.75 * u, -0.25 * u),
    "Huber, delta 0.5": lambda u: optax.huber_loss(u, delta=0.5),
    "ReLU": lambda u: jnp.maximum(u, 0),
}


def main():
    u = np.linspace(-1.5, 1.5, 301)
    figure, grid = plt.subplots(2, 4, figsize=(11, 5), sharex=True, layout="constrained")
    for row, kernel in zip(grid, ["gaussian", "bump"], strict=True):
        for axes, (name, function) in zip(row, FUNCTIONS.items(), strict=True):
            for h in (1, 0.5, 0.25):
                smoothed = sj.smooth(
                    function, bandwidth=h, domain=(-1, 1), kernel=kernel, min_bandwidth=0.25
                )
                axes.plot(u, smoothed(u), label=f"bandwidth {h}")
            axes.plot(u, function(u), "k", linewidth=1, label="exact")
            axes.set_title(f"{name}: {kernel}", fontsize=10)
    grid[0, -1].legend(frameon=False)
    figure.savefig("smoothing.png", dpi=100)
    print("Saved smoothing.png")


if __name__ == "__main__":
    main()
