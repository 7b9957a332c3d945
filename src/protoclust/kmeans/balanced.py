"""The BalancedKMeans estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from protoclust._engine import isa
from protoclust._engine.blocks import Block, is_dask
from protoclust._engine.parameters import (
    RandomStateLike,
    check_choice,
    check_integer,
    check_number,
    check_verbose,
    draw_seed,
)
from protoclust._engine.validation import FloatArray, check_weights, record_features
from protoclust.kmeans import balancing
from protoclust.kmeans.base import MOST_CLUSTERS, CentreModel, make_problem, warn_if_empty
from protoclust.kmeans.blocked import BlockedProblem
from protoclust.kmeans.local import Labels, LocalProblem, in_memory
from protoclust.kmeans.problem import Settings
from protoclust.kmeans.sizes import check_size, make_limits
from protoclust.kmeans.solver import make_plan

_COST_FACTORS = {"euclidean": 1, "cosine": 2}  # the kernels' cost over the metric's own


class BalancedKMeans(CentreModel):
    """K-means whose clusters keep within limits on their sizes, exactly.

    The labels are the cheapest that the limits allow for the returned centres.

    Parameters
    ----------
    n_clusters : int, default=8
    min_size, max_size : int or float, optional
        Numbers of rows or, as floats up to 1, shares of them. With neither, the sizes differ by
        at most one row. Under `sample_weight` a size is a total weight, and is kept to within
        the largest single weight.
    metric : {"euclidean", "cosine"}, default="euclidean"
    effort : float, default=1.0
        Multiplies the work of the search: 0.25 is a quick fit, and 4 a careful one.
    init : "k-means++", "random", array or callable, default="k-means++"
        As for `KMeans`. From an array or a callable, only Lloyd's algorithm runs.
    n_init : int, default=1
        Restarts, of which the best is kept.
    max_iter : int, default=300
    tol : float, default=1e-4
    n_jobs : int, optional
    random_state : int, RandomState or Generator, optional
    verbose : int, default=0
        These five are as for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    offsets_ : ndarray of shape (n_clusters,)
        A row belongs to the centre of least cost minus offset. The cost is the squared Euclidean
        distance, or the cosine distance.
    labels_ : ndarray of shape (n_samples,)
        Equal to ``predict(X)``, except among tied rows, such as copies that had to be parted.
    inertia_ : float
        The weighted sum of the rows' costs under `labels_`, without the offsets.
    n_iter_ : int
        Iterations of the last run of Lloyd's algorithm.

    Examples
    --------
    >>> from protoclust import BalancedKMeans
    >>> model = BalancedKMeans(2, init=[[0], [9]]).fit([[0], [1], [2], [9]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist()
    ([0, 0, 1, 1], [[0.5], [5.5]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        min_size: int | float | None = None,
        max_size: int | float | None = None,
        metric: str = "euclidean",
        effort: float = 1.0,
        init: Any = "k-means++",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_size = min_size
        self.max_size = max_size
        self.metric = metric
        self.effort = effort
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        if is_dask(X):
            raise ValueError(
                "BalancedKMeans needs rows in memory or a memory map, not in Dask. Fit it on "
                "X.compute() or on a sample; `predict` does take a Dask collection."
            )
        k = check_integer("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        settings = Settings(k, check_choice("metric", self.metric, _COST_FACTORS), self.n_jobs)
        settings = settings._replace(
            tol=check_number("tol", self.tol, 0),
            verbose=check_verbose(self.verbose),
            max_iter=check_integer("max_iter", self.max_iter, 1, 2**62),
        )
        sizes = check_size("min_size", self.min_size), check_size("max_size", self.max_size)
        plan = make_plan(self.init, self.n_init, "auto", self.effort)
        problem = in_memory(make_problem(X, sample_weight, settings))
        weights = check_weights(sample_weight, problem.n_rows, self.n_jobs)
        limits = make_limits(*sizes, k, problem.n_rows, weights)
        solution, offsets = balancing.solve(problem, limits, plan, draw_seed(self.random_state))
        n_empty = k - np.count_nonzero(np.bincount(solution.labels))
        warn_if_empty(solution._replace(n_empty=int(n_empty)), stacklevel=2)
        record_features(self, X, solution.centres)
        self.offsets_ = offsets / _COST_FACTORS[self.metric]
        self.labels_, self.cluster_centers_ = solution.labels, solution.centres
        self.n_iter_, self.inertia_ = solution.n_iter, solution.inertia
        return self

    def predict(self, X: Any) -> Any:
        """Each row's centre of least cost minus offset. New rows are balanced only roughly."""
        problem, centres = self._make_problem(X, None)
        arguments = problem.settings, centres.copy(), self._penalties()
        if isinstance(problem, BlockedProblem):
            return problem.blocks.map_rows(_label_block, np.empty(0, np.int32), *arguments)
        return balancing.assign(in_memory(problem), *arguments[1:]).label_array

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the objective of X under the labels of `predict`. `y` is ignored."""
        problem, centres = self._make_problem(X, sample_weight)
        if isinstance(problem, BlockedProblem):
            parts = problem.blocks.map(_score_block, problem.settings, centres, self._penalties())
        else:
            parts = [_inertia(in_memory(problem), centres, self._penalties())]
        if not np.isfinite(inertia := sum(parts)):
            raise ValueError("The objective overflows: X or sample_weight is too large.")
        return -float(inertia)

    def _penalties(self) -> balancing.Offsets:
        offsets, k = np.asarray(self.offsets_, np.float64), len(self.cluster_centers_)
        if offsets.shape != (k,) or not np.isfinite(offsets).all():
            raise ValueError(f"offsets_ must be {k} finite numbers, one for each centre.")
        return -offsets * _COST_FACTORS[check_choice("metric", self.metric, _COST_FACTORS)]


def _inertia(problem: LocalProblem, centres: FloatArray, penalties: balancing.Offsets) -> float:
    passes = isa.kernels.LocalPasses(balancing.assign(problem, centres, penalties))
    return problem.objective(passes.inertia())


def _label_block(block: Block, settings: Settings, *model: Any) -> Labels:
    return balancing.assign(_as_problem(block, settings), *model).label_array


def _score_block(block: Block, settings: Settings, *model: Any) -> float:
    return _inertia(_as_problem(block, settings), *model)


def _as_problem(block: Block, settings: Settings) -> LocalProblem:
    return LocalProblem(block.X, block.weights, settings._replace(n_jobs=block.n_jobs))
