import pytest


def flax_nnx():
    """Flax reads JAX's private names, so its latest release may not import on JAX's latest."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)
