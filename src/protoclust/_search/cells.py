"""Two-level search: groups the centres into cells, and tries out how far rows must probe them."""

from __future__ import annotations

import bisect
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._search.axes import Axes, Sketching

_REACHES = 0.04 * 1.1 ** np.arange(44)  # The last exceeds 2, which would miss nothing.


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
    """Cells, with the least reach at which at most this share of a sample miss their centres."""
    search = isa.kernels.PrunedSearch(sample, centres, team, *sketching, 0, n_cells, _REACHES[5])
    if (labels := search.label()) is None:
        return None
    exact, scored = labels.copy(), {}
    search.is_exact = False

    def is_enough(reach: float) -> bool:
        search.reach, before = reach, search.n_scored
        missed = np.mean(search.label_again() != exact)
        scored[reach] = (search.n_scored - before) / (sample.n_rows * centres.count)
        return bool(missed <= miss)

    place = bisect.bisect(_REACHES, False, key=is_enough)
    if place == len(_REACHES):
        return None
    reach = float(_REACHES[place])
    origin, scale, middles = search.describe_cells()
    basis, quantized = sketching
    return Trial(Cells(basis, quantized, origin, scale, middles, reach), scored[reach])


def missed_share(
    sample: isa.kernels.Rows, centres: isa.kernels.Centres, team: isa.kernels.Team, cells: Cells
) -> float:
    """The share of a sample whose nearest centres lie in cells that they do not probe."""
    search = cells.search(sample, centres, team)
    if (labels := search.label()) is None:
        return 1
    probed, search.is_exact = labels.copy(), True
    return float(np.mean(search.label_again() != probed))
