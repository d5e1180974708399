"""Timings beside other packages, and simulations too long for the test suite."""
