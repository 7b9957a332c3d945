"""Where k-means starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from protoclust._engine.jobs import Steps
from protoclust._engine.rows import check_magnitude, take_dense
from protoclust._engine.validation import FloatArray, check_matrix
from protoclust.kmeans import seeds
from protoclust.kmeans.local import LocalProblem, in_memory, subset
from protoclust.kmeans.problem import Indices, Problem

NAMES = ("k-means++", "kmeans++", "random")
LEAST_SAMPLE_ROWS = 4096
_SAMPLE_BYTES, _SAMPLE_ROWS = 32 * 2**20, 2**17


def draw_coreset(problem: Problem, seed: int) -> Steps[LocalProblem]:
    """The rows in memory or, if there are many for each centre, a coreset of them."""
    k, n_rows = problem.settings.n_clusters, problem.n_rows
    affordable = _SAMPLE_BYTES * n_rows // max(problem.n_values * problem.dtype.itemsize, 1)
    cheap = min(n_rows // 12, 400_000 // (problem.n_features + 2))
    size = max(min(max(128 * k, LEAST_SAMPLE_ROWS, cheap), affordable, _SAMPLE_ROWS), 8 * k)
    if n_rows <= 2 * size:
        return in_memory(problem)
    rough = yield from rough_centres(problem, k, max(min(size // 4, 32 * k), 4 * k), seed)
    return subset(problem, *problem.coreset(rough, size, seed + seeds.CORESET))


def rough_centres(problem: Problem, count: int, n_rows: int, seed: int) -> Steps[FloatArray]:
    """k-means++ on a few rows."""
    return subset(problem, np.sort(draw_rows(problem, n_rows, seed))).seed(seed, count)


def check_usable(problem: Problem) -> None:
    if problem.stats["n_weighted"]:
        return
    if problem.settings.metric == "cosine":
        raise ValueError("The cosine metric needs a row of X that is not all zero.")
    raise ValueError("X has only missing values in the rows of positive weight.")


def is_seeding(init: Any) -> bool:
    """Whether `init` asks for k-means++."""
    return isinstance(init, str) and init != "random"


def pick(problem: Problem, init: Any, seed: int, state: Any) -> FloatArray:
    """The start for any `init` but k-means++. A callable one draws from `state`."""
    k = problem.settings.n_clusters
    if isinstance(init, str):
        return problem.take(draw_rows(problem, k, seed))
    if callable(init):
        is_narrow = isinstance(problem, LocalProblem) and problem.rows.narrow
        init = init(problem.X.astype(float) if is_narrow else problem.X, k, random_state=state)
    return given(problem, init)


def draw_rows(problem: Problem, size: int, seed: int) -> Indices:
    """Row numbers drawn by weight, without replacement while there are enough."""
    stats = problem.stats
    if weighs_all_alike(problem):
        count = min(size, problem.n_rows)
        return np.resize(np.random.default_rng(seed).choice(problem.n_rows, count, False), size)
    keys, rows = problem.least_keys(size, seed)
    return np.resize(rows[np.lexsort((rows, keys))[: int(min(size, stats["n_weighted"]))]], size)


def weighs_all_alike(problem: Problem) -> bool:
    return problem.stats["total_weight"] == problem.stats["weights"]["largest"] * problem.n_rows


def given(problem: Problem, init: Any) -> FloatArray:
    """The caller's centres, checked and rounded to the type of the rows."""
    centres = check_matrix(init, "init")
    centres = take_dense(centres, np.arange(centres.shape[0]))
    expected = (problem.settings.n_clusters, problem.n_features)
    if centres.shape != expected:
        raise ValueError(
            f"The shape of the initial centers {centres.shape} does not match "
            f"(n_clusters, n_features) = {expected}."
        )
    largest = float(np.maximum(centres.max(), -centres.min()))
    if not largest <= float(np.finfo(problem.dtype).max):
        raise ValueError(f"init contains NaN, infinity or a value too large for {problem.dtype}.")
    check_magnitude("init", largest, problem.n_features, 1)
    return centres.astype(problem.dtype, copy=False)
