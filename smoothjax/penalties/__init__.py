"""Penalties on coefficients: their values and proximal steps."""
