"""A mixed table as numbers, with a column of zeros and ones for each category."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from protoclust._data import frames
from protoclust._data.categories import Table


def is_mixed(X: Any) -> bool:
    """Whether X is a table with a column that does not hold numbers."""
    if sparse.issparse(X) or (not frames.is_frame(X) and np.asarray(X).dtype.kind in "biuf"):
        return False
    return Indicators(Table(X)).is_mixed


class Indicators:
    """Which columns of a table are numbers, and which categories get an indicator column.

    Dates and nested values are left out, as is text that differs in every row of a long table.
    `most` keeps only that many of each column's most usual categories.
    """

    def __init__(self, table: Table, most: int | None = None) -> None:
        self.numeric: list[int] = []
        self.categories: dict[int, list[Any]] = {}
        for position, is_categorical in enumerate(table.find_categorical("auto")):
            if is_categorical:
                codes, values = table.learn_codes(position)
                usual = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:most])
                if len(values) < max(len(codes), 20):
                    self.categories[position] = [values[code] for code in usual]
                continue
            try:
                table.numbers(position)
            except TypeError:
                continue
            self.numeric.append(position)
        self.is_mixed = len(self.numeric) < table.shape[1]

    def names(self, titles: list[Any]) -> list[str]:
        """The name of each encoded column, given those of the table's columns."""
        return [str(titles[position]) for position in self.numeric] + [
            f"{titles[position]} = {'(missing)' if value is None else value}"
            for position, values in self.categories.items()
            for value in values
        ]

    def encode(self, table: Table) -> tuple[NDArray[np.float64], Any]:
        """The numbers, with NaN in their gaps, and the indicators as a sparse matrix."""
        n_rows = table.shape[0]
        numbers = np.empty((n_rows, len(self.numeric)))
        for place, position in enumerate(self.numeric):
            numbers[:, place] = table.numbers(position)
        blocks = [sparse.csr_array((n_rows, 0))]
        for position, values in self.categories.items():
            codes = table.codes(position, values)
            rows = np.flatnonzero(codes >= 0)
            entries = np.ones(len(rows)), (rows, codes[rows])
            blocks.append(sparse.csr_array(entries, (n_rows, len(values))))
        return numbers, sparse.hstack(blocks, "csr")
