"""A column of any library as a NumPy array, in which a missing cell is still missing."""

import re
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_series, is_pyarrow_chunked_array
from numpy.typing import NDArray

from protoclust._engine.extras import require


def to_numpy(column: Any, as_numbers: bool = False) -> NDArray[Any]:
    """Unless it is read `as_numbers`, no two values of a column are rounded to one."""
    if is_polars_series(column):
        is_wide = column.dtype.is_decimal() or str(column.dtype).endswith("Int128")
        if is_wide and as_numbers:  # By way of text, each becomes the nearest float.
            column = column.cast(str).cast(float)
        elif not as_numbers and column.dtype.is_integer() and (is_wide or column.null_count()):
            return np.array(column.to_list(), object)
        return np.asarray(column.to_numpy())
    if is_pyarrow_chunked_array(column):
        column = _decode_arrow(column)  # Arrow's own conversion loses a dictionary's nulls.
        if as_numbers and str(column.type).startswith("decimal"):
            column = column.cast("string").cast("float64")
        elif not as_numbers and re.match("u?int", str(column.type)) and column.null_count:
            return np.array(column.to_pylist(), object)
        return np.asarray(column.to_numpy())
    cells: NDArray[Any] = np.asanyarray(column)
    return cells


def _decode_arrow(column: Any) -> Any:
    """An Arrow column with each value stored plainly, and not by a dictionary or in runs."""
    arrow, kind = require("pyarrow", "cli"), column.type
    if arrow.types.is_run_end_encoded(kind):
        return _decode_arrow(require("pyarrow.compute", "cli").run_end_decode(column))
    if not arrow.types.is_dictionary(kind):
        return column
    if kind.value_type == arrow.string_view():  # polars writes these, and Arrow cannot index them.
        column = column.cast(arrow.dictionary(kind.index_type, arrow.large_string()))
    return column.cast(column.type.value_type)
