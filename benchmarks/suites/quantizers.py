"""A product quantizer, and many sets of one feature. Quality is the squared error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import contexts, model_weights
from benchmarks.harness import OURS, Case
from benchmarks.suites.kmeans import blas_environment

N_PARTS, N_LEVELS = 48, 16
Train = Callable[[int], Any]  # returns each set's centres


def split(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), N_PARTS, -1).transpose(1, 0, 2)


def squared_error(sets: np.ndarray, codebooks: Any) -> float:
    """Of each row from its nearest centre, in float64."""
    from sklearn.metrics import pairwise_distances_argmin

    total = 0.0
    for rows, centres in zip(sets, codebooks, strict=True):
        rows = rows.astype(np.float64)
        centres = np.asarray(centres, np.float64).reshape(-1, rows.shape[1])
        total += np.square(rows - centres[pairwise_distances_argmin(rows, centres)]).sum()
    return total


def ours(k: int, sets: np.ndarray, **parameters: Any) -> Train:
    from protoclust import KMeans, fit_many

    def train(turn: int) -> list[np.ndarray]:
        models = fit_many(KMeans(k, random_state=turn, **parameters), sets)
        return [model.cluster_centers_ for model in models]

    return train


def faiss_quantizer(X: np.ndarray) -> Train:
    import faiss

    def train(turn: int) -> np.ndarray:
        quantizer = faiss.ProductQuantizer(X.shape[1], N_PARTS, 8)
        quantizer.cp.seed, quantizer.cp.min_points_per_centroid = turn, 1  # or it warns
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(N_PARTS, 256, -1)

    return train


def weights() -> np.ndarray:
    """768 sets of 3,072: the feed-forward weights of a language model's first two layers."""
    parts = ("intermediate", "output")
    names = [f"encoder.layer.{n}.{part}.dense.weight" for n in (0, 1) for part in parts]
    return np.concatenate([model_weights(name).reshape(-1, 3072, 1) for name in names])


def optimal(sets: np.ndarray) -> Train:
    from kmeans1d import cluster

    return lambda turn: [cluster(X[:, 0], N_LEVELS).centroids for X in sets]


def flash(sets: np.ndarray) -> Train:
    from flash1dkmeans import kmeans_1d

    return lambda turn: [kmeans_1d(X[:, 0], N_LEVELS, random_state=turn)[0] for X in sets]


def one_feature(name: str, effort: float, peers: Any, target: float, margin: float) -> Case:
    return Case(
        f"one-feature/{name}",
        weights,
        {OURS: partial(ours, N_LEVELS, effort=effort), **peers},
        target,
        squared_error,
        shrink=lambda sets: sets[:8],
        quality_margin=margin,
    )


def product(name: str, effort: float, target: float) -> Case:
    return Case(
        f"quantizer/{name}",
        lambda: contexts()[:65_536].copy(),
        {OURS: lambda X: ours(256, split(X), effort=effort), "faiss": faiss_quantizer},
        target,
        quality=lambda X, codebooks: squared_error(split(X), codebooks),
        shrink=lambda X: X[:1000],
        environments={"faiss": blas_environment()},
        quality_margin=0,
    )


CASES = [
    product("product", 1, 3),
    product("quick", 0.25, 3.9),
    one_feature("optimum", 1, {"kmeans1d": optimal}, 15, 1e-9),  # Our centres are float32.
    one_feature("quick", 0.25, {"flash1dkmeans": flash}, 2, 0),
]
