"""Regularisers that make a classifier of scikit-learn's digits harder to fool."""

import functools

import jax
import matplotlib.pyplot as plt
import networks
import numpy as np
import optax
from sklearn.datasets import load_digits

import smoothjax as sj

ATTACK = {"epsilon": 0.1, "bounds": (0, 1)}


def cross_entropy(model):
    return lambda x, y: -jax.nn.log_softmax(model(x))[y]


def adversarial(model, x, y):
    return sj.nn.pgd(cross_entropy(model), x, y, steps=3, **ATTACK)


PENALTIES = {
    "none": lambda f, x, y: 0,
    "weight decay": lambda f, x, y: 0,
    "total variation": lambda f, x, y: 0.01 * sj.nn.tv_penalty(f, x),
    "Tikhonov": lambda f, x, y: 0.002 * sj.nn.tikhonov_penalty(f, x),
    "loss gradient": lambda f, x, y: sj.nn.loss_gradient_penalty(cross_entropy(f), x, y),
    "graph TV": lambda f, x, y: 0.03 * sj.nn.graph_tv_penalty(f(x), y),
    "graph Tikhonov": lambda f, x, y: 0.01 * sj.nn.graph_tikhonov_penalty(f(x), y),
    "PGD training": lambda f, x, y: 3 * jax.vmap(cross_entropy(f))(adversarial(f, x, y), y).mean(),
    "logit pairing": lambda f, x, y: 0.3 * sj.nn.logit_pairing(f, x, adversarial(f, x, y)),
}


def split(seed, rows=1200):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(y))
    return [(np.float32(x[part] / 16), y[part]) for part in (order[:rows], order[1200:])]


@functools.cache
def recipe(name, activation):
    def loss(layers, x, y):
        model = functools.partial(networks.apply, layers, activation=activation)
        return jax.vmap(cross_entropy(model))(x, y).mean() + PENALTIES[name](model, x, y)

    return loss, optax.adamw(3e-3, weight_decay=0.5 if name == "weight decay" else 0)


def train(name, data, seed=0, steps=1500, width=128, activation=sj.relu):
    loss, optimizer = recipe(name, activation)
    start, key = networks.init(seed, 64, width, width, 10), jax.random.key(seed)
    layers, _ = sj.minimize(loss, start, optimizer, args=data, steps=steps, batch_size=64, key=key)
    return layers


@functools.partial(jax.jit, static_argnames="activation")
def accuracies(layers, x, y, activation=sj.relu):
    """Percent right on the images themselves, and under attack."""
    model = functools.partial(networks.apply, layers, activation=activation)
    attacked = sj.nn.pgd(cross_entropy(model), x, y, steps=20, **ATTACK)
    return [100 * (model(images).argmax(axis=1) == y).mean() for images in (x, attacked)]


def main(steps=1500, names=PENALTIES):
    training, test = split(0)
    scores = np.array([accuracies(train(name, training, steps=steps), *test) for name in names])
    for name, (clean, attacked) in zip(names, scores, strict=True):
        print(f"{name:16} {clean:5.1f}% clean {attacked:5.1f}% under attack")
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.barh(list(names), scores[:, 0], color="0.8", label="clean")
    axes.barh(list(names), scores[:, 1], height=0.5, label="PGD, up to 0.1 on each pixel")
    axes.set(xlabel="test accuracy (%)")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig("digits.png", dpi=100)


if __name__ == "__main__":
    main()
