"""From a table that has never been seen to the matrix that is worth clustering."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from protoclust.tables.columns import (
    CONSTANT,
    DATES,
    EMPTY,
    IDENTIFIER,
    Roles,
    holds_dates,
    is_row_key,
)
from protoclust.tables.encoding import Encoding, Features
from protoclust.tables.matrix import Matrix, load_matrix
from protoclust.tables.scaling import learn_scaling, rescale
from protoclust.tables.table import Source, Table
from protoclust.tables.totals import refuse_totals


def load_features(
    table: Source, roles: Roles, features: Features, left_out: dict[str, str], one_hot: bool
) -> Matrix:
    """Read `features`, but for numbers that prove useless: those are added to `left_out`."""
    matrix = load_matrix(table, Encoding(features, one_hot))
    if not isinstance(table, Table):
        return matrix
    chosen, summary, useless = set(table.columns.resolve(roles.columns)), matrix.summary, {}
    for name, span in matrix.encoding.spans.items():
        place, values = span.start, matrix.X[:, span.start]
        if features[name] is not None:
            continue
        n_present, low, high = summary.n[place], summary.low[place], summary.high[place]
        if not n_present:
            useless[name] = EMPTY
        elif low == high and table.n_rows > 1:
            useless[name] = CONSTANT
        elif name in chosen:
            continue
        elif holds_dates(name, low, high, values):
            useless[name] = DATES
        elif high - low + 1 >= n_present == table.n_rows and is_row_key(table, name, values):
            useless[name] = IDENTIFIER
    left_out |= useless
    matrix = matrix.without(list(useless))
    refuse_totals(table, matrix)
    return matrix


def scale_alone(table: Source, matrix: Matrix, standardize: bool) -> NDArray[Any]:
    """The rows, filled and scaled by their own statistics."""
    scaling = learn_scaling(matrix.summary, matrix.encoding, standardize)
    return rescale(table.workspace, matrix.X, scaling, bool(matrix.missing))
