"""`nearest` by inner product, and with many neighbours."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from protoclust._engine import isa as engine
from protoclust.distances import nearest, pairwise_distances
from protoclust.metrics import silhouette_score

CSR = sparse.csr_array
LAYOUTS = [(np.asarray, np.asarray), (CSR, np.asarray), (np.asarray, CSR), (CSR, CSR)]


def keys_of(X, centers, by_product):
    """Up to 128 features, NumPy sums in the same order as the kernels."""
    X, centers = X.astype(np.float64), centers.astype(np.float64)
    return np.array([(-x * centers if by_product else (x - centers) ** 2).sum(axis=1) for x in X])


def lowest(keys, m):
    indices = np.argsort(keys, kind="stable")[:, :m]
    return indices, np.take_along_axis(keys, indices, 1)


def search(X, centers, m, by_product, tries_bytes):
    kernels, magnitude = engine.kernels, max(np.abs(X).max(), np.abs(centers).max())
    rows, others = kernels.DenseRows(X), kernels.DenseRows(centers)
    found = kernels.NeighbourSearch(rows, others, kernels.Team(), m, magnitude, by_product)
    return found.find(tries_bytes), found.quantized


def awkward(rng, kind, shape):
    X = rng.normal(size=shape)
    return {
        "normal": X,
        "unequal lengths": X * 10.0 ** rng.uniform(-12, 12, (len(X), 1)),
        "unequal features": X * 10.0 ** np.linspace(-4, 4, shape[1]),
        "tiny": X * 1e-25,
        "underflowing": X * 1e-42,
        "far": X + 1e6,
        "grid": X.round(),
        "near copies": X[rng.integers(min(len(X), 5), size=len(X))] * (1 + 1e-7 * X),
        "fill values": np.where(rng.random(shape) < 0.02 / shape[1], 1e37, X),
        "zero rows": X * (rng.random((len(X), 1)) < 0.7),
    }[kind]


KINDS = st.sampled_from(
    [
        *("normal", "unequal lengths", "unequal features", "tiny", "underflowing"),
        *("far", "grid", "near copies", "fill values", "zero rows"),
    ]
)
TYPES = st.sampled_from(["f4", "f8"])


@given(st.integers(0, 2**32), KINDS, KINDS, TYPES, TYPES)
@settings(max_examples=40)
def test_the_search_equals_the_definition(isa, seed, row_kind, centre_kind, row_type, centre_type):
    rng = np.random.default_rng(seed)
    k, d = int(5000 ** rng.random()), int(129 ** rng.random())
    m = int((k + 1) ** rng.random())
    X = awkward(rng, row_kind, (rng.integers(1, 40), d)).astype(row_type)
    centers = awkward(rng, centre_kind, (k, d)).astype(centre_type)
    for by_product in (False, True):
        expected = lowest(keys_of(X, centers, by_product), m)
        for tries_bytes in (False, True):
            assert_array_equal(search(X, centers, m, by_product, tries_bytes)[0], expected)


@pytest.mark.parametrize("by_product", [False, True])
@pytest.mark.parametrize("m", [1, 3, 100, 9000])
def test_centres_that_improve_from_block_to_block(isa, by_product, m):
    centers = np.repeat(np.linspace(0, 1, 3000), 3)[:, None] * np.ones(12)
    X = np.random.default_rng(0).normal(1, 1, size=(5, 12))
    expected = lowest(keys_of(X, centers, by_product), m)
    assert_array_equal(search(X, centers, m, by_product, True)[0], expected)


@pytest.mark.parametrize("by_product", [False, True])
def test_rounding_errors_that_all_point_one_way(isa, by_product):
    """The best centre wins by what the bytes round away, from it or from the row."""
    rounded = np.r_[127, np.full(99, 0.499), 0]
    centers = np.zeros((200, 101))
    centers[0], centers[1, -1] = np.r_[0, np.ones(99), 0], 10
    centers[2:] = -100
    for X, others in [
        (rounded + np.eye(101)[-1] * 4, centers),
        (np.r_[0, np.ones(99), 10], np.r_[[rounded, np.r_[127, np.zeros(99), 4]], centers[2:]]),
    ]:
        found, quantized = search(X[None], others, 1, by_product, True)
        assert quantized
        assert_array_equal(found, lowest(keys_of(X[None], others, by_product), 1))
        assert found[0] == 0


def test_bytes_are_given_up_where_they_rule_out_too_little(isa):
    X = np.random.default_rng(0).normal(size=(1000, 100))
    assert search(X[:70], X, 3, True, True)[1]
    assert not search(X[:70] + 1000, X + 1000, 3, True, True)[1]


@pytest.mark.parametrize("m", [1, 7, 300])
@pytest.mark.parametrize("types", [("f4", "f4"), ("f4", "f8"), ("f8", "f4"), ("i1", "f4")])
@pytest.mark.parametrize("sign", [0, -1])
def test_products_in_every_layout(isa, m, types, sign):
    rng = np.random.default_rng(0)
    X, centers = (rng.integers(-3, 4, (n, 131)) * (rng.random((n, 131)) < 0.2) for n in (70, 300))
    X[0] = 0
    if sign:  # No product is positive.
        X, centers = abs(X), -abs(centers)
    indices, keys = lowest(-X @ centers.T, m)
    for left, right in LAYOUTS:
        pair = left(X.astype(types[0])), right(centers.astype(types[1]))
        found = nearest(*pair, "inner_product", n_nearest=m)
        assert_array_equal(found, (indices, -keys))
        assert found[1].dtype == (np.float32 if types == ("f4", "f4") else np.float64)
        assert not np.signbit(found[1][0]).any()


@pytest.mark.parametrize(
    ("dtype", "row_bits", "centre_bits"),
    [
        ("f8", -700, -700),
        ("f8", -1060, 0),
        ("f8", -900, 900),
        ("f8", 900, -900),
        ("f8", 500, 500),
        ("f4", -120, -120),
        ("f4", -100, 100),
        ("f4", 55, 55),
    ],
)
def test_products_at_extreme_magnitudes(isa, dtype, row_bits, centre_bits):
    X, centers = np.random.default_rng(0).integers(-50, 50, (2, 70, 20)).astype(dtype)
    X[:, 0] += 3000  # Sparse distances would shift this column.
    indices, keys = lowest(keys_of(X, centers, True), 3)
    products = np.ldexp(-keys, row_bits + centre_bits).astype(dtype)
    for left, right in LAYOUTS:
        pair = left(np.ldexp(X, row_bits)), right(np.ldexp(centers, centre_bits))
        assert_array_equal(nearest(*pair, "inner_product", n_nearest=3), (indices, products))
        assert_array_equal(pair[1].max(), np.ldexp(centers.max(), centre_bits))


@pytest.mark.parametrize("metric", ["inner_product", "euclidean", "cosine"])
def test_wide_rows_on_any_number_of_threads(isa, many_threads, metric):
    X, centers = np.random.default_rng(0).normal(size=(2, 300, 203)).astype(np.float16)
    alone, shared = (nearest(X, centers, metric, n_nearest=32, n_jobs=n) for n in (1, 5))
    assert_array_equal(alone, shared)
    if metric == "inner_product":
        indices, keys = lowest(-X.astype(float) @ centers.T.astype(float), 32)
    else:
        indices, keys = lowest(pairwise_distances(X, centers, metric), 32)
    assert_array_equal(alone[0], indices)
    assert_allclose(alone[1], abs(keys), 1e-9)


@pytest.mark.parametrize("layout", [np.asarray, CSR])
@pytest.mark.parametrize(
    ("X", "centers", "options", "message"),
    [
        ([[1, 2]], [[3, 4]], {"weights": [1, 2]}, "takes no weights"),
        ([[1, 2]], [[3, 4]], {"p": 3}, "only to metric='minkowski'"),
        ([[1, np.nan]], [[3, 4]], {}, "X contains NaN"),
        ([[1e200]], [[1], [1e200]], {}, "overflows float64"),
        ([[1e200, 1e200]], [[1, 1], [1e200, -1e200]], {}, "overflows float64"),
        (np.float32([[1e30]]), np.float32([[-1e30]]), {}, "overflows float32"),
    ],
)
def test_bad_input_for_products(layout, X, centers, options, message):
    with pytest.raises(ValueError, match=message):
        nearest(layout(X), centers, "inner_product", **options)


def test_only_nearest_takes_products():
    with pytest.raises(ValueError, match=r"metric must be one of.*not 'inner_product'"):
        pairwise_distances(np.eye(3), metric="inner_product")
    with pytest.raises(ValueError, match=r"metric must be one of.*not 'inner_product'"):
        silhouette_score(np.eye(3), [0, 0, 1], metric="inner_product")
