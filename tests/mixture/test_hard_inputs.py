"""Inputs that other mixtures get wrong, and inputs that are wrong."""

import os
import signal
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

from protoclust import GaussianMixture
from protoclust._engine.blas import serial_blas
from protoclust.mixture import base
from protoclust.mixture.em import EM
from tests.mixture.reference import FORMS, as_matrices, e_step, problem

each_form = pytest.mark.parametrize("form", FORMS)
NOISE = np.random.default_rng(0).normal(size=(2000, 2))
NOISE.flags.writeable = False


def assert_sound(model, X):
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.sample(20)[0]).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, 1e-6)


@each_form
@pytest.mark.parametrize(("offset", "dtype"), [(5000, np.float32), (1.7e9, np.float64)])
@pytest.mark.parametrize("start", [{}, {"means_init": [[0, 0]]}, {"init_params": "random"}])
def test_far_from_the_origin(form, offset, dtype, start):
    X = (offset + NOISE).astype(dtype)
    model = GaussianMixture(covariance_type=form, **start).fit(X)
    variances = as_matrices(form, model.covariances_, 1, 2)[0].diagonal()
    assert variances.mean() == pytest.approx(X.var(axis=0, dtype=float).mean(), 1e-5)


@each_form
def test_narrow_components_far_apart(form):
    X = 1e9 * (np.arange(2000) % 2)[:, None] + NOISE
    model = GaussianMixture(2, covariance_type=form, random_state=0).fit(X)
    assert_allclose(as_matrices(form, model.covariances_, 2, 2), [np.eye(2)] * 2, atol=0.1)


@each_form
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_any_scale(form, scale):
    X, _ = problem(form, 300, 2, 3, spread=20)
    model = GaussianMixture(3, covariance_type=form, reg_covar=0, random_state=0)
    scaled = np.sort(model.fit(X * scale).covariances_, axis=None) / scale**2
    assert_allclose(scaled, np.sort(model.fit(X).covariances_, axis=None), 1e-6)


@each_form
@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1e7])
def test_a_change_of_units_changes_no_label(form, scale):
    blob = np.arange(300) % 3
    X = np.column_stack([NOISE[:300] + 12 * np.eye(3, 2)[blob], blob == 0, np.zeros(300)])
    model = GaussianMixture(3, covariance_type=form, random_state=0)
    labels = model.fit_predict(X)
    assert len(set(zip(labels, blob, strict=True))) == len(set(labels)) == 3
    assert_array_equal(model.fit_predict(X * scale), labels)


@pytest.mark.parametrize("form", ["full", "tied", "diag"])
def test_from_one_start_each_column_may_have_its_own_unit(form):
    X, start = problem(form, 300, 3, 3, spread=3)
    units = np.array([1e-6, 1, 1e5])
    squares = units**2 if form == "diag" else np.outer(units, units)
    scaled = start | {
        "means_init": start["means_init"] * units,
        "precisions_init": start["precisions_init"] / squares,
    }
    expected = GaussianMixture(**start).fit(X).predict_proba(X)
    assert_allclose(GaussianMixture(**scaled).fit(X * units).predict_proba(X * units), expected)


def test_a_wide_component_does_not_blur_narrow_ones():
    X = np.vstack([NOISE[:200], NOISE[200:400] + 1e7, 1e5 * NOISE[400:500] - 1e7])
    model = GaussianMixture(3, random_state=0).fit(X)
    assert_allclose(
        model.covariances_[model.predict(X)[0]], np.cov(NOISE[:200].T, bias=True), atol=1e-5
    )


def test_a_warm_start_needs_no_stored_reg_covar():
    model = GaussianMixture(warm_start=True).fit(NOISE)
    del model.reg_covar_
    assert_allclose(model.fit(NOISE).reg_covar_, 1e-6 * NOISE.var(axis=0))


@pytest.mark.parametrize("share", [0.4, 0.6])
def test_a_tied_mixture_with_a_far_sentinel(isa, share):
    X = NOISE @ [[1, 0.5], [0, 1]]
    X[: int(2000 * share), 0] = 1e15
    model = GaussianMixture(2, covariance_type="tied", random_state=0).fit(X)
    expected = e_step(X, "tied", model.weights_, model.means_, model.precisions_)[0]
    assert_allclose(model.score_samples(X), expected, atol=1e-9)


@each_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [100, 1e6])
def test_collinear_columns(form, dtype, scale):
    X = (scale * NOISE[:, :1]).astype(dtype) * np.array([1, 2, -1], dtype)
    model = GaussianMixture(2, covariance_type=form, random_state=0).fit(X)
    assert model.converged_
    assert_sound(model, X)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@each_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [3, 5])
@pytest.mark.parametrize("reg_covar", [0, 1e-6, "auto"])
def test_components_that_collapse(form, dtype, k, reg_covar):
    X = np.array([[0, 0, 0], [0.1, 7, 0], [5, 3, 0]] * 20, dtype)
    model = GaussianMixture(k, covariance_type=form, reg_covar=reg_covar, random_state=0).fit(X)
    assert_allclose(model.means_[model.predict(X)], X, atol=1e-9)
    assert_sound(model, X)


@each_form
def test_a_component_that_no_row_supports_stays_where_it_is(form):
    model = GaussianMixture(2, covariance_type=form, means_init=[[0, 0], [1e4, 1e4]]).fit(NOISE)
    assert_allclose(model.weights_, [1, 0], atol=1e-20)
    assert_allclose(model.means_, [NOISE.mean(axis=0), [1e4, 1e4]])
    assert_sound(model, NOISE)


@each_form
def test_a_far_outlier_of_no_weight(form):
    X, start = problem(form, 200, 2, 2)
    model = GaussianMixture(**start).fit([*X, [1e140, 0]], sample_weight=[1] * 200 + [0])
    assert_allclose(model.covariances_, GaussianMixture(**start).fit(X).covariances_, 1e-12)


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.ndarray.tolist, lambda X: X.astype(">f8"), np.int16]
)
def test_any_layout(convert):
    X, model = (10 * NOISE).round(), GaussianMixture(2, random_state=0)
    assert_array_equal(model.fit(convert(X)).means_, model.fit(X).means_)


def test_no_array_of_rows_by_components():
    X = np.random.default_rng(0).random((100_000, 2))
    model = GaussianMixture(100, means_init=X[:100], tol=1e9, n_jobs=2)
    tracemalloc.start()
    model.fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6


def test_fits_on_several_threads_leave_blas_as_it_was():
    X, start = problem("full", 500, 40, 2)
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        bounds = set(pool.map(lambda _: GaussianMixture(**start).fit(X).lower_bound_, range(8)))
    assert (len(bounds), threadpool_info()) == (1, before)


def test_one_thread_can_lift_the_limit_that_another_set_on_blas():
    with ThreadPoolExecutor(1) as pool:
        before, limit = threadpool_info(), serial_blas(100)
        pool.submit(limit.__enter__).result()
        with serial_blas(100):
            pool.submit(limit.__exit__, None, None, None).result()
        assert threadpool_info() == before


@each_form
@pytest.mark.parametrize("exponent", [-1074, -1030, -700, 700])
def test_weights_of_any_scale(form, exponent):
    X, start = problem(form, 200, 2, 2)
    weights, model = 1.0 + np.arange(200) % 3, GaussianMixture(**start)
    scaled = np.ldexp(weights, exponent)
    expected = model.fit(X, sample_weight=weights).covariances_
    assert_allclose(model.fit(X, sample_weight=scaled).covariances_, expected, 1e-12)
    assert model.score(X, None, scaled) == pytest.approx(model.score(X, None, weights), 1e-12)


@pytest.mark.timeout(60)
@given(
    form=st.sampled_from(FORMS),
    k=st.integers(1, 3),
    exponents=st.lists(st.integers(-1074, 1023), min_size=1, max_size=4),
)
def test_weights_across_the_float_range(form, k, exponents):
    X, weights = NOISE[:24], np.resize(np.ldexp(1.0, exponents), 24)
    model = GaussianMixture(k, covariance_type=form, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            model.fit(X, sample_weight=weights)
        except ValueError as error:
            is_too_large = "too large" in str(error) and max(exponents) > 990
            if not is_too_large:
                raise
            return
    shares = weights / weights.max()
    assert_allclose(model.weights_ @ model.means_, shares @ X / shares.sum(), atol=1e-9)
    assert_sound(model, X)


@pytest.mark.timeout(60)
@each_form
def test_nan_written_during_a_fit_is_an_error(isa, monkeypatch, form):
    X, start = problem(form, 300, 3, 2)
    step = EM.step

    def step_and_spoil(self, *arguments):
        result = step(self, *arguments)
        X[::7] = np.nan
        return result

    monkeypatch.setattr(EM, "step", step_and_spoil)
    with pytest.raises(ValueError, match="NaN"):
        GaussianMixture(**start).fit(X)


@each_form
def test_sampling_in_slices_changes_no_row(monkeypatch, form):
    model = GaussianMixture(2, covariance_type=form, random_state=0).fit(NOISE)
    whole = model.sample(1000)[0]
    monkeypatch.setattr(base, "_SAMPLED_AT_ONCE", 1)
    assert_allclose(model.sample(1000)[0], whole, atol=1e-14)


def test_ctrl_c_stops_a_fit(many_threads):
    X, start = problem("full", 20_000, 100, 30)
    model = GaussianMixture(**start, tol=0, max_iter=10**6)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not hasattr(model, "means_")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2001}, "n_samples >= n_components"),
        ({"covariance_type": "round"}, "covariance_type"),
        ({"init_params": "best"}, "init_params"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"means_init": np.ma.masked_equal([[0, 1]], 1)}, "means_init has masked"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"weights_init": [0.5]}, "normalized"),
        ({"weights_init": [-1]}, "range"),
        ({"means_init": [[0]]}, "shape"),
        ({"means_init": [[0, np.nan]]}, "NaN"),
        ({"means_init": [[0, 1e200]]}, "magnitude"),
        ({"precisions_init": [[[1, 2], [2, 1]]]}, "positive-definite"),
        ({"precisions_init": [[[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"precisions_init": [0], "covariance_type": "spherical"}, "positive"),
        ({"warm_start": True, "n_components": 2}, "warm_start"),
        ({"warm_start": True, "covariance_type": "diag"}, "shape"),
    ],
)
def test_bad_parameters_leave_the_model_as_it_was(parameters, message):
    model = GaussianMixture().fit(NOISE)
    means = model.means_
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(NOISE)
    assert model.means_ is means


@each_form
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e300, "magnitude")]
)
def test_bad_values(isa, form, value, message):
    model = GaussianMixture(2, covariance_type=form, random_state=0).fit(NOISE)
    X = NOISE.copy()
    X[1234, 1] = value
    for method in (model.fit, model.predict, model.predict_proba, model.score_samples, model.score):
        with pytest.raises(ValueError, match=message):
            method(X)


def test_covariances_too_large_for_float32():
    with pytest.raises(ValueError, match="overflows float32"):
        GaussianMixture().fit(np.float32(1e20 * NOISE))


def test_sparse_rows_are_refused():
    with pytest.raises(TypeError, match="dense"):
        GaussianMixture().fit(sparse.csr_array(NOISE))


@each_form
@pytest.mark.parametrize("name", ["weights_", "means_", "precisions_cholesky_"])
@pytest.mark.parametrize("edit", [lambda array: array[..., 1:], lambda array: array * np.nan])
def test_attributes_edited_wrongly(form, name, edit):
    model = GaussianMixture(3, covariance_type=form, random_state=0).fit(NOISE)
    setattr(model, name, edit(getattr(model, name)))
    with pytest.raises(ValueError, match=r"shape|NaN"):
        model.predict(NOISE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3, 8, 21, 70])
def test_a_few_rows_get_the_same_bits_as_many(isa, dtype, width):
    X = np.random.default_rng(0).normal(size=(300, width)).astype(dtype)
    model = GaussianMixture(3, tol=1e9, random_state=0).fit(X)
    for edit in (0, 0.5):  # The second makes a factor that is not triangular.
        model.precisions_cholesky_[1, -1, 0] += edit
        for method in (model.score_samples, model.predict_proba):
            assert_array_equal(method(X[:3]), method(X)[:3])
    for value in (np.nan, np.inf):
        model.precisions_cholesky_[1, -1, 0] = value
        with pytest.raises(ValueError, match="precisions_cholesky_ contains NaN"):
            model.predict(X[:1])
