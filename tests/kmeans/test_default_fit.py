"""The default fit on awkward data, and what `init`, `n_init`, `tol` and `converged_` promise."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from protoclust import GLVQ, BalancedKMeans, GaussianMixture, KMeans, KPrototypes, choose_k
from tests.kmeans import quality
from tests.kmeans.awkward import KINDS, Problem, make_problem, tight_groups, with_far_rows
from tests.kmeans.test_exactness import assert_same
from tests.kmeans.test_online import embeddings


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_is_within_a_percent_of_scikit_learns_best_of_three(kind, metric):
    X, k, weights = KINDS[kind](np.random.default_rng(0))
    peer = quality.fit_peer(X, weights, k, metric)
    for rows, effort, allowed in [(X, 1, 1.01), (sparse.csr_array(X), 1, 1.01), (X, 0.25, 1.05)]:
        parameters = {"n_clusters": k, "metric": metric, "effort": effort, "random_state": 0}
        ratio, _ = quality.compare(Problem(kind, rows, weights, parameters), lambda *_: peer)
        assert ratio < allowed


@pytest.mark.parametrize("seed", range(60))
def test_random_awkward_problems(seed):
    problem = make_problem(seed, most_pairs=4e5)
    assert quality.compare(problem)[0] < quality.allowed_ratio(problem), problem.description


def test_gaps_in_a_start_that_far_rows_have_dragged_away_waste_no_centres():
    rng, X = np.random.default_rng(0), tight_groups(30, 8, 40)[0]
    X[rng.random(X.shape) < 0.15] = np.nan
    X[:2] += [[1e7], [-3e6]]
    labels = KMeans(32, allow_missing=True, random_state=0).fit(X).labels_
    assert adjusted_rand_score([-1, -2, *np.arange(2, 240) // 8], labels) == 1


@pytest.mark.parametrize("seed", range(5))
def test_plain_k_means_gives_each_far_row_a_centre_and_still_converges(seed):
    X, k, _ = with_far_rows(np.random.default_rng(seed))
    model = KMeans(k, refine=False, random_state=seed).fit(X)
    assert np.bincount(model.labels_)[model.labels_[:9]].tolist() == [1] * 9
    settled = KMeans(k, init=model.cluster_centers_, tol=0).fit(X)
    assert model.inertia_ < 1.02 * settled.inertia_


def test_the_tolerance_follows_an_inertia_that_collapses_on_the_way():
    X = np.random.default_rng(0).normal(size=(20_000, 5))
    X[:8000, 0] += 1e12
    X[-3:] += 1e6
    model = KMeans(20, init="random", n_init=1, refine=False, random_state=0).fit(X)
    again = KMeans(20, init=model.cluster_centers_, max_iter=1).fit(X)
    assert model.converged_
    assert again.inertia_ > (1 - 5 * model.tol) * model.inertia_


@pytest.mark.parametrize("kind", ["far rows", "a marker", "near copies"])
def test_mixtures_lvq_and_the_choice_of_k_start_well(kind):
    X, k, _ = KINDS[kind](np.random.default_rng(0))
    peer = quality.fit_peer(X, None, k, "euclidean")[0]

    def ratio(centres):
        model = KMeans(k)
        model.cluster_centers_ = centres
        return quality.objective(X, None, "euclidean", centres, model.predict(X)) / peer

    mixture = GaussianMixture(k, covariance_type="spherical", max_iter=0, random_state=0).fit(X)
    assert ratio(mixture.means_) < 1.01
    classes = np.arange(len(X) + 1) == len(X)
    lvq = GLVQ({False: k, True: 1}, max_iter=0, random_state=0).fit(np.vstack([X, X[-1]]), classes)
    assert ratio(lvq.prototypes_[:k]) < 1.01
    chosen = choose_k(X, [k // 2, k], criterion="calinski_harabasz", random_state=0)
    assert chosen.best_k == k
    assert ratio(chosen.best_estimator.cluster_centers_) < 1.01


@pytest.mark.parametrize(
    ("X", "k"),
    [(tight_groups(300, 8, 16)[0], 300), (load_digits().data, 100), (embeddings(3000, 1), 30)],
    ids=["groups", "digits", "one feature"],
)
@pytest.mark.parametrize("kind", [KMeans, BalancedKMeans, KPrototypes])
def test_more_restarts_never_end_higher(X, k, kind):
    found = [kind(k, n_init=n_init, random_state=0).fit(X).inertia_ for n_init in (1, 2, 5)]
    assert found == sorted(found, reverse=True)


@pytest.mark.parametrize("kind", [KMeans, BalancedKMeans])
def test_a_named_start_is_used(kind):
    auto, random, seeded = (
        kind(100, init=init, random_state=0).fit(embeddings())
        for init in ("auto", "random", "k-means++")
    )
    assert_same(auto, random)
    assert (seeded.cluster_centers_ != random.cluster_centers_).any()


@pytest.mark.parametrize("effort", [0.25, 1])
@pytest.mark.parametrize(("d", "k"), [(48, 100), (48, 8), (2, 20), (1, 9)])
def test_a_tolerance_of_zero_gives_a_fixed_point(d, k, effort):
    X = embeddings(20_000, d)
    model = KMeans(k, tol=0, max_iter=1000, effort=effort, random_state=0).fit(X)
    again = KMeans(k, init=model.cluster_centers_, tol=0, max_iter=1).fit(X)
    assert_array_equal(again.cluster_centers_, model.cluster_centers_)
    assert model.converged_ is True


def test_converged_says_whether_the_tolerance_was_met():
    X = embeddings(30_000)
    quick = KMeans(300, effort=0.25, random_state=0).fit(X)
    assert (quick.n_iter_ < quick.max_iter, quick.converged_) == (True, False)
    full = KMeans(5, init=X[:5]).fit(X)
    assert full.converged_ is True
    assert KMeans(5, init=X[:5], max_iter=full.n_iter_).fit(X).converged_ is True
    assert KMeans(5, init=X[:5], max_iter=2).fit(X).converged_ is False
    assert KMeans(2, init=[[0], [9]], max_iter=1, tol=0).fit([[1], [2], [7]]).converged_ is True


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.float16])
def test_narrow_rows_under_cosine_give_the_result_of_float64(dtype):
    X = (8 * embeddings(8000, 256) + 60).clip(0, 127).astype(dtype)
    narrow, wide = (
        KMeans(1000, metric="cosine", effort=0.25, random_state=0).fit(rows)
        for rows in (X, X.astype(float))
    )
    assert_same(narrow, wide)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("varies", [False, True])
def test_weights_whose_sums_round_give_the_same_bits_in_dask(metric, varies):
    X = embeddings(4000, 24)
    X[::97], weights = 0 if varies else X[::97], 0.1 * (1 + varies * (np.arange(4000) % 7))
    local, lazy = (
        KMeans(140, metric=metric, random_state=0).fit(rows, sample_weight=weights)
        for rows in (X, da.from_array(X, (333, 24)))
    )
    assert_same(lazy, local)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("parameters", [{}, {"tol": 0}, {"init": "random", "refine": False}])
@pytest.mark.parametrize("k", [100, 800])
def test_too_few_directions_stop_a_cosine_fit_at_once(container, parameters, k):
    directions = np.random.default_rng(0).normal(size=(6, 20))
    X = container(directions.repeat(500, axis=0) * np.resize([1, 2, 4], 3000)[:, None])
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(6\)"):
        model = KMeans(k, metric="cosine", n_init=1, random_state=0, **parameters).fit(X)
    assert model.n_iter_ == 1
    assert_allclose(model.inertia_, 0, atol=1e-9)


def test_verbose_prints_the_plan(capsys):
    KMeans(100, verbose=1, random_state=0).fit(embeddings())
    printed = capsys.readouterr().err
    assert printed.index("start: random") < printed.index("swap search") < printed.index("done")
