"""Stages whatever DuckDB can query as a table: DataFrames, and the rows of typed files."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from protoclust._data.vectors import find_lists
from protoclust._engine.extras import require
from protoclust.tables.io.database import stage
from protoclust.tables.io.layout import MOST_COLUMNS, Dialect
from protoclust.tables.io.messages import first_line, quote
from protoclust.tables.io.table import ArrayTable, Columns, Source, StagedTable, as_matrix
from protoclust.tables.io.vectors import VectorColumn, memory_pieces, parquet_pieces
from protoclust.tables.io.workspace import Workspace

_LEAST_CELL_DISK = 4  # in bytes
_MAY_BE_LISTS = nw.List, nw.Array, nw.Object, nw.Unknown
_OUT_OF_MEMORY = re.compile(r"Out of Memory|bad_alloc|Allocation failure|Cannot allocate memory")


def open_object(workspace: Workspace, source: Any, dialect: Dialect) -> Source:
    """A dict of columns, any DataFrame that Narwhals knows, or an array."""
    if isinstance(source, Mapping):
        return open_columns(workspace, source, dialect)
    source = _computed(source)
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        if (lists := find_lists(source)) is not None:
            return open_columns(workspace, {"vectors": lists}, dialect)
        array = as_matrix(_as_array(source))
        return ArrayTable(workspace, array.shape, lambda: array)
    lists = [
        find_lists(column.to_native()) if column.dtype in _MAY_BE_LISTS else None
        for column in frame.iter_columns()
    ]
    frame = frame.with_columns(
        nw.lit(0).alias(name)
        for name, found in zip(frame.columns, lists, strict=True)
        if found is not None and isinstance(name, str)
    )
    return _open_native(workspace, frame.to_native(), frame.columns, lists, len(frame), dialect)


def open_columns(workspace: Workspace, source: Mapping[Any, Any], dialect: Dialect) -> StagedTable:
    columns = {f"c{place}": _as_column(values) for place, values in enumerate(source.values())}
    lengths = {len(column): name for name, column in zip(source, columns.values(), strict=True)}
    if len(lengths) > 1:
        sizes = ", ".join(f"{n:,} in {quote(str(name))}" for n, name in lengths.items())
        raise ValueError(f"the columns have different numbers of rows: {sizes}.")
    lists, n_rows = list(map(find_lists, columns.values())), max(lengths, default=0)
    return _open_native(workspace, columns, list(source), lists, n_rows, dialect)


def _computed(source: Any) -> Any:
    """Only a computed Dask array shows its mask, and Narwhals needs a plug-in for Dask's frames."""
    return source.compute() if hasattr(source, "__dask_graph__") else source


def _as_array(array: Any) -> Any:
    """An array that keeps its mask, if it has one."""
    if isinstance(array, list) and array and np.ndim(array[0]) and any(map(np.ma.is_masked, array)):
        return np.ma.stack(array)
    return array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def _as_column(values: Any) -> Any:
    values = _computed(values)
    if (lists := find_lists(values)) is not None:
        return lists
    if isinstance(values, list) and any(
        isinstance(cell, (list, np.ndarray)) for cell in values[:9]
    ):
        return np.fromiter(values, object, len(values))
    array = _as_array(values)
    if array.dtype.kind in "biuf" and array.ndim == 1:
        return array
    if isinstance(array, np.ma.MaskedArray):
        values = array.tolist()  # A masked cell becomes None.
    return np.fromiter(values, object, len(array))


def _open_native(
    workspace: Workspace,
    native: Any,
    names: Sequence[Any],
    lists: Sequence[Any],
    n_rows: int,
    dialect: Dialect,
) -> StagedTable:
    """`lists` has, for each column, what `find_lists` found."""
    unstaged = [place for place, found in enumerate(lists) if found is not None]
    if isinstance(native, dict):
        native |= {f"c{place}": np.zeros(n_rows, bool) for place in unstaged}
    with reading_as(workspace, "a table"):
        workspace.database.register("given", native)
        table = open_relation(workspace, "given", list(map(str, names)), n_rows, dialect, unstaged)
    for place in unstaged:
        if pieces := memory_pieces(lists[place]):
            name = table.columns.names[place]
            table.vectors[name] = VectorColumn(workspace, name, pieces)
    return table


def open_relation(
    workspace: Workspace,
    rows: str,
    names: Sequence[str],
    n_rows: int,
    dialect: Dialect,
    unstaged: Collection[int] = (),
) -> StagedTable:
    """Stage the SQL relation `rows`. Its `names` are given apart, since SQL ignores their case.

    The columns at the places `unstaged` are not read, and stay empty.
    """
    check_width(names)
    workspace.require_disk(n_rows * len(names) * _LEAST_CELL_DISK)
    places = ", ".join(f"c{place}" for place in range(len(names)))
    blanks = ", ".join(f"NULL::BLOB AS c{place}" for place in unstaged)
    query = f"SELECT * {f'REPLACE ({blanks})' * bool(blanks)} FROM {rows} AS renamed({places})"
    stage(workspace.database, query, len(names), workspace.staged)
    table = StagedTable(workspace, Columns(names, len(names)), n_rows, dialect.decimal)
    find_staged_vectors(table)
    return table


def find_staged_vectors(table: StagedTable) -> None:
    """Record the columns of lists of numbers that were staged like any other column."""
    for place, name in enumerate(table.columns.names):
        if is_list_of_numbers(table.types[place]):
            pieces = parquet_pieces([table.workspace.staged], f"c{place}")
            table.vectors[name] = VectorColumn(table.workspace, name, pieces)


def is_list_of_numbers(kind: str) -> bool:
    """Whether a DuckDB type is such a list."""
    return bool(re.fullmatch(r"(\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]*\))\[\d*\]", kind))


def check_width(names: Sequence[str]) -> None:
    if not 0 < len(names) <= MOST_COLUMNS:
        raise ValueError(
            f"there are {len(names):,} columns, and a table has 1 to {MOST_COLUMNS:,}."
        )


@contextmanager
def reading_as(workspace: Workspace, form: str) -> Iterator[None]:
    """Blame the input for DuckDB's errors, except an interruption or a lack of memory or disk."""
    duckdb = require("duckdb", "cli")
    try:
        yield
    except (duckdb.Error, UnicodeError) as error:
        if _OUT_OF_MEMORY.search(first_line(error)):
            raise MemoryError(first_line(error)) from error
        if isinstance(error, duckdb.InterruptException) or str(workspace.staged) in str(error):
            raise
        raise ValueError(f"it cannot be read as {form}: {first_line(error)}") from None
