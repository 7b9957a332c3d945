"""Fits k-means under limits on the sizes.

Plain k-means gives the start. The online search then moves the centres while it learns a penalty
for each, and Lloyd's algorithm finishes with an exact solution of the transport problem each pass.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from protoclust._engine import isa
from protoclust._engine.jobs import Steps, run
from protoclust._engine.pruning import make_nearest_search
from protoclust._engine.validation import FloatArray
from protoclust.kmeans import online, seeds, starts
from protoclust.kmeans.local import LocalProblem, subset
from protoclust.kmeans.problem import Solution
from protoclust.kmeans.sizes import Limits
from protoclust.kmeans.solver import Plan, solve_in_turn

Offsets = NDArray[np.float64]  # in the units of the kernels' costs

_N_LISTED = 4  # centres for each row; the solver lists more for the rows that need them
_ROUGH_EFFORT, _EPOCHS = 0.25, 6
_FEW_CENTRES, _FAR_OFF = 32, 3  # So few are relocated only if a size is off by this factor.
_THINNING, _LEAST_SAMPLE = 5, 30  # A sample has a fifth of the rows, and so many for each centre.
_CLOSE = 0.03  # the share of the rows by which the sizes may be off, beyond sampling noise
_LEAST_ONLINE_ROWS = 500
_MOST_VISITS = 15_000  # for each centre
_TIE_STEP = 2.0**-38  # as a share of the costs: far above rounding, and far below real margins


class LimitedProblem(LocalProblem):
    """The rows of `problem`, whose passes keep the limits. They start from `penalties`."""

    def __init__(self, problem: LocalProblem, limits: Limits, penalties: Offsets) -> None:
        vars(self).update(vars(problem))
        self.limits, self.penalties = limits, penalties

    def fit(self, start: FloatArray, enough: int) -> Steps[tuple[Solution, Offsets]]:
        """Lloyd's iterations as in `converge`, and then the optimal labels for their centres."""
        solution = yield from self.converge(start, enough)
        yield self.transport
        cost, labels = self.passes.inertia(), self.passes.search.label_array
        offsets = _untied_offsets(self.transport, cost / self.stats["total_weight"])
        if self.limits.amounts is not None and not self.limits.amounts.all():
            rows = np.flatnonzero(self.limits.amounts == 0)  # The solver leaves these in place.
            labels[rows] = assign(subset(self, rows), solution.centres, -offsets).label_array
        return solution._replace(labels=labels, inertia=self.objective(cost)), offsets

    def _passes(
        self, start: FloatArray, count: int, is_short: bool
    ) -> AbstractContextManager[isa.kernels.Passes]:
        search = penalized_search(self, start, self.penalties, min(_N_LISTED, count))
        limits = self.limits
        self.transport = isa.kernels.Transport(search, limits.amounts, limits.least, limits.most)
        self.passes = isa.kernels.BalancedPasses(self.transport)
        return nullcontext(self.passes)


def assign(problem: LocalProblem, centres: FloatArray, penalties: Offsets) -> isa.kernels.Search:
    """A search that has labelled each row by least cost plus penalty."""
    search = penalized_search(problem, centres, penalties)
    if search.label() is None:
        problem.label(centres)  # This raises, and names the cause.
    return search


def penalized_search(
    problem: LocalProblem, centres: FloatArray, penalties: Offsets, n_nearest: int = 0
) -> isa.kernels.ShortlistSearch:
    """A search for the centres of least cost plus penalty."""
    loaded = problem.make_centres(len(centres), centres).penalize(penalties - penalties.min())
    return make_nearest_search(problem.rows, loaded, problem.team, n_nearest)


def solve(problem: LocalProblem, limits: Limits, plan: Plan, seed: int) -> tuple[Solution, Offsets]:
    """The best of the plan's restarts."""
    state, single = np.random.RandomState(seed), plan._replace(n_init=1)
    fits = (
        run(_restart(problem, limits, single, seed + number * seeds.RESTART, state))
        for number in range(plan.n_init)
    )
    return min(fits, key=lambda fit: fit[0].inertia)


def _restart(
    problem: LocalProblem, limits: Limits, plan: Plan, seed: int, state: np.random.RandomState
) -> Steps[tuple[Solution, Offsets]]:
    """One fit. A start that `init` does not name is followed by Lloyd's algorithm alone."""
    k, effort = problem.settings.n_clusters, plan.effort
    penalties, enough = np.zeros(k), 2**62
    if not isinstance(plan.init, str):
        starts.check_usable(problem)
        centres = starts.pick(problem, plan.init, seed, state)
    else:
        is_even = limits.most - limits.least <= 1  # Then plain k-means is only a rough guide.
        first = plan._replace(effort=effort * _ROUGH_EFFORT) if is_even else plan
        plain = yield from solve_in_turn(problem, first, seed)
        sizes = np.bincount(plain.labels, limits.amounts, k)
        if limits.least <= sizes.min() and sizes.max() <= limits.most:
            return plain, penalties
        is_far_off = sizes.min() < limits.least / _FAR_OFF or sizes.max() > limits.most * _FAR_OFF
        splits = k > _FEW_CENTRES or bool(is_far_off)
        centres, penalties = yield from _search(
            problem, limits, plain.centres, effort, splits, seed
        )
        work = problem.n_rows * (k + 64) * (problem.n_features + 16)
        enough = max(round(effort * min(1.5 * (4e9 / work) ** 0.5, 100)), 1)
        centres, penalties = yield from _settle(problem, limits, centres, penalties, enough, seed)
    return (yield from LimitedProblem(problem, limits, penalties).fit(centres, enough))


def _settle(
    problem: LocalProblem,
    limits: Limits,
    centres: FloatArray,
    penalties: Offsets,
    enough: int,
    seed: int,
) -> Steps[tuple[FloatArray, Offsets]]:
    """If the sizes are far from the limits, fit a sample first, where fewer rows must move."""
    k, size = len(centres), problem.n_rows // _THINNING
    if size < _LEAST_SAMPLE * k or not starts.weighs_all_alike(problem):
        return centres, penalties
    sample = subset(problem, np.sort(starts.draw_rows(problem, size, seed)))
    least, most = limits.least * size // limits.total, -(-limits.most * size // limits.total)
    sizes = np.bincount(assign(sample, centres, penalties).label_array, minlength=k)
    if np.abs(sizes - sizes.clip(least, most)).sum() < _CLOSE * size + (size * k) ** 0.5:
        return centres, penalties
    limits, enough = Limits(least, most, size, None), 2 * enough + 2
    centres, penalties = yield from _settle(sample, limits, centres, penalties, enough, seed)
    solution, offsets = yield from LimitedProblem(sample, limits, penalties).fit(centres, enough)
    return solution.centres, -offsets


def _search(
    problem: LocalProblem, limits: Limits, start: FloatArray, effort: float, splits: bool, seed: int
) -> Steps[tuple[FloatArray, Offsets]]:
    """Centres and penalties that nearly meet the limits, where the online search can find them."""
    k, n_rows, seed = len(start), problem.stats["n_weighted"], seed + seeds.SECOND_SEARCH
    is_large = n_rows >= max(_LEAST_ONLINE_ROWS, 3 * k)
    sketching = online.choose_sketching(problem, start, seed) if is_large else None
    if sketching is None:
        return start, np.zeros(k)
    shares = limits.least / limits.total, limits.most / limits.total
    kind = partial(isa.kernels.BalancedOnlineSearch, *shares)
    n_visits = effort**0.6 * k * _MOST_VISITS
    job = yield from online.search(
        problem, start, sketching, _EPOCHS * effort, n_visits, splits, seed, kind
    )
    return job.result(), job.penalties()


def _untied_offsets(transport: isa.kernels.Transport, usual_cost: float) -> Offsets:
    """Offsets under which each row prefers its own cluster, unless another optimum would move it.

    The solver leaves some rows exactly on a boundary. Each such boundary is moved a little away
    from its row, which is possible wherever the ties between clusters form no cycle.
    """
    offsets = transport.offsets()
    step, k = _TIE_STEP * (usual_cost + np.ptp(offsets)), len(offsets)
    pairs = transport.ties(step / 2).T
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(k, k))
    component = connected_components(graph, connection="strong")[1]
    sources, targets = component[pairs[:, component[pairs[0]] != component[pairs[1]]]]
    depths = np.zeros(k)
    while (depths[targets] <= depths[sources]).any():
        np.maximum.at(depths, targets, depths[sources] + 1)
    untied: Offsets = offsets - step * depths[component]
    return untied
