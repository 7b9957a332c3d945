"""The estimators behind the names of the methods, under one interface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import protoclust
from protoclust.tables.encoding import Doubles, Encoding
from protoclust.tables.workspace import Workspace, cut

METHODS = ("kmeans", "minibatch", "kprototypes", "gmm", "lvq")
_METRICS = {"kmeans": ("cosine", "manhattan"), "lvq": ("cosine", "manhattan")}


@dataclass(frozen=True)
class Method:
    name: str
    metric: str
    encoding: Encoding

    def __post_init__(self) -> None:
        check_method(self.name, self.metric)

    def make(self, k: Any, **options: Any) -> Any:
        """An estimator of k clusters. For LVQ, `k` is the prototypes of each class."""
        match self.name:
            case "kmeans":
                return protoclust.KMeans(k, metric=self.metric, **options)
            case "minibatch":
                return protoclust.MiniBatchKMeans(k, **options)
            case "kprototypes":
                return protoclust.KPrototypes(k, categorical=self.encoding.is_code, **options)
            case "gmm":
                return protoclust.GaussianMixture(k, **options)
        return protoclust.LVQ(k, metric=self.metric, **options)

    def resume(self, earlier: Any, **options: Any) -> Any:
        """An estimator that starts where `earlier` ended, with its clusters in the same order."""
        start = self.centres(earlier)
        match self.name:
            case "minibatch":  # A centre that restarted elsewhere would take its number along.
                options["reassignment_ratio"] = 0
            case "kprototypes":
                options["gamma"] = earlier.gamma_
            case "gmm":
                options |= {
                    "weights_init": earlier.weights_,
                    "precisions_init": earlier.precisions_,
                }
                return self.make(len(start), means_init=start, **options)
            case "lvq":
                return self.make(
                    1, init=start, prototype_labels=earlier.prototype_labels_, **options
                )
        return self.make(len(start), init=start, **options)

    def centres(self, estimator: Any) -> Doubles:
        attribute = {"gmm": "means_", "lvq": "prototypes_"}.get(self.name, "cluster_centers_")
        return np.asarray(getattr(estimator, attribute), np.float64)

    def label(self, estimator: Any, X: NDArray[Any]) -> NDArray[Any]:
        """The place of each row's centre."""
        find = estimator.assign if self.name == "lvq" else estimator.predict
        return np.concatenate([find(X[block]) for block in cut(*X.shape, n_values=2**24)])

    def measure(
        self, workspace: Workspace, estimator: Any, X: NDArray[Any], labels: NDArray[Any]
    ) -> Doubles:
        """Each row's distance from its own centre."""
        centres, distances = self.centres(estimator), np.empty(len(X))
        if self.metric == "cosine":
            centres = _normalize(centres)

        def measure_block(block: slice) -> None:
            for rows in cut(block.stop - block.start, X.shape[1]):
                own = centres.take(labels[block][rows], axis=0)
                distances[block][rows] = self._between(estimator, X[block][rows], own)

        workspace.map(measure_block, cut(*X.shape, n_values=2**22))
        return distances

    def _between(self, estimator: Any, rows: NDArray[Any], centres: Doubles) -> Any:
        if self.metric == "cosine":
            rows = _normalize(rows.astype(np.float64))
            return np.where(rows.any(axis=1), _squares(rows - centres) / 2, 1)
        offsets = np.subtract(rows, centres, out=centres)
        if self.metric == "manhattan":
            return np.abs(offsets).sum(axis=1)
        if self.name != "kprototypes":
            return np.sqrt(_squares(offsets))
        costs = _squares(offsets[:, self.encoding.is_number])
        places = np.flatnonzero(self.encoding.is_code)
        for place, known in zip(places, estimator.categories_, strict=True):
            mismatches = np.where(np.isin(rows[:, place], known), offsets[:, place] != 0, 0.5)
            costs += estimator.gamma_ * mismatches
        return np.sqrt(costs)


def check_method(name: str, metric: str) -> None:
    if name not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {name!r}.")
    if metric != "euclidean" and metric not in _METRICS.get(name, ()):
        raise ValueError(f"{name} cannot use the {metric} metric.")


def share_prototypes(k: int, classes: NDArray[Any]) -> list[int]:
    """`k` prototypes shared evenly by the classes: at least one each, and at most one a row.

    Examples
    --------
    >>> share_prototypes(5, np.array([0, 0, 0, 1, 1, 1, 1]))
    [2, 3]
    """
    sizes = np.unique(classes, return_counts=True)[1]
    shares = np.full(len(sizes), k // len(sizes))
    shares[np.argsort(-sizes, kind="stable")[: k % len(sizes)]] += 1
    counts: list[int] = np.clip(shares, 1, sizes).tolist()
    return counts


def _squares(rows: Doubles) -> Doubles:
    squares: Doubles = np.einsum("ij,ij->i", rows, rows)
    return squares


def _normalize(rows: Doubles) -> Doubles:
    lengths = np.sqrt(_squares(rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1)
