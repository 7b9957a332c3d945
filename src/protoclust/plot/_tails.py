"""Scales on which a few far values do not squeeze all the others into a corner."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Compression(NamedTuple):
    """A scale that is linear within about `width` of `origin`, and logarithmic beyond."""

    origin: float
    width: float

    def forward(self, values: Any) -> Any:
        return np.arcsinh((values - self.origin) / self.width)

    def inverse(self, places: Any) -> Any:
        return self.origin + self.width * np.sinh(np.clip(places, -100, 100))

    def ticks(self, values: NDArray[Any]) -> list[float]:
        """Round values, about evenly spaced on this scale."""
        low, high = self.forward(np.nanmin(values)), self.forward(np.nanmax(values))
        edges = self.inverse(np.linspace(low, high, 11))
        steps = np.diff(edges)[::2] + np.diff(edges)[1::2]
        digits = [-math.floor(math.log10(step * 0.8)) for step in steps]
        return sorted(
            {round(float(at), n) + 0.0 for at, n in zip(edges[1::2], digits, strict=True)}
        )


def find_compression(values: NDArray[Any]) -> Compression | None:
    """A scale for these values, if four in five of them lie within a quarter of their range."""
    if len(values := values[np.isfinite(values)]) < 20:
        return None
    least, low, median, high, most = np.quantile(values, [0, 0.1, 0.5, 0.9, 1])
    if most - least <= 4 * (high - low):
        return None
    is_skewed = least >= 0 and low <= 0.25 * high  # as amounts and counts are
    origin = 0.0 if is_skewed else median
    deviations = np.abs(values[values != origin] - origin)
    width = np.quantile(deviations, 0.25 if is_skewed else 0.75)
    return Compression(float(origin), float(width)) if most - least > 4 * width else None


def compress_columns(points: NDArray[Any], centres: NDArray[Any]) -> bool:
    """Compress the columns with far values, in place. Returns whether there were any.

    Each keeps its variance, and so its weight in a projection.
    """
    found = False
    for column, own in zip(points.T, centres.T, strict=True):
        if compression := find_compression(column):
            factor = np.nanstd(column) / np.nanstd(compression.forward(column))
            column[:], own[:] = (factor * compression.forward(each) for each in (column, own))
            found = True
    return found


def bulk_variance(values: NDArray[Any]) -> float:
    """The variance or, if a few far values make most of it, that with the outer 1% clipped."""
    if not len(values := values[np.isfinite(values)].astype(np.float64)):
        return 0
    low, high = np.quantile(values, [0.005, 0.995])
    clipped = values.clip(low, high).var()
    return float(clipped if low < high and 4 * clipped < values.var() else values.var())
