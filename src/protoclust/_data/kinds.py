"""What a column's declared type says that it holds, whichever library declared it."""

from __future__ import annotations

import datetime
import re
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protoclust._data.labels import is_missing


class Kind(StrEnum):
    NUMBERS = "numbers"
    DURATIONS = "durations"  # which are read as numbers of seconds
    CATEGORIES = "categories"  # and booleans
    TEXT = "text"
    BYTES = "bytes"
    DATES = "dates or times"
    NESTED = "lists or records"


_NUMPY_KINDS = dict.fromkeys("iufcV", Kind.NUMBERS) | dict.fromkeys("UT", Kind.TEXT)
_NUMPY_KINDS |= {"b": Kind.CATEGORIES, "S": Kind.BYTES, "m": Kind.DURATIONS, "M": Kind.DATES}
# How pandas, polars, Arrow and DuckDB begin the names of their types. The first match counts.
_TYPE_NAMES = {
    Kind.BYTES: r"\w*binary|blob",
    Kind.NESTED: r"\w*(list|tensor|union)|array|struct|map|month_day_nano|.*\[\d*\]$",
    Kind.DURATIONS: r"timedelta|duration",
    Kind.DATES: r"date|time|period",
    Kind.CATEGORIES: r"bool|categor|dictionary|enum|interval",
    Kind.NUMBERS: r"u?(tiny|small|big|huge)?int|\w*float|\w*double|decimal|null",
    Kind.TEXT: r"(large_)?str|varchar|uuid|json",
}
# These only say how the values are stored, and the name of the values' own type follows.
_STORAGE = re.compile(r"^(extension\W+\w+\.|sparse\[|run_end_encoded<.*?values: )")
_CELL_TYPES: dict[Kind, Any] = {
    Kind.CATEGORIES: (bool, np.bool_),
    Kind.DURATIONS: (datetime.timedelta, np.timedelta64),
    Kind.NUMBERS: (Real, Decimal, type(None)),
    Kind.TEXT: str,
    Kind.BYTES: bytes,
    Kind.DATES: (datetime.date, datetime.time, np.datetime64),
    Kind.NESTED: (list, dict, np.ndarray),
}


def kind_of_type(declared: Any) -> Kind | None:
    """What a type of any library holds. None if only the cells can tell, as for Python objects."""
    if isinstance(declared, np.dtype):
        return _NUMPY_KINDS.get(declared.kind)
    return _kind_of_name(str(declared).lower())


@lru_cache(1024)
def _kind_of_name(name: str) -> Kind | None:
    name = _STORAGE.sub("", name)
    return next((kind for kind, start in _TYPE_NAMES.items() if re.match(start, name)), None)


def kind_of_cells(cells: NDArray[np.object_]) -> Kind:
    """What an array of Python objects holds. Unknown objects, or a mixture, are categories."""
    kinds = set(map(_kind_of_class, set(map(type, cells))))
    if len(kinds) > 1 and Kind.TEXT not in kinds:  # A gap may be of any kind, as NaN and NaT are.
        filled = (cell for cell in cells if isinstance(cell, np.ndarray) or not is_missing(cell))
        kinds = set(map(_kind_of_class, set(map(type, filled))))
    if Kind.TEXT in kinds:
        return Kind.TEXT
    return Kind.CATEGORIES if len(kinds) > 1 else next(iter(kinds), Kind.NUMBERS)


def _kind_of_class(cls: type) -> Kind:
    of_pandas = {"NAType": Kind.NUMBERS, "NaTType": Kind.NUMBERS, "Period": Kind.DATES}
    found = (kind for kind, classes in _CELL_TYPES.items() if issubclass(cls, classes))
    return of_pandas.get(cls.__name__) or next(found, Kind.CATEGORIES)
