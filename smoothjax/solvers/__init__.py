"""Solvers, and the design matrix through which they reach the data."""
