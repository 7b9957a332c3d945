"""Distances between rows, each accurate relative to its own size."""

from protoclust.distances.pairwise import nearest, pairwise_distances

__all__ = ["nearest", "pairwise_distances"]
