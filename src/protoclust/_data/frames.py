"""The one reader of DataFrames: pandas, polars, pyarrow and any other that Narwhals knows.

A *column* here is a Narwhals series, a one-dimensional NumPy array, or pandas' text or categories.
"""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_dask_dataframe,
    is_into_dataframe,
    is_pandas_dataframe,
    is_pandas_like_dataframe,
    is_polars_dataframe,
)
from numpy.typing import NDArray

from protoclust._data.labels import is_missing
from protoclust._data.vectors import find_lists, may_hold_lists, read_vectors

_ALONE = " To cluster a column of vectors, pass it alone."


def is_frame(X: Any) -> bool:
    """Whether X is a DataFrame in memory, or a column of lists."""
    return (type(X) is not np.ndarray and is_into_dataframe(X)) or find_lists(X) is not None


def column_names(X: Any) -> list[Any] | None:
    """The names of a DataFrame's columns, also a lazy one's. None for vectors or anything else."""
    if type(X) is np.ndarray or find_lists(X) is not None or may_hold_lists(X):
        return None
    if is_pandas_like_dataframe(X) or is_dask_dataframe(X):  # Narwhals refuses repeated names.
        return list(X.columns.tolist())
    return nw.from_native(X, eager_only=True).columns if is_frame(X) else None


def read_columns(frame: Any) -> list[Any]:
    """A DataFrame's columns, in order."""
    if find_lists(frame) is not None:
        return list(read_matrix(frame).T)
    if not is_pandas_like_dataframe(frame):
        return list(nw.from_native(frame, eager_only=True).iter_columns())
    return [_read_pandas_column(column) for _, column in frame.items()]


def read_matrix(frame: Any, name: str = "X") -> Any:
    """A DataFrame of numbers as a matrix, with NaN in its missing cells. Sparse stays sparse.

    A single column of lists gives their matrix, in their element type.
    """
    if (lists := find_lists(frame)) is not None:
        return read_vectors(lists, lambda row: f"{name}[{row}]")
    # Converting pandas' plain columns one by one would take longer than a small fit.
    if is_pandas_dataframe(frame) and all(map(is_plain_number, types := set(frame.dtypes))):
        return frame.to_numpy(common_float_type(*types))
    if is_pandas_dataframe(frame) and hasattr(getattr(frame, "sparse", None), "to_coo"):
        return frame.sparse.to_coo()
    if is_polars_dataframe(frame) and all(dtype.is_float() for dtype in frame.dtypes):
        return frame.to_numpy()  # which copies on all cores
    columns = [
        read_numbers(column, f"{name} must hold real numbers, but column {title!r} does not")
        for title, column in zip(column_names(frame) or (), read_columns(frame), strict=True)
    ]
    return np.array(columns, common_float_type(*{column.dtype for column in columns})).T


def read_numbers(column: Any, complaint: str) -> NDArray[Any]:
    """A column as plain numbers, with NaN in its missing cells. Errors start with `complaint`."""
    if isinstance(column, nw.Series):
        if column.dtype.is_temporal() or column.dtype.is_nested():
            advice = _ALONE if isinstance(column.dtype, (nw.List, nw.Array)) else ""
            raise TypeError(f"{complaint}: it holds {column.dtype}, not real numbers.{advice}")
        if column.dtype == nw.Decimal:  # By way of text, each becomes the nearest float.
            column = column.cast(nw.String).cast(nw.Float64)
        column = column.to_numpy()
    if column.dtype.kind in "cmM":
        raise TypeError(f"{complaint}: it holds {column.dtype}, not real numbers.")
    if is_plain_number(column.dtype):
        return np.asarray(column)
    try:
        with suppress(TypeError):  # which pandas' NA raises
            return np.asarray(column, float)
        return np.array([np.nan if is_missing(cell) else cell for cell in column.tolist()], float)
    except (ValueError, OverflowError) as error:
        advice = "" if find_lists(column) is None else _ALONE
        raise ValueError(f"{complaint}: {str(error).rstrip('.')}.{advice}") from None


def read_cells(column: Any) -> Any:
    """A column's own values, in a form that `labels.factorize` takes."""
    if not isinstance(column, nw.Series):
        return column
    if column.implementation.is_pandas_like():
        return column.to_native()
    if column.dtype.is_integer() and column.null_count():  # As floats, large ones would merge.
        return np.array(column.to_list(), object)
    return column.to_numpy()


def holds_categories(column: Any) -> bool:
    """Whether a column holds single values other than numbers, dates and durations."""
    if isinstance(column, nw.Series):
        dtype = column.dtype
        if not isinstance(dtype, (nw.Object, nw.Unknown)):
            is_time = isinstance(dtype, (nw.Date, nw.Datetime, nw.Duration))
            return not (dtype.is_numeric() or dtype.is_nested() or is_time)
        column = column.to_numpy()
    if not (isinstance(column, np.ndarray) and column.dtype == object):
        return column.dtype.kind in "bOSUT"
    return not all(_is_number(cell) or is_missing(cell) for cell in column)


def is_plain_number(dtype: Any) -> bool:
    """Whether `dtype` is one of NumPy's boolean, integer or float types."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def common_float_type(*types: Any) -> type[np.floating[Any]]:
    """float32 if that is what NumPy promotes these types to, and otherwise float64."""
    return np.float32 if types and np.result_type(*types) == np.float32 else np.float64


def _read_pandas_column(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):  # Narwhals would judge objects by the first few alone.
        return column.to_numpy()
    if column.dtype.name in ("str", "category"):  # Wrapping these slows a small fit by a fifth.
        return column
    return nw.from_native(column, series_only=True)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, (float, int, Decimal, Real)) and not isinstance(cell, bool)
