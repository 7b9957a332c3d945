"""The command beside a pandas and scikit-learn script, as whole processes: from a CSV to labels.

Quality is the mean squared distance of the standardized rows from their centres.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import blobs
from benchmarks.harness import OURS, Case

FOLDER = Path("build/benchmarks")
K, N_ROWS, N_FEATURES = 50, 2_000_000, 20


class Run(NamedTuple):
    labels: Path
    peak_bytes: int  # of the process that made them


def write_table(n_rows: int) -> Path:
    path = FOLDER / f"blobs-{n_rows}.csv"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        header = ",".join(["id", *(f"x{place}" for place in range(N_FEATURES))])
        rows = np.c_[np.arange(n_rows), blobs(n_rows, N_FEATURES, K)]
        draft = path.with_suffix(".draft")
        np.savetxt(draft, rows, ["%d", *["%.4f"] * N_FEATURES], ",", header=header, comments="")
        draft.replace(path)
    return path


def run(arguments: list[object], labels: Path) -> Run:
    command = [sys.executable, *map(str, arguments), str(labels)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Run(labels, 1024 * usage.ru_maxrss)


def ours(table: Path) -> Callable[[int], Run]:
    command = ["-m", "protoclust", "fit", table, "--id", "id", "-k", K]
    return lambda turn: run([*command, "--seed", turn, "-o"], FOLDER / "ours.csv")


def script(table: Path) -> Callable[[int], Run]:
    import_module("pandas")  # Without it, the peer is reported as missing.
    path = Path(__file__).parents[1] / "pandas_script.py"
    return lambda turn: run([path, table, K, turn], FOLDER / "theirs.csv")


def mean_square(table: Path, result: Run) -> float:
    distances = np.loadtxt(result.labels, delimiter=",", skiprows=1, usecols=2)
    return float(np.square(distances).mean())


CASES = [
    Case(
        "command/csv",
        partial(write_table, N_ROWS),
        {OURS: ours, "pandas script": script},
        target=5,
        quality=mean_square,
        shrink=lambda table: write_table(5000),
    )
]
