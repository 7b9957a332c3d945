"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from protoclust import KMeans
from tests.reference import blobs

X = blobs(100, 3)


def spoiled(value, rows=X):
    rows = rows.copy()
    rows[-1, -1] = value
    return rows


def out_of_range():
    matrix = sparse.csr_array(X)
    matrix.indices[-1] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("rows", "weights", "cause"),
    [
        (spoiled(np.nan), None, "NaN"),
        (spoiled(-np.inf), None, "infinity"),
        (sparse.csr_array(spoiled(np.nan)), None, "NaN"),
        (X[:0], None, "0 sample"),
        (X[:1], None, "n_samples=1 should be >= n_clusters=2"),
        (X[:, 0], None, "2D"),
        (X + 1j, None, "Complex"),
        ([["a", "b"], ["c", "d"]], None, "string"),
        (np.ma.masked_greater(X, 1), None, "masked"),
        (out_of_range(), None, "malformed"),
        (X, -np.ones(100), "negative"),
        (X, np.zeros(100), "all zero"),
        (X, np.ones(99), "sample_weight has shape"),
        (X, np.full(100, np.nan), "sample_weight contains NaN"),
        (X, np.full(100, 1e308), "total weight"),
    ],
)
@pytest.mark.parametrize("init", ["k-means++", "random", X[:2]])
def test_a_failed_fit_keeps_the_earlier_model(rows, weights, cause, init):
    model = KMeans(2).fit(X[:, :2])
    labels = model.labels_
    with pytest.raises(ValueError, match=cause):
        model.set_params(init=init).fit(rows, sample_weight=weights)
    assert_array_equal(model.predict(X[:, :2]), labels)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0),
        ("n_clusters", 2.5),
        ("init", "best"),
        ("init", np.zeros((2, 2))),
        ("init", spoiled(np.nan, X[:2])),
        ("init", spoiled(1e200, X[:2])),
        ("n_init", 0),
        ("n_init", "many"),
        ("max_iter", 0),
        ("tol", -1),
        ("tol", np.nan),
        ("algorithm", "fast"),
        ("precompute_distances", "yes"),
        ("copy_x", None),
        ("n_jobs", 0),
        ("random_state", -1),
        ("random_state", "seed"),
        ("verbose", -1),
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        KMeans(2).set_params(**{name: value}).fit(X)


@pytest.mark.parametrize("method", ["predict", "score"])
@pytest.mark.parametrize("d", [3, 100])
@pytest.mark.parametrize("n", [1, 100])
def test_bad_rows_after_fitting(isa, method, d, n):
    rows = blobs(100, d)
    call = getattr(KMeans(2).fit(rows), method)
    for value, cause in [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "magnitude")]:
        with pytest.raises(ValueError, match=cause):
            call(spoiled(value, rows[:n]))
    with pytest.raises(ValueError, match=f"X has 2 features, but KMeans is expecting {d}"):
        call(rows[:n, :2])
    with pytest.raises(NotFittedError):
        getattr(KMeans(2), method)(rows)


@pytest.mark.parametrize("centres", [np.zeros((2, 7)), spoiled(np.nan, X[:2]), np.zeros((0, 3))])
def test_bad_edits_to_the_centres(centres):
    model = KMeans(2).fit(X)
    model.cluster_centers_ = centres
    with pytest.raises(ValueError, match=r"cluster_centers_|0 sample"):
        model.predict(X)
