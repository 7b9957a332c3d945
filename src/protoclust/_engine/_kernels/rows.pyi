from collections.abc import Callable
from typing import Any, Self, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

Reals: TypeAlias = NDArray[np.floating[Any]]
Doubles: TypeAlias = NDArray[np.float64]
Report: TypeAlias = Callable[[int], object] | None

class Span(TypedDict):
    largest: float
    finest: int

class Survey(TypedDict):
    values: Span
    weights: Span
    finite: bool
    n_rows: float
    total_weight: float
    n_weighted: float

class Team:
    size: int
    def __init__(self, size: int = 1, submit: Callable[..., object] | None = None) -> None: ...

class Rows:
    n_rows: int
    n_features: int
    single: bool
    sparse: bool

class DenseRows(Rows):
    def __init__(self, values: Reals, weights: Doubles | None = None) -> None: ...

class SparseRows(Rows):
    def __init__(
        self,
        values: Reals,
        columns: NDArray[np.int32],
        starts: NDArray[np.int64],
        n_features: int,
        weights: Doubles | None = None,
    ) -> None: ...

class Surveyor:
    def __init__(self, rows: Rows, team: Team) -> None: ...
    def survey(self) -> Survey: ...

class Centres:
    count: int
    n_features: int
    def __init__(self, rows: Rows, count: int) -> None: ...
    def load(self, array: Reals) -> Self: ...
    def to_array(self) -> Reals: ...
