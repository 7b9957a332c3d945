"""What an estimator can be fitted on, where scikit-learn's tags have no word for it."""

from typing import NamedTuple


class Support(NamedTuple):
    """An estimator's `supports`. Its tags tell of sparse rows, gaps, categories and classes."""

    metrics: tuple[str, ...] = ("euclidean",)
    dask: bool = False  # whether it fits a Dask collection without computing it whole
    kinds_in_place: str = ""  # the NumPy kinds of rows that a fit does not copy
