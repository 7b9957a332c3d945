"""Distance matrices beside scikit-learn and SciPy. Quality is the mean entry."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case

FUNCTIONS = {
    OURS: ("protoclust.distances", "pairwise_distances"),
    "scikit-learn": ("sklearn.metrics", "pairwise_distances"),
    "SciPy": ("scipy.spatial.distance", "cdist"),
}


def load(dtype: type) -> np.ndarray:
    """Two different sets of rows, so that nobody gains from symmetry."""
    return np.random.default_rng(0).normal(size=(2, 4000, 64)).astype(dtype)


def measurer(name: str, options: dict[str, Any], sets: np.ndarray) -> Callable[[int], np.ndarray]:
    module, function = FUNCTIONS[name]
    measure = getattr(import_module(module), function)
    return lambda turn: measure(sets[0], sets[1], **options)


def matrix_case(name: str, dtype: type, peer: str, target: float, **options: Any) -> Case:
    return Case(
        f"matrix/{name}",
        partial(load, dtype),
        {contestant: partial(measurer, contestant, options) for contestant in (OURS, peer)},
        target,
        quality=lambda sets, matrix: float(matrix.mean(dtype=np.float64)),
        calls=5 if peer == "scikit-learn" else 1,
        shrink=lambda sets: sets[:, :500],
    )


CASES = [
    matrix_case("euclidean-64", np.float64, "scikit-learn", 2.5),
    matrix_case("euclidean-32", np.float32, "scikit-learn", 2.5),
    matrix_case("manhattan", np.float64, "SciPy", 8, metric="cityblock"),
    matrix_case("minkowski-3", np.float64, "SciPy", 50, metric="minkowski", p=3),
]
