"""Seeded samples of rows."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_SIZE = 10_000  # rows, for the indices whose time is quadratic


def sample(n_rows: int, most: int, seed: int) -> slice | NDArray[np.intp]:
    """All the rows, or `most` of them at random and in order."""
    if n_rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(n_rows, most, replace=False))
