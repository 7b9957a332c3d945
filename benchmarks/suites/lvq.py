"""LVQ beside R's class package, and GLVQ beside sklvq. Quality is accuracy on held-out rows.

sklvq needs scikit-learn 1.5 or older, so PROTOCLUST_SKLVQ_PYTHON names the Python that has it.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.datasets import reference_file
from benchmarks.harness import OURS, Case, Missing

PEERS = Path(__file__).parents[1] / "peers"
PER_CLASS, PASSES, RATE = 10, 30, 0.03

Fit = Callable[[int], np.ndarray]  # returns the prototypes and then any map, row by row


class Job(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    held_X: np.ndarray
    held_y: np.ndarray
    start: np.ndarray  # rows of each class in turn
    labels: np.ndarray


def load(name: str, n_rows: int) -> Job:
    table = np.loadtxt(reference_file(f"lvq/{name}.csv"), str, delimiter=",", skiprows=1)
    X, (classes, y) = table[:, :-1].astype(float), np.unique(table[:, -1], return_inverse=True)
    X = (X - X[:n_rows].mean(axis=0)) / X[:n_rows].std(axis=0)
    chosen = np.concatenate([np.flatnonzero(y == code)[:PER_CLASS] for code in range(len(classes))])
    return Job(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], X[chosen], y[chosen])


def accuracy(job: Job, result: np.ndarray) -> float:
    width = job.X.shape[1]
    prototypes, components = np.split(result.reshape(-1, width), [len(job.labels)])
    projection = components.T if len(components) else np.eye(width)
    winners = cdist(job.held_X @ projection, prototypes @ projection).argmin(axis=1)
    return np.mean(job.labels[winners] == job.held_y)


def shrink(job: Job) -> Job:
    return job._replace(X=job.start, y=job.labels)


def our_lvq1(job: Job) -> Fit:
    from protoclust import LVQ

    model = LVQ(init=job.start, prototype_labels=job.labels, learning_rate=RATE, max_iter=PASSES)
    return lambda turn: model.set_params(random_state=turn).fit(job.X, job.y).prototypes_


def our_glvq(relevance: str | None, job: Job) -> Fit:
    from protoclust import GLVQ

    def fit(turn: int) -> np.ndarray:
        model = GLVQ(PER_CLASS, relevance=relevance, random_state=turn).fit(job.X, job.y)
        return np.vstack([model.prototypes_, model.components_]) if relevance else model.prototypes_

    return fit


def serve(program: list[Any], tables: list[tuple[np.ndarray, ...]], options: list[Any]) -> Fit:
    """Start a peer, which loads its data outside the timing and ends when its input closes."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(index)) for index in range(len(tables))]
        for path, columns in zip(paths, tables, strict=True):
            np.savetxt(path, np.column_stack(columns))
        command = [*map(str, program + paths + options)]
        peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if peer.stdout.readline() != "ready\n":
            raise Missing(f"{program[1].name} did not start")

    def fit(turn: int) -> np.ndarray:
        print(turn, file=peer.stdin, flush=True)
        return np.array(peer.stdout.readline().split(), float)

    return fit


def r_lvq1(job: Job) -> Fit:
    if not shutil.which("Rscript"):
        raise Missing("install R and its class package (Debian's r-cran-class)")
    tables = [(job.X, job.y), (job.start, job.labels)]
    return serve(["Rscript", PEERS / "lvq1.R"], tables, [RATE, PASSES])


def sklvq(estimator: str, solver: str, job: Job) -> Fit:
    if not (python := shutil.which(os.environ.get("PROTOCLUST_SKLVQ_PYTHON", ""))):
        raise Missing("point PROTOCLUST_SKLVQ_PYTHON at a Python with sklvq")
    options = [estimator, solver, PER_CLASS]
    return serve([python, PEERS / "run_sklvq.py"], [(job.X, job.y)], options)


def generalized_case(estimator: str, relevance: str | None) -> Case:
    """Whole fits, starts included: both libraries' defaults, and sklvq's batch solver."""
    contestants = {
        OURS: partial(our_glvq, relevance),
        "sklvq": partial(sklvq, estimator, "steepest-gradient-descent"),
        "sklvq-lbfgs": partial(sklvq, estimator, "lbfgs"),
    }
    pendigits = partial(load, "pendigits", 7494)
    return Case(f"lvq/{estimator.lower()}", pendigits, contestants, 60, accuracy, shrink=shrink)


LETTER = partial(load, "letter", 16_000)
CASES = [
    Case("lvq/lvq1", LETTER, {OURS: our_lvq1, "R": r_lvq1}, 5, accuracy, shrink=shrink),
    generalized_case("GLVQ", None),
    generalized_case("GMLVQ", "matrix"),
]
