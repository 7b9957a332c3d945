"""Opens a file, a folder, a stream or a DataFrame as a table."""

from __future__ import annotations

import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from protoclust._engine.extras import require
from protoclust._engine.threads import count_threads
from protoclust.tables.database import connect, files, memory_bytes, stage
from protoclust.tables.layout import MOST_COLUMNS, Dialect
from protoclust.tables.table import Columns, Source, Table, Vectors
from protoclust.tables.text import TextFile
from protoclust.tables.words import count, listing, natural_key
from protoclust.tables.workspace import Workspace

_GZIP, _PARQUET, _NUMPY = b"\x1f\x8b", b"PAR1", b"\x93NUMPY"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LEAST_ROW_MEMORY, _LEAST_CELL_DISK = 16, 4  # in bytes


@contextmanager
def open_table(
    source: Any,
    dialect: Dialect | None = None,
    *,
    verbatim: Collection[str] = (),
    n_jobs: int | None = None,
    note: Callable[[str], None] = lambda message: None,
) -> Iterator[Source]:
    """Open `source` for a while. Any ValueError raised meanwhile gets the name of the file.

    Parameters
    ----------
    source : path, "-", DataFrame, dict of columns or 2-D array
        A path leads to delimited text, Parquet or `.npy`, which may be gzipped, or to a folder of
        Parquet files. "-" is standard input.
    dialect : Dialect, optional
    verbatim : collection of str
        Columns whose text must stay as it is, even where it spells numbers.
    n_jobs : int, optional
    note : callable, optional
        Is told of everything that is skipped, left out or filled in.
    """
    duckdb, n_threads = require("duckdb", "cli"), count_threads(n_jobs)
    dialect = dialect or Dialect()
    is_path = isinstance(source, (str, os.PathLike))
    name = "The table" if not is_path else "standard input" if source == "-" else os.fspath(source)
    with (
        _scratch() as folder,
        connect(folder / "spill", n_threads) as database,
    ):
        workspace = Workspace(folder, database, n_threads, note)
        try:
            if is_path:
                table = _open_path(workspace, source, dialect, verbatim)
            else:
                table = _open_object(workspace, source, dialect)
            if not table.n_rows:
                raise ValueError("there are no rows.")
            if table.columns.repeated:
                note(f"numbered the columns that share a name: {listing(table.columns.repeated)}")
            yield table
        except ValueError as error:
            cause = str(error).replace(str(folder / "source"), name)
            raise ValueError(f"{name}: {cause}") from error
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(_first_line(error)) from error
        except duckdb.IOException as error:
            raise OSError(_first_line(error)) from error


@contextmanager
def _scratch() -> Iterator[Path]:
    scratch = TemporaryDirectory(prefix="protoclust-")
    try:
        with scratch as folder:
            yield Path(folder)
    finally:  # Ctrl-C may have come in the middle of the removal.
        scratch.cleanup()


def _open_path(
    workspace: Workspace, source: Any, dialect: Dialect, verbatim: Collection[str]
) -> Source:
    path = workspace.folder / "source"
    if source != "-" and (os.path.isfile(source) or os.path.isdir(source)):
        # Under a plain name, no folder above can pass for a partition such as year=2024.
        path.symlink_to(Path(source).resolve())
    else:  # A stream can be read only once.
        with ExitStack() as stack, open(path, "wb") as copy:
            stream = sys.stdin.buffer if source == "-" else stack.enter_context(_open(source))
            shutil.copyfileobj(stream, copy)
    if path.is_dir():
        return _open_parquet(workspace, parquet_files(path), dialect, is_folder=True)
    if _start(path).startswith(_GZIP):
        path = _unzip(path, workspace.folder / "unzipped")
    start = _start(path)
    if start.startswith(_PARQUET) or Path(source).suffix.lower() == ".parquet":
        return _open_parquet(workspace, [path], dialect, is_folder=False)
    if start.startswith(_NUMPY) or Path(source).suffix.lower() == ".npy":
        try:
            return Vectors(workspace, np.lib.format.open_memmap(path, "r"))
        except Exception as error:  # Damage to the header can show as almost any error.
            raise ValueError(f"this is no .npy file of numbers that can be read: {error}") from None
    if start.startswith(_WORKBOOKS):
        raise ValueError("this is a workbook or an archive, not a table. Save it as CSV.")
    if dialect.encoding != "utf-8":
        path = _transcode(path, dialect.encoding, workspace.folder / "transcoded")
    return _open_text(workspace, TextFile(path, dialect), verbatim)


def _open(path: Any) -> io.BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise ValueError(f"{error.strerror}.") from None


def _start(path: Path) -> bytes:
    with _open(path) as file:
        return file.read(8)


def _unzip(path: Path, target: Path) -> Path:
    """DuckDB would read it in place, but on one thread and without verifying the checksum."""
    try:
        with gzip.open(path) as file, open(target, "wb") as copy:
            shutil.copyfileobj(file, copy)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"the compressed file is damaged: {error}.") from None
    return target


def _transcode(path: Path, encoding: str, target: Path) -> Path:
    try:
        with (
            open(path, encoding=encoding, newline="") as file,
            open(target, "w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(file, copy)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"it cannot be read as {encoding}: {error}.") from None
    return target


def _open_text(workspace: Workspace, text: TextFile, verbatim: Collection[str]) -> Table:
    layout, note = text.layout, workspace.note
    columns = Columns(layout.names, layout.width)
    if layout.n_titles:
        note(f"skipped {count(layout.n_titles, 'title row')} above the table")
    if layout.has_dashes:
        note("skipped the row of dashes under the header")
    if not columns.is_named:
        note(f"no header: the columns are column1 to column{layout.width}")
    if layout.decimal == ",":
        note("numbers have decimal commas")
    kept = {place for name in verbatim for place in columns.matches(name)}
    is_number = [flag and place not in kept for place, flag in enumerate(layout.is_plain)]
    # Only closing a database gives back the memory that the parsing took.
    with connect(workspace.folder / "parsing", workspace.n_threads) as database:
        text.store(database, is_number, workspace.staged, note)
    return Table(workspace, columns, layout.decimal, text)


def parquet_files(folder: Path) -> list[Path]:
    """The files of a data set, with numbers in their names in order: part.2 before part.10."""
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        and (path.suffix.lower() in (".parquet", ".pq") or _start(path).startswith(_PARQUET))
    ]
    return sorted(paths, key=lambda path: natural_key(str(path)))


def _open_parquet(
    workspace: Workspace, paths: list[Path], dialect: Dialect, is_folder: bool
) -> Table:
    if not paths:
        raise ValueError("the folder holds no Parquet files.")
    rows = f"read_parquet({files(*paths)}, union_by_name = true, hive_partitioning = {is_folder})"
    with _refusing(workspace, "Parquet"):
        # Runs of one value take next to no room, so a small file can claim any number of rows.
        query = f"SELECT sum(num_rows) FROM parquet_file_metadata({files(*paths)})"
        [(n_rows,)] = workspace.database.execute(query).fetchall()
        if n_rows * _LEAST_ROW_MEMORY > memory_bytes():
            raise ValueError(
                f"there are {n_rows:,} rows, more than the memory can hold labels for."
            )
        return _open_relation(workspace, rows, n_rows, dialect)


def _open_object(workspace: Workspace, source: Any, dialect: Dialect) -> Source:
    if isinstance(source, Mapping):
        source = {str(name): _as_column(column) for name, column in source.items()}
    elif not hasattr(source, "columns"):
        return Vectors(workspace, np.asarray(source))
    workspace.database.register("given", source)
    with _refusing(workspace, "a table"):
        [(n_rows,)] = workspace.database.execute("SELECT count(*) FROM given").fetchall()
        return _open_relation(workspace, "given", n_rows, dialect)


def _as_column(values: Any) -> Any:
    array = np.asarray(values)
    return array if array.dtype.kind in "biuf" else np.array(values, object)


def _open_relation(workspace: Workspace, rows: str, n_rows: int, dialect: Dialect) -> Table:
    names = [row[0] for row in workspace.database.execute(f"DESCRIBE FROM {rows}").fetchall()]
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"there are {len(names):,} columns, more than {MOST_COLUMNS:,}.")
    workspace.require_disk(n_rows * len(names) * _LEAST_CELL_DISK)
    places = ", ".join(f"c{place}" for place in range(len(names)))
    stage(workspace.database, f"FROM {rows} AS renamed({places})", len(names), workspace.staged)
    return Table(workspace, Columns(names, len(names)), dialect.decimal)


@contextmanager
def _refusing(workspace: Workspace, form: str) -> Iterator[None]:
    """Blame the input for DuckDB's errors, except an interruption or a failure to stage."""
    duckdb = require("duckdb", "cli")
    try:
        yield
    except (duckdb.Error, UnicodeError) as error:
        if isinstance(error, duckdb.InterruptException) or str(workspace.staged) in str(error):
            raise
        raise ValueError(f"it cannot be read as {form}: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
