"""Finds the NaNs of a matrix, and words the errors about them."""

from __future__ import annotations

from typing import Any

import numpy as np

from protoclust._data.rows import as_rows, count_values
from protoclust._data.validation import FloatArray, Matrix
from protoclust._engine import isa
from protoclust._engine.threads import make_team


def has_gaps(X: Matrix, n_jobs: int | None) -> bool:
    """Whether a checked matrix holds NaN. Infinity is refused."""
    team = make_team(n_jobs, 4 * count_values(X))
    if isa.kernels.StatisticsPass(as_rows(X), team).compute()["finite"]:
        return False
    refuse_infinity(X if isinstance(X, np.ndarray) else X.data)
    return True


def refuse_infinity(X: FloatArray) -> None:
    if np.isinf(X).any():
        raise ValueError("X contains infinity.")


def refuse_gaps(X: Matrix, names: list[Any] | None) -> None:
    """Raise if X holds NaN, and name the first column that does."""
    if isinstance(X, np.ndarray):
        columns = np.flatnonzero(np.isnan(X).any(axis=0))
    else:
        columns = X.indices[np.isnan(X.data)]
    if len(columns):
        raise ValueError(
            f"X contains NaN in {name_column(int(columns.min()), names)}. "
            "Pass allow_missing=True to take NaN as a value that was not observed."
        )


def name_column(position: int, names: list[Any] | None) -> str:
    return f"column {position if names is None else names[position]!r}"
