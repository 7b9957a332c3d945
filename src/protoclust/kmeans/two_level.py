"""The stage that closes a fit by two-level search, where a sample shows that this pays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from protoclust._data.validation import FloatArray
from protoclust._engine import isa
from protoclust._engine.jobs import Steps
from protoclust._search.cells import Cells, count_cells, try_cells
from protoclust._search.pruning import choose_sketching
from protoclust.kmeans import seeds, tuning
from protoclust.kmeans.problem import Solution
from protoclust.kmeans.sampling import draw_rows, subset, weighs_all_alike
from protoclust.kmeans.stages import Converge, Restart, Stage, describe

Sample = tuple[isa.kernels.Rows, isa.kernels.Centres, isa.kernels.Team]


@dataclass(frozen=True)
class TwoLevel(Stage):
    """Runs `closing`, whose passes probe if it `iterates` so, and finds cells for the result.

    The last pass probes those cells if the result `is_approximate`, and is otherwise exact.
    Wherever a sample shows that probing would not pay, the passes are exact.
    """

    closing: Converge
    iterates: bool
    is_approximate: bool

    def __str__(self) -> str:
        last = "approximate labels" if self.is_approximate else "one exact pass"
        inner = f"by two-level search, if it pays:\n{describe([self.closing])}"
        return f"{inner if self.iterates else self.closing}\n{last}"

    def run(self, restart: Restart) -> Steps[None]:
        problem, restart.centres = restart.problem, restart.take_centres()
        if cells := _find_cells(restart, restart.centres) if self.iterates else None:
            rule = self.closing.rule.copy()  # The last update and pass are one of the iterations.
            rule["enough"] -= 1
            rule["max_iter"] = rule["max_iter"] - 1 if rule["enough"] else 0
            found = yield from replace(self.closing, rule=rule).solve(restart, problem, cells, True)
        else:
            found = yield from self.closing.solve(restart, problem)
        if cells or not self.iterates:
            found = found._replace(cells=_find_cells(restart, found.centres, serves_new_rows=True))
        if cells or found.cells:
            before, found = found, (yield from self._label(restart, found))
            if cells and self.closing.swaps and _is_unsettled(before, found):
                restart.centres, cells = found.centres, found.cells if self.is_approximate else None
                again = yield from self.closing.solve(restart, problem, cells)
                found = again._replace(cells=found.cells)
        restart.keep(found)

    def _label(self, restart: Restart, found: Solution) -> Steps[Solution]:
        """The last pass, and more if it leaves clusters empty."""
        problem, cells = restart.problem, found.cells if self.is_approximate else None
        # An exact pass moves rows that the probes had left in place.
        found = found._replace(converged=found.converged and self.is_approximate)
        if not found.n_empty:  # Then most likely none will be, and a pass without sums will do.
            labels, inertia, n_empty = problem.evaluate(found.centres, cells)
            if not n_empty:
                return found._replace(labels=labels, inertia=inertia)
        rule, restart.centres = self.closing.rule.copy(), found.centres
        rule["enough"] = 0
        filled = yield from Converge(rule).solve(restart, problem, cells)
        return filled._replace(n_iter=found.n_iter, converged=found.converged, cells=found.cells)


def _is_unsettled(before: Solution, after: Solution) -> bool:
    """Whether the last update changed so much that the search must go on from it."""
    has_gained = after.inertia < (1 - tuning.UNSETTLED_GAIN) * before.inertia
    return has_gained or before.n_empty - after.n_empty > tuning.UNSETTLED_EMPTY * len(
        after.centres
    )


def _find_cells(
    restart: Restart, centres: FloatArray, serves_new_rows: bool = False
) -> Cells | None:
    sample, n_cells = draw_trial_sample(restart, centres, tuning.MISS), count_cells(len(centres))
    share = min(tuning.USUAL_PROBES / n_cells, tuning.MOST_SCORED)
    sketching = choose_sketching(*sample, 1, restart.pilot.axes, share)[1]
    second_miss = tuning.second_miss(restart.problem.shape) if serves_new_rows else None
    trial = try_cells(*sample, sketching, n_cells, tuning.MISS, second_miss)
    return trial.cells if trial and trial.scored_share <= tuning.MOST_SCORED else None


def draw_trial_sample(restart: Restart, centres: FloatArray, miss: float) -> Sample:
    """Rows enough to tell whether this share of them miss, with the centres and a team."""
    problem = restart.problem
    n_rows, seed = problem.shape.n_rows, restart.seed + seeds.PROBES
    size = min(int(tuning.MISSES_IN_TRIAL / miss), n_rows)
    rows = np.random.default_rng(seed).choice(n_rows, size, replace=False)
    if not weighs_all_alike(problem.stats):  # Every row needs a label, but heavy ones cost more.
        rows = np.union1d(rows, draw_rows(problem, size // 2 + 1, seed))
    sample = subset(problem, rows)
    return sample.rows, sample.make_centres(len(centres), centres), sample.team
