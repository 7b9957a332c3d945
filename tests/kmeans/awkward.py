"""Random problems on which a quick search can end far from a good clustering.

A problem draws its rows from one or two of the `SHAPES`, spoils them with some of the `FLAWS`, and
then gets weights, a type, a metric and an effort.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


def groups(rng, n, d, k):
    """Gaussians of unequal sizes and spreads. There may be fewer or more than k."""
    count = max(round(k * rng.choice([0.3, 1, 1, 1.1, 2, 5])), 2)
    shares = rng.lognormal(0, rng.choice([0, 1, 2]), count)
    spreads = 10 ** rng.uniform(-2.5, 0) * rng.lognormal(0, rng.choice([0, 0.5, 1]), count)
    labels = rng.choice(count, n, p=shares / shares.sum())
    return rng.normal(size=(count, d))[labels] + spreads[labels, None] * rng.normal(size=(n, d))


def nested_groups(rng, n, d, k):
    """Groups within groups within groups."""
    points = np.zeros((1, d))
    for level, count in enumerate([2 + k**0.4, 2 + k**0.8, 2 + 1.5 * k, n]):
        points = points[rng.integers(len(points), size=int(count))]
        points += rng.normal(size=points.shape) / rng.choice([3, 10, 30]) ** level
    return points


def noise(rng, n, d, k):
    """One Gaussian, whose axes may differ in length."""
    return rng.normal(size=(n, d)) / np.arange(1, d + 1) ** rng.choice([0, 0.5, 1.5])


def tails(rng, n, d, k):
    """Student's t, or a lognormal, in each cell or in the lengths of the rows."""
    shape = n, rng.choice([1, d])
    if rng.integers(2):
        return rng.standard_t(rng.choice([1, 2, 3]), shape) * rng.normal(1, 0.5, (n, d))
    return rng.lognormal(0, rng.choice([1, 2, 3]), shape) * rng.normal(0.5, 1, (n, d))


def curves(rng, n, d, k):
    """A few thin curves, of unequal density."""
    which, along = rng.integers(4, size=n), rng.random(n) ** 2
    phases, speeds = rng.uniform(0, 6, (2, 4, d))
    return np.sin(phases[which] + along[:, None] * speeds[which]) + 0.01 * rng.normal(size=(n, d))


def counts(rng, n, d, k):
    """Small whole numbers, most of them 0, at rates that depend on a topic."""
    rates = rng.gamma(0.2, rng.choice([0.5, 5]) * max(1, 20 / d), (max(k // 2, 2), d))
    return rng.poisson(rates[rng.integers(len(rates), size=n)]).astype(float)


def duplicates(rng, X, k):
    """Only a few more distinct rows than clusters, or near copies of so few."""
    count = min(int(k * rng.choice([1.1, 1.5, 4])) + 2, len(X))
    rows = X[rng.choice(len(X), count, replace=False)][rng.integers(count, size=len(X))]
    return rows + rng.choice([0, 1e-3]) * rng.normal(size=X.shape)


def common_row(rng, X, k):
    """One row, such as a default record, makes up much of the data."""
    X[rng.random(len(X)) < rng.choice([0.3, 0.9])] = X[0]
    return X


def far_rows(rng, X, k):
    """Up to twice as many as there are clusters, at distances of many magnitudes."""
    count = min(int(np.ceil((2 * k) ** rng.random())), len(X) // 4)
    distances = 10 ** rng.uniform(1, rng.choice([2, 4, 7]), (count, 1))
    X[rng.choice(len(X), count, replace=False)] += distances * rng.normal(size=(count, X.shape[1]))
    return X


def fill_values(rng, X, k):
    """A marker of missing values in some cells of one to three columns."""
    marker = rng.choice([-999, 99_999, 2**31 - 1, 1e12])
    for column in rng.integers(X.shape[1], size=rng.integers(1, 4)):
        X[rng.integers(len(X), size=int(np.ceil((len(X) / 10) ** rng.random()))), column] = marker
    return X


def sorted_rows(rng, X, k):
    return X[np.argsort(X[:, 0])]


SHAPES = [groups, groups, groups, nested_groups, noise, tails, curves, counts]
FLAWS = [duplicates, common_row, far_rows, fill_values, sorted_rows]
WEIGHTS = {
    "lognormal weights": lambda rng, n: rng.lognormal(0, rng.choice([1, 3, 6]), n),
    "Zipf weights": lambda rng, n: np.minimum(rng.zipf(1.7, n), 1e9).astype(float),
    "many zero weights": lambda rng, n: (rng.random(n) < 0.6) * rng.random(n),
}


class Problem(NamedTuple):
    description: str
    X: Any
    weights: np.ndarray | None
    parameters: dict[str, Any]  # of KMeans


def draw_size(rng, most_pairs):
    """Rows, features and clusters. Unless k needs more, rows times k is at most `most_pairs`."""
    k = int(2 * min(2500, (most_pairs / 8) ** 0.5) ** rng.random())
    most_rows = max(min(most_pairs / k, 400_000), 2 * k)
    least_rows = min(max(2 * k, 200), most_rows)
    n = int(least_rows * (most_rows / least_rows) ** (rng.random() ** 0.7))
    widths = np.array([1, 2, 2, 3, 5, 8, 16, 32, 64, 128, 384])
    return n, int(rng.choice(widths[widths * n * max(k, 300) <= 100 * most_pairs + n * 600])), k


def make_problem(seed, most_pairs=3e7):
    rng = np.random.default_rng([seed, 1])
    n, d, k = draw_size(rng, most_pairs)
    shapes = rng.choice(SHAPES, rng.choice([1, 1, 2])).tolist()
    flaws = [flaw for flaw in FLAWS if rng.random() < 0.22]
    sizes = rng.multinomial(n, [1 / len(shapes)] * len(shapes))
    parts = [shape(rng, size, d, k) for shape, size in zip(shapes, sizes, strict=True)]
    X = rng.permutation(np.concatenate(parts))
    for flaw in flaws:
        X = flaw(rng, X, k)
    names = [step.__name__.replace("_", " ") for step in (*shapes, *flaws)]
    weights = None
    if rng.random() < 0.3:
        names.append(rng.choice(list(WEIGHTS)))
        weights = WEIGHTS[names[-1]](rng, n)
    metric = rng.choice(["euclidean"] * 7 + ["manhattan"] + ["cosine"] * 2 * (d > 1))
    metric = metric if X[slice(None) if weights is None else weights > 0].any() else "euclidean"
    effort = float(rng.choice([1, 1, 1, 1, 0.25, 4], p=[0.2] * 4 + [0.15, 0.05]))
    parameters = {"n_clusters": k, "metric": str(metric), "effort": effort, "random_state": seed}
    storage = rng.choice(["float64"] * 4 + ["float32"] * 4 + ["sparse", "gaps", "float16", "int16"])
    if storage == "sparse" and metric != "manhattan":
        X = sparse.csr_array(X)
    elif storage == "gaps" and metric != "cosine" and d > 2:
        X[:, 1:][rng.random((n, d - 1)) < 0.1] = np.nan
        parameters["allow_missing"] = True
    elif storage in ("float16", "int16"):
        X = (100 * X).clip(-32_000, 32_000).astype(storage)
    else:
        X = X.astype(storage := "float32" if storage == "float32" else "float64")
    description = f"{n:,} x {d} {storage}, k = {k:,}, {metric}, effort {effort:g}"
    return Problem(f"{description}: {', '.join(names)}", X, weights, parameters)


def tight_groups(count, size, d, seed=0):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(count, d))
    return means.repeat(size, axis=0) + 0.01 * rng.normal(size=(count * size, d)), means


def with_far_rows(rng):
    X = rng.normal(size=(12_000, 6))
    X[:9, 2] = 10.0 ** np.linspace(3, 8, 9)
    return X, 14, None


def rings(rng):
    """Ten far circles. A swap between them pays only once the other centres have shifted."""
    X, angles = 20 * rng.normal(size=(10, 12)).repeat(1500, axis=0), rng.uniform(0, 7, 15_000)
    X[:, :2] += np.column_stack([np.cos(angles), np.sin(angles)])
    return X, 40, None


def with_a_marker(rng):
    X = tight_groups(60, 60, 24)[0] + 0.2 * rng.normal(size=(3600, 24))
    X[rng.choice(3600, 4), 5] = 2**31 - 1
    return X, 61, None


# Fixed problems of one kind each. They take a generator, and return the rows, k and the weights.
KINDS = {
    "far rows": with_far_rows,
    "a marker": with_a_marker,
    "rings": rings,
    "near copies": lambda rng: (tight_groups(250, 3, 128)[0].astype(np.float32), 250, None),
    "copies": lambda rng: (
        rng.normal(size=(110, 96)).repeat(rng.integers(9, 40, 110), 0),
        100,
        None,
    ),
    "skewed weights": lambda rng: (tight_groups(120, 20, 24)[0], 120, rng.lognormal(0, 5, 2400)),
    "wild weights": lambda rng: (
        rng.normal(size=(500, 80)),
        150,
        np.exp(rng.uniform(-30, 30, 500)),
    ),
    "tails": lambda rng: (rng.standard_t(1, (20_000, 3)), 50, None),
    "many groups": lambda rng: (tight_groups(90, 40, 100)[0], 40, None),
}
