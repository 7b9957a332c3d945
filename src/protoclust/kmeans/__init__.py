"""k-means and its relatives."""

from protoclust.kmeans.estimator import KMeans

__all__ = ["KMeans"]
