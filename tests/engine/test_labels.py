"""The kernels that number labels and order rows by them, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from protoclust._data.labels import factorize, sort_rows

SIZES = [(1, 1), (37, 5), (37, 900), (200_001, 3), (200_001, 10_000), (200_001, 150_000)]


@pytest.mark.parametrize(("n_rows", "n_codes"), SIZES)
@pytest.mark.parametrize("n_jobs", [1, 5])
def test_rows_are_sorted_stably(isa, many_threads, n_rows, n_codes, n_jobs):
    codes = np.random.default_rng(0).integers(n_codes, size=n_rows, dtype=np.int32)
    order, sizes = sort_rows(codes, n_codes, n_jobs)
    assert_array_equal(order, np.argsort(codes, kind="stable"))
    assert_array_equal(sizes, np.bincount(codes, minlength=n_codes))


@pytest.mark.parametrize(("n_rows", "n_codes"), SIZES)
@pytest.mark.parametrize("dtype", ["i1", "i4", "f8", "S11"])
def test_values_are_numbered_as_they_first_appear(isa, many_threads, n_rows, n_codes, dtype):
    values = np.random.default_rng(0).integers(n_codes, size=n_rows).astype(dtype)
    codes, distinct = factorize(values)
    assert_array_equal(distinct, values[np.sort(np.unique(values, return_index=True)[1])])
    assert_array_equal(distinct[codes], values)
