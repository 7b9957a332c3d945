"""What every model made of cluster centres can do once it is fitted."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning

from protoclust._engine.parameters import check_choice
from protoclust._engine.validation import FloatArray, check_features, check_matrix, check_weights
from protoclust.kmeans.problem import METRICS, Problem, Settings, Solution

MOST_CLUSTERS = 2**23  # The kernels count centres, spare ones too, in float32.


def pose(X: Any, sample_weight: Any, settings: Settings) -> Problem:
    """Check the rows and weights that a model is to be fitted on."""
    X = check_matrix(X)
    if X.shape[0] < settings.n_clusters:
        raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={settings.n_clusters}.")
    return Problem(X, check_weights(sample_weight, X.shape[0]), settings)


def warn_if_empty(solution: Solution) -> None:
    if solution.n_empty:
        k = len(solution.centres)
        warnings.warn(
            f"Number of distinct clusters ({k - solution.n_empty}) found smaller than "
            f"n_clusters ({k}). X may have too few distinct rows.",
            ConvergenceWarning,
            stacklevel=4,
        )


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Predicts from `cluster_centers_` as they are at the time of the call."""

    cluster_centers_: FloatArray
    metric: str = "euclidean"
    n_jobs: int | None

    def predict(self, X: Any) -> NDArray[np.int32]:
        """The index of each row's nearest centre. The lowest wins a tie."""
        problem, centres = self._pose(X, None)
        return problem.label(centres)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the objective of the centres on X, so that higher is better. `y` is ignored."""
        problem, centres = self._pose(X, sample_weight)
        inertia = problem.evaluate(centres)[1]
        if not math.isfinite(inertia):
            raise ValueError("The magnitude of X or sample_weight is too large: the sum overflows.")
        return -inertia

    def _pose(self, X: Any, sample_weight: Any) -> tuple[Problem, FloatArray]:
        X = check_features(self, X)
        centres = check_matrix(self.cluster_centers_, "cluster_centers_", accept_sparse=False)
        if centres.shape[1] != X.shape[1]:
            raise ValueError(
                f"cluster_centers_ has {centres.shape[1]} features, but X has {X.shape[1]}."
            )
        weights = check_weights(sample_weight, X.shape[0])
        settings = Settings(len(centres), check_choice("metric", self.metric, METRICS), self.n_jobs)
        return Problem(X, weights, settings), centres

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric != "manhattan"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
