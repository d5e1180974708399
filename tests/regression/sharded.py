"""Run by test_devices.py: with no arguments on four devices, or with a port and a process id."""

import os
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType
from numpy.testing import assert_allclose

import smoothjax as sj
from benchmarks.problems import heavy_tailed

X, Y = heavy_tailed(6001, 3)
CLUSTERS = np.arange(6001) % 30


def answers(X, y, clusters, weights):
    fit = sj.fit(X, y, sj.Quantile([0.3, 0.8]), weights=weights)
    return [
        fit.params,
        sj.fit(X, y, sj.Quantile(0.8, 0), weights=weights).params,
        sj.fit(X, y, sj.Quantile(0.8), penalty=sj.L1(0.1), weights=weights).params,
        sj.covariance(fit, X, y, weights=weights, clusters=clusters),
        sj.bootstrap(jax.random.key(0), fit, X, y, draws=8, weights=weights),
    ]


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    expected = answers(X, Y, CLUSTERS, None)
    for found, wanted in zip(answers(*sj.shard_rows(X, Y, CLUSTERS)), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-5)
    for kind in (AxisType.Explicit, AxisType.Auto):
        mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind))
        arrays = sj.shard_rows(X.astype("f4"), Y.astype("f4"), mesh=mesh)
        jitted = jax.jit(lambda X, y, w: sj.fit(X, y, sj.Quantile(0.8), weights=w).params)
        program = jitted.lower(*arrays).compile()
        assert "all-reduce" in program.as_text()
        assert not re.search("all-gather|all-to-all|collective-permute", program.as_text())
        assert_allclose(program(*arrays), expected[0][1], rtol=1e-3)
        y = arrays[1]
        table = sj.smooth(abs, bandwidth=1.0, domain=(0, 0))
        for out in (table(y), sj.relu(y), sj.quantile_loss(y, y, quantile=0.5, bandwidth=1.0)):
            assert out.sharding.is_equivalent_to(y.sharding, 1)
    training_loop_pieces()


def training_loop_pieces():
    """They give the one-device answer on explicit axes, and inside shard_map."""
    host = X[:64].astype("f4"), Y[:64].astype("f4"), np.ones(64, "f4")
    arrays = sj.shard_rows(*host[:2])
    for call in [
        lambda X, y, w: sj.quantile_loss(X, y, quantile=np.array([0.1, 0.5, 0.9]), bandwidth=1.0),
        lambda X, y, w: sj.smooth(abs, bandwidth=1.0, domain=(0, 0))(X.T),
        lambda X, y, w: sj.nn.pinball(X[:, 0], y, quantile=0.3, weights=w),
        lambda X, y, w: sj.nn.conformalize(X[:, 0], X[:, 0] + 1, y),
        lambda X, y, w: sj.nn.graph_tv_penalty(X, y > 0),
        lambda X, y, w: sj.nn.pgd(lambda x, y: x.sum() * y, X, y, epsilon=0.1),
        lambda X, y, w: sj.sandwich(lambda m, y: (y - m) ** 2, y.mean(), y).covariance,
    ]:
        expected = call(*host)
        with jax.set_mesh(arrays[0].sharding.mesh):
            assert_allclose(call(*arrays), expected, rtol=1e-4)
    specs = {"mesh": arrays[0].sharding.mesh, "in_specs": jax.P("rows"), "out_specs": jax.P("rows")}
    widths = jax.shard_map(lambda y: sj.suggest_bandwidth(y)[None], **specs)(arrays[1])
    assert_allclose(widths, sj.suggest_bandwidth(host[1].reshape(4, 16), axis=1)[:, 0], rtol=1e-4)


def two_processes(port, index):
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=index,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        initialization_timeout=60,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=10,
        coordinator_bind_address=f"127.0.0.1:{port}",
    )
    mine = slice(2500) if index == 0 else slice(2500, None)
    x, y, weights = sj.shard_rows(X[mine], Y[mine])
    found = sj.fit(x, y, sj.Quantile(0.8), weights=weights).params
    assert_allclose(found, sj.fit(X, Y, sj.Quantile(0.8)).params, rtol=1e-8)
    print("matched", flush=True)
    if index == 1:
        os._exit(0)
    sj.fit(x, y, sj.Quantile(0.8), weights=weights)
    print("survived", flush=True)


if __name__ == "__main__":
    four_devices() if len(sys.argv) == 1 else two_processes(*map(int, sys.argv[1:]))
