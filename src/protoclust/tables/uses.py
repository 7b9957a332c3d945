"""Tells the user how each column is used, and why any is not."""

from __future__ import annotations

from collections import defaultdict

from protoclust.tables.columns import Roles
from protoclust.tables.encoding import Features
from protoclust.tables.matrix import Matrix
from protoclust.tables.table import Source, Table
from protoclust.tables.words import listing, quote


def require_features(features: Features, left_out: dict[str, str]) -> None:
    if not features:
        reasons = "".join(f"; {line}" for line in _reasons(left_out))
        raise ValueError(f"no column is left to cluster{reasons}. --columns names those to use.")


def report_uses(
    table: Source, roles: Roles, matrix: Matrix, left_out: dict[str, str], standardize: bool
) -> None:
    """Say how each column is used."""
    note, features = table.workspace.note, matrix.encoding.features
    for use, given in (("id", roles.id), ("groups", [roles.by]), ("classes", [roles.target])):
        if names := table.columns.resolve(given):
            note(f"{use}: {listing(names)}")
    if numbers := [name for name, values in features.items() if values is None]:
        how = "standardized" if standardize else "as they are"
        note(f"numbers, {how}: {listing(numbers, 100 if isinstance(table, Table) else 3)}")
    if texts := [f"{quote(name)} ({len(values)})" for name, values in features.items() if values]:
        note(f"categories: {', '.join(texts)}")
    for line in _reasons(left_out):
        note(line)
    matrix.report_gaps(table.workspace)


def _reasons(left_out: dict[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    return [f"left out ({reason}): {listing(names, 100)}" for reason, names in by_reason.items()]
