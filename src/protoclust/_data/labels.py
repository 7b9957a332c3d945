"""Turns values of any type into small integers, and orders rows by those."""

from __future__ import annotations

from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protoclust._data.columns import to_numpy
from protoclust._engine import isa
from protoclust._engine.threads import make_team

_OBJECTS_AT_ONCE = 2**18  # Ctrl-C takes effect between chunks.


def factorize(values: Any, n_jobs: int | None = None) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Each value's index among the distinct values, and those in order of first appearance.

    `values` is a one-dimensional array or a pandas column. A missing value counts as a value.
    """
    if hasattr(values, "factorize") and not isinstance(values.dtype, np.dtype):
        indices, distinct = getattr(values, "array", values).factorize(use_na_sentinel=False)
        return indices.astype(np.int32), np.asarray(distinct, dtype=object)
    values = np.asarray(values)
    if values.dtype.kind == "f":
        values = values + 0.0  # which turns -0.0 into 0.0
    if values.dtype.kind not in "biufmMSU" or values.dtype.type is np.longdouble:
        return _factorize_objects(values)
    records = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), values.itemsize)
    team = make_team(n_jobs, 16 * records.size)
    indices, firsts = isa.kernels.LabelEncoder(records, team).encode()
    return indices, values[firsts]


def _factorize_objects(values: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[Any]]:
    indices = np.empty(len(values), np.int32)
    known: dict[Any, int] = defaultdict(count().__next__)
    for start in range(0, len(values), _OBJECTS_AT_ONCE):
        rows = slice(start, start + _OBJECTS_AT_ONCE)
        try:
            indices[rows] = np.fromiter(map(known.__getitem__, values[rows].tolist()), np.int32)
        except TypeError as error:
            raise TypeError(f"Each argument must be a string or a number: {error}.") from None
    return indices, np.fromiter(known, object, len(known))


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, NaT or pandas' NA."""
    is_itself = value == value
    return value is None or not (is_itself is True or is_itself is np.True_)


def check_labels(labels: Any, name: str) -> Any:
    """Return `labels` as a one-dimensional array or pandas column that is not empty."""
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked values. Drop or fill them first.")
    if not hasattr(labels, "factorize"):
        array = np.asarray(to_numpy(labels))
        # From a list, NumPy would spell 1 and "1" alike, and round integers beyond int64.
        is_lossy = isinstance(labels, (list, tuple)) and array.dtype.kind in "fSU"
        labels = np.array(labels, object) if is_lossy else array
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {labels.shape}.")
    if not 0 < len(labels) < 2**31:
        raise ValueError(f"{name} must have from 1 to 2**31 - 1 entries, not {len(labels)}.")
    return labels


def encode_labels(
    labels: Any, name: str, n_jobs: int | None = None
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """As `factorize`, for checked labels, none of which may be missing or infinite."""
    indices, distinct = factorize(labels, n_jobs)
    if distinct.dtype == object:
        is_bad = any(is_missing(value) or value in (np.inf, -np.inf) for value in distinct)
    else:
        is_bad = distinct.dtype.kind in "fmM" and not np.isfinite(distinct).all()
    if is_bad:
        raise ValueError(f"{name} contains NaN, infinity or a missing value.")
    return indices, distinct


def sort_labels(
    indices: NDArray[np.int32], distinct: NDArray[Any]
) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Renumber the indices so that their values ascend, if those can be compared."""
    try:
        order = np.argsort(distinct)
    except TypeError:
        return indices, distinct
    return np.argsort(order).astype(np.int32)[indices], distinct[order]


def sort_rows(
    indices: NDArray[np.int32], n_labels: int, n_jobs: int | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows in a stable order of label index, and how many rows each label has."""
    sort = isa.kernels.CountingSort(len(indices), n_labels, make_team(n_jobs, 32 * len(indices)))
    sort.sort_array(indices)
    return sort.order_array, np.diff(sort.start_array)
