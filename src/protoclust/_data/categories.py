"""Tables with categorical columns: which those are, and their cells as integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from protoclust._data import frames
from protoclust._data.labels import factorize, is_missing

UNSEEN = -1


class Table:
    """The columns of a DataFrame, an array or a list of rows, each with its own type."""

    def __init__(self, X: Any) -> None:
        self.names = frames.column_names(X)
        self.columns = frames.read_columns(X) if frames.is_frame(X) else list(_as_array(X).T)
        self.shape = (len(self.columns[0]) if self.columns else 0, len(self.columns))
        if 0 in self.shape:
            raise ValueError(f"X has shape {self.shape}, but needs a row and a column at least.")

    def find_categorical(self, categorical: Any) -> NDArray[np.bool_]:
        """Which columns `categorical` stands for: "auto", None, names, positions or a mask."""
        width = self.shape[1]
        if isinstance(categorical, str) and categorical == "auto":
            return np.array([frames.holds_categories(column) for column in self.columns])
        if categorical is not None and np.ndim(categorical) != 1:
            raise ValueError(
                "categorical must be 'auto', None, or a list of column names, positions or "
                f"booleans, not {categorical!r}."
            )
        chosen = [] if categorical is None else list(categorical)
        if chosen and all(isinstance(item, (bool, np.bool_)) for item in chosen):
            if len(chosen) != width:
                raise ValueError(f"categorical has {len(chosen)} flags, but X has {width} columns.")
            return np.array(chosen)
        return np.isin(np.arange(width), [self._position(item) for item in chosen])

    def numbers(self, position: int) -> NDArray[np.floating[Any]]:
        """A numeric column, with NaN in its missing cells. float32 stays float32."""
        complaint = f"{self._title(position)} is neither numeric nor listed as categorical"
        cells = frames.read_numbers(self.columns[position], complaint)
        numbers = cells.astype(frames.common_float_type(cells.dtype), copy=False)
        if np.isinf(numbers).any():
            raise ValueError(f"{self._title(position)} contains infinity.")
        return numbers

    def learn_codes(self, position: int) -> tuple[NDArray[np.int32], list[Any]]:
        """A categorical column's codes, and the plain values they stand for.

        The values are sorted, numbers first. Missing cells share one category, None, the last.
        """
        codes, distinct = self._factorize(position)
        categories = [value for value in dict.fromkeys(distinct) if value is not None]
        categories.sort(key=lambda value: (type(value) is bytes, type(value) is str, value))
        if None in distinct:
            categories.append(None)
        return _recode(codes, distinct, categories), categories

    def codes(self, position: int, categories: list[Any]) -> NDArray[np.int32]:
        """Each cell's place in `categories`, or UNSEEN."""
        return _recode(*self._factorize(position), categories)

    def _factorize(self, position: int) -> tuple[NDArray[np.int32], list[Any]]:
        codes, distinct = factorize(frames.read_cells(self.columns[position]))
        return codes, [_plain(value) for value in distinct]

    def _position(self, item: Any) -> int:
        width = self.shape[1]
        if isinstance(item, (int, np.integer)) and -width <= item < width:
            return int(item) % width
        if isinstance(item, str) and self.names is not None and item in self.names:
            return self.names.index(item)
        raise ValueError(f"categorical lists {item!r}, which is not a column of X.")

    def _title(self, position: int) -> str:
        return f"Column {position if self.names is None else self.names[position]!r} of X"


def is_mixed(X: Any) -> bool:
    """Whether X is a table with a column that holds categories, which cannot be read as numbers."""
    if frames.is_frame(X):
        columns = frames.read_columns(X)
    elif isinstance(X, (list, tuple, np.ndarray)) and np.asarray(X).dtype.kind in "OSUT":
        columns = list(_as_array(X).T)
    else:
        return False
    return any(frames.holds_categories(each) and not _reads_as_numbers(each) for each in columns)


def _reads_as_numbers(column: Any) -> bool:
    try:
        frames.read_numbers(column, "")
    except (TypeError, ValueError):
        return False
    return True


def _as_array(X: Any) -> NDArray[Any]:
    if np.ma.is_masked(X):
        X = np.where(X.mask, None, X.data)
    if isinstance(X, (list, tuple)) and np.asarray(X).dtype.kind in "SU":
        X = np.array(X, object)  # or its numbers would become strings
    array: NDArray[Any] = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return array


def _plain(value: Any) -> Any:
    """None, a number or a string: something that any file format can store."""
    if is_missing(value):
        return None
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = value.item()
    return value if type(value) in (bool, int, float, str, bytes) else str(value)


def _recode(
    codes: NDArray[np.int32], distinct: list[Any], categories: list[Any]
) -> NDArray[np.int32]:
    places = {value: place for place, value in enumerate(categories)}
    return np.array([places.get(value, UNSEEN) for value in distinct], np.int32)[codes]
