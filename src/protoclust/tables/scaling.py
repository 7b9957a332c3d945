"""The statistics of a matrix, and filling and scaling it by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from protoclust.tables.encoding import Doubles, Encoding
from protoclust.tables.workspace import Workspace, cut


class Summary(NamedTuple):
    """For each column, of the values that are not missing."""

    n: Doubles
    mean: Doubles
    squares: Doubles  # about the mean
    low: Doubles
    high: Doubles

    @classmethod
    def of(cls, columns: Doubles) -> Summary:
        """`columns` has a row for each column, and is overwritten."""
        low, high = columns.min(axis=1), columns.max(axis=1)
        n, gaps = np.full(len(columns), float(columns.shape[1])), None
        if np.isnan(low).any():
            low, high = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
            gaps = np.isnan(columns)
            n -= gaps.sum(axis=1)
            columns[gaps] = 0
        with np.errstate(all="ignore"):  # The range shows any value that is too large.
            mean = columns.sum(axis=1) / np.maximum(n, 1)
            columns -= mean[:, None]
            if gaps is not None:
                columns[gaps] = 0
            return cls(n, mean, np.einsum("ij,ij->i", columns, columns), low, high)

    @classmethod
    def join(cls, parts: Sequence[Summary]) -> Summary:
        n, mean, squares, low, high = map(np.array, zip(*parts, strict=True))
        with np.errstate(all="ignore"):
            overall = (n * mean).sum(axis=0) / np.maximum(n.sum(axis=0), 1)
            squares = (squares + n * np.square(mean - overall)).sum(axis=0)
        return cls(n.sum(axis=0), overall, squares, np.fmin.reduce(low), np.fmax.reduce(high))


class Scaling(TypedDict):
    """A gap becomes `fill`, and then every value becomes (value - shift) / scale."""

    fill: Doubles
    shift: Doubles
    scale: Doubles


def summarize(X: NDArray[Any]) -> Summary:
    return Summary.join([Summary.of(X[block].T.astype(np.float64)) for block in cut(*X.shape)])


def learn_scaling(
    summary: Summary, encoding: Encoding, standardize: bool, fallback: Scaling | None = None
) -> Scaling:
    """The scaling of some rows. Where they have no values or no spread, `fallback` decides."""
    mean = np.where(summary.n > 0, summary.mean, fallback["fill"] if fallback else 0)
    deviation = np.sqrt(summary.squares / np.maximum(summary.n, 1))
    deviation = np.where(deviation > 0, deviation, summary.high - summary.low)  # on underflow
    deviation = np.where(
        summary.high > summary.low, deviation, fallback["scale"] if fallback else 1
    )
    is_scaled = encoding.is_number & standardize
    return {
        "fill": np.where(encoding.is_code, np.nan, mean),
        "shift": np.where(is_scaled, mean, 0),
        "scale": np.where(is_scaled, deviation, 1),
    }


def rescale(
    workspace: Workspace, X: NDArray[Any], scaling: Scaling, has_gaps: bool
) -> NDArray[Any]:
    """X filled and scaled: in place, unless it is read-only."""
    if not (has_gaps or scaling["shift"].any() or (scaling["scale"] != 1).any()):
        return X
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    scaled = X if X.flags.writeable else workspace.allocate((len(X), X.shape[1]), dtype)

    def convert(block: slice) -> None:
        for rows in cut(block.stop - block.start, X.shape[1]):
            values, out = X[block][rows], scaled[block][rows]
            if has_gaps:
                values = np.where(np.isnan(values), scaling["fill"], values)
            np.divide(values - scaling["shift"], scaling["scale"], out=out)

    workspace.map(convert, cut(*X.shape, n_values=2**22))
    return scaled


def unscale(X: Doubles, scaling: Scaling) -> Doubles:
    """Scaled rows in their own units."""
    return X * scaling["scale"] + scaling["shift"]
