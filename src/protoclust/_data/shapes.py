"""Checks the arrays of a model that a caller supplied, or may have edited since the fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from protoclust._data.validation import as_plain, check_unmasked


def check_shaped(
    name: str, values: Any, shape: tuple[int, ...], dtype: Any = np.float64, *, finite: bool = True
) -> NDArray[np.float64]:
    """Return real `values` of this shape, finite if `finite`, as a plain array of `dtype`."""
    if np.shape(values) != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {np.shape(values)}.")
    if type(values) is not np.ndarray or values.dtype.kind != "f":
        check_unmasked(values, name)
        values = check_array(
            values, ensure_2d=False, allow_nd=True, ensure_min_samples=0, input_name=name
        )
    array = as_plain(values, dtype)
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array
