"""Picks the way to find nearest centres. The choice affects time and memory, never a result.

The thresholds are where the strategies' times cross in `python -m benchmarks.sweep`.
"""

from __future__ import annotations

from math import ceil

from protoclust._engine import isa

_LEAST_BUDGET = 128 * 2**20
FEW_ROWS = 4  # Packing the centres costs about as much as this many rows done exactly.
# By metric: the bytes a row by which boxes, with what the metric keeps, exceed the free 32.
_BOXES_SURCHARGE = (0, 1, 17)


def bounds_budget(keep: bool | str, n_bytes: int, is_mapped: bool) -> float:
    """The bytes that bounds may take, for rows that take `n_bytes`."""
    if keep == "auto":
        return max(min(n_bytes / 8, 2**30) if is_mapped else n_bytes / 2, _LEAST_BUDGET)
    return float("inf") if keep else 0


def make_search(
    rows: isa.kernels.Rows, centres: isa.kernels.Centres, team: isa.kernels.Team, budget: float = 0
) -> isa.kernels.Search:
    """A search that keeps at most `budget` bytes from pass to pass, beyond 32 a row."""
    kernels = isa.kernels
    n, d, k = rows.n_rows, rows.n_features, centres.count
    if n <= FEW_ROWS:
        return kernels.Search(rows, centres, team)
    coded = keeps_codes = False
    if not rows.sparse:
        if budget > n * _BOXES_SURCHARGE[rows.metric] and d <= 4 and k >= (4 if d <= 3 else 32):
            return kernels.Boxes(rows, centres, team)
        if k <= _most_centres_for_lanes(d, bounded=budget > 0):
            return kernels.Hamerly(rows, centres, team, budget > 0)
        if d >= kernels.LEAST_CODED_FEATURES and k >= 8:
            code_bytes = n * (d + 32)
            keeps_codes = budget >= code_bytes + 4 * n * 8  # with room for eight bounds a row
            coded = keeps_codes or k >= 100
            budget -= keeps_codes * code_bytes
    most_groups = int(min(budget / (4 * n), k))
    width = ceil(k / most_groups) if most_groups else 0
    return kernels.Elkan(rows, centres, team, width, coded, keeps_codes)


def _most_centres_for_lanes(n_features: int, bounded: bool) -> float:
    """Rows across the lanes waste none on few centres, but need transposing and have one bound."""
    if n_features <= 40:
        return 320 if bounded else float("inf")
    return 80 if n_features <= 128 else 48 if n_features <= 256 else 0
