"""What k-means needs of the rows that it clusters, wherever they are."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._engine import isa
from protoclust._engine.jobs import Steps
from protoclust._engine.progress import progress
from protoclust._engine.validation import FloatArray, Matrix, Weights

Indices = NDArray[np.intp]


class Settings(NamedTuple):
    """The checked parameters that the passes depend on."""

    n_clusters: int
    metric: str = "euclidean"
    n_jobs: int | None = None
    max_iter: int = 300
    tol: float = 1e-4
    keep_bounds: bool | str = "auto"
    verbose: int = 0
    # For categories: the columns where each one-hot block starts and where the last ends, and the
    # value of a column that is set. In those blocks a centre takes the mode.
    one_hot: tuple[NDArray[np.int64], float] | tuple[()] = ()
    # Whether NaN is a gap. None is for the estimators that have no such parameter.
    allow_missing: bool | None = None
    names: list[Any] | None = None  # of the columns, for messages
    fill: NDArray[np.float64] | None = None  # If there are gaps: what a start takes for them.
    keeps_empty: bool = False  # whether the centre of an empty cluster stays where it is


class Solution(NamedTuple):
    """Centres, with each row's nearest."""

    centres: FloatArray
    labels: Any  # lazy, where the rows are
    inertia: float
    n_iter: int
    n_empty: int
    n_distances: int


class Problem(ABC):
    """Checked rows and weights."""

    X: Any
    settings: Settings
    n_rows: int
    n_features: int
    n_values: int  # that are stored
    n_bytes: int
    dtype: np.dtype[Any]  # of the centres
    shared_team: isa.kernels.Team | None = None  # if this is one of many fits side by side

    @property
    @abstractmethod
    def stats(self) -> isa.kernels.Statistics:
        """The range of the rows. Raises if they cannot be clustered."""

    @property
    @abstractmethod
    def blank_weight(self) -> float:
        """Under cosine, the weight of the rows of zeros. To the kernels they have none."""

    @abstractmethod
    def has_gaps(self) -> bool:
        """Whether the rows hold NaN, and the settings allow that."""

    @abstractmethod
    def with_fill(self, fill: NDArray[np.float64]) -> Problem:
        """The same rows, as rows with gaps."""

    @abstractmethod
    def take(self, indices: Indices) -> FloatArray:
        """Some rows as an array, to serve as centres: with no gaps."""

    @abstractmethod
    def gather(self, indices: Indices) -> Matrix:
        """Some rows, in the form that the kernels read: sparse if the rows are."""

    @abstractmethod
    def gather_all(self) -> tuple[Matrix, Weights]:
        """All the rows and their weights, in this process's memory."""

    @abstractmethod
    def least_keys(self, size: int, seed: int) -> tuple[FloatArray, Indices]:
        """At least the `size` least keys of `KeySampler`, and the numbers of their rows."""

    @abstractmethod
    def coreset(
        self, rough: FloatArray, size: int, seed: int
    ) -> tuple[Indices, NDArray[np.float64]]:
        """The numbers and new weights of about `size` rows, drawn with `rough` centres' help."""

    @abstractmethod
    def label(self, centres: FloatArray) -> Any:
        """Each row's nearest centre."""

    @abstractmethod
    def distances(self, centres: FloatArray) -> Any:
        """Each row's distance to each centre."""

    @abstractmethod
    def inertia(self, centres: FloatArray) -> float:
        """The objective of `centres`."""

    @abstractmethod
    def _passes(
        self, start: FloatArray, count: int, is_short: bool
    ) -> AbstractContextManager[isa.kernels.Passes]:
        """The kernels' way to the rows, for `count` centres of which the first are `start`.

        `is_short` says that only a few passes will follow.
        """

    @abstractmethod
    def _outcome(self, passes: Any, centres: FloatArray) -> tuple[Any, int]:
        """The labels of the last pass, and how many distances all the passes computed."""

    def converge(self, start: FloatArray, enough: int = 2**62) -> Steps[Solution]:
        """Lloyd's iterations from `start`. After `enough`, only empty clusters keep them going."""
        settings, stats = self.settings, self.stats
        with (
            self._passes(start, len(start), min(enough, settings.max_iter) <= 8) as passes,
            progress(settings.verbose, "k-means", settings.max_iter, "it") as report,
        ):
            del start  # Wide centres can take more memory than the rows.
            lloyd = isa.kernels.Lloyd(
                passes, stats, settings.max_iter, settings.tol, report, enough
            )
            if settings.keeps_empty:
                lloyd.keep_empty()
            yield lloyd
            passes.free_sums()
            centres = passes.centres.to_array()
            labels, n_distances = self._outcome(passes, centres)
        inertia = self.objective(lloyd.inertia)
        if not (math.isfinite(inertia) and np.isfinite(centres).all()):
            raise ValueError("X contains NaN or infinity: it was written to during the fit.")
        return Solution(centres, labels, inertia, lloyd.n_iter, lloyd.n_empty, n_distances)

    def breathe(
        self, start: FloatArray, max_iter: int, limits: isa.kernels.BreathingLimits, seed: int
    ) -> Steps[FloatArray]:
        """Centres at least as good as those that `max_iter` iterations from `start` reach."""
        settings, stats = self.settings, self.stats
        with (
            self._passes(start, len(start) + limits["depth"], False) as passes,
            progress(settings.verbose, "refining", None, "it") as report,
        ):
            lloyd = isa.kernels.Lloyd(passes, stats, max_iter, settings.tol, report)
            breathing = isa.kernels.Breathing(lloyd, limits, seed)
            yield breathing
        return breathing.result()

    def _filled(self, rows: FloatArray) -> FloatArray:
        fill = self.settings.fill
        return rows if fill is None else np.where(np.isnan(rows), fill.astype(rows.dtype), rows)

    def objective(self, cost: float) -> float:
        """The kernels' total cost as the metric's own objective."""
        return cost / 2 + self.blank_weight if self.settings.metric == "cosine" else cost
