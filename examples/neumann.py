"""Solve u - u'' = y on [0, 1], with u' = 0 at both ends, by regularised regression.

Squared error plus the Tikhonov penalty is the energy of that equation, and the boundary condition
comes by itself. For y = (1 + pi^2) cos(pi x), the solution is cos(pi x).
"""

import functools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import networks
import numpy as np
import optax

import smoothjax as sj

GRID = np.linspace(0, 1, 2001, dtype=np.float32)


def u(layers, x, activation):
    return networks.apply(layers, 4 * x[None] - 2, activation)[0]


@functools.cache
def recipe(activation, steps):
    def energy(layers, x):
        model, y = (
            functools.partial(u, layers, activation=activation),
            (1 + jnp.pi**2) * jnp.cos(jnp.pi * x),
        )
        return ((jax.vmap(model)(x) - y) ** 2).mean() + sj.nn.tikhonov_penalty(model, x)

    return energy, optax.adam(optax.cosine_decay_schedule(0.01, steps))


def solve(activation, seed=0, steps=4000):
    """The errors in the solution and in its slope, along the grid."""
    (energy, optimizer), start = (
        recipe(activation, steps),
        networks.init(seed, 1, 32, 32, 1, bias=1.0),
    )
    points = (np.arange(256, dtype=np.float32) + 0.5) / 256
    layers, _ = sj.minimize(energy, start, optimizer, args=(points,), steps=steps)
    values, slopes = jax.vmap(jax.value_and_grad(lambda x: u(layers, x, activation)))(GRID)
    return np.array([values - np.cos(np.pi * GRID), slopes + np.pi * np.sin(np.pi * GRID)])


def h1_norm(errors):
    return np.sqrt((errors**2).sum(axis=0).mean())


def main(steps=4000):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, activation in {"plain ReLU": jax.nn.relu, "smoothed ReLU": sj.relu}.items():
        errors = solve(activation, steps=steps)
        print(f"{name}: error {h1_norm(errors):.4f} in the H1 norm")
        for axes, error, title in zip(panels, errors, ["error in u", "error in u'"], strict=True):
            axes.plot(GRID, error, label=name)
            axes.set(title=title, xlabel="x")
    panels[0].legend(frameon=False)
    figure.savefig("neumann.png", dpi=100)


if __name__ == "__main__":
    main()
