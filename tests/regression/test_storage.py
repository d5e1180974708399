"""Sparse and streamed rows give the answers of dense ones."""

import signal
import threading
import time
import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import smoothjax as sj
from benchmarks.problems import heavy_tailed
from smoothjax.formula import quantreg

x, Y = heavy_tailed(40_000, 1)
GROUPS = np.arange(len(Y)) % 45
X = np.column_stack([x + 1e6, np.eye(45)[GROUPS, 1:]])


def chunks():
    return sj.Chunks(lambda: ((X[i : i + 7001], Y[i : i + 7001]) for i in range(0, len(Y), 7001)))


def answers(X):
    fit = sj.fit(X, Y, sj.Quantile(0.8))
    return {
        "smoothed": fit.predict(X),
        "covariance": sj.covariance(fit, X, Y, clusters=np.arange(len(Y)) // 100),
        "exact": sj.fit(X, Y, sj.Quantile(0.80001, 0)).coef,
        "lasso": sj.fit(X, Y, sj.Huber(1.0), penalty=sj.L1(0.003, standardize=True), tol=1e-8).coef,
    }


@pytest.fixture(scope="module")
def expected():
    return answers(X)


@pytest.mark.parametrize("store", [lambda: sparse.coo_matrix(X), chunks], ids=["sparse", "chunks"])
def test_every_solver_gives_the_dense_answer(store, expected):
    for name, found in answers(store()).items():
        assert_allclose(found, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_memmap_is_never_copied_whole(tmp_path, expected):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_allclose(sj.fit(mapped, Y, sj.Quantile(0.8)).predict(X), expected["smoothed"], atol=1e-6)
    tracemalloc.start()
    sj.fit(mapped, Y, sj.Quantile(0.8))
    assert tracemalloc.get_traced_memory()[1] < 0.7 * X.nbytes
    tracemalloc.stop()
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda y: sj.fit(mapped, y, sj.Squared()))(Y)


def test_trouble_in_a_source_reaches_the_caller():
    seeds = iter(range(100))
    shuffled = sj.Chunks(lambda: [(X, np.random.default_rng(next(seeds)).permutation(Y))])
    with pytest.raises(ValueError, match="changed when they were read again"):
        sj.fit(shuffled, Y, sj.Quantile(0.8))


def test_a_formula_with_many_dummies_matches_dense_columns(expected):
    data = pd.DataFrame({"y": Y, "x": X[:, 0], "g": GROUPS, "firm": np.arange(len(Y)) // 100})
    result = quantreg("y ~ x + C(g)", data, 0.8, cluster="firm")
    assert_allclose(result.bse, np.diag(expected["covariance"]) ** 0.5, rtol=1e-4)
    assert_allclose(
        result.predict(data[:3], interval=True).fit, expected["smoothed"][:3], atol=1e-6
    )


def test_a_problem_too_large_is_refused_at_once():
    vast = np.broadcast_to(1.0, (10**9, 1000))
    with pytest.raises(ValueError, match="Pass a NumPy memmap"):
        sj.fit(vast, vast[:, 0], sj.Squared())


def test_a_reader_runs_in_the_callers_thread_and_an_interrupt_ends_its_pass():
    threads = []

    def read():
        for start in range(0, 600, 100):
            threads.append(threading.get_ident())
            if len(threads) == 20:
                signal.raise_signal(signal.SIGINT)
            yield x[start : start + 100], Y[start : start + 100]

    source = sj.Chunks(read)
    with pytest.raises(KeyboardInterrupt):
        sj.fit(source, source.y, sj.Quantile(0.8))
    assert threads == [threading.get_ident()] * 20


@pytest.mark.parametrize("solver", [optax.sgd(0.5), optax.lbfgs()], ids=["sgd", "lbfgs"])
def test_streamed_rows_take_an_optax_solver_and_a_loss_that_only_jax_can_run(solver):
    source, loss = sj.Chunks(lambda: [(x[:300], Y[:300])]), sj.Loss(lambda u: u**2 / 2)
    found = sj.fit(source, source.y, loss, solver=solver)
    assert_allclose(found.params, np.polyfit(x[:300, 0], Y[:300], 1)[::-1], rtol=1e-5)


def test_a_slow_source_is_read_by_one_pass_at_a_time():
    def read():
        for start in range(0, 600, 100):
            time.sleep(0.002)
            yield x[start : start + 100], Y[start : start + 100]

    slow, loss = sj.Chunks(read), sj.Quantile(0.8)
    assert_allclose(sj.fit(slow, slow.y, loss).params, sj.fit(x[:600], Y[:600], loss).params)


def test_sparse_rows_predict_under_jit():
    x, fit = sparse.csr_array(X[:50, 1:]), sj.fit(X[:500, 1:], Y[:500], sj.Squared())
    assert_allclose(jax.jit(lambda fit: fit.predict(x))(fit), fit.predict(x), atol=1e-5)
