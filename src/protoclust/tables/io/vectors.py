"""Columns of vectors. They bypass the database, and go from their files into one matrix."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protoclust._data.vectors import is_arrow_list, list_lengths, read_vectors, usual_length
from protoclust._engine.extras import require
from protoclust.tables.io.database import check_row_count
from protoclust.tables.io.messages import first_line, quote
from protoclust.tables.io.workspace import Workspace

_BATCH_VALUES, _SAMPLE_ROWS = 2**18, 1000


class Piece(NamedTuple):
    """Consecutive rows of a column of lists, which one thread reads."""

    file: Path | None
    first_row: int  # within the file
    n_rows: int
    dtype: np.dtype[Any] | None  # None if the file has no such column
    batches: Callable[[int], Iterator[Any]]  # the lists, so many at a time


class VectorColumn:
    """A column of lists of numbers."""

    def __init__(self, workspace: Workspace, name: str, pieces: list[Piece]) -> None:
        self.workspace, self.name, self.pieces = workspace, name, pieces

    @cached_property
    def _first_lengths(self) -> NDArray[np.intp]:
        """The lengths of the first lists that are not empty."""
        for piece in self.pieces:
            for batch in piece.batches(_SAMPLE_ROWS) if piece.dtype is not None else ():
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

    def load(self) -> NDArray[Any]:
        """All the vectors in their element type, on disk if they would crowd the memory."""
        width, starts = self.width, np.cumsum([0, *(piece.n_rows for piece in self.pieces)])
        dtype = np.result_type(*{piece.dtype for piece in self.pieces if piece.dtype is not None})
        X = self.workspace.allocate((int(starts[-1]), width), dtype)

        def fill(place: int) -> None:
            piece, n_read = self.pieces[place], 0
            if piece.dtype is None:
                raise ValueError(f"{piece.file} has no vectors in a column {quote(self.name)}.")
            for batch in piece.batches(max(_BATCH_VALUES // max(width, 1), 1)):
                name_row = partial(self._name_row, piece, n_read)
                rows = read_vectors(batch, name_row, width)
                if not (is_finite := np.isfinite(rows)).all():
                    row = name_row(int(is_finite.all(axis=1).argmin()))
                    raise ValueError(f"{row} has a vector with a null, NaN or infinite value.")
                X[starts[place] + n_read :][: len(rows)] = rows
                n_read += len(rows)
            check_row_count("reading the vectors", n_read, piece.n_rows)

        self.workspace.map(fill, range(len(self.pieces)))
        if self.pieces[0].file:  # Arrow would keep its buffers throughout the fit.
            require("pyarrow", "cli").default_memory_pool().release_unused()
        return X

    def _name_row(self, piece: Piece, n_before: int, row: int) -> str:
        is_one_of_many = self.pieces[0].file != self.pieces[-1].file
        file = f" of {piece.file}" if is_one_of_many else ""
        return f"row {piece.first_row + n_before + row + 1}{file}, column {quote(self.name)},"


@contextmanager
def open_with_arrow(path: Path, metadata: Any = None) -> Iterator[Any]:
    """A Parquet file whose pages are read as needed, so a row group may be larger than memory."""
    arrow, parquet = require("pyarrow", "cli"), require("pyarrow.parquet", "cli")
    with arrow.OSFile(os.fsencode(path)) as file:
        yield parquet.ParquetFile(file, metadata=metadata, buffer_size=2**20, pre_buffer=False)


def parquet_pieces(paths: Sequence[Path], name: str) -> list[Piece]:
    """A piece for each row group, or none if no file has lists of numbers under this name."""
    pieces = []
    for path in paths:
        with open_with_arrow(path) as reader:
            metadata, schema = reader.metadata, reader.schema_arrow
        fields = [field for field in schema if field.name == name]
        fields = fields or [field for field in schema if field.name.lower() == name.lower()]
        dtype, first_row = _element_type(fields[0].type) if fields else None, 0
        for group in range(metadata.num_row_groups):
            batches = partial(_read_group, path, metadata, group, fields[0].name if fields else "")
            if n_rows := metadata.row_group(group).num_rows:
                pieces.append(Piece(path, first_row, n_rows, dtype, batches))
            first_row += n_rows
    return pieces if any(piece.dtype is not None for piece in pieces) else []


def _element_type(kind: Any) -> np.dtype[Any] | None:
    types = require("pyarrow", "cli").types
    if not is_arrow_list(kind):
        return None
    if types.is_integer(element := kind.value_type) or types.is_floating(element):
        letter = "f" if types.is_floating(element) else "iu"[types.is_unsigned_integer(element)]
        return np.dtype(f"{letter}{element.bit_width // 8}")
    return np.dtype(float) if types.is_decimal(element) else None


def _read_group(path: Path, metadata: Any, group: int, name: str, size: int) -> Iterator[Any]:
    arrow = require("pyarrow", "cli")
    try:
        with open_with_arrow(path, metadata) as file:
            for batch in file.iter_batches(size, [group], [name], use_threads=False):
                yield batch.column(0)
    except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {first_line(error)}") from None


def memory_pieces(lists: Any) -> list[Piece]:
    """One piece for a column that `find_lists` found, or none unless its lists hold numbers."""
    lengths = list_lengths(lists)
    width = usual_length(lengths)
    first = int(np.argmax(lengths == width))
    try:
        dtype = read_vectors(lists[first : first + 1], str).dtype
    except ValueError:
        return []
    if isinstance(lists, np.ndarray):  # Each of these lists has a type of its own.
        types = {np.asarray(cell).dtype for cell in lists[lengths == width]}
        dtype = np.result_type(dtype, *(each for each in types if each.kind in "iuf"))

    def batches(size: int) -> Iterator[Any]:
        return (lists[start : start + size] for start in range(0, len(lists), size))

    return [Piece(None, 0, len(lists), dtype, batches)]
