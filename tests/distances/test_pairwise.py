import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from protoclust._engine import memory
from protoclust.distances import nearest, pairwise_distances
from tests.distances import reference

every_metric = pytest.mark.parametrize("options", reference.OPTIONS, ids=reference.name_of)
TOLERANCES = {np.float64: 1e-9, np.float32: 1e-4}
CSR = sparse.csr_array


def floor_of(options):
    return 1e-21 if options["metric"] == "correlation" else 0


def draw(n_rows, n_features, seed=0, dtype=np.float64):
    """Rows with about half of their values zero, though never the first."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1:] *= rng.random((n_rows, n_features - 1)) < 0.5
    return X.astype(dtype)


@every_metric
@pytest.mark.parametrize("shape", [(1, 1, 2), (9, 35, 3), (259, 17, 13), (10, 261, 131)])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_layout_matches_the_reference(isa, options, shape, weighted):
    X, Y = draw(shape[0], shape[2], 1, np.float32), draw(*shape[1:], 2, np.float32)
    weights = (np.arange(shape[2]) + 1) % 4 * 0.7 if weighted else None
    expected = reference.distances(X, Y, weights=weights, **options)
    for left, right in [("f4", "f4"), ("f4", "f8"), ("f8", "f4"), ("f8", "f8")]:
        A, B = X.astype(left), Y.astype(right)
        for pair in [(A, B), (CSR(A), B), (A, CSR(B)), (CSR(A), CSR(B))]:
            found = pairwise_distances(*pair, weights=weights, **options)
            assert found.dtype == np.result_type(A, B)
            assert found.flags.c_contiguous
            assert_allclose(found, expected, rtol=TOLERANCES[found.dtype.type], atol=1e-30)


@every_metric
@pytest.mark.parametrize("weights", [None, np.linspace(0, 3, 20)])
def test_agrees_with_scipy(options, weights):
    X, Y = draw(40, 20), draw(50, 20, 1)
    theirs = options | {"metric": options["metric"].replace("manhattan", "cityblock")}
    expected = cdist(X, Y, **theirs, **({} if weights is None else {"w": weights}))
    assert_allclose(pairwise_distances(X, Y, weights=weights, **options), expected, rtol=1e-9)


@every_metric
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("n_groups", [2, 130])
def test_near_duplicates_keep_their_own_accuracy(isa, options, dtype, n_groups):
    rng = np.random.default_rng(0)
    X = 50 * rng.normal(size=(n_groups, 9))[np.arange(270) % n_groups]
    X = (X + rng.normal(size=X.shape) * np.geomspace(1e-6, 1, len(X))[:, None]).astype(dtype)
    expected = reference.distances(X[::9], X, **options)
    for layout in (np.asarray, CSR):
        found = pairwise_distances(layout(X), **options)
        assert_array_equal(found, found.T)
        assert not found.diagonal().any()
        assert_allclose(found[::9], expected, rtol=TOLERANCES[dtype], atol=floor_of(options))


@every_metric
@pytest.mark.parametrize("n_features", [1, 3, 40])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_rows_with_a_column_of_years(isa, options, n_features, weighted):
    if options["metric"] == "correlation":
        pytest.skip("The correlation distance makes sparse rows dense.")
    X, Y = draw(300, n_features), draw(20, n_features, 1)
    X[:-2, -1] += 2020
    Y[:-1, -1] += 2020
    weights = np.arange(1, n_features + 1) / 2 if weighted else None
    expected = reference.distances(X, Y, weights=weights, **options)
    for others in (Y, CSR(Y)):
        found = pairwise_distances(CSR(X), others, weights=weights, **options)
        assert_allclose(found, expected, rtol=1e-9, atol=1e-30)


def test_cosine_of_a_tiny_angle(isa):
    found = pairwise_distances([[1, 1]], [[3, 3 + 2.0**-45]], "cosine")
    assert_allclose(found, (2.0**-45 / 6) ** 2 / 2, rtol=1e-9)


@pytest.mark.parametrize("layout", [np.asarray, CSR])
def test_a_zero_row_is_at_cosine_distance_one(isa, layout):
    found = pairwise_distances(layout(np.array([[0.0, 0], [1, 2], [0, 0]])), metric="cosine")
    assert_array_equal(found, 1 - np.eye(3))


@pytest.mark.parametrize("weights", [None, [0, 0.3, 1, 0.7, 2, 1, 1, 5, 1]])
def test_correlation_ignores_each_rows_offset_and_scale(isa, weights):
    X = np.round(64 * draw(40, 9))
    moved = (X + 2.0**45 * np.arange(40)[:, None]) * 2.0 ** np.linspace(-1070, 970, 40).round()[
        :, None
    ]
    expected = reference.distances(X, X, "correlation", weights=weights)
    found = pairwise_distances(moved, metric="correlation", weights=weights)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-21)


def test_a_constant_row_is_at_correlation_distance_one(isa):
    X = [[0.1, 0.1, 0.1], [1, 2, 4], [-0.7, -0.7, -0.7]]
    assert_array_equal(pairwise_distances(X, metric="correlation"), 1 - np.eye(3))


@every_metric
@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.float64, 900), (np.float64, -900), (np.float32, 90), (np.float32, -90)]
)
def test_extreme_magnitudes(isa, options, dtype, bits):
    X = draw(20, 10, dtype=dtype)
    degree = {"cosine": 0, "correlation": 0, "hamming": 0, "sqeuclidean": 2}.get(
        options["metric"], 1
    )
    bits //= max(degree, 1)
    expected = np.ldexp(reference.distances(X, X, **options), bits * degree)
    for layout in (np.asarray, CSR):
        found = pairwise_distances(layout(np.ldexp(X, bits)), **options)
        assert_allclose(found, expected, rtol=TOLERANCES[dtype])


@pytest.mark.parametrize("p", [200, 200.5, 1e7, 1e300, np.inf])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("layout", [np.asarray, CSR])
def test_high_orders_neither_overflow_nor_vanish(isa, p, dtype, layout):
    X, Y = np.zeros((1, 2), dtype), np.array([[30, 40], [0.003, 0.004], [1, 0]], dtype)
    found = pairwise_distances(layout(X), Y, "minkowski", p=p)
    assert_allclose(found, [[40, 0.004, 1]], rtol=TOLERANCES[dtype])


@pytest.mark.parametrize("p", [1, 2, 4, 7, 12, 2.25])
def test_other_orders(isa, p):
    X = draw(20, 5)
    expected = reference.distances(X, X, "minkowski", p)
    assert_allclose(pairwise_distances(X, metric="minkowski", p=p), expected, rtol=1e-12)


def test_whole_distances_are_exact(isa):
    X = np.arange(1.0, 200_000)[:, None]
    assert_array_equal(pairwise_distances([[0]], X)[0], X[:, 0])


def test_unsigned_integers_do_not_wrap():
    X = np.array([[3], [10]], np.uint8)
    assert_array_equal(pairwise_distances(X, metric="cityblock"), [[0, 7], [7, 0]])


def test_sparse_rows_cost_nothing_for_their_width():
    X = CSR(([3.0, 4.0], [5, 2**31 - 2], [0, 1, 2, 2]), shape=(3, 2**31 - 1))
    assert_array_equal(pairwise_distances(X), [[0, 5, 3], [5, 0, 4], [3, 4, 0]])


@every_metric
@given(X=arrays(np.float64, (5, 3), elements=st.integers(-4000, 4000).map(lambda x: x / 7)))
def test_axioms(options, X):
    D = pairwise_distances(X, X.copy(), **options)
    assert (D >= 0).all()
    assert_allclose(D, D.T, rtol=1e-9, atol=1e-30)
    if options["metric"] not in ("cosine", "correlation"):
        assert_array_equal(D == 0, (X[:, None] == X).all(axis=2))
    if options["metric"] in ("cosine", "correlation", "sqeuclidean"):
        D = np.sqrt(D)
    assert (D[:, None, :] <= (D[:, :, None] + D[None]) * (1 + 1e-9) + 1e-15).all()


@every_metric
@pytest.mark.parametrize("layout", [np.asarray, CSR])
def test_threads_change_nothing(many_threads, options, layout):
    X, Y = layout(draw(600, 9, dtype=np.float32)), draw(300, 9, 1, np.float32)
    for call, others in [(pairwise_distances, None), (pairwise_distances, Y), (nearest, Y)]:
        assert_array_equal(*(call(X, others, n_jobs=n, **options) for n in (1, 5)))


@every_metric
@pytest.mark.parametrize("weights", [None, np.arange(9.0) + 1])
def test_nearest_is_the_least_entry(isa, options, weights):
    X, centers = draw(30, 9), draw(270, 9, 1)
    expected = reference.distances(X, centers, weights=weights, **options)
    for pair in [(X, centers), (CSR(X), centers), (X, CSR(centers)), (CSR(X), CSR(centers))]:
        indices, distances = nearest(*pair, weights=weights, **options)
        assert_array_equal(indices, expected.argmin(axis=1))
        assert_allclose(distances, expected.min(axis=1), rtol=1e-9, atol=floor_of(options))


@every_metric
def test_the_lowest_index_wins_a_tie(isa, options):
    X, centers = draw(300, 9, dtype=np.float32), draw(100, 9, 1, np.float32)
    indices, distances = nearest(X, np.tile(centers, (4, 1)), **options)
    assert_array_equal(indices, nearest(X, centers, **options)[0])
    assert distances.dtype == np.float32


@every_metric
@pytest.mark.parametrize("m", [1, 2, 7, 270])
@pytest.mark.parametrize("weights", [None, np.arange(9.0) + 1])
def test_the_m_nearest_are_the_least_entries_in_order(isa, options, m, weights):
    X, distinct = draw(20, 9), draw(90, 9, 1)
    X[:, 1] += 1
    X[:5] = distinct[:5] = 1 + draw(5, 9, 2)
    distinct[:, 2] += np.linspace(1, 2, 90) * (np.arange(90) >= 5)
    copies = np.random.default_rng(0).permutation(270) % 90  # ties, within and across blocks
    matrix, centers = reference.distances(X, distinct, weights=weights, **options), distinct[copies]
    expected = np.argsort(matrix[:, copies], kind="stable")[:, :m]
    for pair in [(X, centers), (CSR(X), centers), (X, CSR(centers)), (CSR(X), CSR(centers))]:
        indices, distances = nearest(*pair, n_nearest=m, weights=weights, **options)
        assert_array_equal(indices, expected)
        assert_allclose(distances, np.take_along_axis(matrix, copies[expected], 1), 1e-9, 1e-21)
        assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming"]
)
@pytest.mark.parametrize("offset", [0, 2.0**23, 1e15])
@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([np.asarray, CSR]))
@settings(max_examples=6)
def test_the_m_nearest_on_a_far_grid_full_of_ties(isa, metric, offset, seed, m, layout):
    rng = np.random.default_rng(seed)
    X, centers = (
        rng.integers(3, size=(n, 8)) + offset * (rng.random((n, 1)) < 0.8) for n in (30, 300)
    )
    X, centers[:60] = X[X.min(axis=1) >= offset], offset + rng.integers(3, size=(60, 8))
    matrix = reference.distances(X, centers, metric)
    indices, distances = nearest(layout(X), layout(centers), metric, n_nearest=m)
    assert_array_equal(indices, np.argsort(matrix, kind="stable")[:, :m])
    assert_allclose(distances, np.sort(matrix)[:, :m], rtol=1e-9)


@every_metric
@pytest.mark.parametrize("n_rows", [600, 1400])
def test_the_m_nearest_do_not_depend_on_threads(many_threads, options, n_rows):
    X, centers = draw(n_rows, 9, dtype=np.float32), draw(300, 9, 1, np.float32)
    alone, shared = (nearest(X, centers, n_nearest=70, n_jobs=n, **options) for n in (1, 5))
    assert_array_equal(alone, shared)
    assert (alone[0].dtype, alone[1].dtype) == (np.int32, np.float32)
    assert_allclose(
        alone[1], np.sort(pairwise_distances(X, centers, **options))[:, :70], 2e-4, 1e-20
    )


def test_the_m_nearest_need_no_matrix():
    X = draw(4000, 2)
    tracemalloc.start()
    nearest(X, X, n_nearest=5, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize("m", [0, -1, 3, 1.5, "2"])
def test_bad_n_nearest(m):
    with pytest.raises((ValueError, TypeError), match="n_nearest"):
        nearest([[0]], [[1], [2]], n_nearest=m)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_nearest_at_extreme_magnitudes(scale):
    indices, distances = nearest(np.array([[1], [12]]) * scale, np.array([[10], [2]]) * scale)
    assert_array_equal(indices, [1, 0])
    assert_allclose(distances, [scale, 2 * scale])


@pytest.mark.parametrize("call", [pairwise_distances, nearest])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "minkowski", "p": 0.5}, "p must be at least 1"),
        ({"metric": "minkowski", "p": np.nan}, "p must be finite"),
        ({"p": 3}, "only to metric='minkowski'"),
        ({"metric": "taxi"}, "metric must be one of"),
        ({"weights": [1, -1]}, "negative"),
        ({"weights": [1]}, "2 features"),
        ({"weights": [1, np.nan]}, "NaN"),
        ({"weights": [0, 0], "metric": "cosine"}, "all zero"),
        ({"X": [[1, np.nan]]}, "X contains NaN"),
        ({"Y": [[1, np.inf]]}, "(Y|centers) contains NaN or infinity"),
        ({"Y": [[1, 2, 3]]}, "3 features, but X has 2"),
        ({"X": [[1e308, 0]], "Y": [[-1e308, 0]]}, "overflows float64"),
        ({"X": np.float32([[3e38]]), "Y": np.float32([[-3e38]])}, "overflows float32"),
        ({"X": CSR(np.float32([[3e38]])), "Y": np.float32([[-3e38]])}, "overflows float32"),
    ],
)
def test_bad_input(call, arguments, message):
    arguments = {"X": [[1, 2]], "Y": [[3, 4]]} | arguments
    with pytest.raises(ValueError, match=message):
        call(arguments.pop("X"), arguments.pop("Y"), **arguments)


def test_a_matrix_beyond_memory_is_refused():
    with pytest.raises(ValueError, match="would take"):
        pairwise_distances(np.zeros((5_000_000, 1)))


def test_the_memory_limit_is_that_of_the_process(monkeypatch):
    monkeypatch.setattr(memory.cgroups, "memory_limits", lambda: [200_000_000])
    with pytest.raises(ValueError, match=r"take 0\.8 GB, and this process may use 0\.2 GB"):
        pairwise_distances(np.zeros((10_000, 1)))
