"""Sets up the online search: which rows it visits, how fast it forgets, and how it scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from protoclust._engine import axes, isa
from protoclust._engine.blas import serial_blas
from protoclust._engine.blocks import is_mapped
from protoclust._engine.jobs import Steps
from protoclust._engine.progress import progress
from protoclust._engine.search import bounds_budget
from protoclust._engine.threads import make_team
from protoclust._engine.validation import FloatArray, Weights
from protoclust.kmeans import seeds, starts
from protoclust.kmeans.local import LocalProblem, in_memory, subset, unit_length
from protoclust.kmeans.problem import Indices, Problem

_PILOT_ROWS, _PILOT_CENTRES = 128, 1024
_LEAST_PROJECTED_VALUES, _LEAST_PROJECTED_WORK = 100_000, 2e9  # in the centres, and in a pass
# What estimates may lose, as a share of the gap from the nearest to the tenth centre
_EXCESS = 0.01
_ROUGH_CENTRES = 32
_HEAVY = 4  # A row of more than this many mean weights is visited more than once an epoch.
_WINDOW_BYTES = 2**23, 2**27  # the least and the most rows to fetch at once
_LEAST_BATCH, _LEAST_BATCHES = 128, 16
_MOST_RATE, _LAST_RATE = 0.9, 0.25  # The last is a share of the first.
_SPLIT_INTERVAL = 6  # steps


def choose_sketching(problem: Problem, start: FloatArray, seed: int) -> axes.Sketching | None:
    """The cheapest scores that find nearly the nearest centres, or None if float32 cannot."""
    k, d = start.shape
    pilot = subset(problem, np.sort(starts.draw_rows(problem, _PILOT_ROWS, seed + seeds.PILOT)))
    centres = start[:_PILOT_CENTRES]
    if problem.settings.metric == "cosine":
        centres, largest = unit_length(centres), 1.0
        cost, spread = 2 * pilot.inertia(centres) / _PILOT_ROWS, 1.0
    else:
        cost, largest = pilot.inertia(centres) / _PILOT_ROWS, problem.stats["values"]["largest"]
        middle = centres.mean(axis=0, keepdims=True, dtype=np.float64)
        spread = pilot.inertia(middle) / _PILOT_ROWS
    is_in_range = 1e-11 * largest < math.sqrt(cost) and 1e-25 < largest < 1e25
    if not (is_in_range and cost > 1e-4 * spread):
        return None
    quantized = (
        isa.kernels.can_quantize(pilot.rows)
        and isa.kernels.SPEEDUP_OF_BYTES > 1
        and d >= 16
        and k * d >= 2000
        and spread < 2 * min(math.sqrt(d), 10) * cost
    )
    most = min(d // 2, k // 4, 256) // 32 * 32
    is_large = k * d >= _LEAST_PROJECTED_VALUES and problem.n_rows * k * d >= _LEAST_PROJECTED_WORK
    if pilot.rows.sparse or not most or not is_large:
        return axes.Sketching(None, quantized)
    rows = unit_length(pilot.X) if problem.settings.metric == "cosine" else pilot.X
    with serial_blas(d):  # The number of threads must not change a bit of the axes.
        return axes.Sketching(_choose_axes(*axes.standardize(centres, rows), most), quantized)


def _choose_axes(centres: axes.Axes, rows: axes.Axes, most: int) -> axes.Axes | None:
    """The fewest axes whose estimates put a nearly nearest centre among the first three."""
    leading = axes.principal_axes(np.concatenate([centres, rows]), most)
    costs = axes.squared_distances(rows, centres)
    least, tenth = np.partition(costs, [0, 10], axis=1)[:, [0, 10]].mean(axis=0)
    counts = range(32, most + 1, 32)
    estimated = axes.estimate_distances(rows, centres, leading, counts, cosine=0.7)
    for count, estimates in zip(counts, estimated, strict=True):
        listed = np.take_along_axis(costs, estimates.argpartition(3, axis=1)[:, :3], axis=1)
        if listed.min(axis=1).mean() - least < _EXCESS * (tenth - least):
            return axes.mix(leading[:count])
    return None


def search(
    problem: Problem,
    start: FloatArray,
    sketching: axes.Sketching,
    n_epochs: float,
    n_visits: float,
    splits: bool,
    seed: int,
    kind: Callable[..., isa.kernels.OnlineSearch] | None = None,
) -> Steps[Any]:
    """A finished search of `n_epochs` passes over the rows, or of `n_visits` if that is less.

    Its `result` gives the centres. Without `splits`, no centre leaves its part of the data except
    for a far row. `kind` makes the search, in place of `OnlineSearch`.
    """
    k, settings = len(start), problem.settings
    rows, weights = yield from _training_set(problem, int(n_visits), seed)
    n_items = problem.n_rows if rows is None else len(rows)
    n_batches, rates = _schedule(n_items, k, max(min(n_epochs, n_visits / n_items), 1))
    order = isa.kernels.VisitOrder(n_items, rows, weights, n_batches, seed)
    budget = bounds_budget("auto", problem.n_bytes, is_mapped(problem.X))
    source, fetch = _source(problem, order, len(rates))
    work = order.batch_size * (k + 64) * (source.X.size / source.n_rows + 16)
    team = problem.shared_team or make_team(settings.n_jobs, 4 * work)
    means: isa.kernels.OnlineMeans
    if source.rows.sparse:
        means = isa.kernels.SparseMeans(source.rows, team, k, order.batch_size)
    else:
        means = isa.kernels.DenseMeans(source.rows, team, k, order.batch_size, *sketching)
    interval = _SPLIT_INTERVAL if splits else len(rates) + 1
    centres, kept = source.make_centres(k, start), budget / 2 * bool(settings.keep_bounds)
    del start
    with progress(settings.verbose, "online search", len(rates), "step") as report:
        job: Any = (kind or isa.kernels.OnlineSearch)(
            means,
            centres,
            order,
            rates,
            interval,
            problem.stats,
            kept,
            fetch,
            report,
        )
        yield job
    return job


def _source(
    problem: Problem, order: isa.kernels.VisitOrder, n_steps: int
) -> tuple[LocalProblem, Callable[[int], isa.kernels.Rows] | None]:
    """The rows if they are at hand. Otherwise, one of them and a way to fetch some steps' rows."""
    least, most = _WINDOW_BYTES
    is_file = is_mapped(problem.X)
    if isinstance(problem, LocalProblem) and (not is_file or problem.n_bytes <= most):
        return problem, None
    window = max(min(problem.n_bytes / 16, most), least) if is_file else most
    if problem.n_bytes <= window and n_steps * order.batch_size >= problem.n_rows:
        return in_memory(problem), None
    count = max(int(window * problem.n_rows / problem.n_bytes / order.batch_size), 1)

    def fetch(step: int) -> isa.kernels.Rows:
        rows = order.rows_of(step, min(count, n_steps - step))
        wanted, places = np.unique(rows, return_inverse=True)  # A file is read from start to end.
        return subset(subset(problem, wanted), places).rows

    return subset(problem, np.zeros(1, np.intp)), fetch


def _training_set(problem: Problem, most: int, seed: int) -> Steps[tuple[Indices | None, Weights]]:
    """All the rows if they are few and weigh the same, or else a coreset with even weights."""
    if problem.n_rows <= most and starts.weighs_all_alike(problem):
        return None, None
    n_rough = min(problem.settings.n_clusters, _ROUGH_CENTRES)
    rough = yield from starts.rough_centres(problem, n_rough, 32 * n_rough, seed)
    rows, weights = problem.coreset(rough, min(most, 2 * problem.n_rows), seed + seeds.CORESET)
    weights = weights / weights.max()
    weights /= weights.mean()
    copies = np.maximum(np.ceil(weights / _HEAVY).astype(np.intp), 1)
    return rows.repeat(copies), (weights / copies).repeat(copies)


def _schedule(n_items: int, k: int, n_epochs: float) -> tuple[int, FloatArray]:
    """The batches in an epoch, and each step's rate, by the scaling laws of e-means.

    The batches are a tenth of its default size, which costs little here and ends lower.
    """
    size = 0.0035 * k**0.135 * n_items**0.876 * n_epochs**0.813
    size = min(max(size, _LEAST_BATCH), max(n_items / _LEAST_BATCHES, 1))
    first_rate = 0.8244 * k**-0.4617 * size**0.9003 * n_items**-0.4498 * n_epochs**-0.1057
    n_batches = int(n_items / size)
    fading = np.cos(np.linspace(0, np.pi / 2, round(n_batches * n_epochs))) ** 2
    return n_batches, min(first_rate, _MOST_RATE) * (_LAST_RATE + (1 - _LAST_RATE) * fading)
