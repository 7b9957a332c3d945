"""Options, reports and refits for runs that nobody watches, and models from Python."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import protoclust
from protoclust import GLVQ, LVQ, GaussianMixture, KMeans, KPrototypes, MiniBatchKMeans
from tests.cli.shards import N_ROWS, TRUTH, VECTORS, embeddings, write_shards
from tests.tables.samples import true_groups

METHODS = ["kmeans", "minibatch", "kprototypes", "gmm"]
TIMED = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.+?): (started|done, .*\d s)")
PLANNED = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (plan:|  .+)")


def test_progress_is_plain_timed_lines(run, capsys):
    log = run("fit customers.csv -k 3 -v -o out.csv").err
    assert "\r" not in log
    assert {"reading", "k-means", "writing"} <= {label for label, _ in TIMED.findall(log)}
    assert not TIMED.search(run("fit customers.csv -k 3").err)
    KMeans(3, verbose=1).fit(VECTORS)
    lines = capsys.readouterr().err.split("\n")[:-1]
    steps = [line for line in lines if not PLANNED.fullmatch(line)]
    assert 0 < len(steps) < len(lines)
    assert all(map(TIMED.fullmatch, steps))


def test_a_quick_fit_does_not_claim_to_have_converged(run):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(30_000, 32)))
    report = run("fit noise.npy -k 300 --effort 0.25 --json").json
    assert (report["iterations"] < 5, report["converged"]) == (True, False)


def test_json_describes_the_run_or_the_failure(run):
    report = run("fit customers.csv -k 3 --seed 7 --json").json
    assert (report["version"], report["seed"]) == (protoclust.__version__, 7)
    assert report["converged"] is True
    assert report["seconds"] >= report["fit_seconds"] > 0
    short = run("fit customers.csv -k 9 --method gmm --max-iter 1 --json").json
    assert (short["iterations"], short["converged"]) == (1, False)
    for line, code, kind in [("gone.csv", 3, "bad_input"), ("customers.csv -k x", 2, "usage")]:
        result = run(f"fit {line} --json")
        error = json.loads(result.out)["error"]
        assert (result.code, error["code"], error["kind"]) == (code, code, kind)
        assert error["message"] in result.err


def test_reports_stay_small(run):
    rng = np.random.default_rng(0)
    np.save("wide.npy", rng.normal(size=(600, 100)))
    line = "fit wide.npy -k 300 --effort 0.01"
    assert len(run(line).out.splitlines()) < 60
    result = run(f"{line} --json")
    assert len(result.out) < 20_000
    assert sum(cluster["size"] for cluster in result.json["clusters"]) == 600
    pd.DataFrame({"g": np.arange(900) // 3, "x": rng.normal(size=900)}).to_csv("g.csv", index=False)
    lines = run("fit g.csv --by g -k 2").out.splitlines()
    assert lines[0] == "kmeans: 900 rows in 300 groups and 600 clusters"
    assert len(lines) < 60


def test_vectors_are_reported_by_their_nearest_rows(run):
    write_shards("shards")
    report = run("fit shards -k 3 --keep lang -o out.csv --json").json
    rows = pd.read_csv("out.csv").sort_values("distance", kind="stable")
    for cluster in report["clusters"]:
        own = rows[rows["cluster"] == cluster["cluster"]]
        assert cluster["nearest"] == own[["id", "lang"]][:3].to_dict("records")
        assert "centre" not in cluster
    assert ", ".join(own["id"][:3]) in run("fit shards -k 3 --keep lang").out


def test_options_reach_the_estimator(run):
    weights = np.arange(N_ROWS) % 17
    pq.write_table(embeddings(), "a.parquet")
    run("fit a.parquet -k 5 --effort 2 --n-init 3 --max-iter 9 --weights n_tokens --model m.npz")
    expected = KMeans(5, effort=2, n_init=3, max_iter=9, random_state=0)
    expected.fit(VECTORS, sample_weight=weights)
    estimator = protoclust.load("m.npz").parts[None]["estimator"]
    assert estimator.get_params() == expected.get_params()
    assert_array_equal(estimator.cluster_centers_, expected.cluster_centers_)
    assert run("fit a.parquet -k 2..5 --weights n_tokens --json").json["k"] == 3
    assert "gmm does not take --effort" in run("fit a.parquet -k 3 --method gmm --effort 2").err
    pd.DataFrame({"x": [1.5, 2, 4], "w": [1, -2, 1]}).to_csv("w.csv", index=False)
    assert "line 3 has '-2' in 'w', which is no weight" in run("fit w.csv -k 2 --weights w").err


def test_cosine_scales_only_on_request(run):
    pd.DataFrame(VECTORS + 0.5).add_prefix("e").to_csv("e.csv", index=False)
    report = run("fit e.csv -k 3 --metric cosine --json").json
    units = (VECTORS + 0.5) / np.linalg.norm(VECTORS + 0.5, axis=1, keepdims=True)
    mean = units[TRUTH == 0].mean(axis=0)
    centre = list(report["clusters"][0]["centre"].values())
    assert_allclose(centre, mean / np.linalg.norm(mean), rtol=1e-5)
    assert run("fit e.csv -k 3 --metric cosine --scale --json").json["standardized"]


def test_groups_by_several_columns(run):
    keys = [("a", "2"), ("a", "10"), ("b", "2"), ("b", None)]
    rows = [(*key, 100 * n + x) for x in (0.5, 1.5, 9.5) for n, key in enumerate(keys)]
    pd.DataFrame(rows, columns=["shop", "till", "x"]).to_csv("t.csv", index=False)
    report = run("fit t.csv --by shop,till -k 2 --model m.npz -o out.csv --json").json
    assert [tuple(group["group"]) for group in report["groups"]] == keys
    assert_allclose(protoclust.load("m.npz").cluster_centers_["b", None], [[301], [309.5]])
    assert list(pd.read_csv("out.csv")) == ["shop", "till", "cluster", "distance"]
    pd.DataFrame({"till": [10, 10], "shop": ["a", "b"], "x": 109}).to_csv("n.csv", index=False)
    result = run("predict m.npz n.csv -o n.npy")
    assert np.load("n.npy").tolist() == [1, -1]
    assert "('b', '10')" in result.err
    assert "shop, till ('a', '2'): 3 rows" in run("fit t.csv --warm-start m.npz").out


@pytest.mark.parametrize("method", METHODS)
def test_nearest_clusters(method, run):
    line = f"fit customers.csv -k 3 --method {method}"
    run(f"{line} -o one.csv")
    run(f"{line} --nearest 3 --model m.npz -o all.csv")
    rows = pd.read_csv("all.csv")
    pd.testing.assert_frame_equal(rows.iloc[:, :3], pd.read_csv("one.csv"))
    clusters = rows[["cluster", "cluster_2", "cluster_3"]].to_numpy()
    assert (np.sort(clusters) == [0, 1, 2]).all()
    if method != "gmm":
        assert (np.diff(rows[["distance", "distance_2", "distance_3"]]) > 0).all()
    run("predict m.npz customers.csv --nearest 2 -o two.npy")
    assert_array_equal(np.load("two.npy"), clusters[:, :2])
    assert "--nearest is 4, with 3 clusters" in run(f"{line} --nearest 4").err


@pytest.mark.parametrize("method", METHODS)
def test_warm_start_keeps_a_cluster_that_has_no_rows(method, run):
    run(f"fit customers.csv -k 3 --method {method} --model old.npz")
    day = pd.read_csv("customers.csv")[true_groups() != 1]
    day.assign(age=day["age"] + 1).to_csv("day.csv", index=False)
    report = run("fit day.csv --warm-start old.npz --model new.npz --json").json
    assert [cluster["size"] for cluster in report["clusters"]] == [30, 0, 10]
    assert (report["changed_rows"], report["empty_clusters"]) == (0, 1)
    old, new = map(protoclust.load, ["old.npz", "new.npz"])
    assert new.centres()[1] == old.centres()[1]
    moved = np.linalg.norm(new.scaled_centres() - old.scaled_centres(), axis=1)
    assert_allclose([cluster["moved"] for cluster in report["clusters"]], moved)
    assert moved[[0, 2]].min() > 0.01
    assert_array_equal(new.predict("customers.csv"), true_groups())
    assert run("fit customers.csv --warm-start new.npz --json").json["empty_clusters"] == 0


def test_warm_start_counts_the_rows_that_change(run):
    protoclust.save(KMeans(2, init=[[0], [3]]).fit([[0], [3]]), "m.npz")
    np.save("x.npy", [0, 2, 2, 10, 12])
    report = run("fit x.npy --warm-start m.npz --json").json
    assert report["changed_rows"] == 2
    assert_allclose([cluster["moved"] for cluster in report["clusters"]], [4 / 3, 8])
    assert "2 rows changed cluster" in run("fit x.npy --warm-start m.npz").out


@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(5, metric="cosine"),
        MiniBatchKMeans(5),
        MiniBatchKMeans(5, metric="cosine"),
        GaussianMixture(3, covariance_type="tied"),
        GaussianMixture(3, covariance_type="diag"),
    ],
)
def test_estimator_from_python_keeps_its_numbers(estimator, run):
    protoclust.save(estimator.set_params(random_state=0).fit(VECTORS), "m.npz")
    write_shards("shards", n_shards=2)
    np.save("x.npy", VECTORS)
    pd.DataFrame(VECTORS).add_prefix("e").assign(id=range(N_ROWS)).to_csv("x.csv", index=False)
    for source in ("shards", "x.npy", "x.csv"):
        assert not run(f"predict m.npz {source} -o out.npy --json").json["drifted"]
        assert_array_equal(np.load("out.npy"), estimator.predict(VECTORS))
    assert run("fit shards --warm-start m.npz --model new.npz -o new.csv").code == 0
    assert (pd.read_csv("new.csv")["cluster"] == estimator.predict(VECTORS)).mean() > 0.9
    assert_array_equal(protoclust.load("new.npz").predict("x.npy"), pd.read_csv("new.csv").cluster)
    assert list(pd.read_csv("new.csv")) == ["id", "cluster", "distance"]
    run("predict m.npz shards -o out.csv")
    assert list(pd.read_csv("out.csv")) == ["id", "cluster", "distance"]


def test_estimators_from_python_with_names_categories_and_classes(run):
    frame = pd.read_csv("customers.csv")
    estimator = KPrototypes(3, random_state=0).fit(frame[["plan", "age"]])
    protoclust.save(estimator, "m.npz")
    for line in ("predict m.npz customers.csv", "fit customers.csv --warm-start m.npz"):
        assert run(f"{line} -o out.csv").code == 0
        rows = pd.read_csv("out.csv")
        assert_array_equal(rows["cluster"], estimator.labels_)
        assert_allclose(rows["distance"], estimator.transform(frame[["plan", "age"]]).min(axis=1))
    for classifier in (LVQ(), GLVQ(relevance="matrix")):
        protoclust.save(classifier.fit(frame[["spend", "age"]], frame["plan"]), "m.npz")
        assert run("predict m.npz customers.csv -o out.csv").code == 0
        predicted = classifier.predict(frame[["spend", "age"]])
        assert_array_equal(pd.read_csv("out.csv")["predicted"], predicted)
        assert run("fit customers.csv --warm-start m.npz --target plan").code == 0
    frame.assign(age=frame["age"].mask(frame.index == 3)).to_csv("gap.csv", index=False)
    assert "'age' has gaps" in run("predict m.npz gap.csv").err
