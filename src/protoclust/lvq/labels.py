"""Turns class labels of any type into indices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

Codes: TypeAlias = NDArray[np.int32]

_BLOCK = 2**17  # labels: few enough to sort between two looks for Ctrl-C


def check_labels(labels: Any, name: str) -> NDArray[Any]:
    """Return the labels as a one-dimensional array."""
    if labels is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, but has the shape {array.shape}.")
    return array


def find_classes(*arrays: NDArray[Any]) -> NDArray[Any]:
    """The distinct labels of all the arrays, sorted."""
    try:
        found = sorted({label for array in arrays for label in _distinct(array)})
    except TypeError as error:
        raise TypeError(
            f"Labels must be of one type that sorts, and none may be missing: {error}."
        ) from None
    if any(isinstance(label, complex) or label is None for label in found):
        raise ValueError("Unknown label type: a label is None or complex.")
    for label in found:
        if isinstance(label, (float, np.floating)) and not label.is_integer():
            problem = "continuous" if np.isfinite(label) else "NaN or infinity"
            raise ValueError(f"Unknown label type: {problem}. A label is {label}.")
    return np.fromiter(found, np.result_type(*arrays), len(found))


def encode(labels: NDArray[Any], classes: NDArray[Any]) -> Codes:
    """Each label's index in `classes`."""
    indices = {label: index for index, label in enumerate(classes.tolist())}
    codes = np.empty(len(labels), np.int32)
    try:
        for block, target in zip(_blocks(labels), _blocks(codes), strict=True):
            if block.dtype == object:
                target[:] = [indices[label] for label in block]
            else:
                distinct = np.unique(block)
                table = np.array([indices[label] for label in distinct.tolist()])
                target[:] = table[distinct.searchsorted(block)]
    except KeyError as error:
        raise ValueError(f"The label {error} is not among the classes {classes}.") from None
    return codes


def _distinct(labels: NDArray[Any]) -> Iterator[Any]:
    for block in _blocks(labels):
        yield from set(block) if block.dtype == object else np.unique(block).tolist()


def _blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (array[start : start + _BLOCK] for start in range(0, len(array), _BLOCK))
