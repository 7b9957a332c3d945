"""Models read their fitted attributes at each call, so each call must check them."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from protoclust import GLVQ, LVQ, GaussianMixture, KPrototypes
from protoclust.distances import MinkovDM

X = np.random.default_rng(0).normal(size=(90, 5))
Y = np.arange(90) % 3
MIXED = pd.DataFrame(
    {"a": X[:, 0], "kind": np.array(list("xyz"))[Y], "b": X[:, 1], "flag": X[:, 2] > 0}
)
FORMS = ("full", "tied", "diag", "spherical")
MODELS = {
    "lvq": LVQ(2, max_iter=2, random_state=0),
    "grlvq": GLVQ(2, relevance="diagonal", max_iter=2, random_state=0),
    "gmlvq": GLVQ(2, relevance="matrix", max_iter=2, random_state=0),
    **{form: GaussianMixture(3, covariance_type=form, random_state=0) for form in FORMS},
    "kprototypes": KPrototypes(3, random_state=0),
    "minkovdm": MinkovDM(),
}
MEASURES = ("predict", "transform", "decision_function")
DENSITIES = ("predict", "predict_proba", "score_samples", "score", "bic")
COSTS = ("predict", "transform", "score", "embed")

# A model, an attribute, and the methods that read it.
NUMBERS = [
    *((name, "prototypes_", (*MEASURES, "partial_fit")) for name in ("lvq", "grlvq", "gmlvq")),
    *((name, "components_", (*MEASURES, "project")) for name in ("grlvq", "gmlvq")),
    *((form, "weights_", (*DENSITIES, "sample")) for form in FORMS),
    *((form, "means_", (*DENSITIES, "sample")) for form in FORMS),
    *((form, "precisions_cholesky_", DENSITIES) for form in FORMS),
    *((form, "covariances_", ("sample",)) for form in FORMS),
    ("minkovdm", "means_", ("transform", "pairwise")),
]
OTHERS = [
    *((name, "prototype_labels_", (*MEASURES, "partial_fit")) for name in ("lvq", "gmlvq")),
    ("lvq", "classes_", ("decision_function", "partial_fit")),
    ("kprototypes", "is_categorical_", COSTS),
    ("minkovdm", "is_categorical_", ("transform", "pairwise")),
    ("minkovdm", "classes_", ("transform", "pairwise")),
]
WRONG_SHAPES = {
    "shorter": lambda array: array[1:],
    "narrower": lambda array: array[..., 1:],
    "empty": lambda array: array[:0],
    "deeper": lambda array: array[None],
    "scalar": lambda array: array.flat[0],
}
WRONG_VALUES = {
    "longer": lambda array: np.concatenate([array, array]),
    "text": lambda array: np.full(array.shape, "x"),
    "objects": lambda array: np.full(array.shape, None),
    "complex": lambda array: array + 1j,
    "nan": lambda array: array * np.nan,
    "infinite": lambda array: array + np.inf,
}
OTHER_LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": lambda array: np.ndarray(array.shape, array.dtype, b"x" + array.tobytes(), 1),
    "list": np.ndarray.tolist,
}


def rows_of(name):
    return MIXED if name in ("kprototypes", "minkovdm") else X


@cache
def fitted(name):
    return MODELS[name].fit(rows_of(name), Y)


def call(name, method, attribute, edit):
    """The method's result on a copy of the model whose attribute has been edited."""
    model = deepcopy(fitted(name))
    setattr(model, attribute, edit(getattr(model, attribute)))
    if method == "partial_fit":
        return model.partial_fit(X, Y).prototypes_
    return model.sample(9)[0] if method == "sample" else getattr(model, method)(rows_of(name))


def assert_refused(name, attribute, methods, edit):
    for method in methods:
        with pytest.raises((ValueError, TypeError)):
            call(name, method, attribute, edit)


@pytest.mark.parametrize(("name", "attribute", "methods"), NUMBERS + OTHERS)
@pytest.mark.parametrize("edit", WRONG_SHAPES)
def test_a_wrong_shape_is_refused(name, attribute, methods, edit):
    assert_refused(name, attribute, methods, WRONG_SHAPES[edit])


@pytest.mark.parametrize(("name", "attribute", "methods"), NUMBERS)
@pytest.mark.parametrize("edit", WRONG_VALUES)
def test_wrong_values_are_refused(name, attribute, methods, edit):
    assert_refused(name, attribute, methods, WRONG_VALUES[edit])


@pytest.mark.parametrize(("name", "attribute", "methods"), NUMBERS + OTHERS)
@pytest.mark.parametrize("edit", OTHER_LAYOUTS)
def test_the_layout_does_not_matter(name, attribute, methods, edit):
    for method in set(methods) - {"embed"}:
        expected = call(name, method, attribute, lambda array: array)
        assert_array_equal(call(name, method, attribute, OTHER_LAYOUTS[edit]), expected)


@pytest.mark.parametrize(
    ("name", "attribute", "edit"),
    [
        *(("kprototypes", "cluster_centers_", WRONG_SHAPES[edit]) for edit in [*WRONG_SHAPES][1:]),
        ("kprototypes", "cluster_centers_", WRONG_VALUES["text"]),
        ("kprototypes", "cluster_centers_", lambda centres: centres[:, ::-1]),
        ("kprototypes", "gamma_", lambda gamma: -gamma),
        ("kprototypes", "gamma_", lambda gamma: np.nan),
        ("kprototypes", "gamma_", lambda gamma: [gamma, gamma]),
        *(
            (name, attribute, edit)
            for name in ("kprototypes", "minkovdm")
            for attribute, edit in [
                ("is_categorical_", lambda mask: mask.astype(int)),
                ("is_categorical_", np.ones_like),
                ("categories_", lambda lists: lists[1:]),
                ("categories_", lambda lists: [[], lists[1]]),
                ("categories_", lambda lists: None),
            ]
        ),
        ("minkovdm", "categories_", lambda lists: [[*each, "more"] for each in lists]),
        ("minkovdm", "shares_", lambda tables: tables[1:]),
        *(
            ("minkovdm", "shares_", lambda tables, edit=edit: list(map(edit, tables)))
            for edit in (WRONG_SHAPES | WRONG_VALUES).values()
        ),
    ],
)
def test_models_of_mixed_tables_refuse_wrong_edits(name, attribute, edit):
    assert_refused(name, attribute, COSTS if name == "kprototypes" else ["transform"], edit)
