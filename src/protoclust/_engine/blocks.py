"""Rows that no kernel can read in one piece, served as C-contiguous float blocks."""

from __future__ import annotations

import mmap
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from protoclust._engine.validation import FloatArray, Weights, as_plain, check_weights

T = TypeVar("T")
_MAPPED_BLOCK_BYTES = 32 * 2**20

# What tasks in this process keep from pass to pass, by session and then by any key. Anything here
# may vanish with its worker, so a task must be able to do without it.
_kept: dict[str, dict[Any, Any]] = {}


class Block(NamedTuple):
    X: FloatArray
    weights: Weights
    first_row: int
    n_jobs: int | None  # the threads that a task on this block may use


class Blocks(ABC):
    """Checked rows and weights. No block is empty."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    is_mapped = False

    @abstractmethod
    def map(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        """`task(block, *arguments)` for each block, in order."""

    @abstractmethod
    def total(self, task: Callable[..., T], *arguments: Any) -> T:
        """The sum, by `+`, of what `map` would list."""

    @abstractmethod
    def map_rows(self, task: Callable[..., Any], like: NDArray[Any], *arguments: Any) -> Any:
        """The arrays that `task` returns, end to end: lazily, where the rows are lazy.

        `like` has their type and their shape but for the number of rows.
        """

    def take(self, indices: NDArray[np.intp]) -> FloatArray:
        """Some rows, as an array."""
        wanted, order = np.unique(indices, return_inverse=True)
        return np.concatenate(self.map(_take, wanted))[order]

    @contextmanager
    def session(self) -> Iterator[str]:
        """A name under which tasks may keep things, through `kept`, until the context ends."""
        name = uuid4().hex
        try:
            yield name
        finally:
            self._everywhere(_forget, name)

    def _everywhere(self, function: Callable[[str], None], argument: str) -> None:
        function(argument)


def kept(session: str) -> dict[Any, Any]:
    return _kept.setdefault(session, {})


def _forget(session: str) -> None:
    _kept.pop(session, None)


def _take(block: Block, wanted: NDArray[np.intp]) -> FloatArray:
    start, stop = np.searchsorted(wanted, [block.first_row, block.first_row + len(block.X)])
    return block.X[wanted[start:stop] - block.first_row]


def add_up(parts: Iterable[T]) -> T:
    return reduce(operator.add, parts)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 stays float32, and other numbers become float64."""
    if dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {dtype}.")
    return np.dtype(np.float32 if (dtype.kind, dtype.itemsize) == ("f", 4) else np.float64)


class OneBlock(Blocks):
    """Checked rows in one piece, for code that is written for blocks."""

    def __init__(self, X: FloatArray, sample_weight: Any, n_jobs: int | None) -> None:
        self.block = Block(X, check_weights(sample_weight, len(X), n_jobs), 0, n_jobs)
        self.shape, self.dtype = X.shape, X.dtype

    def map(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        return [task(self.block, *arguments)]

    def total(self, task: Callable[..., T], *arguments: Any) -> T:
        return task(self.block, *arguments)

    def map_rows(self, task: Callable[..., Any], like: NDArray[Any], *arguments: Any) -> Any:
        return task(self.block, *arguments)


class ConvertedBlocks(Blocks):
    """A memory map of another type or layout, converted a block at a time on every pass."""

    is_mapped = True

    def __init__(self, X: NDArray[Any], sample_weight: Any, n_jobs: int | None) -> None:
        self._X, self._n_jobs = X, n_jobs
        self._weights = check_weights(sample_weight, len(X), n_jobs)
        self.shape, self.dtype = X.shape, float_type(X.dtype)

    def __iter__(self) -> Iterator[Block]:
        step = max(_MAPPED_BLOCK_BYTES // (self.shape[1] * self.dtype.itemsize), 1)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            weights = None if self._weights is None else self._weights[rows]
            yield Block(as_plain(self._X[rows], self.dtype), weights, start, self._n_jobs)

    def map(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        return [task(block, *arguments) for block in self]

    def total(self, task: Callable[..., T], *arguments: Any) -> T:
        return add_up(task(block, *arguments) for block in self)

    def map_rows(self, task: Callable[..., Any], like: NDArray[Any], *arguments: Any) -> Any:
        joined = np.empty((self.shape[0], *like.shape[1:]), like.dtype)
        for block in self:
            joined[block.first_row : block.first_row + len(block.X)] = task(block, *arguments)
        return joined

    def take(self, indices: NDArray[np.intp]) -> FloatArray:
        return as_plain(self._X[indices], self.dtype)


def is_mapped(X: Any) -> bool:
    """Whether X is a view of a memory map."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and hasattr(X, "__dask_graph__")


def as_blocks(X: Any, sample_weight: Any, n_jobs: int | None, *, keep: bool) -> Blocks | None:
    """X as blocks, or None if it belongs in one piece. `keep` says that many passes will follow."""
    if isinstance(X, Blocks):
        return X
    if is_dask(X):
        from protoclust._engine.dask_blocks import DaskBlocks

        return DaskBlocks(X, sample_weight, keep)
    if is_mapped(X) and X.ndim == 2 and X.size:
        readable = X.dtype == float_type(X.dtype) and X.flags.c_contiguous and X.flags.aligned
        return None if readable else ConvertedBlocks(X, sample_weight, n_jobs)
    return None
