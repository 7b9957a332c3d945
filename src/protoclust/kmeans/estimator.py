"""The KMeans estimator."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from protoclust._engine.parameters import (
    RandomStateLike,
    check_choice,
    check_integer,
    check_number,
    check_verbose,
    draw_seed,
)
from protoclust._engine.search import bounds_budget
from protoclust._engine.validation import FloatArray, check_matrix, check_weights, record_features
from protoclust.kmeans import starts
from protoclust.kmeans.base import CentreModel
from protoclust.kmeans.problem import Problem

MOST_CLUSTERS = 2**24  # The kernels count centres in float32.


class KMeans(CentreModel):
    """K-means clustering."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        algorithm: str = "auto",
        precompute_distances: bool | str = "auto",
        copy_x: bool = True,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.algorithm = algorithm
        self.precompute_distances = precompute_distances
        self.copy_x = copy_x
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        k = check_integer("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        max_iter = check_integer("max_iter", self.max_iter, 1)
        tol = check_number("tol", self.tol, 0)
        algorithm = check_choice("algorithm", self.algorithm, ("auto", "elkan", "lloyd", "full"))
        keep = check_choice(
            "precompute_distances", self.precompute_distances, ("auto", True, False)
        )
        check_choice("copy_x", self.copy_x, (True, False))
        verbose = check_verbose(self.verbose)

        matrix = check_matrix(X)
        if matrix.shape[0] < k:
            raise ValueError(f"n_samples={matrix.shape[0]} should be >= n_clusters={k}.")
        problem = Problem(matrix, check_weights(sample_weight, matrix.shape[0]), k, self.n_jobs)
        budget = bounds_budget(
            algorithm in ("auto", "elkan") and keep, matrix.size * matrix.dtype.itemsize
        )
        best = min(
            (
                problem.converge(start, max_iter, tol, budget, verbose)
                for start in self._starts(problem, verbose)
            ),
            key=lambda solution: solution.inertia,
        )
        if best.n_empty:
            warnings.warn(
                f"Number of distinct clusters ({k - best.n_empty}) found smaller than "
                f"n_clusters ({k}). X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=2,
            )
        record_features(self, X, matrix)
        self.cluster_centers_, self.labels_ = best.centres, best.labels
        self.inertia_, self.n_iter_ = best.inertia, best.n_iter
        self._n_distances = best.n_distances
        return self

    def _starts(self, problem: Problem, verbose: int) -> Iterator[FloatArray]:
        init, seed = self.init, draw_seed(self.random_state)
        if isinstance(init, str):
            check_choice("init", init, ("k-means++", "kmeans++", "random"))
        elif not callable(init):
            yield starts.given(problem, init)
            return
        n_init = self.n_init
        if n_init == "auto":
            n_init = 10 if callable(init) or init == "random" else 1
        state = check_random_state(seed) if callable(init) else None
        for restart in range(check_integer("n_init", n_init, 1)):
            if callable(init):
                yield starts.given(problem, init(problem.X, problem.n_clusters, random_state=state))
            elif init == "random":
                yield starts.random_rows(problem, seed + (restart << 32))
            else:
                yield starts.plus_plus(problem, seed + (restart << 32), verbose)
