"""The short ways past scikit-learn's checks agree with the long ones."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from protoclust import KMeans
from protoclust._data.validation import check_matrix
from protoclust._engine import isa as engine


@given(n=st.integers(1, 700), d=st.integers(1, 40), dtype=st.sampled_from(["f4", "f8"]))
def test_columns_become_rows(isa, n, d, dtype):
    X = np.arange(n * d, dtype=dtype).reshape(n, d)
    for columns in (np.asfortranarray(X), pd.DataFrame(X)):
        rows = check_matrix(columns)
        assert rows.flags.c_contiguous
        assert_array_equal(rows, X, strict=True)


@given(rows=st.lists(st.lists(st.integers(-1, 5), max_size=4), min_size=1, max_size=4))
def test_canonical_indices(isa, rows):
    columns = np.array([column for row in rows for column in row], np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    expected = all(row == sorted(set(row) & set(range(5))) for row in rows)
    check = engine.kernels.CsrCheck(columns, starts, 5, engine.kernels.Team())
    check.finish()
    assert check.passed == expected


@pytest.mark.parametrize("row", [0, 37_499, 37_500, 299_999])
def test_every_block_of_sparse_rows_is_checked(many_threads, row):
    X = sparse.csr_array(np.ones((300_000, 4)))
    X.indices[4 * row + 3] = 4
    with pytest.raises(ValueError, match="malformed"):
        check_matrix(X)


@pytest.mark.parametrize("starts", [[0, 9, 2], [0, -1, 2], [1, 1, 2], [0, 1, 3]])
def test_broken_row_starts(starts):
    X = sparse.csr_array(np.eye(2, 9))
    X.indptr = np.array(starts, np.int32)
    with pytest.raises(ValueError, match="malformed"):
        check_matrix(X)


def test_frames_of_mixed_types():
    frame = pd.DataFrame({"a": [1, 2], "b": [True, False], "c": np.float32([0.5, 1])})
    assert_array_equal(check_matrix(frame), [[1, 1, 0.5], [2, 0, 1]])
    assert check_matrix(frame[["c"]]).dtype == np.float32
    with pytest.raises(ValueError, match="NaN"):
        KMeans(1).fit(frame.assign(a=pd.array([1, None], "Int64")))


def test_names_are_recorded_compared_and_forgotten():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    model = KMeans(2).fit(frame)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(np.eye(2))
    with pytest.raises(TypeError, match="string"):
        model.fit(frame.set_axis(["a", 0], axis=1))
    assert not hasattr(model.fit(np.eye(2)), "feature_names_in_")


NUMBERS = {"a": [Decimal("0.1"), Decimal("2.3"), None], "b": [1, 2, 2**60], "c": [True] * 3}


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        partial(pd.DataFrame, dtype=object),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table,
        pl.DataFrame,
    ],
)
def test_every_kind_of_frame_is_read_alike(make):
    frame = make(NUMBERS)
    assert_array_equal(check_matrix(frame), [[0.1, 1, 1], [2.3, 2, 1], [np.nan, 2**60, 1]])
    model = KMeans(1).fit(frame[:2])
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert model.predict(frame[:2]).tolist() == [0, 0]
    with pytest.raises(ValueError, match="same order"):
        model.predict(make({"b": [1], "a": [2], "c": [3]}))
    with pytest.raises(ValueError, match="column 'city'"):
        check_matrix(make({"a": [1], "city": ["Oslo"]}))


def test_sparse_frames_and_repeated_names():
    frame = pd.DataFrame(np.eye(2), columns=["a", "a"])
    assert_array_equal(check_matrix(frame.astype("Float32")), np.eye(2, dtype="f4"), strict=True)
    pytest.importorskip("scipy", "1.16.1", reason="pandas converts only with a recent SciPy")
    assert_array_equal(check_matrix(frame.astype(pd.SparseDtype(float, 0))).toarray(), np.eye(2))
