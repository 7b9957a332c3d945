"""Writes each row's cluster beside the columns that are carried along."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from protoclust.tables import numerals
from protoclust.tables.database import identifier, literal, literals, spell_path
from protoclust.tables.model import Assignment
from protoclust.tables.table import Source, Table
from protoclust.tables.words import count, quote
from protoclust.tables.workspace import Workspace

FORMATS = {
    ".csv": "FORMAT csv, COMPRESSION none",
    ".tsv": "FORMAT csv, COMPRESSION none, DELIMITER '\t'",
    ".csv.gz": "FORMAT csv, COMPRESSION gzip",
    ".tsv.gz": "FORMAT csv, COMPRESSION gzip, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
    ".npy": "",
}
_RESULTS = ("cluster", "distance", "predicted")
_FORMULA = r"^(\s*[-+=@].|[\t\r])"
_NUMBER = rf" *({numerals.NUMBER['.']}|{numerals.NUMBER[',']}|-inf) *"


def find_format(name: str) -> str | None:
    """The key of `FORMATS` that a file name ends in."""
    return next((suffix for suffix in FORMATS if name.lower().endswith(suffix)), None)


def check_carried(table: Source, names: Sequence[str], has_classes: bool) -> list[str]:
    """The table's own spellings of the columns to carry, which must not clash in the output."""
    carried, taken = table.columns.resolve(names), set(_RESULTS[: 2 + has_classes])
    if carried and not isinstance(table, Table):
        raise ValueError("an array has no columns to carry along.")
    for name in carried:
        if name.lower() in taken:
            raise ValueError(f"the output would have two columns named {quote(name)}. Rename one.")
        taken.add(name.lower())
    return carried


def write_assignment(
    table: Source,
    assignment: Assignment,
    path: Path,
    form: str,
    *,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
    classes: Sequence[str] | None = None,
    raw_text: bool = False,
) -> None:
    """Write the columns `before`, the results and the columns `after`, in the table's order.

    `form` is a key of `FORMATS`. A `.npy` file holds only the clusters. In text, an apostrophe
    goes before whatever a spreadsheet would run as a formula, unless `raw_text`.
    """
    if form == ".npy":
        with open(path, "wb") as file:
            return np.save(file, assignment.clusters)
    database, rows = table.workspace.database, "results"
    results: dict[str, Any] = {"cluster": assignment.clusters, "distance": assignment.distances}
    columns = {"cluster": "cluster", "distance": "nullif(distance, 'nan'::DOUBLE)"}
    texts = []  # the columns that hold someone's text
    if classes is not None:
        results["class"] = assignment.classes
        columns["predicted"] = f"{literals(classes)}[class + 1]"
        texts.append("predicted")
    database.register(rows, results)
    if isinstance(table, Table) and (before or after):
        first, last = ({name: table.cell(name) for name in names} for names in (before, after))
        columns = first | columns | last
        texts += [*before, *after]
        # A positional join runs on one thread, and so would any formatting in the same query.
        database.execute(
            f"CREATE OR REPLACE TABLE joined AS SELECT {', '.join((first | last).values())}, "
            f"results.* FROM {table.rows} POSITIONAL JOIN results"
        )
        rows = "joined"
    if form != ".parquet" and not raw_text:
        columns = _defuse(table.workspace, rows, columns, texts)
    selected = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in columns.items())
    database.execute(
        f"COPY (SELECT {selected} FROM {rows}) TO {literal(spell_path(path))} "
        f"({FORMATS[form]}, USE_TMP_FILE false)"
    )


def _defuse(
    workspace: Workspace, rows: str, columns: dict[str, str], texts: list[str]
) -> dict[str, str]:
    """The same columns, with no name or cell that a spreadsheet would run."""
    defused, n_escaped = {}, 0
    for name, sql in columns.items():
        if name in texts:
            text = f"({sql})::VARCHAR"
            query = f"SELECT count(*) FROM {rows} WHERE {_is_formula(text)}"
            [(n_cells,)] = workspace.database.execute(query).fetchall()
            if n_cells:
                sql = f"CASE WHEN {_is_formula(text)} THEN '''' || {text} ELSE {text} END"
            is_live = bool(re.match(_FORMULA, name, re.DOTALL) and not re.fullmatch(_NUMBER, name))
            name, n_escaped = "'" * is_live + name, n_escaped + n_cells + is_live
        defused[name] = sql
    if n_escaped:
        workspace.note(
            f"put ' before {count(n_escaped, 'cell')} that a spreadsheet would run as a formula; "
            "--raw-text leaves them as they are"
        )
    return defused


def _is_formula(text: str) -> str:
    return (
        f"CASE WHEN {text} < '0' OR {text} >= '=' AND {text} < 'A' "  # which is far quicker to tell
        f"THEN regexp_matches({text}, {literal(_FORMULA)}, 's') "
        f"AND NOT regexp_full_match({text}, {literal(_NUMBER)}) ELSE false END"
    )
