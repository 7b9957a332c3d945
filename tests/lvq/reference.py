"""LVQ in plain NumPy, and problems to run it on."""

import numpy as np
import pandas as pd


def unit(points):
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def kohonen(X, y, weights, start, labels, rule, rates, metric, window=0.3, epsilon=0.1):
    """Present the rows in order, the i-th at `rates[i]`."""
    X, points = X.astype(float), start.astype(float)
    if metric == "cosine":
        X, points = unit(X), unit(points)
    own_rates = np.full(len(points), rates[0])
    for x, label, weight, rate in zip(X, y, weights, rates, strict=True):
        distances = np.linalg.norm(points - x, 1 if metric == "manhattan" else 2, axis=1)
        i, j = np.argsort(distances, kind="stable")[:2]
        signs = np.where(labels == label, 1, -1)
        step = min(weight * (own_rates[i] if rule == "olvq1" else rate), 1)
        moves = {}
        if rule in ("lvq1", "olvq1"):
            moves = {i: signs[i] * step}
            own_rates[i] = min(own_rates[i] / max(1 + moves[i], 1e-300), rates[0])
        elif signs[i] != signs[j]:
            if distances[i] / distances[j] > (1 - window) / (1 + window):
                moves = {i: signs[i] * step, j: signs[j] * step}
        elif signs[i] > 0 and rule == "lvq3":
            moves = {i: epsilon * step, j: epsilon * step}
        for index, part in moves.items():
            points[index] += part * (x - points[index])
            if metric == "cosine":
                points[index] = unit(points[index])
    return points


def learned_distances(X, points, components):
    components = np.diag(components) if components.ndim == 1 else components
    return np.linalg.norm((X[:, None] - points) @ components.T, axis=2)


def glvq_cost(X, y, weights, points, labels, components, steepness):
    """The mean cost, and the error."""
    squares, is_right = learned_distances(X, points, components) ** 2, y[:, None] == labels
    p, q = (np.where(mask, squares, np.inf).min(axis=1) for mask in (is_right, ~is_right))
    margins = (p - q) / (p + q)
    costs = np.tanh(steepness * margins) / steepness if steepness else margins
    return np.average(costs, weights=weights), np.average(p >= q, weights=weights)


def problem(n_rows, n_features, n_prototypes, n_classes=3, seed=0):
    """Overlapping classes of several blobs each: rows, classes, a start and its classes."""
    rng = np.random.default_rng(seed)
    centres = 3 * rng.normal(size=(n_prototypes, n_features)) / n_features**0.5
    labels = (np.arange(n_prototypes) % n_classes).astype(np.int32)
    blobs = np.arange(n_rows) % n_prototypes
    X = centres[blobs] + rng.normal(size=(n_rows, n_features))
    return X, labels[blobs], centres + 0.3 * rng.normal(size=centres.shape), labels


def standard_split(folder, name):
    """Standardized training rows, their classes, test rows and theirs."""
    frame = pd.read_csv(folder / "lvq" / f"{name}.csv")
    X, y = frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()
    n = {"letter": 16_000, "pendigits": 7494}[name]
    X = (X - X[:n].mean(axis=0)) / X[:n].std(axis=0)
    return X[:n], y[:n], X[n:], y[n:]
