"""Inputs that make other implementations diverge, and inputs that are wrong."""

import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from protoclust import GLVQ, LVQ
from tests.lvq.reference import problem
from tests.lvq.test_estimators import MODELS, each_kind, each_model

X, Y, *_ = problem(120, 3, 6)
X.flags.writeable = False


@each_model
@pytest.mark.parametrize("init", ["k-means", "random"])
@pytest.mark.parametrize("count", [1, 2])
def test_rows_of_two_classes_coincide(model, init, count):
    rows, y = np.tile([[0.0], [0], [1], [1], [1], [2]], (30, 1)), [0, 1, 0, 1, 1, 0] * 30
    model = clone(model).set_params(init=init, prototypes_per_class=count).fit(rows, y)
    assert np.abs(model.prototypes_ - 1).max() < 4
    assert np.isfinite(model.decision_function(rows)).all()


@each_model
def test_all_rows_equal(model):
    model = clone(model).fit(np.full((10, 2), 0.1), [0, 1] * 5)
    assert_array_equal(model.prototypes_, np.full((2, 2), 0.1))
    assert model.decision_function([[0.1, 0.1]]) == 0


@each_model
def test_labels_that_are_noise(model):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(2000, 2)), rng.integers(10, size=2000)
    assert np.abs(clone(model).fit(rows, y).prototypes_).max() < 15
    streamed = clone(model)
    for _ in range(40):
        streamed.partial_fit(rows, y)
    assert np.abs(streamed.prototypes_).max() < 15


@each_model
@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_any_scale(model, scale):
    scaled = clone(model).fit(X * scale, Y)
    assert_allclose(scaled.prototypes_ / scale, clone(model).fit(X, Y).prototypes_, 1e-6)


@each_model
@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1.7e9, np.float64)])
def test_far_from_the_origin(model, offset, dtype):
    far = (X + offset).astype(dtype)
    accuracy = clone(model).fit(far, Y).score(far, Y)
    assert accuracy == pytest.approx(clone(model).fit(X, Y).score(X, Y), abs=0.03)


@each_model
def test_one_class(model):
    model = clone(model).fit(X, ["only"] * len(X))
    assert set(model.predict(X)) == {"only"}
    assert_allclose(model.prototypes_[0], X.mean(axis=0), atol=0.5)
    assert (model.decision_function(X) == 1).all()


@each_kind
def test_a_class_with_fewer_distinct_rows_than_prototypes(kind):
    model = kind(3).fit([[0], [0], [0], [0], [5], [6], [7], [8], [20]], [0] * 4 + [1] * 4 + [2])
    assert model.prototype_labels_.tolist() == [0, 1, 1, 1, 2]


@each_model
def test_a_far_outlier_and_a_class_of_no_weight(model):
    weights = [1] * len(X) + [0, 0]
    model = clone(model).fit([*X, [1e30] * 3, [0] * 3], [*Y, 0, 3], weights)
    assert (model.classes_.tolist(), model.prototype_labels_.tolist()) == ([0, 1, 2, 3], [0, 1, 2])
    assert model.score(X, Y) == pytest.approx(clone(model).fit(X, Y).score(X, Y), abs=0.05)


@pytest.mark.parametrize("model", [LVQ(max_iter=1), GLVQ(relevance="matrix", max_iter=1)])
def test_rows_are_not_copied(model):
    rows = np.random.default_rng(0).random((600_000, 64), np.float32)
    tracemalloc.start()
    model.fit(rows, np.arange(len(rows)) % 10).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3


@each_kind
def test_ctrl_c_stops_a_fit(many_threads, kind):
    rows, y, start, labels = problem(50_000, 50, 5000)
    model = kind(init=start, prototype_labels=labels, learning_rate=0.01, max_iter=10**6)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, y)
    assert not hasattr(model, "prototypes_")


@pytest.mark.parametrize("name", ["matmul", "linalg.eigh"])
def test_ctrl_c_does_not_wait_for_linear_algebra(monkeypatch, name):
    released, finished = threading.Event(), threading.Event()

    def slow_call(*_):
        assert threading.current_thread() is not threading.main_thread()
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        released.wait(20)
        finished.set()

    signal.siginterrupt(signal.SIGINT, False)  # as importing polars does
    monkeypatch.setattr(f"numpy.{name}", slow_call)
    with pytest.raises(KeyboardInterrupt):
        GLVQ(relevance="matrix", max_iter=1).fit(*problem(12, 512, 3)[:2])
    assert not finished.is_set()
    released.set()


@pytest.mark.timeout(60, method="thread")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("n_features", [3, 50])
@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        *(
            LVQ(rule=rule, metric=metric, learning_rate=0.1)
            for rule in ("olvq1", "lvq3")
            for metric in ("euclidean", "manhattan", "cosine")
        ),
    ],
    ids=repr,
)
def test_rows_spoiled_during_a_fit_give_a_model_or_an_error(
    isa, monkeypatch, model, n_features, value
):
    clean, y, *_ = problem(70, n_features, 6)
    find_start = type(model)._start

    def start_and_spoil(*arguments):
        start = find_start(*arguments)
        rows[::3, 1] = value
        return start

    monkeypatch.setattr(type(model), "_start", start_and_spoil)
    for method in ("fit", "partial_fit"):
        rows, fitted = clean.copy(), clone(model).set_params(max_iter=3)
        try:
            getattr(fitted, method)(rows, y)
        except ValueError:
            assert not hasattr(fitted, "prototypes_")
        else:
            assert np.isfinite(fitted.transform(clean)).all()
        assert not np.isfinite(rows).all()


@each_kind
@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"prototypes_per_class": 0}, Y, "prototypes_per_class"),
        ({"prototypes_per_class": [1, 2]}, Y, "2 counts for 3 classes"),
        ({"prototypes_per_class": {0: 1}}, Y, r"no count for the classes \[1, 2\]"),
        ({"init": "best"}, Y, "init"),
        ({"init": X[:3]}, Y, "prototype_labels"),
        ({"prototype_labels": [0, 1, 2]}, Y, "prototype_labels"),
        ({"init": X[:3], "prototype_labels": [0, 1]}, Y, "shape"),
        ({"init": X[:3, :2], "prototype_labels": [0, 1, 2]}, Y, "shape"),
        ({"init": X[:3], "prototype_labels": [0, 1, 1]}, Y, "lacks the class 2"),
        ({"init": X[:3] * np.nan, "prototype_labels": [0, 1, 2]}, Y, "NaN"),
        ({"init": X[:3], "prototype_labels": list("abc")}, Y, "one type"),
        ({"learning_rate": 0}, Y, "learning_rate"),
        ({"learning_rate": "fast"}, Y, "learning_rate"),
        ({"max_iter": -1}, Y, "max_iter"),
        ({}, Y[1:], "119 labels"),
        ({}, Y / 2, "continuous"),
        ({}, np.where(Y, Y, np.nan), "NaN"),
        ({}, np.where(Y, "a", None), "missing"),
        ({}, X, "one-dimensional"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(kind, parameters, y, message):
    model = kind(max_iter=1).fit(X, Y)
    prototypes = model.prototypes_
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(**parameters).fit(X, y)
    assert model.prototypes_ is prototypes


@each_kind
@pytest.mark.parametrize("name", ["prototypes_", "prototype_labels_"])
def test_attributes_edited_wrongly(kind, name):
    model = kind(max_iter=1).fit(X, Y)
    setattr(model, name, getattr(model, name)[..., 1:])
    for call in (model.predict, model.decision_function, lambda X: model.partial_fit(X, Y)):
        with pytest.raises(ValueError, match="shape"):
            call(X)
