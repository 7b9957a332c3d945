"""The swap search: single swaps against NumPy, and what it promises of any result."""

from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from protoclust import KMeans
from protoclust._engine import isa as isa_module
from protoclust._engine.jobs import run
from protoclust._search.pruning import find_neighbours
from protoclust.kmeans import tuning
from protoclust.kmeans.base import make_problem
from protoclust.kmeans.options import Options, Settings
from protoclust.kmeans.plan import Planner
from protoclust.kmeans.run import _fill_gaps
from tests.kmeans.awkward import tight_groups
from tests.kmeans.test_exactness import assert_same, cases

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def search(X, start, weights=None, metric="euclidean", **limits):
    """The centres, inertia and rounds of the default's closing stage from `start`."""
    settings = Settings(len(start), metric, allow_missing=metric != "cosine" or None)
    problem, kernels = run(_fill_gaps(make_problem(X, weights, settings))), isa_module.kernels
    planner = Planner(problem.shape, problem.stats, problem.settings, Options())
    closing = planner._close()
    with problem.passes(np.array(start, problem.dtype), len(start)) as passes:
        lloyd = kernels.Lloyd(passes, problem.stats, closing.rule)
        job = kernels.SwapSearch(
            lloyd,
            closing.swaps | limits,
            0,
            lambda *rest: find_neighbours(passes.team, None, *rest),
        )
        job.finish()
    return job.result(), problem.objective(lloyd.inertia), job.n_rounds


def middle(rows, weights, metric):
    if metric == "manhattan":
        return np.nanmedian(rows.repeat(weights.astype(int), axis=0), axis=0)
    if metric == "cosine":
        total = weights @ (rows / np.linalg.norm(rows, axis=1, keepdims=True))
        return total / np.linalg.norm(total)
    return weights @ np.nan_to_num(rows) / (weights @ ~np.isnan(rows))


def assert_centres(found, expected, atol=1e-12):
    order = np.square(found[:, None] - np.array(expected)).sum(2).argmin(0)
    assert_allclose(found[order], expected, atol=atol)
    assert len(set(order)) == len(found)


@pytest.mark.parametrize("all_pairs", [False, True])
@pytest.mark.parametrize(
    ("metric", "storage"),
    [
        *[(metric, "dense") for metric in ("euclidean", "cosine", "manhattan")],
        *[(metric, "sparse") for metric in ("euclidean", "cosine")],
        *[(metric, "gaps") for metric in ("euclidean", "manhattan")],
        ("euclidean", "sparse gaps"),
    ],
)
def test_one_round_moves_a_spare_centre_to_a_shared_group(isa, metric, storage, all_pairs):
    rng, (X, means) = np.random.default_rng(1), tight_groups(20, 15, 19)
    weights = rng.integers(1, 4, len(X)).astype(float)
    start = np.vstack([means[2:], X[-1], (means[0] + means[1]) / 2])
    if "gaps" in storage:
        X[rng.random(X.shape) < 0.1] = np.nan
    rows = sparse.csr_array(X) if "sparse" in storage else X
    centres, _, n_rounds = search(rows, start, weights, metric, measures_all_pairs=all_pairs)
    groups = zip(np.split(X, 20), np.split(weights, 20), strict=True)
    assert_centres(centres, [middle(*group, metric) for group in groups])
    assert n_rounds == 1


@pytest.mark.parametrize("weights", [(1, 1, 1, 1), (3, 5, 2, 9), (1e-9, 1e9, 1e5, 1e-9)])
@pytest.mark.parametrize("ratio", [0.99, 1.01])
def test_a_swap_is_made_just_when_its_split_gains_more_than_wards_cost(isa, weights, ratio):
    a, b, c, d = weights
    gap = np.sqrt(ratio * (c * d / (c + d)) / (a * b / (a + b)))
    X = np.array([[0, 0], [gap, 0], [0, 1e6], [1, 1e6]])
    start = [[gap * b / (a + b), 0], X[2], X[3]]
    _, inertia, n_rounds = search(X, start, np.array(weights, float))
    assert inertia == pytest.approx(min(ratio, 1) * c * d / (c + d), rel=1e-6)
    assert n_rounds == (ratio > 1)


def test_a_half_joins_a_neighbour_where_lloyds_algorithm_cannot_move_it(isa):
    X = np.array([[0.0, 0], [4, 0], [7, 0]]).repeat(50, axis=0)
    assert KMeans(2, init=[[2, 0], [7, 0]]).fit(X).inertia_ == 400
    centres, inertia, _ = search(X, [[2, 0], [7, 0]])
    assert (centres.tolist(), inertia) == ([[0, 0], [5.5, 0]], 225)


def test_a_cluster_of_many_groups_is_split_many_times_in_a_round(isa):
    X, means = tight_groups(60, 8, 32)
    far = 100 + np.random.default_rng(1).normal(scale=1e-3, size=(200, 32))
    centres, _, n_rounds = search(np.vstack([X, far]), [X.mean(0), *far[:60]])
    assert_centres(centres, [*means, far.mean(0)], 0.02)
    assert n_rounds <= 8


def test_a_split_is_found_behind_clusters_of_more_error():
    rng, (X, means) = np.random.default_rng(1), tight_groups(4, 200, 400)
    wide = 30 * rng.normal(size=(30, 400))
    rows = np.vstack([X, wide.repeat(200, axis=0) + 1.5 * rng.normal(size=(6000, 400))])
    centres, *_ = search(rows, [*wide, means[:2].mean(0), means[2], *X[-2:]])
    assert_centres(centres, [*wide, *means], 0.6)


def test_a_speculative_round_evens_out_two_rings(isa):
    angles = np.linspace(0, 2 * np.pi, 600, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    X, start = np.vstack([ring, ring + 100]), np.vstack([ring[::200], ring[::120] + 100]) + 1e-6
    for optimism, n_first in [(0, 3), (tuning.OPTIMISM, 4)]:
        centres, *_ = search(X, start, optimism=optimism)
        assert (centres[:, 0] < 50).sum() == n_first


def test_a_speculative_round_that_ends_higher_is_undone(isa):
    X, start = [[0.0, 0], [1, 0], [0, 50], [1.2, 50]], [[0.5, 0], [0, 50], [1.2, 50]]
    centres, inertia, n_rounds = search(X, start, optimism=tuning.OPTIMISM)
    assert (centres.tolist(), inertia, n_rounds) == (start, 0.5, 1)


def test_wide_centres_find_their_partners_through_folded_features(isa):
    X, means = tight_groups(20, 4, 5000)
    start = [*means[2:], X[-1], means[:2].mean(0)]
    assert_centres(search(X, start, measures_all_pairs=False)[0], X.reshape(20, 4, -1).mean(1))


def test_a_centre_that_jumped_ends_at_the_mean_of_its_rows():
    """It may keep all its rows through the jump, so that no change of label asks for an update."""
    for seed in range(20):
        rng, X = np.random.default_rng(seed), tight_groups(40, 6, 5, seed)[0]
        X = np.vstack([X, X[:1].repeat(3000, axis=0)])
        centres, *_ = search(X, X[rng.choice(240, 45, replace=False)] + rng.normal(size=(45, 5)))
        assert_allclose(KMeans(45, init=centres, tol=0).fit(X).cluster_centers_, centres, atol=0.02)


@given(case=cases(), metric=st.sampled_from(["euclidean", "manhattan"]), size=st.integers(1, 9))
def test_it_never_ends_above_lloyds_algorithm(isa, case, metric, size):
    plain = KMeans(len(case.start), init=case.start, metric=metric)
    plain.fit(case.X, sample_weight=case.weights)
    limits = {"screening_size": size, "sample_size": size}
    centres, inertia, _ = search(case.X, case.start, case.weights, metric, **limits)
    assert inertia <= plain.inertia_ * (1 + 1e-6)
    plain.cluster_centers_ = centres
    assert plain.score(case.X, sample_weight=case.weights) == -inertia


@given(seed=st.integers(0, 10**6), k=st.integers(3, 9))
def test_no_swap_of_whole_groups_is_left_in_a_default_fit(seed, k):
    """By brute force: every way to split one cluster's groups, against every merger of two more."""
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(k + 3, 6)), rng.lognormal(0, 1, k + 3)
    model = KMeans(k, random_state=seed).fit(points, sample_weight=weights)

    def error(rows):
        rows = list(rows)
        offsets = points[rows] - middle(points[rows], weights[rows], "euclidean")
        return weights[rows] @ np.square(offsets).sum(1)

    clusters = [set(np.flatnonzero(model.labels_ == label)) for label in range(k)]
    for split in clusters:
        others = combinations([other for other in clusters if other != split], 2)
        cost = min(error(a | b) - error(a) - error(b) for a, b in others)
        for half in (
            set(some) for size in range(1, len(split)) for some in combinations(split, size)
        ):
            gain = error(split) - error(half) - error(split - half)
            assert gain - cost <= tuning.NOTICEABLE_GAIN * model.inertia_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["plain", "weights", "gaps", "bytes"])
def test_threads_maps_and_dask_give_the_same_bits(many_threads, tmp_path, metric, kind):
    rng, X = np.random.default_rng(0), tight_groups(45, 70, 12)[0]
    X = rng.permutation((30 * X).astype(np.int8) if kind == "bytes" else X)
    start, weights = (
        X[:40].astype(float),
        rng.lognormal(0, 2, len(X)) if kind == "weights" else None,
    )
    if kind == "gaps" and metric == "euclidean":
        X[1000:][rng.random((2150, 12)) < 0.1] = np.nan
    limits = {"sample_size": 40, "most_rows": 1000}
    expected = search(X, start, weights, metric, **limits)
    assert expected[2] >= 2
    np.save(tmp_path / "rows.npy", np.asfortranarray(X))
    for rows in (np.load(tmp_path / "rows.npy", mmap_mode="r"), da.from_array(X, (700, 12))):
        found = search(rows, start, weights, metric, **limits)
        assert_array_equal(found[0], expected[0])
        assert found[1:] == expected[1:]


def test_no_way_of_searching_changes_a_default_fit_that_swaps(many_threads):
    X = tight_groups(300, 3, 64)[0]
    expected = KMeans(300, random_state=0, n_jobs=1).fit(X)
    assert len(set(expected.labels_[::3])) == 300
    assert_same(KMeans(300, random_state=0, algorithm="lloyd").fit(X), expected)
