import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import smoothjax as sj
from benchmarks.problems import correlated_columns
from tests.oracles import ROOT


def start(*args):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, ROOT / "tests/regression/sharded.py", *map(str, args)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_four_devices_give_the_answers_of_one_and_gather_nothing():
    with start() as process:
        assert process.wait() == 0


def test_two_processes_agree_and_one_fails_soon_after_the_other_dies():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with start(port, 0) as first, start(port, 1) as second:
        try:
            assert second.communicate(timeout=200)[0].endswith("matched\n")
            died = time.monotonic()
            assert first.communicate(timeout=60)[0].endswith("matched\n")
            assert first.returncode != 0
            assert time.monotonic() - died < 45
        finally:
            first.kill()
            second.kill()


def with_errors(X, y):
    fit = sj.fit(X, y, sj.Quantile([0.2, 0.9]))
    return sj.covariance(fit, X, y), sj.bootstrap(jax.random.key(0), fit, X, y, draws=64)


def elementwise(X, y):
    table = sj.smooth(abs, bandwidth=y[0], domain=(-1, 1), min_bandwidth=0.1)
    losses = sj.quantile_loss(X[:, 0], y, quantile=0.9, bandwidth=sj.suggest_bandwidth(y))
    return losses, sj.huber_loss(y, y, bandwidth=0.1, kernel="bump"), sj.relu(X), table(y)


PROGRAMS = {
    "inference": with_errors,
    "elementwise": elementwise,
    "exact": lambda X, y: sj.fit(X, y, sj.Quantile(0.9, 0)),
    "derivative": jax.grad(lambda X, y: sj.fit(X, y, sj.Huber()).coef.sum()),
    "path": lambda X, y: sj.fit_path(
        X, y, sj.Huber(), sj.FusedLasso(1) + sj.GroupLasso(1, [[0, 1]])
    ),
    "slin": lambda X, y: sj.slin([sj.blocks.Absolute(X, y), sj.L1(0.1)], X[0]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_float32_programs_lower_for_accelerators_in_full_precision(name):
    shapes = [jax.ShapeDtypeStruct(shape, "f4") for shape in [(50_000, 5), (50_000,)]]
    function = jax.jit(lambda *args: jax.tree.leaves(PROGRAMS[name](*args)))
    text = jax.export.export(function, platforms=["cuda", "tpu"])(*shapes).mlir_module()
    assert "f64" not in text
    assert "callback" not in text
    assert all(
        "HIGHEST" in line
        for line in text.splitlines()
        if "dot_general" in line and "= stablehlo" in line
    )


def test_float32_is_accurate_on_a_million_nearly_parallel_rows(rng):
    X = correlated_columns(rng, 1_000_000, 5, correlation=0.999)
    y = 1 + X.sum(axis=1) + rng.standard_t(2, len(X))
    double = sj.fit(X, y, sj.Quantile(0.9))
    single = sj.fit(X.astype("f4"), y.astype("f4"), sj.Quantile(0.9))
    assert single.params.dtype == np.float32
    assert (
        abs(single.params - double.params) < 0.1 * np.diag(sj.covariance(double, X, y)) ** 0.5
    ).all()
