"""Picks the way to find nearest centres. The choice affects time and memory, never a result."""

from __future__ import annotations

from math import ceil

from protoclust._engine import isa

_LEAST_BUDGET = 128 * 2**20
_FEW_ROWS = 4  # Packing the centres costs about as much as this many rows done exactly.
_FEW_FEATURES = 40
_BOXED_FEATURES = 4
_CODED_FEATURES = 48
_CODED_CENTRES = 100


def bounds_budget(keep: bool | str, n_bytes: int, is_mapped: bool) -> float:
    """The bytes that bounds may take, for rows that take `n_bytes`."""
    if keep == "auto":
        return max(min(n_bytes / 8, 2**30) if is_mapped else n_bytes / 2, _LEAST_BUDGET)
    return float("inf") if keep else 0


def make_search(
    rows: isa.kernels.Rows, centres: isa.kernels.Centres, team: isa.kernels.Team, budget: float = 0
) -> isa.kernels.Search:
    """A search that keeps at most `budget` bytes of bounds from pass to pass."""
    kernels = isa.kernels
    n, d, k = rows.n_rows, rows.n_features, centres.count
    if n <= _FEW_ROWS:
        return kernels.Search(rows, centres, team)
    if d <= _BOXED_FEATURES and not rows.sparse and budget > 0:
        return kernels.Boxes(rows, centres, team)
    if d <= _FEW_FEATURES and not rows.sparse:
        return kernels.Hamerly(rows, centres, team, budget > 0)
    coding = kernels.Coding.NO_CODES
    if kernels.CODES_ARE_FAST and not rows.sparse and d >= _CODED_FEATURES:
        code_bytes = n * (d + 32)
        if budget >= code_bytes + 4 * n * min(k, 8):
            coding, budget = kernels.Coding.KEPT_CODES, budget - code_bytes
        elif k >= _CODED_CENTRES:
            coding = kernels.Coding.FRESH_CODES
    most_groups = int(min(budget / (4 * n), k))
    return kernels.Elkan(rows, centres, team, ceil(k / most_groups) if most_groups else 0, coding)
