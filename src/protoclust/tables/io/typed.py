"""A table whose columns have declared types: Parquet, a DataFrame or ARFF."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import Any

from protoclust._data.vectors import element_type, is_arrow_list
from protoclust._engine.extras import require
from protoclust.tables.io import datatypes
from protoclust.tables.io.columns import Columns
from protoclust.tables.io.datatypes import MIXED, convert, pa
from protoclust.tables.io.layout import Dialect, check_width
from protoclust.tables.io.messages import first_line, quote
from protoclust.tables.io.pieces import Piece
from protoclust.tables.io.table import StagedTable
from protoclust.tables.io.vectors import VectorColumn
from protoclust.tables.io.workspace import Workspace

_BATCH_ROWS, _BLOCK_ROWS, _BLOCK_BYTES = 2**13, 2**17, 2**24


class TypedTable(StagedTable):
    """The staged copy is what is judged and clustered. Carried columns come from the pieces.

    A column that cannot be converted is an error only if it is used.
    """

    def __init__(
        self,
        workspace: Workspace,
        columns: Columns,
        pieces: list[Piece],
        dialect: Dialect,
        verbatim: Collection[str],
    ) -> None:
        check_width(len(columns.names))
        n_rows = sum(piece.n_rows for piece in pieces)
        workspace.require_room_for(n_rows * len(columns.names))
        self.workspace, self.columns, self.pieces = workspace, columns, pieces
        self._faults: dict[int, str] = {}
        self.fields, self._kinds = [], []
        for place, name in enumerate(columns.names):
            own = [piece.fields[place] for piece in pieces if place in piece.fields]
            self._kinds.append(kinds := dict.fromkeys(field.type for field in own))
            metadata = own[0].metadata if len(kinds) == 1 else None
            self.fields.append(pa.field(name, datatypes.common_type(kinds), metadata=metadata))
        self._stage({place for name in verbatim for place in columns.matches(name)})
        super().__init__(workspace, columns, n_rows, dialect.decimal)
        self.faults |= self._faults
        for place, (field, kinds) in enumerate(zip(self.fields, self._kinds, strict=True)):
            if kind := datatypes.declared_kind(field, kinds):
                self.kinds[place] = kind
            if pa.types.is_duration(field.type):
                self.tick_rates[place] = datatypes.TICK_RATES[field.type.unit]

    @cached_property
    def vectors(self) -> dict[str, VectorColumn]:
        """Lists are read from their source, and text from the staged copy."""
        found = {}
        for name, kinds in zip(self.columns.names, self._kinds, strict=True):
            is_nested = any(pa.types.is_nested(datatypes.plain_type(kind)) for kind in kinds)
            if is_nested and (types := [t for t in map(element_type, kinds) if t is not None]):
                found[name] = VectorColumn(self, name, self.pieces, types)
        lists = {at for at, field in enumerate(self.fields) if pa.types.is_nested(field.type)}
        return self._find_vectors(lists | set(map(self.columns.find, found))) | found

    def carry(self, names: Sequence[str], pieces: Sequence[Piece]) -> Iterator[Any]:
        """Some columns of consecutive pieces in their own types, as Arrow tables."""

        def read(place: int, array: Any) -> Any:
            try:
                return convert(array, self.fields[place].type)
            except pa.ArrowException as error:
                raise ValueError(self._explain(place, error)) from None

        places = map(self.columns.find, names)
        return _blocks(pieces, [(self.fields[at], at, partial(read, at)) for at in places])

    def _stage(self, carried: set[int]) -> None:
        """Lists and structs are not read, unless they are carried and so may be needed as text."""
        columns, marks = list[Any](), list[Any]()
        for place, (field, kinds) in enumerate(zip(self.fields, self._kinds, strict=True)):
            kind = datatypes.staged_type(field.type)
            if pa.types.is_nested(kind) and place not in carried:
                columns.append((pa.field(f"c{place}", _stand_in(kind)), -1, None))
                continue
            columns.append((pa.field(f"c{place}", kind), place, partial(self._try, place, kind)))
            if kind == "large_string" and (MIXED in kinds or any(map(_has_fractions, kinds))):
                marks.append((pa.field(f"t{place}", pa.bool_()), place, _mark_typed))
        parquet, schema = require("pyarrow.parquet", "cli"), [each[0] for each in columns + marks]
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with (
            pa.OSFile(os.fsencode(self.workspace.staged), "wb") as file,
            parquet.ParquetWriter(file, pa.schema(schema), **options) as writer,
            ThreadPoolExecutor(1) as thread,  # It writes one block while the next is read.
        ):
            writing = thread.submit(int)
            for block in _blocks(self.pieces, columns + marks):
                writing.result()
                writing = thread.submit(writer.write_table, block)
            writing.result()

    def _try(self, place: int, kind: Any, array: Any) -> Any:
        try:
            (array := convert(array, kind)).validate(full=True)  # Text may not be UTF-8.
        except MemoryError:
            raise
        except pa.ArrowException as error:
            self._faults.setdefault(place, self._explain(place, error))
            return pa.nulls(len(array), kind)
        return array

    def _explain(self, place: int, error: Exception) -> str:
        name, kinds = quote(self.columns.names[place]), list(map(str, self._kinds[place]))
        if len(kinds) == 1:
            return f"column {name}, of {kinds[0]}, cannot be read: {first_line(error)}."
        return (
            f"column {name} is {' in some files and '.join(kinds)} in others, and no type holds "
            f"all its values ({first_line(error)}). Store it with one type, or --exclude it."
        )


def _blocks(pieces: Sequence[Piece], columns: Sequence[tuple[Any, int, Any]]) -> Iterator[Any]:
    """Arrow tables of a good size for a row group.

    Each column is a field, the place of its source, and how to make it from that. It is null in
    the pieces that lack the source.
    """
    schema, places = pa.schema(field for field, _, _ in columns), [at for _, at, _ in columns]
    size = _BATCH_ROWS if len(columns) <= 256 else _BATCH_ROWS // 4
    held, n_rows, n_bytes = [], 0, 0
    for n, found in chain.from_iterable(piece.batches(places, size) for piece in pieces):
        arrays = [
            make(found[place]) if place in found else pa.nulls(n, field.type)
            for field, place, make in columns
        ]
        held.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
        n_rows, n_bytes = n_rows + n, n_bytes + held[-1].nbytes
        if n_rows >= _BLOCK_ROWS or n_bytes >= _BLOCK_BYTES:
            yield pa.Table.from_batches(held)
            held, n_rows, n_bytes = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


def _stand_in(kind: Any) -> Any:
    """The type of an empty column that is judged as one of lists or records would be."""
    if not is_arrow_list(kind):
        return pa.binary()
    inner = datatypes.plain_type(kind.value_type)
    return pa.list_(pa.float64() if pa.types.is_floating(inner) else _stand_in(inner))


def _has_fractions(kind: Any) -> bool:
    return datatypes.is_fractional(datatypes.plain_type(kind))


def _mark_typed(array: Any) -> Any:
    if array.type == MIXED:
        return array.field("is_typed")
    return array.is_valid() if _has_fractions(array.type) else pa.nulls(len(array), pa.bool_())


def pandas_index(schema: Any, n_rows: int) -> Mapping[str, range | None]:
    """The columns in which pandas or Dask stored an index. A range is stored without a column."""
    found: dict[str, range | None] = {}
    try:
        for level in schema.pandas_metadata["index_columns"]:
            if isinstance(level, str):
                found[level] = None
            elif level["name"] is not None and level["name"] not in schema.names:
                values = range(level["start"], level["stop"], level["step"])
                found |= {str(level["name"]): values} if len(values) == n_rows else {}
    except (ValueError, LookupError, TypeError):  # Another program wrote the file.
        return {}
    return found
