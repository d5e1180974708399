"""Memory, threads and devices are the caller's."""

import contextlib
import sqlite3
import types

import jax
import jax.numpy as jnp
import numpy as np
import proclimits
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj
from smoothjax.data.device_matrix import DeviceMatrix
from smoothjax.data.sparse import Compressed, Padded


@pytest.mark.parametrize("contained", [True, False])
def test_the_memory_limit_is_the_containers_or_else_the_machines(contained, monkeypatch):
    budget = types.SimpleNamespace(limit=2e9) if contained else None
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    monkeypatch.setattr(proclimits, "get_machine_memory_bytes", lambda: 4e9)
    X = np.broadcast_to(1.0, (10**7, 25))
    with pytest.raises(ValueError, match=f"limit here is {0.9 if contained else 1.8} GB"):
        sj.fit(X, X[:, 0], sj.Squared())


def test_a_reader_keeps_its_sqlite_connection_and_the_default_device(rng):
    rows, device, seen = rng.normal(size=(50, 2)), jax.devices()[-1], set()

    def read():
        seen.add(jax.config.jax_default_device)
        table = np.array(connection.execute("select x, y from t").fetchall())
        yield table[:, :1], table[:, 1]

    with contextlib.closing(sqlite3.connect(":memory:")) as connection, jax.default_device(device):
        connection.execute("create table t (x, y)").executemany(
            "insert into t values (?, ?)", rows.tolist()
        )
        chunks = sj.Chunks(read)
        fit = sj.fit(chunks, chunks.y, sj.Squared())
    assert_allclose(fit.params, np.polyfit(*rows.T, 1)[::-1])
    assert seen == {device}


def uneven_rows(rng):
    """Two entries in most rows, about 40 in some, and one row that is full."""
    X = np.zeros((4000, 300))
    X[np.arange(4000)[:, None], rng.integers(0, 300, (4000, 2))] = rng.normal(size=(4000, 2))
    X[::15, :40], X[7] = rng.normal(size=(267, 40)), rng.normal(size=300)
    return X, sparse.csr_array(X)


def test_long_rows_on_the_host_give_the_dense_products(rng):
    (X, stored), weights, root = (
        uneven_rows(rng),
        rng.uniform(size=4000),
        rng.normal(size=(300, 300)),
    )
    assert_allclose(Compressed(stored).gram(weights), weights * X.T @ X, atol=1e-10)
    assert_allclose(Compressed(stored).squared_norms(root, root @ root.T), ((X @ root) ** 2).sum(1))


def test_long_rows_pad_no_others(rng):
    X, stored = uneven_rows(rng)
    padded, some = Padded.of(stored, np.float32), np.array([7, 0, 3999, 1])
    assert sum(part.values.size for part in padded.parts) < 2 * stored.nnz
    chosen = jax.jit(lambda X: X.rows(jnp.asarray(some), jnp.ones(4)).array)(DeviceMatrix(padded))
    assert_allclose(chosen, X[some], rtol=1e-6)

    @jax.jit
    def fitted(y):
        return sj.fit(stored, y, sj.Squared(), intercept=False).predict(stored)

    y = X[:, 0] + rng.normal(size=4000)
    assert_allclose(fitted(y), X @ np.linalg.solve(X.T @ X, y @ X), atol=1e-3)
