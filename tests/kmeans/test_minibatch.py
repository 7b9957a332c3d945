import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster

from protoclust import KMeans, MiniBatchKMeans
from tests import reference

rng = np.random.default_rng(0)
X = 5 * rng.normal(size=(10, 6))[rng.integers(10, size=20_000)] + rng.normal(size=(20_000, 6))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_steps_equal_scikit_learns(isa, container):
    settings = {"init": X[:10], "reassignment_ratio": 0, "n_init": 1}
    ours, theirs = MiniBatchKMeans(10, **settings), cluster.MiniBatchKMeans(10, **settings)
    for rows in np.split(X[:1000], 5):
        weights = np.abs(rows[:, 0])
        ours.partial_fit(container(rows), sample_weight=weights)
        theirs.partial_fit(rows, sample_weight=weights)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-10)
    assert (ours.n_steps_, ours.inertia_) == (5, pytest.approx(theirs.inertia_))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fit_is_good_consistent_and_reproducible(many_threads, dtype):
    rows = (X + 1e4).astype(dtype)
    model, again = (MiniBatchKMeans(10, random_state=0, n_jobs=n).fit(rows) for n in (1, 4))
    assert_array_equal(model.cluster_centers_, again.cluster_centers_)
    assert model.cluster_centers_.dtype == dtype
    squares = reference.distances(rows, model.cluster_centers_)
    assert_array_equal(model.labels_, squares.argmin(1))
    assert model.inertia_ == pytest.approx(squares.min(1).sum(), rel=1e-12)
    assert model.inertia_ < 1.01 * KMeans(10, random_state=0).fit(rows).inertia_


def test_two_heavy_rows_become_centres():
    rows, weights = rng.normal(size=(20_000, 1)), np.ones(20_000)
    rows[:2, 0], weights[:2] = (100, 200), 20_000
    for seed in range(20):
        model = MiniBatchKMeans(3, random_state=seed).fit(rows, sample_weight=weights)
        assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 100, 200], atol=0.1)


def test_starved_centres_restart():
    start = np.vstack([X[:9], [[1e6] * 6]])
    for ratio, n_used in [(0, 9), (0.01, 10)]:
        model = MiniBatchKMeans(10, init=start, reassignment_ratio=ratio, random_state=0).fit(X)
        assert len(set(model.labels_)) == n_used


def test_stopping_rules():
    settings = {"n_clusters": 10, "max_iter": 3, "batch_size": 500, "random_state": 0}
    endless = MiniBatchKMeans(max_no_improvement=None, compute_labels=False, **settings).fit(X)
    assert (endless.n_steps_, endless.n_iter_) == (120, 3)
    assert endless.inertia_ == pytest.approx(-endless.score(X), rel=0.1)
    assert not hasattr(endless, "labels_")
    assert MiniBatchKMeans(max_no_improvement=None, tol=1e-3, **settings).fit(X).n_steps_ < 120
    assert MiniBatchKMeans(max_no_improvement=2, **settings).fit(X).n_steps_ < 120


def test_tol_stops_about_when_scikit_learns_does():
    settings = {"init": X[:1], "tol": 1e-5, "max_no_improvement": None, "batch_size": 20}
    ours, theirs = (
        np.mean([kind(1, **settings, random_state=n).fit(X[:2000]).n_steps_ for n in range(5)])
        for kind in (MiniBatchKMeans, cluster.MiniBatchKMeans)
    )
    assert ours == pytest.approx(theirs, rel=0.3)


def test_a_later_batch_counts_by_its_weight_against_all_the_rows_drawn():
    model = MiniBatchKMeans(1, batch_size=100, max_iter=2, max_no_improvement=None)
    model.fit(np.zeros((500, 1)), sample_weight=3).partial_fit([[4.0]], sample_weight=1000)
    assert_allclose(model.cluster_centers_, [[1]])


def test_a_bad_batch_loses_nothing():
    model = MiniBatchKMeans(3, random_state=0).partial_fit(X[:100])
    centres = model.cluster_centers_.copy()
    for rows, cause in [(X[:5] * np.nan, "NaN"), (X[:5, :2], "features")]:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(rows)
    assert_array_equal(model.cluster_centers_, centres)
    assert model.partial_fit(X[:1]).n_steps_ == 2


def test_a_batch_of_another_type_is_labelled_as_predict_would():
    rows = 1e5 + 0.02 * rng.normal(size=(3000, 2))
    model = MiniBatchKMeans(5, random_state=0).partial_fit(rows.astype(np.float32))
    assert_array_equal(model.partial_fit(rows).labels_, model.predict(rows))
    assert model.cluster_centers_.dtype == np.float32


def test_no_cluster_ends_empty():
    for seed in range(10):
        rows = np.random.default_rng(seed).lognormal(size=(5000, 3))
        assert len(set(MiniBatchKMeans(1000, random_state=seed).fit(rows).labels_)) == 1000


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine(container):
    rows = X * rng.lognormal(size=(len(X), 1))
    rows[0] = 0
    model = MiniBatchKMeans(10, metric="cosine", random_state=0).fit(container(rows))
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_array_equal(model.labels_, (rows @ model.cluster_centers_.T).argmax(1))
    assert model.inertia_ < 1.01 * KMeans(10, metric="cosine", random_state=0).fit(rows).inertia_
    assert model.partial_fit(container(rows)).inertia_ == -model.score(container(rows))


@pytest.mark.parametrize(("first", "later"), [(400, 100), (20, 15_000)])
def test_a_stream_that_leaves_groups_alone_does_not_lose_their_centres(first, later):
    draws, means = np.random.default_rng(0), 20 * np.eye(4)
    model = MiniBatchKMeans(4, random_state=0)
    model.partial_fit(means.repeat(first // 4, axis=0) + draws.normal(size=(first, 4)))
    for _ in range(30_000 // later):
        model.partial_fit(means[0] + draws.normal(size=(later, 4)))
    assert_allclose(model.cluster_centers_[model.predict(means)], means, atol=1.5)


def test_a_stream_restarts_a_centre_that_has_never_won_a_row():
    model = MiniBatchKMeans(2, init=[[0.0], [1e6]], random_state=0)
    for _ in range(5):
        model.partial_fit(np.arange(8.0)[:, None])
    assert model.cluster_centers_.max() < 8
