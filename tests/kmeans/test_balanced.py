"""BalancedKMeans against linear programming, and on every kind of input."""

import os
import signal
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

import protoclust as pc
from protoclust import BalancedKMeans, KMeans
from protoclust._engine import isa as isa_module
from protoclust.kmeans import balancing
from protoclust.kmeans.local import LocalProblem
from protoclust.kmeans.options import Settings

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")


def costs_of(model, X):
    metric = "cosine" if model.metric == "cosine" else "sqeuclidean"
    return cdist(X, model.cluster_centers_.astype(float), metric)


def sizes_of(model, weights=None):
    return np.bincount(model.labels_, weights, model.n_clusters)


def optimum(costs, least, most, weights=None):
    """The least cost within the limits, if rows could be split."""
    n, k = costs.shape
    rows = sparse.kron(sparse.eye(n), np.ones((1, k)))
    sizes = sparse.kron(np.ones((1, n)), sparse.eye(k))
    bounds = np.repeat([most, -least], k)
    weights = np.ones(n) if weights is None else weights
    found = linprog(costs.ravel(), sparse.vstack([sizes, -sizes]), bounds, rows, weights)
    assert found.success
    return found.fun


def assert_offsets_explain_labels(model, costs):
    shifted = costs - model.offsets_
    own = shifted[np.arange(len(costs)), model.labels_]
    np.testing.assert_allclose(own, shifted.min(axis=1), rtol=0, atol=1e-8 * (costs.max() + 1))


def uneven(n=3000, d=12, seed=0):
    counts = (n * np.array([0.6, 0.25, 0.1, 0.05])).astype(int)
    return make_blobs(counts, d, cluster_std=3, random_state=seed)[0]


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = int(rng.integers(1, 90)), int(rng.integers(1, 6))
    k = int(rng.integers(1, min(n, 24) + 1))
    X = draw(st.sampled_from([rng.normal, rng.lognormal, rng.poisson]))(size=(n, d)) + 1.0
    start = rng.normal(size=(k, d)) + 1 if draw(st.booleans()) else X[rng.integers(n, size=k)]
    parameters = {"init": draw(st.sampled_from([start, "k-means++"])), "random_state": 0}
    parameters |= {"max_iter": draw(st.sampled_from([1, 30]))}
    parameters |= {"metric": draw(st.sampled_from(["euclidean", "cosine"]))}
    return X, k, parameters, rng, draw(st.booleans()), draw(st.booleans())


@given(problems(), st.booleans())
def test_sizes_hold_and_the_cost_is_optimal(isa, problem, is_sparse):
    X, k, parameters, rng, has_least, has_most = problem
    n = len(X)
    least = int(rng.integers(n // k + 1)) if has_least else None
    most = -(-n // k) + int(rng.integers(4)) if has_most else None
    model = BalancedKMeans(k, min_size=least, max_size=most, **parameters)
    model.fit(sparse.csr_array(X) if is_sparse else X)
    limits = (least or 0, most or n) if has_least or has_most else (n // k, -(-n // k))
    assert limits[0] <= sizes_of(model).min() <= sizes_of(model).max() <= limits[1]
    costs = costs_of(model, X)
    assert model.inertia_ == pytest.approx(costs[np.arange(n), model.labels_].sum(), abs=1e-9)
    assert model.inertia_ == pytest.approx(optimum(costs, *limits), abs=1e-6)
    assert_offsets_explain_labels(model, costs)


@given(problems(), st.sampled_from([0.1, 1, 3]))
def test_weighted_sizes_hold_to_within_the_largest_weight(isa, problem, spread):
    X, k, parameters, rng, has_least, has_most = problem
    weights = rng.lognormal(0, spread, len(X)) * (rng.random(len(X)) < 0.9)
    weights[0] = 1
    least, most = 0.9 / k if has_least else None, min(1.1 / k, 1.0) if has_most else None
    model = BalancedKMeans(k, min_size=least, max_size=most, **parameters)
    model.fit(X, sample_weight=weights)
    shares = (least or 0, most or 1) if has_least or has_most else (1 / k, 1 / k)
    limits, sizes = np.multiply(shares, weights.sum()), sizes_of(model, weights)
    assert limits[0] - weights.max() <= sizes.min() <= sizes.max() <= limits[1] + weights.max()
    costs = costs_of(model, X)
    assert model.inertia_ == pytest.approx(weights @ costs[np.arange(len(X)), model.labels_])
    assert_offsets_explain_labels(model, costs)


@pytest.mark.parametrize("n_nearest", [1, 3])
@pytest.mark.parametrize("kind", ["dense", "sparse", "pruned", "quantized"])
def test_searches_add_the_penalties(isa, kind, n_nearest):
    rng, kernels = np.random.default_rng(0), isa_module.kernels
    X, centres, penalties = rng.normal(size=(301, 40)), rng.normal(size=(70, 40)), rng.random(70)
    penalties = penalties * rng.choice([0, 30, 1e9], 70)
    problem = LocalProblem(sparse.csr_array(X) if kind == "sparse" else X, None, Settings(70))
    arguments = problem.rows, problem.make_centres(70, centres).penalize(penalties), problem.team
    if kind in ("dense", "sparse"):
        search = kernels.ShortlistSearch(*arguments, n_nearest)
    else:
        search = kernels.PrunedSearch(*arguments, np.eye(16, 40), kind == "quantized", n_nearest)
    search.label()
    costs = cdist(X, centres, "sqeuclidean") + penalties
    np.testing.assert_array_equal(search.nearest_array, costs.argsort()[:, :n_nearest])
    np.testing.assert_allclose(search.cost_array, np.sort(costs)[:, :n_nearest])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.float32, np.float64, sparse.csr_array])
def test_predict_and_score_repeat_the_fit(isa, metric, form):
    X = form(uneven(2990))
    model = BalancedKMeans(23, metric=metric, random_state=0).fit(X)
    assert np.ptp(sizes_of(model)) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(model.predict(X[:1]), model.labels_[:1])
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_new_rows_are_roughly_balanced():
    X = uneven(8000)
    sizes = np.bincount(BalancedKMeans(5, random_state=0).fit(X[::2]).predict(X[1::2]))
    np.testing.assert_allclose(sizes, 800, rtol=0.15)


def test_centres_leave_small_groups_for_large_ones():
    X, truth = make_blobs([2400, 200, 200, 200], 8, center_box=(-30, 30), random_state=0)
    model = BalancedKMeans(15, random_state=0).fit(X)
    assert model.inertia_ < 1.05 * KMeans(15, random_state=0).fit(X).inertia_
    assert len(set(model.labels_[truth == 0])) == 12


def test_limits_that_do_not_bind_give_plain_k_means():
    X = uneven()
    model = BalancedKMeans(6, min_size=5, max_size=0.9, random_state=0).fit(X)
    plain = KMeans(6, random_state=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    assert not model.offsets_.any()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 7, 600])
@pytest.mark.parametrize("n_distinct", [1, 3, 600])
def test_copies_and_one_row_a_cluster(n_distinct, k, metric):
    X = np.resize(np.random.default_rng(0).normal(size=(n_distinct, 3)), (600, 3))
    X[1:100] *= n_distinct == 1  # Rows of zeros count too.
    assert np.ptp(sizes_of(BalancedKMeans(k, metric=metric, random_state=0).fit(X))) <= 1


@pytest.mark.parametrize(
    ("parameters", "least", "most"),
    [
        ({"min_size": 0.1}, 10, 100),
        ({"min_size": 0.105}, 11, 100),
        ({"max_size": 0.405}, 0, 40),
        ({"min_size": 1 / 3}, 33, 34),
        ({"max_size": 1 / 3}, 32, 34),
    ],
)
def test_shares(parameters, least, most):
    X = np.r_[np.linspace(0, 1, 98), 100, 200][:, None]
    sizes = sizes_of(BalancedKMeans(3, random_state=0, **parameters).fit(X))
    assert least <= sizes.min() <= sizes.max() <= most


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"min_size": 4}, "min_size=4 cannot be met: 3 clusters of 4 need 12 rows, but X has 10"),
        ({"max_size": 3}, "3 clusters of 3 hold only 9 rows, but X has 10"),
        ({"min_size": 0.5}, "3 clusters of 5 need 15 rows"),
        ({"max_size": 4.0}, "an integer, or a share of at most 1"),
        ({"min_size": -1}, "min_size must be at least 0"),
        ({"metric": "manhattan"}, "metric must be one of"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(3, **parameters).fit(np.arange(10.0)[:, None])


def test_weighted_limits_are_total_weights():
    X, weights = np.arange(10.0)[:, None] ** 3, np.full(10, 3.0)
    model = BalancedKMeans(2, min_size=15).fit(X, sample_weight=weights)
    assert sizes_of(model).tolist() == [5, 5]
    with pytest.raises(ValueError, match="2 clusters of 16 need 32 in weight, but X has 30"):
        BalancedKMeans(2, min_size=16).fit(X, sample_weight=weights)


@pytest.mark.parametrize("weights", [None, np.linspace(1, 3, 3000)], ids=["plain", "weighted"])
def test_the_same_bits_on_any_threads_and_from_a_file(many_threads, tmp_path, weights):
    X = uneven()
    np.save(tmp_path / "rows.npy", X)
    first, *others = (
        BalancedKMeans(40, n_jobs=n_jobs, random_state=0).fit(rows, sample_weight=weights)
        for rows, n_jobs in [(X, 1), (X, 5), (np.load(tmp_path / "rows.npy", mmap_mode="r"), 2)]
    )
    for other in others:
        for name in ("cluster_centers_", "labels_", "offsets_", "inertia_"):
            np.testing.assert_array_equal(getattr(other, name), getattr(first, name))


def test_dask_is_predicted_but_not_fitted():
    X = uneven(600)
    lazy = pytest.importorskip("dask.array").from_array(X, (250, -1))
    with pytest.raises(ValueError, match="not in Dask"):
        BalancedKMeans(4).fit(lazy)
    model = BalancedKMeans(4, random_state=0).fit(X)
    np.testing.assert_array_equal(model.predict(lazy).compute(), model.labels_)
    assert model.score(lazy) == pytest.approx(-model.inertia_)


def test_fit_many_restarts_and_model_files(tmp_path):
    sets = [uneven(600, seed=seed) for seed in range(2)]
    for X, model in zip(sets, pc.fit_many(BalancedKMeans(5, random_state=0), sets), strict=True):
        assert model.inertia_ == BalancedKMeans(5, random_state=0).fit(X).inertia_
        assert model.inertia_ >= BalancedKMeans(5, n_init=3, random_state=0).fit(X).inertia_
        pc.save(model, tmp_path / "model.npz")
        np.testing.assert_array_equal(pc.load(tmp_path / "model.npz").predict(X), model.labels_)


def test_scikit_learn_checks():
    reason = "A row of weight 2 cannot be parted between clusters, but two copies can."
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    failures = dict.fromkeys(names, reason)
    check_estimator(BalancedKMeans(3), expected_failed_checks=failures, on_skip=None)


def test_a_sample_comes_first_if_the_sizes_are_far_off(monkeypatch):
    fit, n_rows = balancing.Balance._transport, []

    def record(stage, restart, problem):
        n_rows.append(problem.shape.n_rows)
        return fit(stage, restart, problem)

    monkeypatch.setattr(balancing.Balance, "_transport", record)
    X = make_blobs([2700, 200, 100], 2, center_box=(-1e4, 1e4), random_state=0)[0]
    model = BalancedKMeans(3, random_state=0).fit(X)
    assert n_rows == [120, 600, 3000]
    assert sizes_of(model).tolist() == [1000] * 3
    assert_offsets_explain_labels(model, costs_of(model, X))


@pytest.mark.parametrize(("k", "offset"), [(12, 0), (60, 0), (60, 300)])
def test_rows_that_must_cross_between_far_groups_end_optimal(isa, k, offset):
    """So many options are opened that the solver starts again from a new pass."""
    X = make_blobs(1200 + 37 * np.arange(-2, 3) ** 3, 40, random_state=0)[0]
    X[: len(X) // 2] += offset
    model = BalancedKMeans(k, init=X[:k], max_iter=1).fit(X)
    assert np.ptp(sizes_of(model)) == 0
    assert_offsets_explain_labels(model, costs_of(model, X))


def test_ctrl_c_stops_the_shortest_paths():
    X = np.random.default_rng(0).standard_normal((300_000, 8), np.float32)
    model = BalancedKMeans(2000, init=X[:2000] / 10 + 3)  # Nearly every row has to move.
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not hasattr(model, "labels_")
