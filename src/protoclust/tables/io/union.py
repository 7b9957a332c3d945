"""Tables with the same columns, one below the other."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from protoclust.tables.io.database import files, stage
from protoclust.tables.io.messages import listing
from protoclust.tables.io.table import Shard, StagedTable, find_shard, read_staged
from protoclust.tables.io.workspace import Workspace


class UnionTable(StagedTable):
    """Columns are matched by name. One whose type differs between the members becomes text."""

    def __init__(self, workspace: Workspace, members: dict[Path, StagedTable]) -> None:
        self._members = tables = list(members.values())
        first_path, first = next(iter(members.items()))
        names = first.columns.names
        for path, table in members.items():
            odd = [name for name in names if not table.columns.matches(name)]
            odd += [name for name in table.columns.names if not first.columns.matches(name)]
            if odd:
                raise ValueError(f"{first_path} and {path} differ in the columns {listing(odd)}.")
        marks = {table.decimal: path for path, table in members.items() if table.decimal}
        if len(marks) > 1:
            raise ValueError(f"{marks['.']} has decimal points, and {marks[',']} decimal commas.")
        self.workspace, self.columns = workspace, first.columns
        is_text = [name for name in names if not _share_a_type(tables, name)]
        self._stack(names, is_text, workspace.staged)
        starts = [0, *accumulate(table.n_rows for table in tables)]
        super().__init__(workspace, first.columns, starts[-1], next(iter(marks), None))
        self.is_point_usual = all(table.is_point_usual for table in tables)
        self.shards = [Shard(path, table.n_rows) for path, table in members.items()]
        pairs = zip(starts, tables, strict=False)
        self.empty_rows = [start + row for start, table in pairs for row in table.empty_rows]
        for table in tables:
            for place, kind in table.kinds.items():
                self.declare(table.columns.names[place], kind)
            for place, fault in table.faults.items():
                self.faults[first.columns.find(table.columns.names[place])] = fault

    def as_written(self, names: Sequence[str]) -> str:
        if not any(map(self.is_number, names)):
            return self.rows
        self._stack(names, names, path := self.workspace.folder / "as-written.parquet")
        return read_staged(path)

    def locate(self, row: int, name: str) -> tuple[str, str]:
        place, row = find_shard(self.shards, row)
        where, text = self._members[place].locate(row, name)
        return f"{where} of {self.shards[place].path}", text

    def _stack(self, names: Sequence[str], as_text: Sequence[str], target: Path) -> None:
        """Stage these columns of all members, under the places that they have in the first."""
        database, parts = self.workspace.database, []
        for table in self._members:
            cells = ", ".join(
                f"{_spell(table, name) if name in as_text else 'typed.' + table.cell(name)} "
                f"AS {self.cell(name)}"
                for name in names
            )
            rows = f"{table.rows} AS typed"
            if as_text:
                written = ", ".join(map(table.cell, as_text))
                written = f"SELECT {written} FROM {table.as_written(as_text)}"
                rows += f" POSITIONAL JOIN ({written}) AS written"
            for name in names:
                if name in as_text or table.types[table.cell(name)] == "VARCHAR":
                    cells += f", {table.is_typed(name)} AS t{self.columns.find(name)}"
            parts.append(table.workspace.folder / "member.parquet")
            stage(database, f"SELECT {cells} FROM {rows}", len(names), parts[-1])
        rows = f"read_parquet({files(*parts)}, union_by_name = true, hive_partitioning = false)"
        stage(database, f"FROM {rows}", len(names), target)
        for part in parts:
            part.unlink()


def _spell(table: StagedTable, name: str) -> str:
    """SQL for a column as text. Durations get their unit, which tells them from plain numbers."""
    cell = f"written.{table.cell(name)}"
    return f"printf('%.9f seconds', {cell})" if _has_seconds(table, name) else f"{cell}::VARCHAR"


def _has_seconds(table: StagedTable, name: str) -> bool:
    return table.columns.find(name) in table.tick_rates


def _share_a_type(tables: Sequence[StagedTable], name: str) -> bool:
    types = {(table.types[table.cell(name)], _has_seconds(table, name)) for table in tables}
    return len(types) == 1 or all(kind.endswith("]") for kind, _ in types)
