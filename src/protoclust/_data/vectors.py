"""A column of equal-length lists, as a matrix of the lists' own element type."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from narwhals.dependencies import (
    is_dask_dataframe,
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_series,
    is_pyarrow_table,
)
from numpy.typing import NDArray

from protoclust._engine.extras import require

NULL = -1  # the length of a cell that holds no list
_LISTS = list, tuple, np.ndarray


def find_lists(X: Any) -> Any:
    """X's column of lists, if X is one or is a DataFrame of just that one. Otherwise None.

    The column is an Arrow array, a polars series or a NumPy array of objects.
    """
    if is_pandas_dataframe(X) or is_polars_dataframe(X) or is_pyarrow_table(X):
        if X.shape[1] != 1:
            return None
        X = X.iloc[:, 0] if is_pandas_dataframe(X) else X[0] if is_pyarrow_table(X) else X[:, 0]
    if is_pandas_series(X):
        if hasattr(X.dtype, "pyarrow_dtype"):
            X = X.array.__arrow_array__()
        elif X.dtype == object:
            X = X.to_numpy()
    if isinstance(X, np.ndarray):
        cells = X if X.dtype == object and X.ndim == 1 else ()
        first = next((cell for cell in cells if cell is not None and not _is_nan(cell)), None)
        return X if isinstance(first, _LISTS) else None
    if is_polars_series(X):
        return X if X.dtype.base_type().__name__ in ("List", "Array") else None
    arrow = sys.modules.get("pyarrow")
    is_arrow = arrow and isinstance(X, (arrow.Array, arrow.ChunkedArray))
    return X if is_arrow and is_arrow_list(X.type) else None


def may_hold_lists(frame: Any) -> bool:
    """Whether a Dask DataFrame has one column, whose type does not rule out lists."""
    return is_dask_dataframe(frame) and [dtype.kind for dtype in frame.dtypes] in (["O"], ["U"])


def is_arrow_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def list_lengths(column: Any) -> NDArray[np.intp]:
    """The length of each list in a column that `find_lists` found, or NULL."""
    if isinstance(column, np.ndarray):
        lengths = (len(cell) if isinstance(cell, _LISTS) else NULL for cell in column)
        return np.fromiter(lengths, np.intp, len(column))
    if is_polars_series(column):
        lists = column.arr if column.dtype.base_type().__name__ == "Array" else column.list
        return np.asarray(lists.len().cast(int).fill_null(NULL), np.intp)
    found = _to_numpy(require("pyarrow.compute", "cli").list_value_length(column))
    return np.asarray(np.nan_to_num(found, nan=NULL), np.intp)


def usual_length(lengths: NDArray[np.intp]) -> int:
    """The most frequent length above 0, or 0 if there is none."""
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def read_vectors(
    column: Any, name_row: Callable[[int], str], width: int | None = None
) -> NDArray[Any]:
    """The lists as rows, with NaN for a null element. `name_row` names a faulty row."""
    lengths = list_lengths(column)
    width = usual_length(lengths) if width is None else width
    if len(faulty := np.flatnonzero(lengths != (width or NULL - 1))):
        length = lengths[row := int(faulty[0])]
        fault = f"a vector of length {length:,}, where others have {width:,}"
        raise ValueError(f"{name_row(row)} has {fault if length > 0 else 'no vector'}.")
    values = _flatten(column) if len(lengths) else np.empty(0)
    if values.dtype == object:  # These are decimals, or lists that hold None.
        values = values.astype(float) if all(map(_is_scalar, values)) else values
    if values.dtype.kind not in "biufV" or values.dtype.names or values.size != lengths.sum():
        raise ValueError(f"{name_row(0)} has a list that is not a vector of real numbers.")
    return values.reshape(len(lengths), width)


def _flatten(column: Any) -> NDArray[Any]:
    if isinstance(column, np.ndarray):
        return np.concatenate(column)
    if is_polars_series(column):
        return np.asarray(column.reshape((-1,)).to_numpy())
    return _to_numpy(require("pyarrow.compute", "cli").list_flatten(column))


def _to_numpy(array: Any) -> NDArray[Any]:
    """Arrow's own `to_numpy` imports pandas, which takes longer than reading a shard."""
    types = require("pyarrow", "cli").types
    is_number = types.is_integer(array.type) or types.is_floating(array.type)
    if is_number and not array.null_count and hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and cell != cell


def _is_scalar(cell: Any) -> bool:
    return cell is None or (hasattr(cell, "__float__") and not isinstance(cell, _LISTS))
