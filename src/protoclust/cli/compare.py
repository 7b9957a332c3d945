"""`protoclust compare`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click
import numpy as np

import protoclust
from protoclust._engine.labels import factorize
from protoclust.cli import files
from protoclust.cli.printing import is_watched, note, print_json, print_table, say
from protoclust.tables import Dialect, Roles
from protoclust.tables.columns import choose_features
from protoclust.tables.encoding import Encoding
from protoclust.tables.features import load_features, scale_alone
from protoclust.tables.matrix import load_matrix
from protoclust.tables.methods import Method, share_prototypes
from protoclust.tables.model import take_rows
from protoclust.tables.names import read_classes
from protoclust.tables.table import Source, Table
from protoclust.tables.uses import report_uses, require_features
from protoclust.tables.words import count


def run(
    source: str,
    dialect: Dialect,
    roles: Roles,
    k: int | None,
    methods: list[str] | None,
    n_seeds: int,
    standardize: bool | None,
    plot_path: str | None,
    as_json: bool,
    n_jobs: int | None,
) -> None:
    if k is None and roles.target is None:
        raise click.UsageError("Give the number of clusters with -k, or classes with --truth.")
    files.check_picture(plot_path)
    with (
        files.drafting([source], [plot_path]) as drafts,
        files.reading(source, dialect, roles.verbatim, n_jobs) as table,
    ):
        standardize = isinstance(table, Table) if standardize is None else standardize
        result = _compare(table, roles, k, methods, n_seeds, standardize)
        if plot_path:
            from protoclust.cli.figures import draw_comparison

            draw_comparison(result, drafts[plot_path])
    if result.sample_size:
        note(f"the internal indices come from a sample of {result.sample_size:,} rows")
    if as_json:
        return print_json({"seeds": n_seeds, "methods": result.table})
    print_table(result.cells())
    for row in result.table:
        if row["error"]:
            say(f"{row['name']} failed: {row['error']}")


def _compare(
    table: Source,
    roles: Roles,
    k: int | None,
    methods: list[str] | None,
    n_seeds: int,
    standardize: bool,
) -> Any:
    features, left_out = choose_features(table, roles)
    require_features(features, left_out)
    matrix = load_features(table, roles, features, left_out, one_hot=False)
    require_features(features := matrix.encoding.features, left_out)
    report_uses(table, roles, matrix, left_out, standardize)
    is_mixed, is_number = any(features.values()), matrix.encoding.is_number
    if methods is None:
        methods = ["kmeans", "kprototypes" if is_mixed else "minibatch"]
        methods += ["gmm"] * bool(is_number.any()) + ["lvq"] * bool(roles.target)

    rows, truth = _known_rows(table, roles.target)
    k = k or len(np.unique(truth))
    coded = hot = take_rows(table, scale_alone(table, matrix, standardize), rows)
    if is_mixed and not {*methods} <= {"kprototypes", "gmm"}:
        spread_out = load_matrix(table, Encoding(features, one_hot=True))
        hot = take_rows(table, scale_alone(table, spread_out, standardize), rows)
    if is_mixed and len(methods) > 1:
        note("each method's internal indices are in its own space: gmm's has only the numbers")
    n_jobs, results = table.workspace.n_threads, []
    options = {"truth": truth, "n_seeds": n_seeds, "n_jobs": n_jobs, "verbose": is_watched()}
    for name in methods:
        X = coded if name == "kprototypes" else hot
        X = coded[:, is_number] if name == "gmm" and is_mixed else X
        size = share_prototypes(k, truth) if name == "lvq" and truth is not None else k
        estimator = Method(name, "euclidean", matrix.encoding).make(size, n_jobs=n_jobs)
        results.append(protoclust.compare(X, {name: estimator}, **options))
    measures = max((result.measures for result in results), key=len)
    blank = dict.fromkeys(key for result in results for key in result.table[0])
    return replace(results[0], table=[blank | each.table[0] for each in results], measures=measures)


def _known_rows(table: Source, target: str | None) -> tuple[Any, Any]:
    """The rows to compare on, and their classes, numbered in the order they first appear."""
    if target is None:
        return slice(None), None
    classes = read_classes(table, target).codes
    if not len(rows := np.flatnonzero(classes >= 0)):
        raise ValueError("no row has a class.")
    if len(rows) < table.n_rows:
        note(f"left out {count(table.n_rows - len(rows), 'row')} with no class")
    return rows if len(rows) < table.n_rows else slice(None), factorize(classes[rows])[0]
