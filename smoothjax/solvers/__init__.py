"""The solvers of regressions, each written once for NumPy and JAX."""
