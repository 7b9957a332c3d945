"""The stage that meets limits on the sizes, from the result of plain k-means.

The online search moves the centres while it learns a penalty for each, and Lloyd's algorithm
finishes with an exact solution of the transport problem each pass.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from protoclust._data.validation import FloatArray
from protoclust._engine import isa
from protoclust._engine.jobs import Steps
from protoclust._search.pruning import make_nearest_search
from protoclust.kmeans import seeds, tuning
from protoclust.kmeans.local import LocalProblem
from protoclust.kmeans.online import Online
from protoclust.kmeans.problem import Solution
from protoclust.kmeans.sampling import draw_rows, in_memory, subset, weighs_all_alike
from protoclust.kmeans.sizes import Limits
from protoclust.kmeans.stages import Converge, Restart, Stage, describe

Penalties = NDArray[np.float64]  # in the units of the kernels' costs
_TIE_STEP = 2.0**-38  # as a share of the costs: far above rounding, and far below real margins


@dataclass(frozen=True)
class Balance(Stage):
    """Does nothing if the best result so far is within the limits."""

    limits: Limits
    online: Online | None
    closing: Converge

    def __str__(self) -> str:
        stages = describe(filter(None, [self.online, self.closing]))
        return f"within the limits on the sizes, by the transport problem:\n{stages}"

    def run(self, restart: Restart) -> Steps[None]:
        problem, limits, online = in_memory(restart.problem), self.limits, self.online
        if plain := restart.best:
            sizes = np.bincount(plain.labels, limits.amounts, len(plain.centres))
            least, most, far_off = sizes.min(), sizes.max(), tuning.FAR_OFF
            if limits.least <= least and most <= limits.most:
                return
            if online:
                is_far_off = bool(least < limits.least / far_off or most > limits.most * far_off)
                restart.seed += seeds.SECOND_SEARCH
                yield from replace(online, splits=online.splits or is_far_off).run(restart)
            yield from self._settle(restart, problem)
        restart.best = yield from self._transport(restart, problem)

    def _settle(self, restart: Restart, problem: LocalProblem) -> Steps[None]:
        """If the sizes are far from the limits, fit a sample first, where fewer rows must move."""
        k, size = problem.shape.n_clusters, problem.shape.n_rows // tuning.THINNING
        if size < tuning.LEAST_THINNED * k or not weighs_all_alike(problem.stats):
            return
        sample = subset(problem, np.sort(draw_rows(problem, size, restart.seed)))
        least, most, total, _ = self.limits
        least, most = least * size // total, -(-most * size // total)
        restart.centres = restart.take_centres()
        sizes = np.bincount(assign(sample, restart.centres, restart.penalties).label_array, None, k)
        excess = np.abs(sizes - sizes.clip(least, most)).sum()
        if excess >= tuning.CLOSE_SIZES * size + (size * k) ** 0.5:
            rule = self.closing.rule.copy()
            rule["enough"] = min(2 * rule["enough"] + 2, tuning.UNLIMITED)
            thinned = Balance(Limits(least, most, size, None), None, Converge(rule))
            yield from thinned._settle(restart, sample)
            solution = yield from thinned._transport(restart, sample)
            restart.centres, restart.penalties = solution.centres, solution.penalties

    def _transport(self, restart: Restart, rows: LocalProblem) -> Steps[Solution]:
        """Lloyd's iterations within the limits, and then the optimal labels for their centres."""
        problem, amounts = (
            _LimitedProblem(rows, self.limits, restart.penalties),
            self.limits.amounts,
        )
        solution = yield from self.closing.solve(restart, problem)
        yield problem.transport
        cost, labels = problem.balanced.inertia(), problem.balanced.search.label_array
        penalties = -_untied_offsets(problem.transport, cost / rows.stats["total_weight"])
        if amounts is not None and not amounts.all():
            idle = np.flatnonzero(amounts == 0)  # The solver leaves these rows in place.
            labels[idle] = assign(subset(rows, idle), solution.centres, penalties).label_array
        return solution._replace(labels=labels, inertia=rows.objective(cost), penalties=penalties)


class _LimitedProblem(LocalProblem):
    """The rows of `problem`, whose passes keep the limits. They start from `penalties`."""

    def __init__(self, problem: LocalProblem, limits: Limits, penalties: Penalties | None) -> None:
        vars(self).update(vars(problem))
        self.limits, self.penalties = limits, penalties

    def passes(
        self,
        start: FloatArray,
        count: int,
        is_short: bool = False,
        axes: Any = None,
        cells: Any = None,
    ) -> AbstractContextManager[isa.kernels.Passes]:
        limits, n_listed = self.limits, min(tuning.LISTED_CENTRES, count)
        search = _penalized_search(self, start, self.penalties, n_listed, axes)
        self.transport = isa.kernels.Transport(search, limits.amounts, limits.least, limits.most)
        self.balanced = isa.kernels.BalancedPasses(self.transport)
        return nullcontext(self.balanced)


def assign(
    problem: LocalProblem, centres: FloatArray, penalties: Penalties | None
) -> isa.kernels.Search:
    """A search that has labelled each row by least cost plus penalty."""
    search = _penalized_search(problem, centres, penalties, 0, None)
    if search.label() is None:
        problem.label(centres)  # This raises, and names the cause.
    return search


def _penalized_search(
    problem: LocalProblem, centres: FloatArray, penalties: Penalties | None, count: int, axes: Any
) -> isa.kernels.ShortlistSearch:
    added = np.zeros(len(centres)) if penalties is None else penalties - penalties.min()
    loaded = problem.make_centres(len(centres), centres).penalize(added)
    return make_nearest_search(problem.rows, loaded, problem.team, count, axes)


def _untied_offsets(transport: isa.kernels.Transport, usual_cost: float) -> Penalties:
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
    untied: Penalties = offsets - step * depths[component]
    return untied
