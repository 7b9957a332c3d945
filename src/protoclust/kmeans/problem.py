"""One set of rows to cluster, and the kernel passes over it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._engine.progress import progress
from protoclust._engine.rows import as_rows, count_values, survey, take_dense
from protoclust._engine.search import bounds_budget, make_search
from protoclust._engine.threads import make_team
from protoclust._engine.validation import FloatArray, Matrix, Weights

METRICS = ("euclidean", "cosine", "manhattan")
Labels = NDArray[np.int32]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Settings:
    """The checked parameters that the passes depend on."""

    n_clusters: int
    metric: str = "euclidean"
    n_jobs: int | None = None
    max_iter: int = 300
    tol: float = 1e-4
    keep_bounds: bool | str = "auto"
    verbose: int = 0
    # The columns where each one-hot block starts, and the end of the last. Centres take the mode.
    category_starts: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class Solution:
    """Centres, with each row's nearest."""

    centres: FloatArray
    labels: Labels
    inertia: float
    n_iter: int
    n_empty: int
    n_distances: int


class Problem:
    """Checked rows and weights, in this process's memory or mapped into it."""

    def __init__(self, X: Matrix, weights: Weights, settings: Settings) -> None:
        self.X, self.weights, self.settings = X, weights, settings
        self.n_rows, self.n_features = X.shape
        self.dtype = X.dtype
        self.n_bytes = X.size * X.dtype.itemsize
        work = (count_values(X) + 8 * self.n_rows) * (settings.n_clusters + 16)
        self.team = make_team(settings.n_jobs, work)
        self.rows = self._view_rows()
        # Under cosine a row of zeros is equally far from everything. The kernels see no weight.
        self._blank: Indices | None = None
        if self.rows.factor_array is not None and not self.rows.factor_array.all():
            self._blank = np.flatnonzero(self.rows.factor_array == 0)
            self.weights = np.ones(self.n_rows) if weights is None else weights.copy()
            self._blank_weight = float(self.weights[self._blank].sum())
            self.weights[self._blank] = 0
            self.rows = self._view_rows()

    @cached_property
    def survey(self) -> isa.kernels.Survey:
        found = survey(self.rows, self.team)
        if not found["n_weighted"]:
            raise ValueError("The cosine metric needs a row of X that is not all zero.")
        return found

    def take(self, indices: Indices) -> FloatArray:
        """Some rows, as an array."""
        return take_dense(self.X, indices)

    def subset(self, indices: Indices, weights: Weights) -> Problem:
        return Problem(self.X[indices], weights, self.settings)

    def draw(self, rng: np.random.Generator, size: int, replace: bool) -> Indices:
        """Row numbers, drawn by weight."""
        chances = None if self.weights is None else self.weights / self.survey["total_weight"]
        return rng.choice(self.n_rows, size, replace, chances)

    def sample(self, rough: FloatArray, size: int, seed: int) -> Problem:
        """About `size` weighted rows that stand for all, given `rough` centres."""
        costs = np.empty(self.n_rows)
        inertia = isa.kernels.Partition(self._assign(rough)).inertia(costs)
        sampler = isa.kernels.Sampler(self.rows, self.team, self.survey, costs, inertia, size, seed)
        return self.subset(*sampler.draw())

    def label(self, centres: FloatArray) -> Labels:
        """Each row's nearest centre."""
        return self._labels(self._assign(centres))

    def evaluate(self, centres: FloatArray) -> tuple[Labels, float]:
        """Each row's nearest centre, and the objective."""
        search = self._assign(centres)
        inertia = self._objective(isa.kernels.Partition(search).inertia())
        return self._labels(search), inertia

    def seed(self, seed: int) -> FloatArray:
        """Greedy k-means++."""
        centres = self._centres(self.settings.n_clusters)
        with progress(self.settings.verbose, "k-means++", centres.count, "centre") as report:
            isa.kernels.Seeder(self.rows, centres, self.team, self.survey, seed, report).place()
        return centres.to_array()

    def converge(self, start: FloatArray) -> Solution:
        """Lloyd's iterations from `start`."""
        with progress(self.settings.verbose, "k-means", self.settings.max_iter, "it") as report:
            search, lloyd = self._lloyd(start, len(start), report)
            lloyd.fit()
        return Solution(
            search.centres.to_array(),
            self._labels(search),
            self._objective(lloyd.inertia),
            lloyd.n_iter,
            lloyd.n_empty,
            search.n_distances,
        )

    def breathe(
        self, start: FloatArray, n_spare: int, effort: isa.kernels.Effort, seed: int
    ) -> FloatArray:
        """Centres at least as good as those that `converge` reaches from `start`."""
        with progress(self.settings.verbose, "refining", None, "it") as report:
            lloyd = self._lloyd(start, len(start) + n_spare, report)[1]
            return isa.kernels.Breather(lloyd, len(start), effort, seed).refine()

    def learn(
        self, centres: FloatArray, history: NDArray[np.float64]
    ) -> tuple[FloatArray, float, float]:
        """One mini-batch step: the new centres, the objective of the old, and the squared shift.

        `history` is the weight that each centre stands for. It grows by that of these rows.
        """
        search, lloyd = self.with_settings(keep_bounds=False)._lloyd(centres, len(centres), None)
        shift = lloyd.learn(history)
        return search.centres.to_array(), self._objective(lloyd.inertia), shift

    def with_settings(self, **changes: object) -> Problem:
        other = object.__new__(Problem)
        vars(other).update(vars(self), settings=replace(self.settings, **changes))  # type: ignore[arg-type]
        return other

    def _view_rows(self) -> isa.kernels.Rows:
        metric = METRICS.index(self.settings.metric)
        return as_rows(self.X, self.weights).use_metric(metric, self.team)

    def _centres(self, count: int) -> isa.kernels.Centres:
        return isa.kernels.Centres(self.rows, count, self.settings.category_starts)

    def _search(self, centres: FloatArray, count: int, budget: float) -> isa.kernels.Search:
        if self.settings.metric == "cosine":
            centres = unit_length(centres)
        return make_search(self.rows, self._centres(count).load(centres), self.team, budget)

    def _assign(self, centres: FloatArray) -> isa.kernels.Search:
        search = self._search(centres, len(centres), 0)
        if search.label() is None:  # One of the two surveys names the cause.
            survey(self.rows, self.team)
            survey(as_rows(centres), self.team, "cluster_centers_")
        return search

    def _lloyd(
        self, start: FloatArray, count: int, report: isa.kernels.Report
    ) -> tuple[isa.kernels.Search, isa.kernels.Lloyd]:
        settings = self.settings
        search = self._search(start, count, bounds_budget(settings.keep_bounds, self.n_bytes))
        partition = isa.kernels.Partition(search)
        return search, isa.kernels.Lloyd(
            partition, self.survey, settings.max_iter, settings.tol, report
        )

    def _labels(self, search: isa.kernels.Search) -> Labels:
        if self._blank is not None:
            search.label_array[self._blank] = 0
        return search.label_array

    def _objective(self, cost: float) -> float:
        if self.settings.metric != "cosine":
            return cost
        return cost / 2 + (0 if self._blank is None else self._blank_weight)


def unit_length(centres: FloatArray) -> FloatArray:
    """The centres scaled to length 1. Those that have it, to within rounding, keep their bits."""
    lengths = np.hypot.reduce(centres, axis=1, dtype=np.float64, initial=0.0, keepdims=True)
    if not (lengths > 0).all() or not np.isfinite(lengths).all():
        raise ValueError("Under the cosine metric, every centre must be finite and not all zero.")
    is_unit = np.abs(lengths - 1) < 16 * np.finfo(centres.dtype).eps
    return np.where(is_unit, centres, centres / lengths).astype(centres.dtype)
