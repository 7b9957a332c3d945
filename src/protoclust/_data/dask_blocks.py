"""A Dask array or DataFrame as blocks. Each task runs on the worker that holds its rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from numpy.typing import NDArray

from protoclust._data.block_base import Block, Blocks, add_up, is_dask, make_block
from protoclust._data.frames import read_matrix
from protoclust._data.validation import check_weights, stored_type
from protoclust._data.vectors import may_hold_lists
from protoclust._engine.extras import require
from protoclust._engine.memory import available_memory

dask = require("dask", "dask")
dask_array = require("dask.array", "dask")
distributed = require("distributed", "dask")

T = TypeVar("T")
_TASK_BYTES = 2**30  # A worker can spill only the blocks that no running task holds.


class _Group(NamedTuple):
    """Blocks that lie on one worker, and the threads of the one task that works on them."""

    indices: list[int]
    n_threads: int


class DaskBlocks(Blocks):
    def __init__(self, X: Any, sample_weight: Any, keep: bool) -> None:
        try:
            self._client = distributed.get_client()
        except ValueError:
            self._client = None
        _secede()
        X = _as_matrix(X)
        self.shape, self.stored = X.shape, stored_type(X.dtype)
        weights = _as_weights(sample_weight, X)
        starts = np.cumsum([0, *X.chunks[0]]).tolist()
        self._sizes = [size for size in X.chunks[0] if size]
        self._blocks = [
            dask.delayed(make_block)(rows, block_weights, start, 1, self.stored)
            for rows, block_weights, start, size in zip(
                X.to_delayed().ravel(), weights, starts, X.chunks[0], strict=False
            )
            if size
        ]
        self._lazy_blocks = self._blocks
        self._groups: list[_Group] = []
        n_bytes = X.size * self.stored.itemsize
        if keep and self._client:
            self._blocks = self._client.compute(self._blocks)
            self._groups = self._group_by_worker()
        elif keep and n_bytes < available_memory() / 4:
            self._blocks = dask.persist(*self._blocks)

    def map(self, task: Callable[..., T], *arguments: Any) -> list[T]:
        call = _Call(task, arguments)
        if not self._groups:
            return list(_aligned(dask.compute(*map(dask.delayed(call), self._blocks))))
        answers = self._on_groups(call.each)
        indices = (index for group in self._groups for index in group.indices)
        by_index = dict(zip(indices, chain.from_iterable(answers), strict=True))
        return [by_index[index] for index in range(len(self._blocks))]

    def total(self, task: Callable[..., T], *arguments: Any) -> T:
        call = _Call(task, arguments)
        if self._groups:
            return cast(T, add_up(self._on_groups(call.total)))
        parts = [dask.delayed(call)(block) for block in self._blocks]
        while len(parts) > 1:
            parts = [dask.delayed(add_up)(parts[i : i + 16]) for i in range(0, len(parts), 16)]
        return cast(T, _aligned(parts[0].compute()))

    def _on_groups(self, function: Callable[[list[Block], int], T]) -> list[T]:
        groups = [[self._blocks[index] for index in group.indices] for group in self._groups]
        threads = [group.n_threads for group in self._groups]
        # The last pass's futures are released only now, or their release would delay these tasks.
        self._futures = self._client.map(function, groups, threads, pure=False)
        return list(_aligned(self._client.gather(self._futures)))

    def map_rows(self, task: Callable[..., Any], like: NDArray[Any], *arguments: Any) -> Any:
        call = dask.delayed(_Call(task, arguments))
        return dask_array.concatenate(
            [
                dask_array.from_delayed(call(block), (size, *like.shape[1:]), meta=like[:0])
                for block, size in zip(self._lazy_blocks, self._sizes, strict=True)
            ]
        )

    def _everywhere(self, function: Callable[[str], None], argument: str) -> None:
        function(argument)
        if self._client:
            self._client.run(function, argument, on_error="ignore")

    def _group_by_worker(self) -> list[_Group]:
        """One group for each worker, since scheduling a task costs as much as a small block's work.

        A worker that may have to spill gets small groups instead, each for one of its threads.
        """
        distributed.wait(self._blocks)
        holders, threads = self._client.who_has(self._blocks), self._client.nthreads()
        limits = self._client.run(_memory_limit, on_error="ignore")
        held = defaultdict(list)
        for index, block in enumerate(self._blocks):
            held[min(holders.get(block.key) or [""])].append(index)
        groups = []
        for worker, indices in held.items():
            n_bytes = sum(self._sizes[i] for i in indices) * self.shape[1] * self.stored.itemsize
            n_threads = threads.get(worker, 1)
            if n_bytes <= max((limits.get(worker) or np.inf) / 2, _TASK_BYTES):
                groups.append(_Group(indices, n_threads))
            else:
                count = min(max(n_threads, -(-n_bytes // _TASK_BYTES)), len(indices))
                groups += [_Group(indices[start::count], 1) for start in range(count)]
        return groups


class _Call:
    """A task with its arguments, which Dask is not to search for keys or to hash."""

    def __init__(self, task: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.task, self.arguments = task, arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.task, self.arguments = state["task"], _aligned(state["arguments"])

    def __call__(self, block: Block) -> Any:
        return self.task(block, *self.arguments)

    def each(self, blocks: list[Block], n_threads: int) -> list[Any]:
        return _on_threads(self, _share_threads(blocks, n_threads), n_threads)

    def total(self, blocks: list[Block], n_threads: int) -> Any:
        blocks = _share_threads(blocks, n_threads)
        shares = [blocks[start::n_threads] for start in range(min(n_threads, len(blocks)))]
        return add_up(_on_threads(lambda share: add_up(map(self, share)), shares, n_threads))


def _share_threads(blocks: list[Block], n_threads: int) -> list[Block]:
    """Where threads outnumber blocks, each block gets several."""
    return [block._replace(n_jobs=max(n_threads // len(blocks), 1)) for block in blocks]


def _on_threads(function: Callable[[Any], T], items: list[Any], n_threads: int) -> list[T]:
    if min(n_threads, len(items)) == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))


def _memory_limit(dask_worker: Any) -> int | None:
    return cast(int | None, dask_worker.memory_manager.memory_limit)


def _aligned(value: T) -> T:
    """A copy of arguments or results, whose arrays may come from the disk or network unaligned."""
    return deepcopy(value)


def _secede() -> None:
    """If the caller is itself a Dask task, give its place in the worker's pool to other tasks.

    It never rejoins: waiting for a place while it holds a lock could deadlock with another fit.
    """
    with suppress(ValueError, KeyError):  # It is not a task, or it has seceded already.
        distributed.secede()


def _as_matrix(X: Any) -> Any:
    """A Dask array whose chunks are whole rows, and of known sizes."""
    frame = X.to_frame() if hasattr(type(X), "to_frame") else X
    X = _vectors_as_array(frame) if may_hold_lists(frame) else _with_sizes(X)
    if X.ndim != 2 or not X.size:
        raise ValueError(f"X must be a 2D array with at least one row and column, not {X.shape}.")
    if not isinstance(dask_array.utils.meta_from_array(X), np.ndarray):
        raise TypeError("The chunks of a Dask array must be dense NumPy arrays.")
    return X.rechunk({1: -1})


def _with_sizes(collection: Any) -> Any:
    """A Dask array, DataFrame or Series as an array whose chunks have known sizes."""
    if hasattr(type(collection), "to_frame"):
        return _frame_as_array(collection.to_frame())[:, 0]
    if is_dask_dataframe(collection):
        return _frame_as_array(collection)
    is_known = not np.isnan(collection.shape).any()
    return collection if is_known else collection.copy().compute_chunk_sizes()


def _frame_as_array(frame: Any) -> Any:
    # Dask's own `to_dask_array` may count the rows of other partitions than it then converts.
    partitions = frame.to_delayed()
    sizes = dask.compute(*map(dask.delayed(len), partitions))
    return _join_partitions(partitions, sizes, _read_partition(frame._meta, None))


def _vectors_as_array(frame: Any) -> Any:
    """Only the partitions themselves tell the length and the element type of their lists."""
    partitions = frame.to_delayed()
    found = dask.compute(*map(dask.delayed(_measure_partition), partitions, range(len(partitions))))
    filled = [place for place, (size, _) in enumerate(found) if size]
    if not filled:
        raise ValueError("X must have at least one row.")
    sizes, likes = zip(*(found[place] for place in filled), strict=True)
    for place, like in zip(filled, likes, strict=True):
        if like.shape != likes[0].shape:
            raise ValueError(
                f"Partition {place} of X has vectors of length {like.shape[1]:,}, where others "
                f"have {likes[0].shape[1]:,}."
            )
    return _join_partitions([partitions[place] for place in filled], sizes, np.concatenate(likes))


def _measure_partition(partition: Any, place: int) -> tuple[int, Any]:
    if not len(partition):
        return 0, None
    return len(partition), read_matrix(partition, f"X.partitions[{place}]")[:0].copy()


def _join_partitions(partitions: Any, sizes: Any, like: NDArray[Any]) -> Any:
    read = dask.delayed(_read_partition)
    return dask_array.concatenate(
        [
            dask_array.from_delayed(read(partition, like.dtype), (size, like.shape[1]), meta=like)
            for partition, size in zip(partitions, sizes, strict=True)
        ]
    )


def _read_partition(partition: Any, dtype: Any) -> NDArray[Any]:
    return np.asarray(read_matrix(partition), dtype)


def _as_weights(sample_weight: Any, X: Any) -> Any:
    """For each chunk of X, its lazy weights or None."""
    if not is_dask(sample_weight):
        weights = check_weights(sample_weight, len(X))
        if weights is None:
            return [None] * X.numblocks[0]
        return dask_array.from_array(weights, (X.chunks[0],), name=False).to_delayed()
    lazy = _with_sizes(sample_weight).astype(np.float64)
    if lazy.shape != X.shape[:1]:
        raise ValueError(f"sample_weight has shape {lazy.shape}, but X has {len(X)} rows.")
    check_weights(dask.compute(lazy.min(), lazy.max()), 2)
    return lazy.rechunk((X.chunks[0],)).to_delayed()
