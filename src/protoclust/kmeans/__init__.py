"""k-means and its relatives."""

from protoclust.kmeans.estimator import KMeans
from protoclust.kmeans.kprototypes import KPrototypes
from protoclust.kmeans.minibatch import MiniBatchKMeans

__all__ = ["KMeans", "KPrototypes", "MiniBatchKMeans"]
