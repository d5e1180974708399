"""Elementwise losses, and the loss objects that `fit` takes."""
