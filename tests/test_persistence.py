import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import cluster

import protoclust as pc
from protoclust.distances import MinkovDM
from protoclust.persistence import saving
from protoclust.tables import as_table_model, open_table
from tests.tables.samples import HEADER, customers, fit, true_groups

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
NAMES = np.array(["a", "b", "c"], object)[np.arange(60) % 3]
FRAME = pd.DataFrame(X, columns=["x", "y", "größe"])
MIXED = FRAME.assign(kind=NAMES, flag=X[:, 0] > 0, level=pd.Categorical(np.arange(60) % 2))

# Each has a file in tests/models, written by the first release. Never write those again.
MODELS = {
    "kmeans": (pc.KMeans(3, metric="cosine", random_state=0), FRAME),
    "minibatch": (pc.MiniBatchKMeans(3, random_state=np.random.RandomState(0)), X),
    "kprototypes": (pc.KPrototypes(3, random_state=np.random.default_rng(0)), MIXED),
    "mixture": (pc.GaussianMixture(2, random_state=0), FRAME),
    "lvq": (pc.LVQ(2, rule="olvq1", random_state=0), FRAME),
    "glvq": (pc.GLVQ(2, relevance="matrix", random_state=0), X),
    "minkovdm": (MinkovDM(p=np.inf), MIXED),
}


def output(model, rows):
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.transform(rows)


@pytest.fixture
def path(tmp_path):
    pc.save(pc.KMeans(3, random_state=0).fit(FRAME), tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(tmp_path, name):
    model, rows = MODELS[name]
    pc.save(model.fit(rows, NAMES), tmp_path / "no suffix")
    loaded = pc.load(tmp_path / "no suffix")
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for attribute in vars(model).keys() - {"random_state"}:
        assert_equal(getattr(loaded, attribute), getattr(model, attribute))
        assert type(getattr(loaded, attribute)) is type(getattr(model, attribute))
    carry_on = getattr(type(model), "partial_fit", type(model).fit)
    assert_array_equal(*(output(carry_on(each, rows, NAMES), rows) for each in (loaded, model)))


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_open(name):
    folder = Path(__file__).parent / "models"
    model = pc.load(folder / f"{name}-1.npz")
    with np.load(folder / "outputs-1.npz") as expected:
        np.testing.assert_allclose(output(model, MODELS[name][1]), expected[name], 1e-3, 1e-5)


def stores(n_stores):
    frames = (pd.DataFrame(customers(seed=seed), columns=HEADER) for seed in range(n_stores))
    return pd.concat(frame.assign(store=f"s{place}") for place, frame in enumerate(frames))


@pytest.mark.parametrize(("version", "n_stores"), [(1, 2), (2, 8)])
def test_stored_table_models_open(version, n_stores):
    model = pc.load(Path(__file__).parent / "models" / f"table-{version}.npz")
    rows = stores(n_stores)
    assert (model.id, model.by, len(model.parts)) == (["id"], "store", n_stores)
    assert_array_equal(model.predict(rows), true_groups(len(rows)))
    own = rows[(rows["store"] == f"s{n_stores - 1}") & (rows["plan"] == "gold")]
    means = own[["age", "spend"]].astype(float).mean().to_dict()
    assert model.centres(f"s{n_stores - 1}")[1] == pytest.approx(means | {"plan": "gold"})


def test_many_groups_share_few_members(path):
    model = fit(stores(40), method="gmm", roles={"by": "store"}).model
    pc.save(model, path)
    with np.load(path) as archive:
        assert len(archive) < 60
    for part, loaded in zip(model.parts.values(), pc.load(path).parts.values(), strict=True):
        assert_equal(vars(loaded.pop("estimator")), vars(part.pop("estimator")))
        assert_equal(loaded, part)
        assert loaded["numbers"].dtype == np.int32


def test_numpy_opens_a_model_without_pickle(path):
    with np.load(path) as archive:
        header = json.loads(archive["header"].tobytes())
        centres = archive[header["model"]["model"][1]["cluster_centers_"]["array"]]
    assert_array_equal(centres, pc.load(path).cluster_centers_)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"KMeans\.init holds a function"):
        pc.save(pc.KMeans(init=lambda *_: None), path)
    with pytest.raises(TypeError, match="estimators"):
        pc.save(cluster.KMeans(), path)

    def fail(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(KeyboardInterrupt):
        pc.save(pc.KMeans(), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_saving_keeps_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("link.npz")).symlink_to(path)
    pc.save(pc.KMeans(5), link)
    assert (pc.load(path).n_clusters, path.stat().st_mode & 0o777) == (5, 0o600)


def rewrite(path, old, new):
    with np.load(path) as archive:
        arrays = dict(archive)
    assert old in arrays["header"].tobytes()
    arrays["header"] = np.frombuffer(arrays["header"].tobytes().replace(old, new), np.uint8)
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
        (lambda path: path.write_text("x,y\n1,2\n"), "not a protoclust model"),
        (lambda path: np.savez(path, X=X), "no header"),
        (lambda path: np.savez(path, header=np.array([print], object)), "not a protoclust model"),
        (lambda path: np.savez_compressed(path, header=np.zeros(10**7, "u1")), "compressed"),
        (lambda path: rewrite(path, b'"version": 2', b'"version": 3'), "upgrade"),
        (lambda path: rewrite(path, b'"KMeans"', b'"Popen"'), "does not know"),
        (lambda path: rewrite(path, b'"array_0"', b'"array_9"'), "damaged"),
    ],
)
def test_bad_files_are_named(path, spoil, cause):
    spoil(path)
    with pytest.raises(ValueError, match=rf"model\.npz .*{cause}"):
        pc.load(path)


def test_damage_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), pc.load(path).predict(FRAME)
    rng, n_refused = np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=rng.integers(1, 4))] = rng.integers(256)
        path.write_bytes(
            damaged[: rng.choice([len(whole), rng.integers(len(whole))], p=[0.9, 0.1])]
        )
        try:
            model = pc.load(path)
        except ValueError:
            n_refused += 1
        else:
            assert_array_equal(model.predict(FRAME), expected)
    assert n_refused > 1000


def test_an_array_that_claims_terabytes_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"(60,), }" + 10 * b" ", b"(600000000000,), }"))
    with pytest.raises(ValueError, match="claims"):
        pc.load(path)


def test_an_empty_array_cannot_claim_endless_rows(path):
    rewrite(path, b'{"array": "array_0"}', b'{"tuple": {"array": "array_0"}}')
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"array_0": np.empty((10**6, 0))})
    with pytest.raises(ValueError, match=r"claims the shape \(1000000, 0\)"):
        pc.load(path)


def test_packed_arrays_cannot_share_their_values(path, monkeypatch):
    monkeypatch.setattr(saving, "_MOST_OWN_MEMBERS", 0)
    pc.save(pc.KMeans(init=[np.zeros(3), np.ones(3)]), path)
    assert_array_equal(pc.load(path).init, [[0, 0, 0], [1, 1, 1]])
    rewrite(path, b'"packed_float64", 3', b'"packed_float64", 0')
    with pytest.raises(ValueError, match="out of order"):
        pc.load(path)


def edits(path):
    """Rewrite a model file in turn with each array reshaped, and each whole number changed."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = arrays["header"].tobytes()
    changes = [
        {name: edited}
        for name, array in arrays.items()
        if name != "header" and array.ndim
        for edited in (array[:-1], array[..., :1], array[None], np.full_like(array, 2**30))
    ]
    for number in re.finditer(rb"(?<=[ \[])\d+(?=[,\]}])", header):
        for value in (b"-1", b"1000000000000"):
            text = header[: number.start()] + value + header[number.end() :]
            changes.append({"header": np.frombuffer(text, np.uint8)})
    for change in changes:
        np.savez(path, **arrays | change)
        yield path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["kmeans", "kprototypes", "gmm", "lvq"])
def test_an_edited_table_model_is_refused_or_places_the_rows(method, path, monkeypatch):
    monkeypatch.setattr(saving, "_MOST_OWN_MEMBERS", 4)
    rows, n_refused = stores(1), 0
    pc.save(
        fit(rows, method=method, roles={"target": "plan"} if method == "lvq" else {}).model, path
    )
    with open_table(rows) as table:
        for edited in edits(path):
            try:
                assert set(pc.load(edited).assign(table).clusters) <= {0, 1, 2}
            except ValueError:
                n_refused += 1
    assert n_refused > 20


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_an_edited_estimator_is_refused_or_answers_for_every_row(name, path):
    (model, rows), n_refused = MODELS[name], 0
    pc.save(model.fit(rows, NAMES), path)
    for edited in edits(path):
        try:
            assert len(output(pc.load(edited), rows)) == len(rows)
        except (ValueError, TypeError):
            n_refused += 1
    assert n_refused


def test_saving_many_objects_returns_to_python_often(tmp_path, monkeypatch):
    """Only there does Ctrl-C take effect."""
    model, dumps, seen = pc.KPrototypes(1).fit([["a"]]), json.dumps, []

    def counting(header, default, **options):
        return dumps(header, default=lambda item: seen.append(item) or default(item), **options)

    model.cluster_centers_ = np.arange(50_000).astype(object)[:, None]
    monkeypatch.setattr(json, "dumps", counting)
    pc.save(model, tmp_path / "model.npz")
    assert len(seen) == 3
    assert (pc.load(tmp_path / "model.npz").cluster_centers_ == model.cluster_centers_).all()


def test_loading_many_centres_makes_no_copy(tmp_path):
    model = pc.KMeans(1).fit(np.ones((1, 64), np.float32))
    model.cluster_centers_ = np.ones((100_000, 64), np.float32)
    pc.save(as_table_model(model), tmp_path / "model.npz")
    tracemalloc.start()
    pc.load(tmp_path / "model.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * model.cluster_centers_.nbytes  # Ctrl-C would wait for a copy in float64.
