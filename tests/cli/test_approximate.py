"""--approximate, in `fit` and `predict`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import protoclust
from protoclust.distances import nearest
from tests.kmeans.test_online import embeddings
from tests.kmeans.test_two_level import K, at_small_k  # noqa: F401


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("flag", ["--approximate", ""])
def test_rows_get_nearly_their_nearest_clusters(run, metric, flag):
    np.save("rows.npy", X := embeddings(9000, 16).astype(np.float32))
    assert not run(f"fit rows.npy -k {K} --metric {metric} {flag} --model m.npz -o fit.npy").code
    centres = protoclust.load("m.npz").scaled_centres()
    exact = nearest(X, centres, metric, n_nearest=3)[0]
    assert not run("predict m.npz rows.npy -o again.npy").code
    assert_array_equal(np.load("again.npy"), np.load("fit.npy"))
    assert (np.load("fit.npy") == exact[:, 0]).all() == (not flag)

    assert not run("predict m.npz rows.npy --approximate -o probed.npy").code
    assert 0.99 <= np.mean(np.load("probed.npy") == exact[:, 0]) < 1
    rows = run("predict m.npz rows.npy --approximate --nearest 3").out.splitlines()[1:]
    table = np.loadtxt(rows, delimiter=",")[:, -6:]
    labels = table[:, ::2].astype(int)
    assert 0.97 <= np.mean(labels == exact) < 1
    distances = protoclust.distances.pairwise_distances(X, centres, metric)
    assert_allclose(table[:, 1::2], np.take_along_axis(distances, labels, 1), atol=1e-4)


def test_other_methods_refuse_it(run):
    assert "gmm has no approximate" in run("fit customers.csv -k 2 --method gmm --approximate").err
    assert not run("fit customers.csv -k 2 --method gmm --model m.npz").code
    assert "gmm has no approximate" in run("predict m.npz customers.csv --approximate").err
