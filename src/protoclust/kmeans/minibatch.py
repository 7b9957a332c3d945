"""The MiniBatchKMeans estimator."""

from __future__ import annotations

import math
from collections.abc import Callable
from sys import getrefcount
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from protoclust._engine.jobs import Steps, run
from protoclust._engine.parameters import (
    RandomStateLike,
    check_choice,
    check_integer,
    check_number,
    check_verbose,
    draw_seed,
)
from protoclust._engine.progress import progress
from protoclust._engine.validation import (
    FloatArray,
    check_features,
    check_matrix,
    check_weights,
    record_features,
)
from protoclust.kmeans import breathing, columns, seeds, starts
from protoclust.kmeans.base import MOST_CLUSTERS, CentreModel, check_enough_rows
from protoclust.kmeans.local import LocalProblem, pass_work, subset
from protoclust.kmeans.problem import Indices, Settings
from protoclust.kmeans.solver import SMALL_WORK, make_plan
from protoclust.kmeans.trainer import Trainer

_MOST_REFILLS = 10  # Filling an empty cluster seldom empties another.


class MiniBatchKMeans(CentreModel):
    """K-means from small random batches. The cost of a step does not grow with the data.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", array or callable, default="k-means++"
        As for `KMeans`, from `init_size` rows.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
        Rows a step. They are drawn by weight, with replacement.
    verbose : int, default=0
        Show progress on stderr.
    compute_labels : bool, default=True
        End with a pass over all the rows for `labels_` and `inertia_`. Without it, `inertia_` is
        an estimate from the last batches.
    random_state : int, RandomState or Generator, optional
    tol : float, default=0.0
        Stop once a step's squared shifts, as they would be if early steps did not fade, sum to at
        most this share of the mean variance.
    max_no_improvement : int or None, default=10
        Stop after this many steps in a row that do not lower the smoothed inertia.
    init_size : int, optional
        By default three batches, and at least three rows a cluster.
    n_init : int or "auto", default="auto"
        Starts to try, of which the best is trained. "auto" is 3 for "random" or a callable.
    reassignment_ratio : float, default=0.01
        Centres with less than this share of the largest one's weight restart on random rows.
    metric : {"euclidean", "cosine"}, default="euclidean"
        As for `KMeans`.
    n_jobs : int, optional
        Threads, as for `KMeans`.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_
        As for `KMeans`.
    n_iter_ : int
        Passes' worth of batches, rounded up.
    n_steps_ : int

    Examples
    --------
    >>> from protoclust import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]], reassignment_ratio=0)
    >>> model.partial_fit([[1], [10]]).partial_fit([[3], [12]]).cluster_centers_.tolist()
    [[2.0], [11.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: RandomStateLike = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        problem = self._check_rows(
            check_matrix(X, n_jobs=self.n_jobs, keep_narrow=True), sample_weight
        )
        seed = draw_seed(self.random_state)
        draw = _make_draw(problem, seed)
        sample = self._init_sample(problem, draw)
        trainer = Trainer(self._start(sample, seed), self.reassignment_ratio, seed)
        size = min(self.batch_size, problem.n_rows)
        most_steps = self.max_iter * problem.n_rows // size
        threshold = self.tol * _variance(sample) if self.tol else -1
        smoothing = min(2 * size / (problem.n_rows + 1), 1)
        smoothed, lowest, n_stalled = math.nan, math.inf, 0
        with progress(self.verbose, "mini-batches", most_steps, "step") as report:
            while trainer.n_steps < most_steps:
                inertia, shift = trainer.step_on(problem, draw(size))
                # The first step only measures the start, so the average begins with the second.
                kept = smoothed * (1 - smoothing) + inertia * smoothing
                smoothed = inertia if trainer.n_steps <= 2 else kept
                if report:
                    report(1)
                if trainer.n_steps > 1:
                    n_stalled = 0 if smoothed < lowest else n_stalled + 1
                    lowest = min(lowest, smoothed)
                    if shift <= threshold or n_stalled >= (self.max_no_improvement or math.inf):
                        break
        total_weight = problem.stats["total_weight"]
        # To a later `partial_fit`, the centres stand for the weight of all the rows drawn.
        trainer.masses *= trainer.n_steps * size / problem.n_rows / trainer.masses.sum()
        trainer.masses *= total_weight
        centres = trainer.centres
        if self.reassignment_ratio and self.compute_labels:
            self._adopt(problem, trainer, *_fill_empty(problem, centres))
        else:
            self._adopt(problem, trainer, centres, smoothed / size * total_weight)
        self.n_iter_ = -(-trainer.n_steps * size // problem.n_rows)
        record_features(self, X, problem.X)
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Take one step on all the rows of X. `labels_` and `inertia_` then describe those."""
        if hasattr(self, "cluster_centers_"):
            problem = self._check_rows(check_features(self, X, keep_narrow=True), sample_weight)
            centres = self._own_centres()
            if problem.stats["values"]["largest"] > float(np.finfo(centres.dtype).max):
                raise ValueError(f"X has values that are too large for a model of {centres.dtype}.")
            trainer = Trainer(centres, self.reassignment_ratio, self._seed)
            trainer.masses[:], trainer.n_steps = self._masses, self.n_steps_
            trainer.n_unchecked = self._n_unchecked
            estimate = trainer.step(problem)[0]
            # The centres keep the model's own float type, which a later batch need not have.
            self._adopt(
                problem, trainer, trainer.centres.astype(centres.dtype, copy=False), estimate
            )
            return self
        problem = self._check_rows(
            check_matrix(X, n_jobs=self.n_jobs, keep_narrow=True), sample_weight
        )
        seed = draw_seed(self.random_state)
        start = self._start(self._init_sample(problem, _make_draw(problem, seed)), seed)
        trainer = Trainer(start, self.reassignment_ratio, seed)
        estimate = trainer.step(problem)[0]
        self._adopt(problem, trainer, trainer.centres, estimate)
        record_features(self, X, problem.X)
        return self

    def _own_centres(self) -> FloatArray:
        """Centres to write to: the model's own array if nothing else refers to it, or a copy."""
        alone = {"centres": np.empty(0)}
        is_shared = getrefcount(vars(self)["cluster_centers_"]) > getrefcount(alone["centres"])
        centres = self._centres()
        is_own = centres.flags.owndata and centres.flags.writeable and not is_shared
        return centres if is_own else centres.copy()

    def _check_rows(self, X: Any, sample_weight: Any) -> LocalProblem:
        for name in ("max_iter", "batch_size"):
            check_integer(name, getattr(self, name), 1)
        for name, least in (("max_no_improvement", 0), ("init_size", 1)):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), least)
        for name in ("tol", "reassignment_ratio"):
            check_number(name, getattr(self, name), 0)
        check_choice("compute_labels", self.compute_labels, (True, False))
        check_verbose(self.verbose)
        k = check_integer("n_clusters", self.n_clusters, 1, MOST_CLUSTERS)
        weights = check_weights(sample_weight, X.shape[0], self.n_jobs)
        metric = check_choice("metric", self.metric, ("euclidean", "cosine"))
        return LocalProblem(X, weights, Settings(k, metric, self.n_jobs))

    def _init_sample(self, problem: LocalProblem, draw: Callable[[int], Indices]) -> LocalProblem:
        size = max(self.init_size or 3 * self.batch_size, 3 * self.n_clusters)
        return problem if size >= problem.n_rows else subset(problem, draw(size))

    def _start(self, sample: LocalProblem, seed: int) -> FloatArray:
        init, n_init, *_ = make_plan(self.init, self.n_init, refine=False, n_random=3)
        if isinstance(init, str) or callable(init):
            check_enough_rows(sample.n_rows, self.n_clusters)
        if starts.is_seeding(init) and (compacted := columns.compact(sample, init)):
            return compacted.widen(self._best_start(compacted.problem, init, n_init, seed))
        return self._best_start(sample, init, n_init, seed)

    def _best_start(self, sample: LocalProblem, init: Any, n_init: int, seed: int) -> FloatArray:
        state = check_random_state(seed) if callable(init) else None
        draws = [seed + number * seeds.RESTART for number in range(n_init)]
        if starts.is_seeding(init):
            tried = [run(_seed(sample, seed)) for seed in draws]
        else:
            tried = [starts.pick(sample, init, seed, state) for seed in draws]
        return min(tried, key=sample.inertia) if len(tried) > 1 else tried[0]

    def _adopt(
        self,
        problem: LocalProblem,
        trainer: Trainer,
        centres: FloatArray,
        inertia: float,
        labels: Any = None,
    ) -> None:
        """`inertia` is only an estimate, unless there are `labels`."""
        if labels is not None:
            self.labels_, self.inertia_ = labels, inertia
        elif self.compute_labels:
            self.labels_, self.inertia_ = problem.evaluate(centres)
        else:
            self.inertia_ = inertia
            self.__dict__.pop("labels_", None)
        self.cluster_centers_, self.n_steps_ = centres, trainer.n_steps
        self._masses, self._n_unchecked = trainer.masses, trainer.n_unchecked
        self._seed = trainer.seed


def _seed(sample: LocalProblem, seed: int) -> Steps[FloatArray]:
    """k-means++ and, where it is cheap, refinement: small steps cannot mend a bad start."""
    start = yield from sample.seed(seed)
    # Each iteration also rewrites the centres, which for wide sparse rows is most of its work.
    if len(start) == 1 or max(pass_work(sample.X, len(start)), 100 * start.size) > SMALL_WORK:
        return start
    return (yield from breathing.bounded(sample, sample, start, 1, seed))


def _fill_empty(problem: LocalProblem, centres: FloatArray) -> tuple[FloatArray, float, Any]:
    """Move the centres of empty clusters to far rows. Return them, the inertia and the labels."""
    for _ in range(_MOST_REFILLS):
        labels, inertia = problem.evaluate(centres)
        empty = np.flatnonzero(np.bincount(labels, problem.weights, len(centres)) == 0)
        far = problem.farthest(centres, len(empty)) if len(empty) else empty
        if not len(far):
            return centres, inertia, labels
        centres[empty[: len(far)]] = problem.as_centres(problem.take(far))
    return centres, *problem.evaluate(centres)[::-1]


def _make_draw(problem: LocalProblem, seed: int) -> Callable[[int], Indices]:
    """A function that draws row numbers by weight, with replacement."""
    starts.check_usable(problem)
    rng, total = np.random.default_rng(seed), problem.stats["total_weight"]
    if problem.weights is None or starts.weighs_all_alike(problem):
        return lambda size: rng.integers(problem.n_rows, size=size)
    reached = np.cumsum(problem.weights / total)
    return lambda size: reached.searchsorted(np.sort(rng.random(size)) * reached[-1], side="right")


def _variance(sample: LocalProblem) -> float:
    """The features' mean variance."""
    mean = Trainer(sample.take(np.zeros(1, np.intp)), 0, 0)
    mean.step(sample)
    return sample.inertia(mean.centres) / sample.stats["total_weight"] / sample.n_features
