"""Two-level search: groups the centres into cells, and tries out how far rows must probe them."""

from __future__ import annotations

from bisect import bisect
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._search.axes import Axes, Sketching

_REACHES = [0.04 * 1.1**step for step in range(44)]  # The last exceeds 2, which would miss nothing.
_FIRST_REACH = 0.1  # of the exact search, which it only speeds up
_TIE = 1 + 1e-6  # Under cosine, a row of zeros costs the same everywhere but for rounding.


class Cells(NamedTuple):
    """All that a row's probes depend on, besides the row and the centres."""

    basis: Axes | None
    quantized: bool
    origin: NDArray[np.float32]
    scale: float
    middles: NDArray[np.float32]
    reach: float

    def search(
        self,
        rows: isa.kernels.Rows,
        centres: isa.kernels.Centres,
        team: isa.kernels.Team,
        n_nearest: int = 0,
    ) -> isa.kernels.PrunedSearch:
        """A search for the nearest of the centres in the cells that each row probes."""
        options = n_nearest, len(self.middles), self.reach, False
        search = isa.kernels.PrunedSearch(rows, centres, team, self.basis, self.quantized, *options)
        search.fix_cells(self.origin, self.scale, self.middles)
        return search


class Trial(NamedTuple):
    cells: Cells
    scored_share: float  # of the centres, for the mean row


def count_cells(n_centres: int) -> int:
    """A row scores each middle twice and probes about eight cells. This many balance the two."""
    return max(round(2 * n_centres**0.5), 1)


def try_cells(
    sample: isa.kernels.Rows,
    centres: isa.kernels.Centres,
    team: isa.kernels.Team,
    sketching: Sketching,
    n_cells: int,
    miss: float,
) -> Trial | None:
    """Cells with a reach at which a sample misses at most this share, as `_share_missed` counts."""
    search = isa.kernels.PrunedSearch(sample, centres, team, *sketching, 0, n_cells, _FIRST_REACH)
    if search.label() is None:
        return None
    exact, search.is_exact = _costs(search), False

    @cache
    def probe(reach: float) -> tuple[float, float]:
        """The share that is missed, and the centres that a row scores."""
        search.reach, before = reach, search.n_scored
        search.label_again()
        return _share_missed(_costs(search), exact), (search.n_scored - before) / sample.n_rows

    place = bisect(_REACHES, False, key=lambda reach: probe(reach)[0] <= miss)
    if place == len(_REACHES):
        return None
    # In few dimensions more reach costs almost nothing, and catches what the sample cannot show.
    affordable = probe(_REACHES[place])[1] + n_cells / 2
    while place + 1 < len(_REACHES) and probe(_REACHES[place + 1])[1] <= affordable:
        place += 1
    (basis, quantized), (origin, scale, middles) = sketching, search.describe_cells()
    cells = Cells(basis, quantized, origin, scale, middles, _REACHES[place])
    return Trial(cells, probe(cells.reach)[1] / centres.count)


def check_cells(
    sample: isa.kernels.Rows, centres: isa.kernels.Centres, team: isa.kernels.Team, cells: Cells
) -> float:
    """The share that a sample misses with these cells."""
    search = cells.search(sample, centres, team)
    if search.label() is None:
        return 1
    probed, search.is_exact = _costs(search), True
    search.label_again()
    return _share_missed(probed, _costs(search))


def _costs(search: isa.kernels.Search) -> NDArray[np.float64]:
    isa.kernels.LocalPasses(search).inertia(costs := np.empty(len(search.label_array)))
    return costs


def _share_missed(costs: NDArray[np.float64], exact: NDArray[np.float64]) -> float:
    """The larger of two shares: of the rows that miss their centres, and of the cost that adds."""
    return float(max(np.mean(costs > exact * _TIE), (costs - exact).sum() / (costs.sum() or 1)))
