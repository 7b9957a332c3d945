"""Inputs that are known to break k-means implementations."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from protoclust import KMeans
from protoclust._engine import threads
from tests import reference
from tests.reference import blobs

STEPS = np.array([[1.0], [2], [3], [11], [12], [13]])


@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1.7e9, np.float64)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_far_from_the_origin(isa, offset, dtype, container):
    X = container(blobs(1000, 2, offset).astype(dtype))
    model = KMeans(2, random_state=0).fit(X)
    assert_array_equal(model.labels_ ^ model.labels_[0], np.arange(1000) % 2)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(20, rel=0.1)


def test_a_label_does_not_depend_on_its_batch(isa):
    X = blobs(20_000, 8, 1e4).astype(np.float32)
    model = KMeans(6, max_iter=5, random_state=0).fit(X)
    in_tens = np.concatenate([model.predict(rows) for rows in np.split(X, 2000)])
    assert_array_equal(in_tens, model.predict(X))


def test_millions_of_float32_rows_sum_without_drift():
    X = np.random.default_rng(0).random((4_000_000, 1), np.float32) + 20
    X[::2] += 200
    centres = KMeans(2, random_state=0).fit(X).cluster_centers_
    assert_allclose(np.sort(centres.ravel()), [20.5, 220.5], atol=5e-4)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e20, "f4"), (1e37, "f4"), (1e-40, "f4"), (1e145, "f8"), (1e-120, "f8")],
)
def test_extreme_scales(isa, scale, dtype):
    for seed in range(5):
        centres = KMeans(2, random_state=seed).fit((STEPS * scale).astype(dtype)).cluster_centers_
        assert_allclose(np.sort(centres.ravel()), [2 * scale, 12 * scale], rtol=1e-4)


@pytest.mark.parametrize("scale", [1e170, 1e-170])
def test_scales_whose_squares_do_not_fit(scale):
    with pytest.raises(ValueError, match="magnitude"):
        KMeans(2).fit(STEPS * scale)


@pytest.mark.parametrize("outlier", [1e12, 1e30, 1e100])
def test_an_outlier_leaves_the_other_centres_exact(isa, outlier):
    X = np.vstack([STEPS, [[outlier]]])
    for init in ("k-means++", X[:3]):
        model = KMeans(3, init=init, tol=0, random_state=0).fit(X)
        assert sorted(model.cluster_centers_.ravel()) == [2, 12, outlier]


def test_more_than_two_billion_distances():
    X = np.arange(70_000.0)[:, None] * [1, 0.5]
    model = KMeans(35_000, init=X[::2] + 0.25, max_iter=1).fit(X)
    assert_array_equal(model.labels_, np.arange(70_000) // 2)


def test_keep_empty_leaves_an_empty_cluster_where_it_is():
    model = KMeans(2, init=[[0.0], [99.0]], keep_empty=True).fit([[0.0], [1.0], [5.0]])
    assert model.cluster_centers_.tolist() == [[2], [99]]


def test_an_empty_cluster_moves_to_the_farthest_row():
    model = KMeans(3, init=[[60], [30], [20]], tol=0).fit(sparse.csr_array([[30.0], [40], [70]]))
    assert (len(set(model.labels_)), model.inertia_) == (3, 0)


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 7, 300)])
def test_fewer_distinct_rows_than_clusters(weights):
    X = np.tile([[0.1, 0.7], [1 / 3, 2], [5, 1e-3]], (100, 1))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, tol=0, random_state=0).fit(X, sample_weight=weights)
    assert (model.n_iter_, model.inertia_) == (1, 0)


def test_an_outlier_of_no_weight_changes_nothing():
    X = np.random.default_rng(0).normal(size=(500, 3))
    plain = KMeans(4, init=X[:4]).fit(X)
    model = KMeans(4, init=X[:4]).fit([*X, [1e9] * 3], sample_weight=[1] * 500 + [0])
    assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    assert (model.n_iter_, model.inertia_) == (plain.n_iter_, plain.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_no_centre_starts_on_a_row_of_no_weight(init):
    X = np.vstack([STEPS, STEPS + 1000])
    for seed in range(10):
        model = KMeans(2, init=init, random_state=seed).fit(X, sample_weight=[1] * 6 + [0] * 6)
        assert sorted(model.cluster_centers_.ravel()) == [2, 12]


def test_a_few_far_rows_among_very_many_get_a_centre():
    X = blobs(300_000, 2) * 0.01
    X[[5, 150_000]] = [[100, 0], [0, 100]]
    for seed in range(5):
        labels = KMeans(4, random_state=seed).fit_predict(X)
        assert sorted(np.bincount(labels)) == [1, 1, 149_999, 149_999]


def untidy_csr(X):
    """Each entry split in two, in reverse column order, under int64 indices."""
    n, d = X.shape
    matrix = sparse.csr_array(X)
    matrix.data = np.tile(X[:, ::-1] / 2, 2).ravel()
    matrix.indices = np.tile(np.arange(d)[::-1], 2 * n)
    matrix.indptr = np.arange(n + 1) * 2 * d
    return matrix


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def misaligned(X):
    return np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        read_only,
        misaligned,
        untidy_csr,
        np.asfortranarray,
        np.ndarray.tolist,
        sparse.coo_array,
        sparse.csc_matrix,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        *(lambda X, dtype=dtype: X.astype(dtype) for dtype in (">f8", "u1", "i8", "?", "f2", "O")),
    ],
)
def test_every_form_of_input_gives_the_same_centres(convert):
    X = np.random.default_rng(0).integers(2, size=(200, 9)).astype(float)
    start = np.random.default_rng(1).random((3, 9))
    expected = KMeans(3, init=start).fit(X).cluster_centers_
    assert_array_equal(
        KMeans(3, init=start).fit(convert(X)).cluster_centers_, expected, strict=True
    )


def test_big_endian_float32_stays_float32():
    assert KMeans(2).fit(STEPS.astype(">f4")).cluster_centers_.dtype == np.float32


def test_an_untidy_sparse_matrix_is_left_as_it_was():
    X, untouched = untidy_csr(blobs(20, 3)), untidy_csr(blobs(20, 3))
    KMeans(2, copy_x=False).fit(X)
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(X, part), getattr(untouched, part), strict=True)


@pytest.mark.parametrize("far", [1e30, 9.96921e36])
@pytest.mark.parametrize(("d", "k"), [(2, 40), (8, 20), (40, 70), (200, 5)])
def test_one_far_cell_does_not_drown_the_filters(isa, far, d, k):
    X = np.random.default_rng(0).standard_normal((4000, d), np.float32)
    plain = KMeans(k, init=X[:k], max_iter=3, algorithm="lloyd").fit(X)
    X[1, 0] = far
    model = KMeans(k, init=X[:k], max_iter=3, algorithm="lloyd").fit(X)
    assert_array_equal(model.labels_, reference.distances(X, model.cluster_centers_).argmin(1))
    assert model._n_distances < 1.3 * plain._n_distances
    labels = KMeans(k, random_state=0).fit(X).labels_
    assert np.count_nonzero(labels == labels[1]) == 1


@pytest.mark.parametrize("k", [3, 12])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_very_long_rows_are_still_filtered(isa, k, metric):
    X = np.random.default_rng(0).standard_normal((40, 150_001), np.float32)
    X += np.arange(40, dtype=np.float32)[:, None] % 12 / 100
    model = KMeans(k, init=X[:k], max_iter=1, algorithm="lloyd", metric=metric).fit(X[:24])
    costs = [reference.distances(X[[row]], model.cluster_centers_, metric)[0] for row in range(40)]
    assert_array_equal(model.predict(X), np.argmin(costs, axis=1))
    assert model._n_distances < 2 * 32 * k + 2 * 24 * k / 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_columns_that_are_never_stored_change_nothing(metric):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.normal(size=(300, 50)) * (rng.random((300, 50)) < 0.05))
    places = np.sort(rng.choice(2**20, 50, replace=False))
    wide = sparse.csr_array((X.data, places[X.indices], X.indptr), shape=(300, 2**20))
    model, expected = (KMeans(6, metric=metric, tol=0, random_state=0).fit(it) for it in (wide, X))
    assert_array_equal(model.cluster_centers_[:, places], expected.cluster_centers_)
    assert np.count_nonzero(model.cluster_centers_) == np.count_nonzero(expected.cluster_centers_)
    assert_array_equal(model.labels_, model.predict(wide))
    assert model.inertia_ == pytest.approx(-model.score(wide), rel=1e-12)


@pytest.mark.parametrize(("n", "d", "k"), [(600, 30_000, 10), (20_000, 4, 10_000)])
def test_buffers_do_not_grow_with_threads_times_the_centres(monkeypatch, n, d, k):
    X, peaks = np.random.default_rng(0).standard_normal((n, d), np.float32), []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_cores", lambda: 64)
    for n_jobs in (1, 64):
        tracemalloc.start()
        KMeans(k, max_iter=2, effort=0.05, n_jobs=n_jobs, random_state=0).fit(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 64 * 5e6 + X.nbytes / 2
