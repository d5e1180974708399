"""The plain multilayer perceptron that other examples share."""

import itertools

import jax
import jax.numpy as jnp

import smoothjax as sj


def init(seed, *sizes, bias=0.0):
    keys = jax.random.split(jax.random.key(seed), (len(sizes) - 1, 2))
    return [
        (jax.random.normal(a, (m, n)) * jnp.sqrt(2 / m), bias * jax.random.normal(b, (n,)))
        for (a, b), (m, n) in zip(keys, itertools.pairwise(sizes), strict=True)
    ]


def apply(layers, x, activation=sj.relu):
    for weights, bias in layers[:-1]:
        x = activation(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]
