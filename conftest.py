import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import settings

import smoothjax as sj

os.environ["MPLBACKEND"] = "Agg"
# Nearly all of the suite's time is compilation, most of it spent on tuning machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_for_docstrings(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, optax=optax, sj=sj)


@pytest.fixture(autouse=True, scope="module")
def _room_for_programs():
    """Each compiled program maps hundreds of regions, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
