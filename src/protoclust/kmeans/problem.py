"""One set of rows to cluster, and the kernel passes over it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._engine.progress import progress
from protoclust._engine.rows import as_rows, count_values, survey
from protoclust._engine.search import make_search
from protoclust._engine.threads import make_team
from protoclust._engine.validation import FloatArray, Matrix, Weights


@dataclass(frozen=True)
class Solution:
    """Centres, with each row's nearest."""

    centres: FloatArray
    labels: NDArray[np.int32]
    inertia: float
    n_iter: int
    n_empty: int
    n_distances: int


class Problem:
    """Checked rows and weights, to be split into `n_clusters`."""

    def __init__(self, X: Matrix, weights: Weights, n_clusters: int, n_jobs: int | None) -> None:
        self.X, self.weights, self.n_clusters, self.n_jobs = X, weights, n_clusters, n_jobs
        self.rows = as_rows(X, weights)
        self.team = make_team(n_jobs, (count_values(X) + 8 * X.shape[0]) * (n_clusters + 16))

    @cached_property
    def survey(self) -> isa.kernels.Survey:
        return survey(self.rows, self.team)

    def subset(self, indices: NDArray[np.intp], weights: Weights) -> Problem:
        return Problem(self.X[indices], weights, self.n_clusters, self.n_jobs)

    def assign(self, centres: FloatArray) -> isa.kernels.Search:
        """Find each row's nearest centre."""
        search = self._search(centres, budget=0)
        if search.label() is None:
            survey(self.rows, self.team)
            survey(as_rows(centres), self.team, "cluster_centers_")
        return search

    def inertia(self, centres: FloatArray, distances: FloatArray | None = None) -> float:
        """The objective of `centres`. Each row's squared distance goes to `distances`."""
        return isa.kernels.Partition(self.assign(centres)).inertia(distances)

    def seed(self, seed: int, verbose: int = 0) -> FloatArray:
        """Greedy k-means++."""
        centres = isa.kernels.Centres(self.rows, self.n_clusters)
        with progress(verbose, "k-means++", self.n_clusters, "centre") as report:
            isa.kernels.Seeder(self.rows, centres, self.team, self.survey, seed, report).place()
        return centres.to_array()

    def converge(
        self, start: FloatArray, max_iter: int, tol: float, budget: float, verbose: int = 0
    ) -> Solution:
        """Lloyd's iterations from `start`, with `budget` bytes for bounds."""
        search = self._search(start, budget)
        with progress(verbose, "k-means", max_iter, "it") as report:
            lloyd = isa.kernels.Lloyd(
                isa.kernels.Partition(search), self.survey, max_iter, tol, report
            )
            lloyd.fit()
        return Solution(
            search.centres.to_array(),
            search.label_array,
            lloyd.inertia,
            lloyd.n_iter,
            lloyd.n_empty,
            search.n_distances,
        )

    def _search(self, centres: FloatArray, budget: float) -> isa.kernels.Search:
        loaded = isa.kernels.Centres(self.rows, len(centres)).load(centres)
        return make_search(self.rows, loaded, self.team, budget)
