"""Run smoothjax and its peers on the same data, each in a fresh process."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.worker import ABSENT

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers/bin"
PATIENCE = int(os.environ.get("PEERS_SECONDS", "600"))
ROUNDS = int(os.environ.get("ROUNDS", "3"))


class Case(NamedTuple):
    title: str
    task: str
    data: Callable
    """Gives X and y."""
    peers: dict
    """Each peer's name, and how many times faster smoothjax means to be, or None."""
    error: Callable
    """Maps (X, y, levels) to a function that scores an answer; lower is better."""
    levels: tuple = (0.9,)
    compiles: bool = False
    """Whether it runs under jit, where a later call is what counts."""


def _command(contender):
    if contender in ("conquer", "quantreg"):
        rscript = os.environ.get("PEERS_RSCRIPT") or shutil.which("Rscript", path=PEERS)
        return [rscript or "Rscript", HERE / "worker.R"]
    python = os.environ.get("PEERS_PYTHON") or shutil.which("python", path=PEERS)
    ours = contender.startswith("smoothjax") or not python
    return [sys.executable if ours else python, HERE / "worker.py"]


def _run(contender, task, folder):
    """The worker's numbers, or why there are none."""
    command = _command(contender)
    if not shutil.which(command[0]):
        return "is not installed"
    try:
        done = subprocess.run(
            [*command, contender, task, folder],
            check=False,
            stdout=subprocess.DEVNULL,
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return f"took over {PATIENCE} s"
    if done.returncode:
        return "is not installed" if done.returncode == ABSENT else "failed"
    return np.fromfile(folder / "result")


def answers(contenders, task, X, y, levels):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, array in {"X": X, "y": y, "levels": levels}.items():
            np.asarray(array, float).tofile(folder / file)
        return {who: _run(who, task, folder) for who in contenders}


def compare(case):
    """One row for smoothjax, and one for each peer. Times are medians over new processes.

    The speed-up is the peer's quicker call, first or later, over our first.
    """
    X, y = case.data()
    results, score = {who: [] for who in ["smoothjax", *case.peers]}, case.error(X, y, case.levels)
    for turn in range(ROUNDS):
        # A peer that is there only for comparison runs once.
        runners = [who for who in results if not turn or who == "smoothjax" or case.peers[who]]
        for who, result in answers(runners, case.task, X, y, case.levels).items():
            if isinstance(result, str):
                print(f"Skipping {who}, which {result}.", file=sys.stderr)
                del results[who]
            else:
                results[who].append(result)
    medians = {who: np.median([run[:3] for run in runs], axis=0) for who, runs in results.items()}
    for who, (first, later, peak) in medians.items():
        ours = medians["smoothjax"][int(case.compiles)]
        yield {
            "work": case.title,
            "contender": who,
            "first ms": 1000 * first,
            "later ms": 1000 * later,
            "peak / X": peak * 2**20 / X.nbytes,
            "error": score(results[who][0][3:]),
            "speed-up": None if who == "smoothjax" else min(first, later) / ours,
            "target": case.peers.get(who),
        }
