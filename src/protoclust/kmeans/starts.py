"""Where k-means starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from protoclust._engine import isa
from protoclust._engine.rows import check_magnitude, take_dense
from protoclust._engine.validation import FloatArray, check_matrix
from protoclust.kmeans.problem import Problem

_SAMPLE_BYTES = 32 * 2**20


def plus_plus(problem: Problem, seed: int, verbose: int = 0) -> FloatArray:
    """Greedy k-means++, on a sample if there are many rows for each centre."""
    return summarize(problem, seed).seed(seed, verbose)


def summarize(problem: Problem, seed: int) -> Problem:
    """The problem itself, or a weighted sample that stands for its rows."""
    X, k = problem.X, problem.n_clusters
    n_rows = X.shape[0]
    affordable = _SAMPLE_BYTES * n_rows // max(X.size * X.dtype.itemsize, 1)
    size = max(min(max(128 * k, 4096), affordable), 8 * k)
    if n_rows <= 2 * size:
        return problem
    pilot = np.sort(np.random.default_rng(seed).choice(n_rows, max(size // 4, 4 * k), False))
    survey = problem.survey
    distances = np.empty(n_rows)
    inertia = problem.inertia(problem.subset(pilot, None).seed(seed), distances)
    sampler = isa.kernels.Sampler(
        problem.rows, problem.team, survey, distances, inertia, size, seed + 2**63
    )
    return problem.subset(*sampler.draw())


def random_rows(problem: Problem, seed: int) -> FloatArray:
    """Rows drawn by weight, without replacement while there are enough."""
    weights, survey = problem.weights, problem.survey
    chosen = np.random.default_rng(seed).choice(
        problem.X.shape[0],
        problem.n_clusters,
        replace=survey["n_weighted"] < problem.n_clusters,
        p=None if weights is None else weights / survey["total_weight"],
    )
    return take_dense(problem.X, chosen)


def given(problem: Problem, init: Any) -> FloatArray:
    """The caller's centres, checked and rounded to the type of the rows."""
    centres = check_matrix(init, "init")
    centres = take_dense(centres, np.arange(centres.shape[0]))
    expected = (problem.n_clusters, problem.X.shape[1])
    if centres.shape != expected:
        raise ValueError(
            f"The shape of the initial centers {centres.shape} does not match "
            f"(n_clusters, n_features) = {expected}."
        )
    largest = float(np.abs(centres).max())
    if not largest <= float(np.finfo(problem.X.dtype).max):
        raise ValueError(f"init contains NaN, infinity or a value too large for {problem.X.dtype}.")
    check_magnitude("init", largest, expected[1], 1)
    return centres.astype(problem.X.dtype, copy=False)
