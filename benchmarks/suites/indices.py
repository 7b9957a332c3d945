"""Validity indices beside scikit-learn and genieclust. Quality is the index."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Case

Arrays = tuple[np.ndarray, np.ndarray]
N_CLUSTERS = 10


def clusters(n_rows: int, spacing: float) -> Arrays:
    """Unit Gaussians in 16 dimensions, about centres with that standard deviation."""
    rng = np.random.default_rng(0)
    labels = rng.integers(N_CLUSTERS, size=n_rows)
    centres = rng.normal(scale=spacing, size=(N_CLUSTERS, 16))
    return centres[labels] + rng.normal(size=(n_rows, 16)), labels


def labellings() -> Arrays:
    true, other = np.random.default_rng(0).integers(100, size=(2, 10_000_000))
    return true, np.where(other % 2, true, other)


def scorer(module: str, function: str, arrays: Arrays) -> Callable[[int], float]:
    score = getattr(import_module(module), function)
    return lambda turn: score(*arrays)


def genieclust(arrays: Arrays) -> Callable[[int], float]:
    from genieclust.cluster_validity import generalised_dunn_index

    return lambda turn: generalised_dunn_index(*arrays, lowercase_d=1, uppercase_d=1)


def index_case(name: str, load: Any, function: str, peer: str, target: float, **more: Any) -> Case:
    peers = {"scikit-learn": partial(scorer, "sklearn.metrics", function), "genieclust": genieclust}
    ours = {OURS: partial(scorer, "protoclust.metrics", function)}
    return Case(
        f"index/{name}",
        load,
        ours | ({peer: peers[peer]} if peer else {}),
        target,
        quality=lambda arrays, score: float(score),
        shrink=lambda arrays: (arrays[0][:2000], arrays[1][:2000]),
        **more,
    )


CASES = [
    index_case("silhouette", partial(clusters, 20_000, 2), "silhouette_score", "scikit-learn", 15),
    index_case("dunn", partial(clusters, 20_000, 2), "dunn_index", "genieclust", 15),
    # Where the clusters overlap, the triangle inequality rules out next to nothing.
    index_case("dunn-overlap", partial(clusters, 20_000, 0.1), "dunn_index", "genieclust", 15),
    index_case("adjusted-rand", labellings, "adjusted_rand_score", "scikit-learn", 30),
    # This row has no peer: it checks the memory.
    index_case(
        "silhouette-200000",
        partial(clusters, 200_000, 2),
        "silhouette_score",
        "",
        1,
        memory_limit=lambda arrays: 100e6,
    ),
]
