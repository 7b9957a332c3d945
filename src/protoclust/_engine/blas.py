"""Holds BLAS to one thread, and keeps it from ending the process when memory runs out.

OpenBLAS maps a buffer for each call that is under way, and keeps it for later calls. If it cannot,
it exits. So the first buffers are taken on import, for every caller, and `serial_blas` raises a
MemoryError where more might be needed and would not fit.
"""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from protoclust._engine.memory import ulimits

_THREADED_WIDTH = 32  # Narrower matrices seldom wake a BLAS thread.
_BUFFER_BYTES = 33 * 2**20  # in the wheels of NumPy and SciPy, each of which has its own OpenBLAS
_LARGEST_BUFFER_BYTES = 129 * 2**20  # in other builds

# For each library that has no buffer yet, a call that takes one for any size of matrix.
_without_buffer = [np.linalg.cholesky, lapack.dpotrf]
_callers: list[int] = []  # the thread of each `serial_blas` that is under way
os.register_at_fork(after_in_child=_callers.clear)


def _require_room(n_bytes: int) -> None:
    try:
        mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError(f"Unable to allocate {n_bytes >> 20} MiB for BLAS.") from None


def _take_buffers(n_bytes: int) -> None:
    for factorize in list(_without_buffer):
        _require_room(n_bytes)
        factorize(np.eye(2))
        with suppress(ValueError):  # Another thread was quicker.
            _without_buffer.remove(factorize)


with suppress(MemoryError):  # Much can be done without BLAS.
    _take_buffers(_LARGEST_BUFFER_BYTES)


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _give_up_control() -> None:
    """Once a thread sets a limit, threadpoolctl 3.8 ignores the others until it leaves a block."""
    with _controller().limit():
        pass


class _Limit:
    """A process-wide limit, which the first of several callers sets and the last lifts."""

    def __init__(self) -> None:
        self.limiter: Any = None
        self.forget_holders()
        os.register_at_fork(after_in_child=self.forget_holders)

    def forget_holders(self) -> None:
        self.lock, self.n_holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if self.n_holders == 0:
                self.limiter = _controller().limit(limits=1, user_api="blas")
                _give_up_control()
            self.n_holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.n_holders -= 1
            if self.n_holders == 0:
                self.limiter.restore_original_limits()
                _give_up_control()


_LIMIT = _Limit()


@contextmanager
def serial_blas(width: int = 0) -> Iterator[None]:
    """For products of matrices. Give their `width` in loops that alternate them with kernel passes.

    BLAS threads spin after each call, which would halve the speed of the next pass. Under a
    `ulimit` there is one thread at any width, since each threaded product allocates, or exits.
    """
    _take_buffers(_BUFFER_BYTES)
    _callers.append(thread := threading.get_ident())
    try:
        if n_others := len(set(_callers)) - 1:
            _require_room(2 * n_others * _BUFFER_BYTES)
        with _LIMIT if width >= _THREADED_WIDTH or ulimits() else nullcontext():
            yield
    finally:
        with suppress(ValueError):  # This is a forked child.
            _callers.remove(thread)
