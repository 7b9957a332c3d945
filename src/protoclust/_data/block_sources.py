"""Rows that no kernel can read in one piece, served as C-contiguous float blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from protoclust._data.blocks import Block, Blocks, is_dask, is_mapped, make_block
from protoclust._data.frames import read_matrix
from protoclust._data.validation import FloatArray, as_plain, check_weights, stored_type

T = TypeVar("T")
_MAPPED_BLOCK_BYTES = 32 * 2**20


class ConvertedBlocks(Blocks):
    """A memory map of another type or layout, converted a block at a time on every pass."""

    is_mapped = True

    def __init__(
        self, X: NDArray[Any], stored: Any, sample_weight: Any, n_jobs: int | None
    ) -> None:
        self._X, self._n_jobs = X, n_jobs
        self._weights = check_weights(sample_weight, len(X), n_jobs)
        self.shape, self.stored = X.shape, stored

    def __iter__(self) -> Iterator[Block]:
        step = max(_MAPPED_BLOCK_BYTES // (self.shape[1] * self.stored.itemsize), 1)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            weights = None if self._weights is None else self._weights[rows]
            yield make_block(read_matrix(self._X[rows]), weights, start, self._n_jobs, self.stored)

    def map(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        return [task(block, *arguments) for block in self]

    def total(self, task: Callable[..., T], *arguments: Any) -> T:
        return reduce(operator.add, (task(block, *arguments) for block in self))

    def map_rows(self, task: Callable[..., Any], like: NDArray[Any], *arguments: Any) -> Any:
        joined = np.empty((self.shape[0], *like.shape[1:]), like.dtype)
        for block in self:
            joined[block.first_row : block.first_row + len(block.X)] = task(block, *arguments)
        return joined

    def take(self, indices: NDArray[np.intp]) -> FloatArray:
        return as_plain(read_matrix(self._X[indices]), self.stored)


def as_blocks(X: Any, sample_weight: Any, n_jobs: int | None, *, keep: bool) -> Blocks | None:
    """X as blocks, or None if it belongs in one piece. `keep` says that many passes will follow."""
    if isinstance(X, Blocks):
        return X
    if is_dask(X):
        from protoclust._data.dask_blocks import DaskBlocks

        return DaskBlocks(X, sample_weight, keep)
    if is_mapped(X) and X.ndim == 2 and X.size:
        stored = stored_type(read_matrix(X[:0]).dtype)
        if not (X.dtype == stored and X.flags.c_contiguous and X.flags.aligned):
            return ConvertedBlocks(X, stored, sample_weight, n_jobs)
    return None
