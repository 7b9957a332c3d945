"""Fits and scores the cells of a comparison, one seed after another."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from protoclust._data.labels import factorize
from protoclust._data.sampling import SAMPLE_SIZE
from protoclust._engine.progress import progress
from protoclust._engine.scratch import scratch_folder
from protoclust.comparison import cache, scoring
from protoclust.comparison.cache import Scored
from protoclust.comparison.estimators import configure, is_classifier
from protoclust.comparison.fitting import Fit, fit, fit_apart, hold_out
from protoclust.comparison.result import Comparison
from protoclust.comparison.spaces import Dataset
from protoclust.metrics.evaluation import EXTERNAL, INTERNAL

_MOST_AGREEING_SEEDS = 20  # The number of their pairs is quadratic.
_ONLY_IN_RUNS = ("n_iter", "inertia_at_centers")


@dataclass(eq=False)
class Cell:
    """One estimator at one k on one data set: a row of the table."""

    dataset: Dataset
    name: str
    k: int | None
    estimator: Any
    runs: list[dict[str, Any]] = field(default_factory=list)
    labellings: list[Any] = field(default_factory=list)

    def heading(self) -> dict[str, Any]:
        data, held_out = self.dataset, is_classifier(self.estimator)
        where = {"dataset": data.name, "name": self.name, "k": self.k}
        return where | {"space": data.space, "held_out": held_out}


@dataclass(frozen=True)
class Runner:
    """The settings of `compare` that hold for every cell."""

    n_seeds: int
    metric: str = "euclidean"
    isolate: bool = False
    cache: Path | None = None
    n_jobs: int | None = None
    verbose: int = 0

    def run(self, cells: Sequence[Cell]) -> Comparison:
        """The cells take turns at each seed, so that a slow spell of the machine hits them all."""
        if self.cache is not None:
            self.cache.mkdir(parents=True, exist_ok=True)
        measures = self._list_measures(cells)
        blank = dict.fromkeys([*measures, *_ONLY_IN_RUNS])
        del blank["stability"]
        with ExitStack() as stack:
            total = len(cells) * self.n_seeds
            report = stack.enter_context(progress(self.verbose, "compare", total, "fit"))
            files: dict[Dataset, Path] = {}

            def stage(dataset: Dataset) -> Path:
                """The file from which isolated fits read the data set."""
                if dataset not in files:
                    folder = stack.enter_context(scratch_folder())
                    joblib.dump((dataset.X, dataset.truth), path := Path(folder, "data"))
                    files[dataset] = path
                return files[dataset]

            for seed in range(self.n_seeds):
                for cell in cells:
                    run = cell.heading() | {"seed": seed, "error": None} | blank
                    cell.runs.append(run | self._attempt(cell, seed, stage))
                    if report:
                        report(1)
        is_sampled = any(cell.dataset.X.shape[0] > SAMPLE_SIZE for cell in cells)
        return Comparison(
            [_summarize(cell, measures) for cell in cells],
            measures,
            SAMPLE_SIZE if is_sampled else None,
            [run for cell in cells for run in cell.runs],
            self.metric,
        )

    def _list_measures(self, cells: Sequence[Cell]) -> list[str]:
        measures = ["seconds", *["peak_mb"] * self.isolate, "inertia", "stability", "balance"]
        if known := [cell for cell in cells if cell.dataset.truth is not None]:
            measures += ["accuracy"] * any(is_classifier(cell.estimator) for cell in known)
            measures += EXTERNAL
        return [*measures, *INTERNAL]

    def _attempt(self, cell: Cell, seed: int, stage: Callable[[Dataset], Path]) -> dict[str, Any]:
        """One fit's measures, or its error. A failure is not cached, so it is tried again."""
        data, path, scored = cell.dataset, None, None
        try:
            model = configure(cell.estimator, cell.k, seed)
            if self.cache is not None:
                settings = data.digest, seed, self.metric, self.isolate
                scored = cache.load(path := cache.locate(self.cache, cell.name, model, *settings))
            is_new = scored is None
            if scored is None and self.isolate:
                scored = self._score(cell, seed, fit_apart(model, stage(data), seed))
            elif scored is None:
                scored = self._score(cell, seed, fit(model, data.X, data.truth, seed))
        except Exception as failure:
            return {"error": f"{type(failure).__name__}: {failure}"}
        if path and is_new:
            cache.store(path, scored)
        if seed < _MOST_AGREEING_SEEDS and not is_classifier(model):
            cell.labellings.append(scored[1])
        return scored[0]

    def _score(self, cell: Cell, seed: int, fitted: Fit) -> Scored:
        points, truth = cell.dataset.points, cell.dataset.truth
        labels, scores = factorize(fitted.labels)[0], dict(fitted.costs)
        if is_classifier(cell.estimator) and truth is not None:
            rows = np.flatnonzero(hold_out(truth, seed))
            points, truth = None if points is None else points[rows], truth[rows]
            scores["accuracy"] = float(np.mean(fitted.labels == truth))
        elif points is not None:
            scores["inertia"] = scoring.inertia(points, labels, self.metric, None, self.n_jobs)
            if cell.dataset.space == "raw" and _has_centres(fitted, points.shape[1]):
                scores["inertia_at_centers"] = scoring.inertia(
                    points, fitted.labels, self.metric, fitted.centres, self.n_jobs
                )
        scores["balance"] = scoring.balance(labels)
        scores |= scoring.score_labels(points, labels, truth, self.n_jobs, self.metric)
        return scores, labels


def _has_centres(fitted: Fit, width: int) -> bool:
    """Whether each label names a numeric centre of this width."""
    centres, labels = fitted.centres, fitted.labels
    return (
        isinstance(centres, np.ndarray)
        and centres.dtype.kind == "f"
        and centres.shape[1:] == (width,)
        and labels.dtype.kind in "iu"
        and bool(0 <= labels.min() <= labels.max() < len(centres))
    )


def _summarize(cell: Cell, measures: list[str]) -> dict[str, Any]:
    error = next((run["error"] for run in cell.runs if run["error"]), None)
    row = cell.heading() | {"error": error}
    for measure in measures:
        if error:
            values = []
        elif measure == "stability":
            values = scoring.agreements(cell.labellings)
        else:
            values = [run[measure] for run in cell.runs if run[measure] is not None]
        row[measure] = row[f"{measure}_spread"] = None
        if values and all(map(math.isfinite, values)):
            row[measure] = statistics.fmean(values)
            row[f"{measure}_spread"] = statistics.pstdev(values)
        elif values:
            row[measure] = math.inf
    return row
