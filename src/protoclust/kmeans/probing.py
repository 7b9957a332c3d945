"""The stage that closes a fit by two-level search, where a sample shows that this pays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from protoclust._data.validation import FloatArray
from protoclust._engine import isa
from protoclust._engine.jobs import Steps
from protoclust._search.cells import Cells, count_cells, check_cells, try_cells
from protoclust._search.pruning import choose_sketching
from protoclust.kmeans import seeds, tuning
from protoclust.kmeans.sampling import draw_rows, subset, weighs_all_alike
from protoclust.kmeans.stages import Converge, Restart, Stage, describe

Sample = tuple[isa.kernels.Rows, isa.kernels.Centres, isa.kernels.Team]


@dataclass(frozen=True)
class Probe(Stage):
    """Runs `closing` with passes that miss this share of the nearest centres, if that is quicker.

    Unless the result `is_approximate`, one exact pass then labels the rows.
    """

    closing: Converge
    miss: float
    is_approximate: bool

    def __str__(self) -> str:
        last = "approximate labels" if self.is_approximate else "one exact pass"
        text = f"by two-level search, if it pays while it misses {self.miss:.1%} of the labels"
        return f"{text}:\n{describe([self.closing])}\n{last}"

    def run(self, restart: Restart) -> Steps[None]:
        problem, restart.centres = restart.problem, restart.take_centres()
        if not (cells := self._find_cells(restart, restart.centres)):
            return (yield from self.closing.run(restart))
        rule = self.closing.rule.copy()  # The pass that labels the rows ends the last iteration.
        rule["enough"], rule["max_iter"] = rule["enough"] - 1, rule["max_iter"] - 1
        solution = yield from replace(self.closing, rule=rule).solve(restart, problem, cells, True)
        if self.is_approximate:
            cells = self._keep_or_renew(restart, solution.centres, cells)
        last_cells = cells if self.is_approximate else None
        solution = solution._replace(**problem.evaluate(solution.centres, last_cells)._asdict())
        if solution.n_empty:
            restart.centres = solution.centres
            solution = yield from Converge(self.closing.rule).solve(restart, problem, last_cells)
        restart.keep(solution._replace(cells=cells))

    def _find_cells(self, restart: Restart, centres: FloatArray) -> Cells | None:
        sample, n_cells = draw_trial_sample(restart, centres, self.miss), count_cells(len(centres))
        share = min(tuning.USUAL_PROBES / n_cells, tuning.MOST_SCORED)
        sketching = choose_sketching(*sample, 1, restart.pilot.axes, share)[1]
        trial = try_cells(*sample, sketching, n_cells, self.miss)
        return trial.cells if trial and trial.scored_share <= tuning.MOST_SCORED else None

    def _keep_or_renew(self, restart: Restart, centres: FloatArray, cells: Cells) -> Cells | None:
        """The same cells if they still serve the centres, which have moved, or else new ones."""
        missed = check_cells(*draw_trial_sample(restart, centres, self.miss), cells)
        return cells if missed <= tuning.MOST_MISS else self._find_cells(restart, centres)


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
