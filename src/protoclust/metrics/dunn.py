"""Plans the search for Dunn's extremes, so that the triangle inequality rules out most pairs.

Each cluster's rows are cut into shells about its mean, outermost first. Two shells are compared
only if their radii leave room for a greater diameter or a smaller separation than found so far.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from protoclust._data.labels import sort_rows
from protoclust._engine import isa
from protoclust.distances.metric import DistanceMetric
from protoclust.distances.operands import Operands
from protoclust.metrics.clustering import Clustering, overflow

_BLOCK_ROWS = 256  # the most that the kernels take
_LEAST_SHELL = 32  # Smaller clusters share blocks, which are never ruled out.
_MOST_STEPS = 2**15
_MAGNITUDES = (1e-100, 1e100)  # between which the means can be found


def plan_search(clustering: Clustering) -> tuple[isa.kernels.DunnSearch, isa.kernels.Extremes]:
    """A search that has yet to run, and the extremes that it will fill in."""
    operands, clusters = clustering.operands, clustering.clusters
    has_shells = clustering.sizes >= _LEAST_SHELL
    centres = None
    if operands.left.sparse or not _MAGNITUDES[0] < operands.largest < _MAGNITUDES[1]:
        has_shells[:] = False
    if has_shells.any():
        to_mean, centres = _measure_to_means(clustering, operands.metric)
        order = _outermost_first(clustering, to_mean)
    else:
        to_mean, order = np.zeros(clustering.n_rows), clustering.order
    starts = _cut(clustering.ends, has_shells)
    pivots = clusters[starts[:-1]]
    radii = np.where(has_shells[pivots], np.maximum.reduceat(to_mean[order], starts[:-1]), np.inf)
    ordering = isa.kernels.ClusterOrdering(order, clusters, clustering.ends)
    extremes = isa.kernels.Extremes(ordering, False)
    search = isa.kernels.DunnSearch(
        operands.pairs(), centres, extremes, starts, pivots, radii, operands.metric.is_squared
    )
    return search, extremes


def _measure_to_means(
    clustering: Clustering, metric: DistanceMetric
) -> tuple[NDArray[np.float64], isa.kernels.Pairs]:
    """Each row's distance to its mean, in a true metric, and the pairs of means."""
    means, team = clustering.centroids.means, clustering.operands.team
    pairs = Operands(clustering.X, means, metric, team).formula_pairs()
    to_mean = isa.kernels.PairedDistances().compute(pairs, clustering.label_indices)
    if not np.isfinite(to_mean).all():
        raise overflow()
    between = Operands(means, None, metric, team).formula_pairs()
    return np.sqrt(to_mean) if metric.is_squared else to_mean, between


def _outermost_first(clustering: Clustering, to_mean: NDArray[np.float64]) -> NDArray[np.int64]:
    """The rows by cluster, and then roughly by falling radius. That order affects only speed."""
    # The leading bits of a float are a logarithm, here with 1,024 steps to the octave.
    steps = (to_mean.view(np.int64) >> 42).astype(np.int32)
    depths = np.minimum(steps.max() - steps, _MOST_STEPS)
    inwards = sort_rows(depths, depths.max() + 1, clustering.n_jobs)[0]
    labels = clustering.label_indices[inwards]
    return inwards[sort_rows(labels, clustering.n_clusters, clustering.n_jobs)[0]]


def _cut(ends: NDArray[np.int64], has_shells: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Where the blocks start, and the last ends. A cluster with shells has blocks of its own."""
    is_border = has_shells | np.append(has_shells[1:], True)
    borders = np.append(0, ends[is_border])
    runs = [np.arange(start, stop, _BLOCK_ROWS) for start, stop in pairwise(borders)]
    return np.concatenate([*runs, ends[-1:]])
