"""Picks the way to find nearest centres. The choice affects time and memory, never a result."""

from __future__ import annotations

from math import ceil

from protoclust._engine import isa

_LEAST_BUDGET = 128 * 2**20
_FEW_ROWS = 4  # Packing the centres costs about as much as this many rows done exactly.
_FEW_FEATURES = 40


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
    most_groups = int(min(budget / (4 * rows.n_rows), centres.count))
    if rows.n_rows <= _FEW_ROWS:
        return kernels.Search(rows, centres, team)
    if rows.n_features <= _FEW_FEATURES and not rows.sparse:
        return kernels.Hamerly(rows, centres, team, most_groups > 0)
    width = ceil(centres.count / most_groups) if most_groups else 0
    if width == 1 and rows.n_features < 8 * centres.count:
        width = 2  # which the kernel rounds up to a panel
    return kernels.Elkan(rows, centres, team, width)
