"""Columns of vectors. They bypass the database, and go from their files into one matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from protoclust._data.vectors import SAMPLE_ROWS, list_lengths, read_vectors, usual_length
from protoclust._engine.extras import require
from protoclust.tables.io.database import check_row_count
from protoclust.tables.io.messages import quote
from protoclust.tables.io.pieces import Piece
from protoclust.tables.io.workspace import Workspace

_BATCH_VALUES = 2**18


class Table(Protocol):
    workspace: Workspace
    columns: Any

    def locate(self, row: int, name: str) -> tuple[str, str]: ...


class VectorColumn:
    """A column of vectors, whose pieces hold numbers of the given `types`."""

    def __init__(self, table: Table, name: str, pieces: list[Piece], types: Sequence[Any]) -> None:
        self.table, self.name, self.pieces = table, name, pieces
        self._place, self._dtype = table.columns.find(name), np.result_type(*types)

    def _batches(self, piece: Piece, size: int) -> Iterator[Any]:
        for n_rows, columns in piece.batches([self._place], size):
            is_null = self._place not in columns or piece.fields[self._place].type == "null"
            yield np.full(n_rows, None) if is_null else columns[self._place]

    @cached_property
    def _first_lengths(self) -> NDArray[np.intp]:
        """The lengths of the first lists that are not empty."""
        for piece in self.pieces:
            for batch in self._batches(piece, SAMPLE_ROWS):
                if ((lengths := list_lengths(batch)) > 0).any():
                    return lengths[lengths > 0]
        return np.empty(0, np.intp)

    @property
    def width(self) -> int:
        return usual_length(self._first_lengths)

    @property
    def is_regular(self) -> bool:
        """Whether most lists have one length, as embeddings do and token ids do not."""
        lengths = self._first_lengths
        return self.width > 1 and 2 * int((lengths == self.width).sum()) > len(lengths)

    @property
    def element_names(self) -> list[str]:
        return [f"{self.name}[{place}]" for place in range(self.width)]

    def load(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """All the vectors, and which are null, empty or not finite. Those are zeros.

        They keep their element type, and go to disk if they would crowd the memory.
        """
        width, n_rows = self.width, sum(piece.n_rows for piece in self.pieces)
        X = self.table.workspace.allocate((n_rows, width), self._dtype)
        is_void = np.zeros(n_rows, bool)

        def fill(piece: Piece) -> None:
            if self._place not in piece.fields:
                raise ValueError(f"{piece.file} has no vectors in a column {quote(self.name)}.")
            start = piece.start
            for batch in self._batches(piece, max(_BATCH_VALUES // max(width, 1), 1)):
                rows = read_vectors(batch, partial(self._name_row, start), width, skip_null=True)
                span = slice(start, start := start + len(batch))
                if len(rows) == len(batch) and np.isfinite(rows).all():
                    X[span] = rows
                else:
                    is_finite = np.isfinite(rows).all(axis=1)
                    places = np.flatnonzero(list_lengths(batch) > 0)[is_finite] + span.start
                    X[span], is_void[span] = 0, True
                    X[places], is_void[places] = rows[is_finite], False
            check_row_count("reading the vectors", start - piece.start, piece.n_rows)

        self.table.workspace.map(fill, self.pieces)
        if self.pieces[0].file:  # Arrow would keep its buffers throughout the fit.
            require("pyarrow", "cli").default_memory_pool().release_unused()
        return X, is_void

    def _name_row(self, start: int, row: int) -> str:
        return f"{self.table.locate(start + row, self.name)[0]}, column {quote(self.name)},"
