"""Tables that invite misleading segments: gaps, tails, typos, noise and drift."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import protoclust
from protoclust.metrics import adjusted_rand_score
from tests.tables.samples import true_groups

WAYS = [
    "--method kmeans",
    "--metric manhattan",
    "--method kprototypes",
    "--method gmm",
    "--method minibatch",
    "--metric cosine --scale",
    "--target plan",
    "--min-size 5",
]


def save(columns, name="t.csv"):
    pd.DataFrame(columns).to_csv(name, index=False)


def labels(name="out.csv"):
    return pd.read_csv(name)["cluster"].to_numpy()


def centres(report, column):
    return sorted(cluster["centre"][column] for cluster in report["clusters"])


def blobs(n_rows=600, seed=0):
    points = np.array([[10, 50, 3], [20, 80, 3], [30, 50, 9]])[true_groups(n_rows)]
    noise = np.random.default_rng(seed).normal(size=points.shape) * [1, 3, 0.5]
    return pd.DataFrame(points + noise, columns=["width", "mass", "depth"])


def test_blank_spend_makes_no_cluster_of_its_own(run):
    rng, is_high = np.random.default_rng(0), np.arange(1000) % 2
    spend = np.where(rng.random(1000) < 0.19, np.nan, rng.normal(100 + 400 * is_high, 20))
    save({"spend": spend, "age": rng.normal(40 + 3 * is_high, 10)})
    result = run("fit t.csv --json")
    assert result.json["k"] == 2
    assert_allclose(centres(result.json, "spend"), [100, 500], atol=3)
    assert "taken as not observed" in result.err


@pytest.mark.parametrize("way", WAYS)
def test_rows_with_no_values_get_no_cluster_and_move_nothing(way, run):
    rows = pd.read_csv("customers.csv")
    rows.loc[[4, 9], ["age", "spend", "plan"]] = rows.loc[12, "age"] = None
    save(rows)
    save(rows.drop([4, 9]), "clean.csv")
    result = run(f"fit t.csv -k 3 {way} --id id --nearest 2 -o out.csv --model m.npz --json")
    assert result.json["unplaced"] == 2
    assert "2 rows with no values got cluster -1" in result.err
    is_filled = any(word in way for word in ("minibatch", "cosine", "target", "size"))
    assert ("filled with the mean, since" in result.err) == is_filled
    clean = run(f"fit clean.csv -k 3 {way} --id id -o clean-out.csv --json").json
    assert_array_equal(labels(), np.insert(labels("clean-out.csv"), [4, 8], -1))
    assert_allclose(centres(result.json, "age"), centres(clean, "age"))
    assert run("predict m.npz t.csv --nearest 2 -o again.csv --json").json["unplaced"] == 2
    pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("out.csv"))
    assert run("fit t.csv --warm-start m.npz --json --plot p.png").json["unplaced"] == 2


def test_groups_with_a_blank_column_or_only_blank_rows(run):
    rows = blobs(121).assign(shop=["a"] * 60 + ["b"] * 60 + ["c"])
    rows.loc[60:, "depth"] = rows.loc[120, ["width", "mass"]] = np.nan
    save(rows)
    for method in ("kmeans", "gmm", "kprototypes"):
        assert run(f"fit t.csv -k 3 --by shop --method {method} -o out.csv").code == 0
        assert_array_equal(labels(), [*true_groups(120), -1])


def test_world_bank_countries_without_values(run, reference_data):
    [path] = reference_data.glob("files/API_SP*")
    report = run("fit -k 4 -o out.csv --json", path).json
    years = pd.read_csv(path, skiprows=4).filter(regex=r"^\d+$")
    assert_array_equal(labels() == -1, years.isna().all(axis=1))
    assert report["unplaced"] == (labels() == -1).sum() > 0


def test_a_repeated_number_far_below_the_readings_is_a_gap(run):
    rows = blobs()
    rows.loc[::7, "width"] = np.nan
    save(rows, "clean.csv")
    save(rows.fillna(-200))
    run("fit clean.csv -k 3 -o clean-out.csv")
    result = run("fit t.csv -k 3 -o out.csv --model m.npz")
    assert "took -200 for a gap" in result.err
    assert Path("out.csv").read_text() == Path("clean-out.csv").read_text()
    assert run("predict m.npz t.csv --json").json["missing"] == {"width": 86}
    assert run("fit t.csv -k 3 --json --missing NA").json["missing"] == {}


def test_air_quality_sentinel(run, reference_data):
    report = run("fit -k 4 --json", reference_data / "files/AirQualityUCI.csv").json
    assert report["sentinels"] == dict.fromkeys(report["numbers"], -200)
    assert min(min(centres(report, name)) for name in report["numbers"]) > 0


def test_no_segment_is_a_handful_of_big_spenders(run):
    rng = np.random.default_rng(0)
    orders = np.ceil(rng.pareto(1.6, 5000))
    save({"orders": orders, "spend": (orders * rng.lognormal(3, 0.7, 5000)).round(2)})
    result = run("fit t.csv -k 6 --json --model m.npz")
    assert result.json["sizes"]["least"] > 100
    assert "logarithmic scale: 'orders', 'spend'" in result.err
    assert result.json["preparation"][0] in result.err
    assert 1 <= centres(result.json, "orders")[0] < centres(result.json, "orders")[-1] < 100
    sizes = [cluster["size"] for cluster in result.json["clusters"]]
    assert run("predict m.npz t.csv --json").json["sizes"] == sizes
    assert run("fit t.csv -k 6 --no-tails --json").json["sizes"]["least"] < 10
    assert "differ: --tails" in run("fit t.csv --warm-start m.npz --no-tails").err
    assert "only on numbers that are scaled" in run("fit t.csv --tails --no-scale").err


def test_wholesale_channels(run, reference_data):
    path = reference_data / "files/Wholesale-customers-data.csv"
    assert run("fit -k 2 --exclude Channel,Region -o out.csv", path).code == 0
    assert adjusted_rand_score(pd.read_csv(path)["Channel"], labels()) >= 0.5


@pytest.mark.parametrize("data", ["blobs", "penguins"])
def test_a_typo_is_named_and_gets_no_cluster_of_its_own(data, run, request):
    rows, mass = blobs(), "mass"
    if data == "penguins":
        rows = pd.read_csv(request.getfixturevalue("reference_data") / "mixed/penguins.csv")
        rows, mass = rows.filter(regex="_mm|_g").dropna().reset_index(drop=True), "body_mass_g"
    save(rows, "clean.csv")
    rows.loc[10, mass] *= 100
    save(rows)
    run("fit clean.csv -k 3 -o clean-out.csv")
    [warning] = (
        line for line in run("fit t.csv -k 3 -o out.csv").err.split("\n") if "line" in line
    )
    assert warning.startswith("warning: line 12 has")
    assert f"in '{mass}'" in warning
    assert adjusted_rand_score(labels("clean-out.csv"), labels()) > 0.95


@pytest.mark.parametrize("scaling", ["--scale", "--no-scale"])
def test_a_mixture_does_not_collapse_onto_counts(scaling, run):
    means = np.array([[1, 1, 6], [7, 6, 1]])[np.arange(800) % 2]
    save(dict(zip("abc", np.random.default_rng(0).poisson(means).T, strict=True)))
    assert run(f"fit t.csv --method gmm -k 2..6 {scaling} --model m.npz --json").json["k"] == 2
    part = protoclust.load("m.npz").parts[None]
    variances = part["estimator"].covariances_.diagonal(0, 1, 2) * part["scaling"]["scale"] ** 2
    assert variances.min() > 0.45


@pytest.mark.parametrize("k", ["2..10", "4"])
@pytest.mark.parametrize("kind", ["uniform", "correlated", "lognormal"])
def test_noise_is_called_noise_first(kind, k, run):
    rng = np.random.default_rng(0)
    rows = {
        "uniform": rng.random((500, 3)),
        "correlated": rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)),
        "lognormal": rng.lognormal(size=(500, 3)),
    }[kind]
    save(dict(zip("abc", rows.T, strict=True)))
    assert run(f"fit t.csv -k {k}").out.startswith("No cluster structure")


def test_stability_tells_a_real_cluster_from_a_cut_one(run):
    save(blobs())
    real, cut = (run(f"fit t.csv -k {k} --json").json["clusters"] for k in (3, 4))
    assert [cluster["stability"] for cluster in real] == [1, 1, 1]
    assert {
        each["size"]: each["stability"] > 0.9 for each in cut if each["size"] in (100, 200)
    } == {
        100: True,
        200: True,
    }
    assert min(cluster["stability"] for cluster in cut) < 0.8


@pytest.mark.parametrize("way", ["--method kprototypes", "--method kmeans", "--target kind"])
def test_categories_are_the_members_shares_beside_the_overall_ones(way, run):
    rows = blobs().assign(sex=np.resize(["MALE", "FEMALE", "MALE", "FEMALE", "FEMALE"], 600))
    rows = rows.assign(kind=np.take(list("xyz"), true_groups(600)), score=true_groups(600) * 1.5)
    save(rows.assign(broken=["#DIV/0!", *np.linspace(0, 1, 599)]))
    result = run(f"fit t.csv -k 3 {way} --exclude score,broken -o out.csv")
    lines = [line.split() for line in result.out.splitlines()]
    shares = (rows["sex"] == "MALE").groupby(labels()).mean()
    assert ["sex", "=", "MALE", *(f"{share:.0%}" for share in shares), "40%"] in lines
    assert ["score*", "0", "1.5", "3", "0.75"] in lines
    assert "broken" not in result.out


def test_typical_rows_are_named_by_their_ids(run):
    for cluster in run("fit customers.csv -k 3 --json").json["clusters"]:
        assert [true_groups()[int(name)] for name in cluster["typical_rows"]] == [
            cluster["cluster"]
        ] * 3


def test_drift_names_the_column(run):
    def table(seed):
        rng = np.random.default_rng(seed)
        others = {f"x{n}": rng.normal(size=600) for n in range(12)}
        return blobs(seed=seed).assign(**others, shop=rng.choice(list("abc"), 600))

    save(table(0))
    run("fit t.csv -k 3 --model m.npz")
    later = table(1)
    changes = [
        ("x1", later["x1"] / 100),
        ("mass", later["mass"] * 100),
        ("depth", np.nan),
        ("shop", later["shop"].replace("b", "c")),
    ]
    for name, values in changes:
        save(later.assign(**{name: values}))
        result = run("predict m.npz t.csv --json")
        assert (result.json["drifted"], result.json["drifted_columns"]) == (True, [name])
        assert f"drift in '{name}'" in result.err
    for rows in (later, later[:20], later[:1]):
        save(rows)
        assert not run("predict m.npz t.csv --json").json["drifted"]
    save(later[(true_groups(600) == 2) | (np.arange(600) < 60)])
    result = run("predict m.npz t.csv --json")
    assert result.json["shares_drifted"]
    assert "cluster 2 has 67% of these rows, and had 17% in training" in result.err


@pytest.mark.parametrize("method", ["kmeans", "kprototypes", "minibatch", "gmm"])
def test_a_cluster_with_no_rows_today_keeps_its_centre(method, run):
    before = run(f"fit customers.csv -k 3 --method {method} --model m.npz --json").json
    save(pd.read_csv("customers.csv")[true_groups() != 1])
    after = run("fit t.csv --warm-start m.npz --json").json
    assert [cluster["size"] for cluster in after["clusters"]] == [30, 0, 10]
    assert after["clusters"][1]["centre"] == before["clusters"][1]["centre"]
    assert "1 cluster had no rows" in run("fit t.csv --warm-start m.npz").out


@pytest.mark.parametrize("method", ["kmeans", "kprototypes"])
def test_a_cluster_that_empties_during_a_warm_start_stays_where_it_is(method, run):
    save({"x": np.repeat([0.5, 10.5, 20.5], [5, 4, 3])})
    run(f"fit t.csv -k 3 --method {method} --model m.npz")
    save({"x": [4.5, 5, 6, 15, 16, 16.5, 16.25]})
    result = run("fit t.csv --warm-start m.npz --json")
    assert [cluster["size"] for cluster in result.json["clusters"]] == [3, 0, 4]
    assert result.json["clusters"][1]["centre"]["x"] == pytest.approx(10.5)
    assert "warning" not in result.err


def test_cosine_leaves_embedding_columns_unscaled(run):
    rng = np.random.default_rng(0)
    directions = 1 + rng.normal(size=(3, 8))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    rows = directions[true_groups()] + rng.normal(0, 0.01, (60, 8))
    save(pd.DataFrame(rows).add_prefix("e"))
    report = run("fit t.csv -k 3 --metric cosine --json").json
    assert (report["standardized"], report["tails"]) == (False, False)
    found = [list(cluster["centre"].values()) for cluster in report["clusters"]]
    assert_allclose(found, directions, atol=0.02)


def test_score_and_compare_take_gaps_as_not_observed(run):
    rows = blobs(120)
    rows.loc[::5, "width"] = rows.loc[7] = np.nan
    save(rows.assign(cluster=true_groups(120)))
    scaled, groups = (
        ((rows - rows.mean()) / rows.std(ddof=0)).drop(7),
        np.delete(true_groups(120), 7),
    )
    expected = protoclust.metrics.silhouette_score(scaled, groups, allow_missing=True)
    assert run("score t.csv --json").json["silhouette_score"] == pytest.approx(expected)
    result = run("compare t.csv --truth cluster --seeds 1 --methods kmeans,gmm,balanced --json")
    assert "filled with the mean for 'balanced'" in result.err
    kmeans, mixture, balanced = result.json["methods"]
    assert kmeans["silhouette_score"] == mixture["silhouette_score"] == pytest.approx(expected)
    residuals = scaled - scaled.groupby(groups).transform("mean")
    assert kmeans["inertia"] == pytest.approx(np.nansum(residuals**2))
    assert balanced["balance"] == 39 / 40
