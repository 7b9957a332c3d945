"""KMeans as users call it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from protoclust import KMeans, KPrototypes, MiniBatchKMeans
from tests import reference

TEN_ROWS = [
    *([1, 2], [3, 5], [2, 4], [11, 22], [13, 15]),
    *([30, 20], [32, 22], [34, 20], [11, 22], [3, 6]),
]
RANDOM_STARTS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the start is random"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        KMeans(),
        KMeans(metric="cosine"),
        KMeans(metric="manhattan"),
        MiniBatchKMeans(),
        KPrototypes(),
    ],
    expected_failed_checks=lambda _: RANDOM_STARTS,
)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


def test_ten_rows(isa):
    model = KMeans(3, init=[[2, 5], [12, 15], [30, 21]]).fit(TEN_ROWS)
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 1, 0]
    assert model.cluster_centers_.tolist() == [[2.25, 4.25], [35 / 3, 59 / 3], [32, 62 / 3]]
    assert model.inertia_ == pytest.approx(57.5)
    assert KMeans(n_clusters=3, n_jobs=-2, random_state=0).fit(TEN_ROWS).inertia_ == model.inertia_


def test_watermelons(isa, reference_data):
    X = pd.read_csv(reference_data / "watermelon/watermelon_4.0.csv")[["density", "sugar"]]
    examples = json.loads((reference_data / "watermelon/worked_examples.json").read_text())
    model = KMeans(3, init=X.iloc[[5, 11, 23]]).fit(X)
    assert (model.n_iter_, model.inertia_) == (5, pytest.approx(0.41256725))
    assert_allclose(
        model.cluster_centers_, examples["kmeans"]["recomputed"]["centres_by_round"][-1]
    )


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2, 10])
@pytest.mark.parametrize("max_iter", [3, 300])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_it_stops_when_scikit_learn_does(tol, max_iter, container):
    X = 5 + 3 * np.random.default_rng(0).normal(size=(2000, 4))
    settings = {"init": X[:7], "tol": tol, "max_iter": max_iter}
    ours, theirs = KMeans(7, **settings).fit(container(X)), cluster.KMeans(7, **settings).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_seeding_is_as_good_as_scikit_learns(isa):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))[rng.integers(40, size=2000)] + 0.1 * rng.normal(size=(2000, 5))
    ours, theirs = (
        np.mean([kind(40, max_iter=1, random_state=seed).fit(X).inertia_ for seed in range(20)])
        for kind in (KMeans, cluster.KMeans)
    )
    assert ours < theirs


def test_restarts_keep_the_best():
    X = np.random.default_rng(0).random((300, 2))
    starts = []

    def draw(X, n_clusters, random_state):
        starts.append(X[random_state.choice(len(X), n_clusters, replace=False)])
        return starts[-1]

    best = KMeans(9, init=draw, random_state=0).fit(X).inertia_
    inertias = [KMeans(9, init=start).fit(X).inertia_ for start in starts]
    assert len(inertias) == 10
    assert best == min(inertias) < max(inertias)


@pytest.mark.parametrize("source", [int, np.random.RandomState, np.random.default_rng])
def test_random_state(source):
    X = np.random.default_rng(0).random((200, 2))
    first, again, other = (
        KMeans(20, init="kmeans++", random_state=source(seed)).fit_predict(X) for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize("fitted_on", [np.float32, np.float64])
@pytest.mark.parametrize("asked_on", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_predict_and_score(isa, fitted_on, asked_on, container):
    rng = np.random.default_rng(0)
    model = KMeans(5, random_state=0).fit(rng.normal(size=(100, 6)).astype(fitted_on))
    X, weights = rng.normal(size=(70, 6)).astype(asked_on), rng.random(70)
    model.cluster_centers_[2] = X[0]
    squares = reference.distances(X, model.cluster_centers_)
    assert_array_equal(model.predict(container(X)), squares.argmin(1))
    score = model.score(container(X), sample_weight=weights)
    assert score == pytest.approx(-weights @ squares.min(1), rel=1e-12)


def test_rows_far_beyond_the_centres(isa):
    model = KMeans(2, random_state=0).fit(reference.blobs(100, 3).astype(np.float32) * 1e-20)
    X = np.random.default_rng(0).normal(size=(60, 3)) * np.logspace(-30, 140, 60)[:, None]
    assert_array_equal(model.predict(X), reference.distances(X, model.cluster_centers_).argmin(1))


def test_pipelines_pickles_and_column_names():
    table = pd.DataFrame(reference.blobs(60, 2), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 2]}).fit(table)
    assert search.best_params_ == {"kmeans__n_clusters": 2}
    model = pickle.loads(pickle.dumps(KMeans(2).fit(table)))
    assert_array_equal(model.predict(table), model.labels_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a"]])


def test_progress_goes_to_stderr(capsys):
    KMeans(3, verbose=1).fit(TEN_ROWS)
    printed = capsys.readouterr()
    assert "k-means" in printed.err
    assert not printed.out
    KMeans(3).fit(TEN_ROWS)
    assert capsys.readouterr() == ("", "")
