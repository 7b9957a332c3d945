"""Turns class labels of any one type into indices."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from protoclust._engine.labels import check_labels, encode_labels

Codes: TypeAlias = NDArray[np.int32]


class Labels(NamedTuple):
    """Each label's place among the distinct ones."""

    codes: Codes
    distinct: NDArray[Any]

    def encode(self, classes: NDArray[Any]) -> Codes:
        """Each label's index in `classes`."""
        indices = {label: index for index, label in enumerate(classes.tolist())}
        try:
            table = np.array([indices[label] for label in self.distinct.tolist()], np.int32)
        except KeyError as error:
            raise ValueError(f"The label {error} is not among the classes {classes}.") from None
        return table.take(self.codes)


def read_labels(labels: Any, name: str, n_jobs: int | None = None) -> Labels:
    """Check that these can be the classes of some rows."""
    if labels is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if getattr(labels, "shape", ())[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    codes, distinct = encode_labels(check_labels(labels, name), name, n_jobs)
    values = _sorted(distinct)
    for label in values:
        if isinstance(label, complex) or (isinstance(label, (float, np.floating)) and label % 1):
            raise ValueError(f"Unknown label type: continuous. {name} holds {label}.")
    # Lists and pandas' own types arrive as objects, which scikit-learn's scores take for text.
    is_listed_text = isinstance(labels, (list, tuple)) and isinstance(values[0], (str, bytes))
    if distinct.dtype == object and (is_listed_text or isinstance(values[0], (Real, np.bool_))):
        plain = np.array(distinct.tolist())
        distinct = plain if plain.tolist() == distinct.tolist() else distinct
    return Labels(codes, distinct)


def find_classes(*labels: Labels) -> NDArray[Any]:
    """The distinct labels of them all, sorted."""
    arrays = [each.distinct for each in labels]
    return np.fromiter(_sorted(*arrays), np.result_type(*arrays))


def _sorted(*arrays: NDArray[Any]) -> list[Any]:
    try:
        return sorted({label for array in arrays for label in array.tolist()})
    except TypeError as error:
        raise TypeError(f"Labels must be of one type that sorts: {error}.") from None
