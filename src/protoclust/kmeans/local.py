"""Rows that the kernels read in place: an array, a memory map or a sparse matrix."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from copy import copy

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._engine.blocks import is_mapped
from protoclust._engine.gaps import refuse_gaps
from protoclust._engine.jobs import Steps
from protoclust._engine.progress import progress
from protoclust._engine.rows import (
    METRICS,
    as_rows,
    check_statistics,
    count_values,
    measure_rows,
    take_dense,
    widened,
)
from protoclust._engine.search import bounds_budget, make_search, suits_borrowing
from protoclust._engine.threads import make_team
from protoclust._engine.validation import FloatArray, Matrix, Weights, as_plain, float_type
from protoclust.distances import pairwise_distances
from protoclust.kmeans.problem import Indices, Problem, Settings

Labels = NDArray[np.int32]


def pass_work(X: Matrix, n_clusters: int) -> int:
    """About how many multiply-adds one pass over X takes."""
    return int((count_values(X) + 8 * X.shape[0]) * (n_clusters + 16))


def _make_team(X: Matrix, settings: Settings) -> isa.kernels.Team:
    """A thread stages a few panels of rows, and keeps sums and errors of its own."""
    k, per_feature = settings.n_clusters, 1000 if isinstance(X, np.ndarray) else 16
    buffer_bytes, spare = per_feature * X.shape[1] + 1500 * k, X.size * X.dtype.itemsize / 2
    work = pass_work(X, k) + 4 * k * X.shape[1]  # Even one row makes a pass read every centre.
    return make_team(settings.n_jobs, work, buffer_bytes, spare)


class LocalProblem(Problem):
    _stats: isa.kernels.Statistics | None = None
    _found: isa.kernels.Statistics | None = None  # the same, unchecked
    _blank: Indices | None = None
    blank_weight = 0.0

    def __init__(
        self,
        X: Matrix,
        weights: Weights,
        settings: Settings,
        team: isa.kernels.Team | None = None,
        is_blank: NDArray[np.bool_] | None = None,
    ) -> None:
        """`is_blank` says which rows have nothing observed, if X itself cannot show that."""
        self._is_blank = is_blank
        self.X, self.weights, self.settings = X, weights, settings
        (self.n_rows, self.n_features), self.n_values = X.shape, X.size
        self.dtype, self.n_bytes = float_type(X.dtype), X.size * X.dtype.itemsize
        self.shared_team = team
        self.team = team or _make_team(X, settings)
        self.rows = self._view_rows()
        if settings.fill is None and settings.allow_missing:
            found = isa.kernels.StatisticsPass(self.rows, self.team).compute()
            self._found = found if found["finite"] else None
            if not found["finite"]:
                self.settings = settings._replace(fill=np.zeros(self.n_features))
        if self.settings.fill is not None:
            is_empty = self.rows.allow_gaps(self.settings.fill, self.team)
            is_blank = is_empty if is_blank is None else is_blank
        elif self.rows.factor_array is not None:
            is_blank = self.rows.factor_array == 0
        if is_blank is not None and is_blank.any():
            self._leave_out(np.flatnonzero(is_blank))

    def _leave_out(self, blank: Indices) -> None:
        """Rows of zeros under cosine, and rows with nothing observed, move no centre."""
        self._blank, self._found = blank, None
        self.weights = np.ones(self.n_rows) if self.weights is None else self.weights.copy()
        self.blank_weight = float(self.weights[blank].sum())
        self.weights[blank] = 0
        self.rows = self._view_rows()
        if self.settings.fill is not None:
            self.rows.allow_gaps(self.settings.fill, self.team)

    @property
    def stats(self) -> isa.kernels.Statistics:
        if self._stats is None:
            self._stats = check_statistics(self.measure(), self.n_features)
        return self._stats

    def measure(self) -> isa.kernels.Statistics:
        """The statistics, unchecked except for NaN that the caller could have allowed."""
        if self._found is None:
            self._found = isa.kernels.StatisticsPass(self.rows, self.team).compute()
        if not self._found["finite"] and self.settings.allow_missing is False:
            refuse_gaps(self.X, self.settings.names)
        return self._found

    def has_gaps(self) -> bool:
        return self.rows.has_gaps

    def with_fill(self, fill: NDArray[np.float64]) -> LocalProblem:
        team, settings = self.shared_team, self.settings._replace(fill=fill)
        return LocalProblem(self.X, self.weights, settings, team, self._is_blank)

    def take(self, indices: Indices) -> FloatArray:
        return self._filled(take_dense(self.X, indices))

    def gather(self, indices: Indices) -> Matrix:
        if self.rows.sparse:
            return self.X[indices]
        X = np.empty((len(indices), self.n_features), self.X.dtype)
        self.copy_rows(indices, X)
        return X

    def copy_rows(self, indices: Indices, target: FloatArray) -> None:
        """Overwrite `target` with some of these rows, which must be dense."""
        indices = as_plain(indices, np.int64)
        isa.kernels.RowCopier(self.rows, indices, target, self.team).finish()

    def gather_all(self) -> tuple[Matrix, Weights]:
        return self.X, self.weights

    def on_team(self, team: isa.kernels.Team) -> LocalProblem:
        """The same problem, for other threads."""
        other = copy(self)
        other.team = other.shared_team = team
        return other

    def least_keys(self, size: int, seed: int, first_row: int = 0) -> tuple[FloatArray, Indices]:
        found = self.measure()
        limit, growth = 2 * size / (found["total_weight"] or 1), 4.0
        while True:  # Uneven weights leave fewer rows within a limit than its share.
            rows, keys = isa.kernels.KeySampler(self.rows, self.team, seed, first_row, limit).draw()
            if len(rows) >= min(size, found["n_weighted"]) or limit == np.inf:
                first = np.argsort(keys, kind="stable")[:size]
                return keys[first], rows[first] + first_row
            limit, growth = limit * growth, growth * growth

    def coreset(
        self, rough: FloatArray, size: int, seed: int
    ) -> tuple[Indices, NDArray[np.float64]]:
        costs, total = self.costs(rough)
        sampler = isa.kernels.CoresetSampler(
            self.rows, self.team, seed, 0, self.stats, costs, total, size
        )
        return sampler.draw()

    def costs(self, centres: FloatArray) -> tuple[NDArray[np.float64], float]:
        """Each row's cost from its nearest centre, and their weighted sum."""
        costs = np.empty(self.n_rows)
        return costs, isa.kernels.LocalPasses(self._assign(centres)).inertia(costs)

    def label(self, centres: FloatArray) -> Labels:
        return self._labels(self._assign(centres))

    def distances(self, centres: FloatArray) -> FloatArray:
        metric, n_jobs = self.settings.metric, self.settings.n_jobs
        if self.rows.has_gaps:
            check_statistics(self.measure(), self.n_features)
            job = isa.kernels.CostMatrix(
                self.rows, self.make_centres(len(centres), centres), self.team
            )
            job.finish()
            costs = job.cost_array
            return (costs if metric == "manhattan" else np.sqrt(costs, costs)).astype(
                self.dtype, copy=False
            )
        if not self.rows.narrow:
            table = pairwise_distances(self.X, centres, metric, n_jobs=n_jobs)
            return table.astype(self.dtype, copy=False)
        table = np.empty((self.n_rows, len(centres)))
        for some, rows in widened(self.X):
            table[some] = pairwise_distances(rows, centres, metric, n_jobs=n_jobs)
        return table

    def inertia(self, centres: FloatArray) -> float:
        return self.evaluate(centres)[1]

    def evaluate(self, centres: FloatArray) -> tuple[Labels, float]:
        """Each row's nearest centre, and the objective."""
        search = self._assign(centres)
        inertia = self.objective(isa.kernels.LocalPasses(search).inertia())
        return self._labels(search), inertia

    def farthest(self, centres: FloatArray, count: int) -> Indices:
        """Up to `count` distinct rows of positive weight that lie farthest from their centres."""
        return isa.kernels.LocalPasses(self._assign(centres)).farthest_rows(count)

    def seed(self, seed: int, count: int | None = None) -> Steps[FloatArray]:
        """Greedy k-means++."""
        centres = self.make_centres(count or self.settings.n_clusters)
        with progress(self.settings.verbose, "k-means++", centres.count, "centre") as report:
            yield isa.kernels.KMeansPlusPlus(
                self.rows, centres, self.team, self.stats, seed, report
            )
        return centres.to_array()

    def make_centres(self, count: int, start: FloatArray | None = None) -> isa.kernels.Centres:
        centres = isa.kernels.Centres(self.rows, count, *self.settings.one_hot)
        return centres if start is None else centres.load(self.as_centres(start))

    def view_centres(self, centres: FloatArray) -> isa.kernels.Centres:
        """The kernels' centres for passes that keep no bounds. Wide ones are not copied."""
        if not suits_borrowing(self.rows, len(centres)):
            return self.make_centres(len(centres), centres)
        return isa.kernels.BorrowedCentres(self.rows, self.as_centres(centres), self.team)

    def as_centres(self, points: FloatArray) -> FloatArray:
        is_cosine = self.settings.metric == "cosine"
        return unit_length(points, self.team) if is_cosine else as_plain(points)

    def _passes(
        self, start: FloatArray, count: int, is_short: bool
    ) -> AbstractContextManager[isa.kernels.Passes]:
        budget = bounds_budget(self.settings.keep_bounds, self.n_bytes, is_mapped(self.X))
        search = make_search(
            self.rows, self.make_centres(count, start), self.team, budget, is_short
        )
        return nullcontext(isa.kernels.LocalPasses(search))

    def _outcome(self, passes: isa.kernels.LocalPasses, centres: FloatArray) -> tuple[Labels, int]:
        return self._labels(passes.search), passes.search.n_distances

    def _view_rows(self) -> isa.kernels.Rows:
        metric = METRICS.index(self.settings.metric)
        return as_rows(self.X, self.weights).use_metric(metric, self.team)

    def _assign(self, centres: FloatArray) -> isa.kernels.Search:
        search = make_search(self.rows, self.view_centres(centres), self.team)
        if search.label() is None:  # Measuring the rows or the centres names the cause.
            check_statistics(self.measure(), self.n_features)
            measure_rows(as_rows(centres), self.team, "cluster_centers_")
        return search

    def _labels(self, search: isa.kernels.Search) -> Labels:
        if self._blank is not None:
            search.label_array[self._blank] = 0 if self.settings.metric == "cosine" else -1
        return search.label_array


def subset(problem: Problem, indices: Indices, weights: Weights = None) -> LocalProblem:
    """Some rows with new weights, as a problem in memory."""
    return LocalProblem(problem.gather(indices), weights, problem.settings, problem.shared_team)


def in_memory(problem: Problem) -> LocalProblem:
    """All the rows, as a problem in memory."""
    if isinstance(problem, LocalProblem):
        return problem
    return LocalProblem(*problem.gather_all(), problem.settings)


def unit_length(centres: FloatArray, team: isa.kernels.Team | None = None) -> FloatArray:
    """The centres scaled to length 1. Those that have it, to within rounding, keep their bits."""
    rows = as_rows(centres).use_metric(METRICS.index("cosine"), team or isa.kernels.Team())
    factors = np.reshape(rows.factor_array, (-1, 1))  # type: ignore[arg-type]
    if not (factors > 0).all():
        raise ValueError("Under the cosine metric, every centre must be finite and not all zero.")
    is_unit = np.abs(factors - 1) < 4 * np.finfo(centres.dtype).eps + 1e-11
    if is_unit.all():
        return centres
    return np.where(is_unit, centres, centres * factors).astype(centres.dtype)
