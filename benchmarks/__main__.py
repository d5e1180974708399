"""Run benchmark suites on the device that JAX finds, and print their tables in Markdown."""

import argparse
import json
import os
import platform
from pathlib import Path

# Each timed process needs room on an accelerator beside this one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from benchmarks import (
    accuracy,
    coverage,
    elementwise,
    interfaces,
    penalised,
    penalised_accuracy,
    regression,
    scale,
    theory,
    training,
)

SUITES = {
    suite.__name__: suite
    for suite in (
        regression.smoothed,
        regression.exact,
        regression.inference,
        penalised.penalised,
        penalised.splitting,
        scale.large,
        scale.sparse,
        interfaces.interfaces,
        interfaces.jit,
        elementwise.losses,
        elementwise.tables,
        elementwise.steps,
        elementwise.graphs,
        accuracy.bandwidth,
        accuracy.real,
        penalised_accuracy.penalised_bandwidth,
        penalised_accuracy.tuned_bandwidth,
        coverage.coverage,
        coverage.hard_coverage,
        theory.estimators,
        theory.rates,
        training.quantile_networks,
        training.regularisers,
        training.generalisation,
        training.activations,
    )
}


def cell(value):
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--output", type=Path, default=Path("results.json"))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    results = {
        "device": f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores",
        "versions": f"JAX {jax.__version__}, Python {platform.python_version()}",
    }
    print(*results.values(), sep="; ")
    for name in options.suites or SUITES:
        print(f"\n## {name}\n\n{SUITES[name].__doc__}\n")
        results[name] = []
        for row in SUITES[name]():
            if not results[name]:
                print("| " + " | ".join(row) + " |\n" + "| --- " * len(row) + "|")
            print("| " + " | ".join(map(cell, row.values())) + " |", flush=True)
            results[name].append(row)
        options.output.write_text(json.dumps(results, indent=1, default=float))


if __name__ == "__main__":
    main()
