"""Plain NumPy oracles for k-means."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


def blobs(n, d, offset=0.0):
    """Two groups, one unit apart in every feature."""
    noise = 0.1 * np.random.default_rng(0).normal(size=(n, d))
    return offset + (np.arange(n) % 2)[:, None] + noise


def distances(X, centres, metric="euclidean"):
    """The definition: eight interleaved strands, summed as a tree, then the rest in order."""
    differences = X.astype(float)[:, None] - centres.astype(float)
    terms = np.abs(differences) if metric == "manhattan" else differences * differences
    whole = X.shape[1] // 8 * 8
    strands = np.zeros((*terms.shape[:2], 8))
    for start in range(0, whole, 8):
        strands += terms[..., start : start + 8]
    for _ in range(3):
        strands = strands[..., 0::2] + strands[..., 1::2]
    total = strands[..., 0]
    for feature in range(whole, X.shape[1]):
        total += terms[..., feature]
    return total


def mean(rows, weights):
    """The weighted mean in exact arithmetic, rounded once."""
    weights = [Fraction(weight) for weight in weights.tolist()]
    return [
        float(
            sum(Fraction(value) * w for value, w in zip(column, weights, strict=True))
            / sum(weights)
        )
        for column in rows.T.tolist()
    ]


def median(rows, weights):
    """For each feature, the midpoint of the values that minimise the weighted absolute error."""
    middles = []
    for column in rows[weights > 0].astype(float).T:
        order = np.argsort(column)
        reached = np.cumsum([Fraction(weight) for weight in weights[weights > 0][order]])
        low, high = np.argmax(2 * reached >= reached[-1]), np.argmax(2 * reached > reached[-1])
        middles.append((column[order[low]] + column[order[high]]) / 2)
    return middles


class Result(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    inertia: float
    n_iter: int


def lloyd(X, start, weights=None, max_iter=300, metric="euclidean"):
    """Lloyd's algorithm with `tol=0`."""
    weights = np.ones(len(X)) if weights is None else weights
    centres, n_iter, moved = start.astype(X.dtype), 0, True
    middle = median if metric == "manhattan" else mean
    while moved and n_iter < max_iter:
        table = distances(X, centres, metric)
        labels, nearest, previous = table.argmin(1), table.min(1), centres.copy()
        far = [row for row in np.argsort(-nearest, kind="stable") if nearest[row] and weights[row]]
        far_rows = iter(dict.fromkeys(tuple(X[row]) for row in far))
        for cluster in range(len(centres)):
            members = labels == cluster
            if weights[members].any():
                centres[cluster] = middle(X[members], weights[members])
            else:
                centres[cluster] = next(far_rows, centres[cluster])
        n_iter, moved = n_iter + 1, (centres != previous).any()
    table = distances(X, centres, metric)
    return Result(centres, table.argmin(1), float(weights @ table.min(1)), n_iter)
