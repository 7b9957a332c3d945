"""fit_many equals a plain loop."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone

from protoclust import GaussianMixture, KMeans, MiniBatchKMeans, fit_many
from protoclust.kmeans import tuning
from tests.kmeans.test_exactness import assert_same

rng = np.random.default_rng(0)
SETS = [rng.normal(size=(n, 3)) for n in [*rng.integers(10, 300, 70), 9000]]


@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(4, random_state=0),
        KMeans(4, refine=False, random_state=np.random.RandomState(1), metric="cosine"),
        KMeans(4, init="random", n_init=3, random_state=0, metric="manhattan"),
        KMeans(2, init=np.eye(2, 3)),
        MiniBatchKMeans(4, max_iter=2, random_state=0),
        GaussianMixture(2, tol=0.1, random_state=0),
        cluster.KMeans(2, init=np.eye(2, 3), max_iter=1),
    ],
)
def test_results_equal_a_loop(many_threads, estimator):
    sets = SETS if type(estimator) is KMeans else SETS[:8]
    for model, X in zip(fit_many(estimator, iter(sets)), sets, strict=True):
        state, expected = vars(model), vars(clone(estimator).fit(X))
        assert state.keys() == expected.keys()
        for name in state.keys() - {"random_state", "_n_distances"}:
            assert_equal(state[name], expected[name], name)


def test_every_kind_of_data_set(monkeypatch):
    monkeypatch.setattr(tuning, "SHARED_WORK", 10_000)
    X = SETS[0]
    sets = [X.tolist(), pd.DataFrame(X, columns=list("abc")), SETS[-1], sparse.csr_array(X), X]
    models = fit_many(KMeans(3, random_state=0), sets)
    assert [len(model.labels_) for model in models] == [len(X), len(X), 9000, len(X), len(X)]
    assert models[1].feature_names_in_.tolist() == ["a", "b", "c"]
    assert len(fit_many(KMeans(3), np.stack([X, X]))) == 2
    assert fit_many(KMeans(3), []) == []


def test_an_iterator_may_reuse_its_buffer():
    def refill(buffer):
        for value in range(5):
            buffer[:] = value
            yield buffer

    models = fit_many(KMeans(1), refill(np.empty((4, 1))))
    assert [model.cluster_centers_.item() for model in models] == [0, 1, 2, 3, 4]


def test_models_share_no_parameters():
    first, second = fit_many(KMeans(2, init=np.eye(2, 3)), SETS[:2])
    first.init[:] = 7
    assert_array_equal(second.init, np.eye(2, 3))


@pytest.mark.parametrize("estimator", [KMeans(3), GaussianMixture(3)])
def test_a_bad_data_set(estimator):
    sets = [SETS[0], SETS[0] * np.nan, SETS[0][:2], SETS[1]]
    results = fit_many(estimator, sets, on_error="return")
    assert [isinstance(result, ValueError) for result in results] == [False, True, True, False]
    with pytest.raises(ValueError, match=r"(?s)NaN.*data set 1"):
        fit_many(estimator, sets)


def test_bad_arguments():
    with pytest.raises(ValueError, match="n_clusters"):
        fit_many(KMeans(0), SETS, on_error="return")
    with pytest.raises(ValueError, match="on_error"):
        fit_many(KMeans(), SETS, on_error="ignore")
    with pytest.raises(ValueError, match="2-D"):
        fit_many(KMeans(), SETS[0])


def test_one_progress_bar(capsys):
    assert fit_many(KMeans(2, verbose=1), SETS[:3])[0].verbose == 1
    printed = capsys.readouterr().err
    assert "3/3" in printed
    assert "k-means" not in printed


@pytest.mark.parametrize(
    "estimator", [KMeans(3, random_state=0), GaussianMixture(2, random_state=0)]
)
def test_weights_dicts_and_group_bys(estimator):
    rng = np.random.default_rng(0)
    columns = {"shop": rng.choice(["b", "a"], 200), "x": rng.random(200), "y": rng.random(200)}
    table = pd.DataFrame(columns | {"w": rng.lognormal(size=200)})
    sets = {key: group[["x", "y"]] for key, group in table.groupby("shop")}
    weights = {key: group["w"] for key, group in table.groupby("shop")}
    expected = {key: clone(estimator).fit(sets[key], sample_weight=weights[key]) for key in sets}
    in_order = fit_many(estimator, iter(sets.values()), sample_weight=iter(weights.values()))
    for models in (
        dict(zip(sets, in_order, strict=True)),
        fit_many(estimator, sets, sample_weight=dict(reversed(weights.items()))),
        fit_many(estimator, table.groupby("shop"), sample_weight="w"),
        fit_many(estimator, pl.from_pandas(table).group_by("shop"), sample_weight="w"),
    ):
        assert models.keys() == expected.keys()
        assert all(models[key].score(sets[key]) == expected[key].score(sets[key]) for key in sets)


def test_errors_name_the_key_or_the_missing_weights():
    with pytest.raises(ValueError, match="NaN") as caught:
        fit_many(KMeans(1), {"good": [[1.0]], "bad": [[np.nan]]})
    assert "'bad'" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match="one entry for each"):
        fit_many(KMeans(1), [[[1.0]], [[2.0]]], sample_weight=[[1]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_small_fits_equal_a_loop(isa, dtype):
    rng = np.random.default_rng(0)
    sets = [
        rng.normal(size=shape).astype(dtype) for shape in [(8, 1), (200, 16), (4096, 3), (90, 600)]
    ]
    estimator = KMeans(8, refine=False, random_state=3)
    for model, X in zip(fit_many(estimator, sets), sets, strict=True):
        assert_same(model, clone(estimator).fit(X))


@pytest.mark.parametrize(
    "estimator", [KMeans(2, random_state=0), GaussianMixture(2, random_state=0)]
)
@pytest.mark.parametrize("most_copied", [0, 2**26])
@pytest.mark.parametrize("view", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False)])
def test_an_iterator_may_refill_one_buffer_of_any_size(monkeypatch, estimator, most_copied, view):
    monkeypatch.setattr("protoclust.batch.datasets._MOST_COPIED_BYTES", most_copied)
    rng = np.random.default_rng(0)
    sets, weights = rng.normal(size=(9, 300, 3)), rng.random((9, 300))

    def refilled(arrays, view):
        buffer = np.empty_like(arrays[0])
        for array in arrays:
            buffer[:] = array
            yield view(buffer)

    models = fit_many(estimator, refilled(sets, view), sample_weight=refilled(weights, np.asarray))
    for model, X, own in zip(models, sets, weights, strict=True):
        expected = clone(estimator).fit(view(X), sample_weight=own)
        assert model.score(view(X)) == expected.score(view(X))
