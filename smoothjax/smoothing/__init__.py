"""Kernels, and the convolution of functions with them."""
