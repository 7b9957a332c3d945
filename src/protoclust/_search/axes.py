"""Principal axes, along which a few coordinates tell most of the distances between points."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._data.validation import FloatArray
from protoclust._engine import isa

Axes = NDArray[np.float32]  # orthonormal rows


class Sketching(NamedTuple):
    """The arguments of `Sketcher`."""

    basis: Axes | None
    quantized: bool


def standardize(points: FloatArray, others: FloatArray) -> tuple[Axes, Axes]:
    """Both sets in float32, shifted and scaled alike so that `points` lie about the origin."""
    origin = points.mean(axis=0, dtype=np.float64)
    points, others = points - origin, others - origin
    size = max(max(float(part.max()), -float(part.min())) for part in (points, others)) or 1
    return (points / size).astype(np.float32), (others / size).astype(np.float32)


def principal_axes(points: Axes, count: int) -> Axes:
    """Roughly the `count` leading axes of centred points, in order, by subspace iteration."""
    axes = np.random.default_rng(0).standard_normal((points.shape[1], count), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(points.T @ (points @ axes))[0]
    coordinates = points @ axes
    return np.asarray((axes @ np.linalg.eigh(coordinates.T @ coordinates)[1]).T[::-1])


def mix(axes: Axes) -> Axes:
    """Other axes of the same subspace, with about equal variances, which quantize best."""
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((len(axes), len(axes))))[0]
    return np.asarray(rotation @ axes, np.float32)


def squared_distances(rows: Axes, centres: Axes) -> Axes:
    return np.asarray(_norms(rows)[:, None] - 2 * rows @ centres.T + _norms(centres))


def estimate_distances(
    rows: Axes, centres: Axes, axes: Axes, counts: Iterable[int], cosine: float = 1
) -> Iterator[Axes]:
    """For each count, the squared distances as estimated along so many of the leading `axes`.

    The estimates assume this `cosine` between the parts of two points that the axes leave out.
    With 1 they are lower bounds.
    """
    norms, coordinates = (_norms(rows), _norms(centres)), (rows @ axes.T, centres @ axes.T)
    for count in counts:
        leading = [points[:, :count] for points in coordinates]
        rests = [
            np.sqrt(np.maximum(norm - _norms(part), 0))
            for norm, part in zip(norms, leading, strict=True)
        ]
        products = leading[0] @ leading[1].T + np.outer(cosine * rests[0], rests[1])
        yield norms[0][:, None] - 2 * products + norms[1]


def fewest_axes(centres: Axes, rows: Axes, leading: Axes, step: int, excess: float) -> Axes | None:
    """The fewest leading axes whose estimates put a nearly nearest centre among the first three.

    That centre may be farther than the nearest by `excess` of the gap to the tenth, in the mean.
    """
    costs = squared_distances(rows, centres)
    least, tenth = np.partition(costs, [0, 10], axis=1)[:, [0, 10]].mean(axis=0)
    counts = range(step, len(leading) + 1, step)
    estimated = estimate_distances(rows, centres, leading, counts, isa.kernels.USUAL_COSINE)
    for count, estimates in zip(counts, estimated, strict=True):
        listed = np.take_along_axis(costs, estimates.argpartition(3, axis=1)[:, :3], axis=1)
        if listed.min(axis=1).mean() - least < excess * (tenth - least):
            return mix(leading[:count])
    return None


def _norms(points: Axes) -> Axes:
    return np.asarray(np.einsum("ij,ij->i", points, points))
