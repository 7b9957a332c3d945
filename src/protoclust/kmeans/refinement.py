"""Chooses the searches beyond Lloyd's optimum, by the problem and never by a clock.

The online search is best at spreading many centres. Breathing is best at choosing among the few,
very different optima of a small k, and at finding every one of some separate clusters.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from protoclust._engine.jobs import Steps
from protoclust._engine.validation import FloatArray
from protoclust.distances import nearest
from protoclust.kmeans import breathing, online, seeds, starts, univariate
from protoclust.kmeans.local import LocalProblem, subset
from protoclust.kmeans.problem import Problem, Solution

_FEW_CENTRES, _MANY_ROWS = 32, 2000  # up to so many centres, or from so many rows a centre
_LEAST_ONLINE_WORK = 3e6  # multiply-adds in a pass
_NARROW, _NARROW_CENTRES = 4, 128  # With so few features and centres, Lloyd's passes cost little.
# With fewer rows than the first share near a boundary, Lloyd's algorithm converges at once. With
# more than the second, breathing finds nothing that the online search does not.
_SEPARATE, _OVERLAPPING = 0.005, 0.15
_WIDE_SPARSE = 10_000  # features
_MOST_VISITS = 15_000  # for each centre
_MODE_STARTS, _JUDGING_ROWS = 5, 2**15
_THOROUGH_EFFORT = 3.5
_UNLIMITED = 2**62


class Start(NamedTuple):
    """The `init` of a fit, and where a callable one draws from."""

    init: object
    state: np.random.RandomState | None


def plain(problem: Problem, start: Start, seed: int) -> Steps[Solution]:
    """Lloyd's algorithm from the start."""
    if starts.is_seeding(start.init):
        _, centres = yield from _sample_and_start(problem, start, seed)
    else:
        centres = starts.pick(problem, start.init, seed, start.state)
    return (yield from problem.converge(centres))


def bounded(problem: Problem, start: Start, effort: float, seed: int) -> Steps[Solution]:
    """A search of a fixed amount of work, from a start that `init` names."""
    if not univariate.suits(problem):
        return (yield from _search(problem, start, effort, seed))
    centres, is_trusted = yield from univariate.optimum(problem, effort, seed)
    best = yield from problem.converge(centres, _UNLIMITED if effort >= 1 else 1)
    return best if is_trusted else better(best, (yield from _search(problem, start, effort, seed)))


def _search(problem: Problem, start: Start, effort: float, seed: int) -> Steps[Solution]:
    k, search_seed = problem.settings.n_clusters, seed + seeds.REFINEMENT
    if problem.settings.one_hot and len(problem.settings.one_hot[0]) > 1:
        return (yield from _search_modes(problem, start, effort, seed))
    is_online = _suits_online(problem)
    is_many = k > _FEW_CENTRES and (problem.n_rows < _MANY_ROWS * k or effort < 0.5)
    # Breathing rewrites whole centres, which for wide sparse rows costs more than a pass.
    is_wide = problem.n_values < problem.n_rows * problem.n_features / 100 and (
        problem.n_features > _WIDE_SPARSE
    )
    if is_online and (is_many or is_wide):
        # k-means++ would not repay its cost. The start has no name here, so that it can be freed.
        steps = _online(problem, starts.pick(problem, "random", seed, None), effort, search_seed)
        if solution := (yield from steps):
            return solution
        is_online = False
    sample, centres = yield from _sample_and_start(problem, start, seed)
    splits = is_online and k > _FEW_CENTRES and _boundary_share(sample, centres) > _OVERLAPPING
    if not splits:
        centres = yield from breathing.bounded(problem, sample, centres, effort, search_seed)
        is_online = is_online and sample.n_rows < problem.n_rows
        is_online = is_online and _boundary_share(sample, centres) > _SEPARATE
    if is_online and (
        solution := (yield from _online(problem, centres, effort, search_seed, splits=splits))
    ):
        return solution
    return (
        yield from problem.converge(
            centres, _UNLIMITED if effort >= 1 else round(100 * effort**2) + 1
        )
    )


def _search_modes(problem: Problem, start: Start, effort: float, seed: int) -> Steps[Solution]:
    """Modes change by leaps, so their optima lie far apart, and one start is seldom enough.

    Each start breathes on a sample of its own. The best on a larger sample breathes on that.
    """
    judge: Problem = problem
    if problem.n_rows > 2 * (size := max(_JUDGING_ROWS, 256 * problem.settings.n_clusters)):
        rough = yield from starts.rough_centres(
            problem, problem.settings.n_clusters, size // 8, seed
        )
        judge = subset(problem, *problem.coreset(rough, size, seed + seeds.CORESET))
    found = []
    for number in range(math.ceil(_MODE_STARTS * effort)):
        own_seed = seed + number * seeds.FRESH_START
        sample, centres = yield from _sample_and_start(judge, start, own_seed)
        own_seed += seeds.REFINEMENT
        found.append((yield from breathing.bounded(sample, sample, centres, 0.4, own_seed)))
    best = min(found, key=judge.inertia)
    best = yield from breathing.bounded(judge, judge, best, effort, seed + seeds.SECOND_SEARCH)
    return (yield from problem.converge(best))


def _sample_and_start(
    problem: Problem, start: Start, seed: int
) -> Steps[tuple[LocalProblem, FloatArray]]:
    sample = yield from starts.draw_coreset(problem, seed)
    if starts.is_seeding(start.init):
        return sample, (yield from sample.seed(seed))
    return sample, starts.pick(problem, start.init, seed, start.state)


def thorough(problem: Problem, start: Start, first: Solution, seed: int) -> Steps[Solution]:
    """A search that goes on from `first` until it stops paying. It never ends above `first`."""
    seed += seeds.SECOND_SEARCH
    # A given start promises the same bits on every instruction set, which only breathing keeps.
    best, is_online = first, isinstance(start.init, str) and _suits_online(problem)
    if is_online:
        found = yield from _online(problem, first.centres, _THOROUGH_EFFORT, seed)
        best = better(best, found or best)
    if not is_online or breathing.is_cheap(problem):
        centres = yield from breathing.thorough(problem, best.centres, seed)
        best = better(best, (yield from problem.converge(centres)))
    return best


def better(best: Solution | None, other: Solution) -> Solution:
    return other if best is None or other.inertia < best.inertia else best


def _suits_online(problem: Problem) -> bool:
    settings, k = problem.settings, problem.settings.n_clusters
    has_means = settings.metric != "manhattan" and not settings.one_hot and settings.fill is None
    is_narrow = problem.n_features <= _NARROW and k < _NARROW_CENTRES
    is_large = problem.stats["n_weighted"] * k * (problem.n_features + 8) >= _LEAST_ONLINE_WORK
    return has_means and is_large and not is_narrow and problem.stats["n_weighted"] >= 3 * k


def _online(
    problem: Problem, start: FloatArray, effort: float, seed: int, *, splits: bool = True
) -> Steps[Solution | None]:
    """The online search and its closing run, or None if float32 is too coarse for it."""
    sketching = online.choose_sketching(problem, start, seed)
    if sketching is None:
        return None
    # Small problems get more epochs and iterations, which cost them little.
    k, d = start.shape
    work = problem.n_rows * (k + 64) * (d + 16)
    n_epochs = min(max(1.1 * (problem.n_rows / k) ** 0.31, 2.5), 5.5) * max(2e9 / work, 1) ** 0.2
    n_epochs = effort * min(n_epochs, 16)
    n_visits = max(effort, effort**0.6) * k * _MOST_VISITS
    n_closing = max(round(effort * min(2 * (4e9 / work) ** 0.4, 10)), 1)
    # Wide centres can take more memory than the rows, so each copy goes as soon as it is used.
    steps = online.search(problem, start, sketching, n_epochs, n_visits, splits, seed)
    del start
    closing = problem.converge((yield from steps).result(), n_closing)
    return (yield from closing)


def _boundary_share(sample: LocalProblem, centres: FloatArray) -> float:
    """The share of the rows whose second centre is almost as near as their first."""
    rows = sample.X[:: max(sample.n_rows // 1000, 1)]
    metric = "cosine" if sample.settings.metric == "cosine" else "sqeuclidean"
    costs = nearest(rows, centres.astype(float), metric, n_nearest=2, n_jobs=1)[1]
    return float(np.mean(costs[:, 1] < 1.1 * costs[:, 0]))
