"""What every model made of cluster centres can do once it is fitted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)

from protoclust._engine.validation import FloatArray, check_features, check_matrix, check_weights
from protoclust.kmeans.problem import Problem


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Predicts from `cluster_centers_` as they are at the time of the call."""

    cluster_centers_: FloatArray
    n_jobs: int | None

    def predict(self, X: Any) -> NDArray[np.int32]:
        """The index of each row's nearest centre. The lowest wins a tie."""
        problem, centres = self._pose(X, None)
        return problem.assign(centres).label_array

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the objective of the centres on X, so that higher is better. `y` is ignored."""
        problem, centres = self._pose(X, sample_weight)
        inertia = problem.inertia(centres)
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
        return Problem(X, weights, len(centres), self.n_jobs), centres

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
