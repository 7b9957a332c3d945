"""Figures from Zhou's textbook and from R's clusterCrit and clValid."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from protoclust import metrics


@pytest.fixture(scope="module")
def figures(reference_data):
    found = json.loads((reference_data / "indices" / "reference_values.json").read_text())
    return {name: entry["recomputed"] for name, entry in found.items()}


def assert_internal(X, labels, expected):
    found = {
        "dbi_book": metrics.davies_bouldin_score(X, labels, scatter="pairwise"),
        "dbi_centroid_q1": metrics.davies_bouldin_score(X, labels),
        "dunn": metrics.dunn_index(X, labels),
    }
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-9)


def assert_external(true, pred, expected):
    found = metrics.pair_counts(true, pred)._asdict() | {
        "jc": metrics.jaccard_index(true, pred),
        "fmi": metrics.fowlkes_mallows_score(true, pred),
        "ri": metrics.rand_score(true, pred),
    }
    assert found == pytest.approx(expected, rel=1e-9)


def test_watermelons(reference_data):
    folder = reference_data / "watermelon"
    expected = json.loads((folder / "worked_examples.json").read_text())["kmeans"]["recomputed"]
    melons, labels = pd.read_csv(folder / "watermelon_4.0.csv"), np.zeros(30)
    for label, ids in enumerate(expected["final_clusters"]):
        labels[np.array(ids) - 1] = label
    assert_internal(melons[["density", "sugar"]], labels, expected["internal"])
    assert_external(melons["ripe"], labels, expected["external_vs_ripe"])


def test_clustercrit(reference_data, figures):
    table = pd.read_csv(reference_data / "indices" / "clustercrit_400_4.csv")
    assert_internal(table[["x0", "x1"]], table["label"], figures["clustercrit_400_4.csv"])
    table = pd.read_csv(reference_data / "indices" / "clustercrit_external100.csv")
    assert_external(table["p3"], table["p2"], figures["clustercrit_external100.csv"])


def test_clvalid(reference_data, figures):
    table = pd.read_csv(reference_data / "indices" / "clvalid_mouse.csv")
    found = [metrics.dunn_index(table.iloc[:, :6], table[f"upgma{k}"]) for k in range(2, 7)]
    assert found == pytest.approx(figures["clvalid_mouse.csv"]["dunn_k2_to_6"], rel=1e-9)


def test_iris(figures):
    assert_internal(*load_iris(return_X_y=True), figures["iris_species"])
