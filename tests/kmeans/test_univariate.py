"""With one feature, the default fit is the global optimum."""

from itertools import combinations, pairwise

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from protoclust import KMeans
from protoclust.kmeans import tuning

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def run_cost(values, weights, metric):
    if metric == "manhattan":
        return (np.abs(values[:, None] - values) @ weights).min()
    offsets = values - values[0]
    return weights @ (offsets - weights @ offsets / weights.sum()) ** 2


def brute_force(values, weights, k, metric):
    order = np.argsort(values)
    values, weights, n = values[order], weights[order], len(values)
    costs = {
        (a, b): run_cost(values[a:b], weights[a:b], metric)
        for a, b in combinations(range(n + 1), 2)
    }
    splits = combinations(range(1, n), k - 1)
    return min(sum(costs[run] for run in pairwise([0, *split, n])) for split in splits)


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(5, 15),
    k=st.integers(2, 5),
    metric=st.sampled_from(["euclidean", "manhattan"]),
    kind=st.sampled_from(["normal", "ties", "far", "farther"]),
    is_weighted=st.booleans(),
)
def test_it_equals_brute_force(isa, seed, n, k, metric, kind, is_weighted):
    rng = np.random.default_rng(seed)
    values, weights = rng.standard_t(2, n), rng.lognormal(0, 2 * is_weighted, n)
    if kind == "ties":
        values = values.round()
    elif kind != "normal":
        values[:2] += [1e9, 1e9] if kind == "far" else [1e30, -1e60]
    model = KMeans(k, metric=metric).fit(values[:, None], sample_weight=weights)
    assert model.inertia_ == pytest.approx(brute_force(values, weights, k, metric), rel=1e-6)


def test_it_equals_a_plain_dynamic_program(isa):
    values = np.sort(np.random.default_rng(0).lognormal(size=400))
    sums, squares = (np.append(0, np.cumsum(values**power)) for power in (1, 2))
    sizes = np.arange(401) - np.arange(401)[:, None]
    runs = squares - squares[:, None] - (sums - sums[:, None]) ** 2 / np.maximum(sizes, 1)
    runs[sizes <= 0] = np.inf
    best = runs[0]
    for _ in range(29):
        best = (best[:, None] + runs).min(axis=0)
    for X in (values[::-1, None], sparse.csr_array(values[:, None])):
        assert KMeans(30).fit(X).inertia_ == pytest.approx(best[-1], rel=1e-9)


def test_fewer_cuts_and_a_coreset_come_close(monkeypatch):
    X = np.random.default_rng(0).standard_t(3, size=(300_000, 1))
    optimum = KMeans(8).fit(X).inertia_
    assert KMeans(8, effort=0.25).fit(X).inertia_ < 1.01 * optimum
    monkeypatch.setattr(tuning, "MOST_EXACT_ROWS", 1000)
    monkeypatch.setattr(tuning, "MOST_SORTED_ROWS", 200_000)
    model = KMeans(8, random_state=0).fit(X)
    assert model.inertia_ < 1.001 * optimum
    lazy = KMeans(8, random_state=0).fit(da.from_array(X, (70_000, 1)))
    assert_array_equal(lazy.cluster_centers_, model.cluster_centers_)
