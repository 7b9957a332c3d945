"""Refinement, mini-batches and k-prototypes beside their peers. Quality is the objective."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.datasets import WORKLOADS, reference_file
from benchmarks.harness import OURS, Case
from benchmarks.suites.kmeans import MODULES, Fit, Job, fitter, inertia, load, shrink

PLANE_SETS = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "a3": 50, "unbalance": 8, "birch1": 100}
ADULT_CATEGORIES = [1, 3, 5, 6, 7, 8, 9, 13]


def read(name: str) -> np.ndarray:
    return np.loadtxt(reference_file(name))


def breathing(job: Job) -> Fit:
    from bkmeans import BKMeans

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = BKMeans(n_clusters=len(job.start), random_state=turn).fit(job.X)
        return model.cluster_centers_, model.labels_

    return fit


def refine_case(name: str, file: str, k: int) -> Case:
    contestants = {OURS: partial(fitter, OURS, refine=True), "bkmeans": breathing}
    return Case(f"refine/{name}", partial(load, partial(read, file), k), contestants, 5, inertia)


def mini_batches(module: str, job: Job, **parameters: Any) -> Fit:
    """A step of scikit-learn's costs O(n), which flatters the ratio."""
    estimator = import_module(module).MiniBatchKMeans

    def fit(turn: int) -> tuple[np.ndarray, np.ndarray]:
        model = estimator(len(job.start), random_state=turn, **parameters).fit(job.X)
        return model.cluster_centers_, model.labels_

    return fit


def batches_to_match(job: Job) -> Fit:
    """Ours with the least `max_iter` that reaches scikit-learn's mean inertia over three seeds.

    If none does, our defaults: the qualities then show how far short they stop.
    """

    def mean_inertia(fit: Fit) -> float:
        return fmean(inertia(job, fit(seed)) for seed in range(3))

    goal = mean_inertia(BATCHES["scikit-learn"](job))
    fits = [mini_batches(OURS, job, max_iter=max_iter) for max_iter in range(1, 11)]
    return next((fit for fit in fits if mean_inertia(fit) <= goal), mini_batches(OURS, job))


def adult() -> Any:
    """5,000 rows, with the numeric columns standardized."""
    import pandas as pd

    file = reference_file("mixed/adult_train.csv.gz")
    table = pd.read_csv(file, header=None, skipinitialspace=True, nrows=5000).iloc[:, :14]
    numbers = table.select_dtypes("number")
    table[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return table


def our_prototypes(table: Any) -> Callable[[int], float]:
    from protoclust import KPrototypes

    return lambda turn: KPrototypes(8, gamma=0.5, random_state=turn).fit(table).inertia_


def kmodes(table: Any) -> Callable[[int], float]:
    from kmodes.kprototypes import KPrototypes

    def fit(turn: int) -> float:
        model = KPrototypes(8, gamma=0.5, n_init=1, random_state=turn)
        return model.fit(table, categorical=ADULT_CATEGORIES).cost_

    return fit


RESTARTS = {
    OURS: partial(fitter, OURS),
    "ten restarts": partial(fitter, "sklearn.cluster", n_init=10),
}
BATCHES = {
    OURS: batches_to_match,
    f"{OURS}, defaults": partial(mini_batches, OURS),
    "scikit-learn": partial(mini_batches, MODULES["scikit-learn"]),
}

CASES = [
    *(refine_case(name, f"sipu/{name}.data.gz", k) for name, k in PLANE_SETS.items()),
    *(refine_case(f"u1060-{k}", "mssc/u1060.txt", k) for k in (50, 100)),
    *(
        Case(f"restarts/{name}", partial(load, *shape), RESTARTS, 10, inertia, True, shrink=shrink)
        for name, shape in WORKLOADS.items()
    ),
    *(
        Case(
            f"minibatch/{name}",
            partial(load, *WORKLOADS[name]),
            BATCHES,
            10,
            inertia,
            shrink=shrink,
        )
        for name in ("pixels", "blobs", "patches", "fashion-256")
    ),
    Case(
        "kprototypes/adult",
        adult,
        {OURS: our_prototypes, "kmodes": kmodes},
        100,
        quality=lambda table, cost: cost,
        shrink=lambda table: table[:200],
    ),
]
