import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

from protoclust import KMeans, choose_k, compare, metrics, plot

X, LABELS = load_iris(return_X_y=True)
MEANS = np.array([X[label == LABELS].mean(axis=0) for label in range(3)])


@pytest.fixture(autouse=True)
def headless():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def drawn(figure):
    """The figure as SVG, with its text as text."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def test_two_features_are_drawn_as_they_are():
    points, centres = plot.clusters(X[:, :2], LABELS, MEANS[:, :2] + 1).axes[0].collections
    assert sorted(points.get_offsets().tolist()) == sorted(X[:, :2].tolist())
    np.testing.assert_array_equal(centres.get_offsets(), MEANS[:, :2] + 1)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_more_features_are_projected_with_their_centres(convert):
    ax = plot.clusters(convert(X), LABELS).axes[0]
    expected = PCA(2).fit(X).transform(MEANS)
    np.testing.assert_allclose(np.abs(ax.collections[1].get_offsets()), np.abs(expected))
    assert ax.get_xlabel() == "component 1 (92% of the variance)"


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (30_000, 1), (200, 300)])
def test_any_shape_can_be_drawn(shape):
    rows, labels = np.random.default_rng(0).random(shape), np.arange(shape[0]) % 100
    points = plot.clusters(rows, labels).axes[0].collections[0].get_offsets()
    assert len(points) == min(shape[0], 10_000)
    assert max(plot.profiles(rows, labels).axes[0].images[0].get_array().shape) <= 40


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_profiles_show_means_coloured_by_departure(convert):
    ax = plot.profiles(convert(X), LABELS).axes[0]
    np.testing.assert_allclose(ax.images[0].get_array().T, (MEANS - X.mean(0)) / X.std(0))
    assert [text.get_text() for text in ax.texts[:3]] == ["5.01", "5.94", "6.59"]


def test_silhouettes_are_the_metrics():
    ax = plot.silhouettes(X, LABELS).axes[0]
    expected = np.sort(metrics.silhouette_samples(X, LABELS)[LABELS == 1])[::-1]
    np.testing.assert_allclose(ax.patches[1].get_data().values, expected)


def test_many_silhouettes_go_unnamed():
    ax = plot.silhouettes(X, np.arange(150) % 30).axes[0]
    assert (len(ax.patches), len(ax.get_yticks())) == (30, 0)


@pytest.mark.parametrize("criterion", ["silhouette", "gap"])
def test_selection_marks_the_best_k(criterion):
    result = choose_k(X, range(2, 6), criterion=criterion, random_state=0)
    lines = plot.selection(result).axes[0].lines
    assert list(lines[0].get_ydata()) == [row[criterion] for row in result.table]
    assert lines[-1].get_xdata()[0] == result.best_k


def test_comparison_shows_means_and_failures():
    result = compare(X, {"$a_{$": KMeans(3), "many": KMeans(999)}, n_seeds=2)
    figure = plot.comparison(result, ["dunn_index"])
    assert [bar.get_width() for bar in figure.axes[0].patches] == [result.table[0]["dunn_index"], 0]
    assert " failed" in drawn(figure)
    assert "$a_{$" in drawn(figure)


@pytest.mark.parametrize("draw", [plot.clusters, plot.profiles, plot.silhouettes])
def test_names_are_never_mathematics(draw):
    table = pd.DataFrame(X[:, :2], columns=[r"$\nope$", "$ in, $ out"])
    svg = drawn(draw(table, np.array(["$x^$", "_b", "c"])[LABELS]))
    assert "$x^$" in svg
    assert draw is plot.silhouettes or r"$\nope$" in svg


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, LABELS[1:]), "149 entries"),
        ((X, LABELS, MEANS[:, :2]), "centres has 2 features"),
        ((X, LABELS, MEANS[:2]), "labels must be from 0 to 1"),
    ],
)
def test_mismatched_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(*arguments)
