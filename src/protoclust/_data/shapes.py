"""Checks the arrays of a model that a caller supplied, or may have edited since the fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from protoclust._data.frames import read_matrix
from protoclust._data.validation import as_plain, check_unmasked, is_narrow


def check_shaped(
    name: str, values: Any, shape: tuple[int, ...], dtype: Any = np.float64, *, finite: bool = True
) -> NDArray[np.float64]:
    """Return real `values` of this shape, finite if `finite`, as a plain array of `dtype`."""
    if np.shape(values := read_matrix(values, name)) != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {np.shape(values)}.")
    if type(values) is not np.ndarray or not (values.dtype.kind == "f" or is_narrow(values.dtype)):
        check_unmasked(values, name)
        values = check_array(
            values,
            dtype=dtype,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            input_name=name,
        )
    array = as_plain(values, dtype)
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array
