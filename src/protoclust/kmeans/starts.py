"""Where k-means starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from protoclust._engine.rows import check_magnitude, take_dense
from protoclust._engine.validation import FloatArray, check_matrix
from protoclust.kmeans.problem import Problem

NAMES = ("k-means++", "kmeans++", "random")
_SAMPLE_BYTES = 32 * 2**20


def summarize(problem: Problem, seed: int) -> Problem:
    """The problem itself or, if it has many rows for each centre, a weighted sample of them."""
    k, n_rows = problem.settings.n_clusters, problem.n_rows
    affordable = _SAMPLE_BYTES * n_rows // max(problem.n_bytes, 1)
    size = max(min(max(128 * k, 4096), affordable), 8 * k)
    if n_rows <= 2 * size:
        return problem
    pilot = np.sort(np.random.default_rng(seed).choice(n_rows, max(size // 4, 4 * k), False))
    if problem.settings.metric == "cosine":  # Make sure of one row that is not blank.
        pilot = np.union1d(pilot, problem.draw(np.random.default_rng(seed), 1, True))
    return problem.sample(problem.subset(pilot, None).seed(seed), size, seed + 2**63)


def random_rows(problem: Problem, seed: int) -> FloatArray:
    """Rows drawn by weight, without replacement while there are enough."""
    k = problem.settings.n_clusters
    too_few = problem.survey["n_weighted"] < k
    return problem.take(problem.draw(np.random.default_rng(seed), k, too_few))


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
    largest = float(np.abs(centres).max())
    if not largest <= float(np.finfo(problem.dtype).max):
        raise ValueError(f"init contains NaN, infinity or a value too large for {problem.dtype}.")
    check_magnitude("init", largest, problem.n_features, 1)
    return centres.astype(problem.dtype, copy=False)
