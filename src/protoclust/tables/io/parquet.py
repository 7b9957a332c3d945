"""Reads a Parquet file, or many, as one table."""

from __future__ import annotations

from base64 import b64decode
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from protoclust._data.kinds import Kind
from protoclust._engine.memory import available_memory
from protoclust.tables.io.columns import Columns
from protoclust.tables.io.datatypes import pa
from protoclust.tables.io.layout import Dialect
from protoclust.tables.io.messages import count, listing, quote
from protoclust.tables.io.pieces import Batch, Piece, open_with_arrow, parquet_pieces, with_column
from protoclust.tables.io.table import Shard
from protoclust.tables.io.typed import TypedTable, pandas_index
from protoclust.tables.io.workspace import Workspace

_LEAST_ROW_MEMORY = 16  # in bytes
_INTERVAL_UNITS = np.array([30 * 86_400_000, 86_400_000, 1])  # months, days and milliseconds
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__", "NULL"
Places = dict[tuple[str, int], int]  # of each column, by its name and the earlier ones of that name


def open_parquet(
    workspace: Workspace,
    files: Mapping[Path, Sequence[str]],
    dialect: Dialect,
    verbatim: Collection[str],
) -> TypedTable:
    """`files` has the subfolders that lead to each, of which those like year=2024 are columns."""
    places: Places = {}
    pieces, shards, index, n_rows = [], [], set[str](), 0
    categorical = set[int]()
    partitions = _read_partitions(list(files.values()))
    for number, path in enumerate(files):
        with open_with_arrow(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
        shards.append(Shard(path, metadata.num_rows))
        if not metadata.num_rows:
            continue
        levels = pandas_index(schema, metadata.num_rows)
        made = {
            name: (pa.int64(), partial(_count, values, n_rows))
            for name, values in levels.items()
            if values is not None
        }
        for name, values in partitions.items():
            if name not in schema.names:
                made[name] = values.type, partial(_repeat, values[number])
        found = _place(places, [*schema.names, *made])
        leaves = {leaf.path for leaf in metadata.schema if leaf.converted_type == "INTERVAL"}
        intervals = [at for at, name in zip(found, schema.names, strict=False) if name in leaves]
        for piece in parquet_pieces(path, metadata, dict(zip(found, schema, strict=False)), n_rows):
            for place, (name, (kind, make)) in zip(found[len(schema) :], made.items(), strict=True):
                piece = with_column(piece, place, pa.field(name, kind), make)
            pieces.append(_with_durations(piece, intervals) if intervals else piece)
        index.update(levels)
        categorical.update(found[at] for at in _find_dictionaries(metadata, len(schema)))
        n_rows += metadata.num_rows
    if not n_rows:
        raise ValueError("there are no rows.")
    # Runs of one value take next to no room, so a small file can claim any number of rows.
    if n_rows * _LEAST_ROW_MEMORY > available_memory():
        raise MemoryError(f"There are {n_rows:,} rows, more than it can hold labels for.")
    columns = Columns([name for name, _ in places], len(places))
    columns.index.update(index)
    table = TypedTable(workspace, columns, pieces, dialect, verbatim)
    table.shards, table.kinds = shards, dict.fromkeys(categorical, Kind.CATEGORIES) | table.kinds
    for piece in reversed(pieces):
        lacking = set(range(len(places))).difference(piece.fields)
        table.lacking |= {columns.names[place]: piece.file for place in sorted(lacking)}
    if table.lacking:
        name, first = next(iter(table.lacking.items()))
        workspace.note(
            f"{count(len(table.lacking), 'column')} not in every file, and missing where absent: "
            f"{listing(list(table.lacking))} ({workspace.unalias(str(first))} has no {quote(name)})"
        )
    return table


def _find_dictionaries(metadata: Any, width: int) -> list[int]:
    """The columns that were written as categories. Arrow restores that only for text."""
    try:
        written = pa.ipc.read_schema(pa.py_buffer(b64decode(metadata.metadata[b"ARROW:schema"])))
    except (ValueError, LookupError, TypeError, OSError):  # Another program wrote the file.
        return []
    return [at for at, kind in enumerate(written.types[:width]) if pa.types.is_dictionary(kind)]


def _with_durations(piece: Piece, intervals: list[int]) -> Piece:
    """Arrow gives Parquet's intervals as bytes. A month counts as 30 days, as it does in DuckDB."""

    def batches(places: Sequence[int], size: int) -> Iterator[Batch]:
        for n_rows, columns in piece.batches(places, size):
            for place in columns.keys() & intervals:
                cells = columns[place]
                counts = np.frombuffer(cells.buffers()[1], "<i4", 3 * n_rows, 12 * cells.offset)
                ticks = counts.reshape(n_rows, 3) @ _INTERVAL_UNITS
                columns[place] = pa.array(ticks, pa.duration("ms"), np.asarray(cells.is_null()))
            yield n_rows, columns

    fields = {place: piece.fields[place].with_type(pa.duration("ms")) for place in intervals}
    return piece._replace(fields={**piece.fields, **fields}, batches=batches)


def _place(places: Places, names: list[str]) -> list[int]:
    """The places of one file's columns. A new name may match an earlier one in another case."""
    seen, keys = Counter[str](), []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    spare = {(name.lower(), n): at for (name, n), at in places.items() if name not in seen}
    return [
        spare.pop((name.lower(), n))
        if (name, n) not in places and (name.lower(), n) in spare
        else places.setdefault((name, n), len(places))
        for name, n in keys
    ]


def _read_partitions(subfolders: list[Sequence[str]]) -> dict[str, Any]:
    """Each key's value for each file: whole numbers or dates if all are written so, or text."""
    pairs = [dict(name.split("=", 1) for name in names if "=" in name) for names in subfolders]
    columns = {}
    for key in dict.fromkeys(key for own in pairs for key in own):
        texts = (own.get(key, _NO_VALUE[0]) for own in pairs)
        values = pa.array(
            [None if text in _NO_VALUE else unquote(text) for text in texts], "string"
        )
        columns[unquote(key)] = values
        for kind in ("date32", "int64"):
            with suppress(pa.ArrowInvalid):
                if values.cast(kind).cast("string").equals(values):
                    columns[unquote(key)] = values.cast(kind)
    return columns


def _count(values: range, first_row: int, start: int, stop: int) -> Any:
    return pa.array(values[start - first_row : stop - first_row], pa.int64())


def _repeat(value: Any, start: int, stop: int) -> Any:
    return pa.repeat(value, stop - start)
