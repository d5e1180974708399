"""Minimising any function: optax optimizers in one loop, and splitting into convex blocks."""
