"""Linear algebra that Ctrl-C can interrupt."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from protoclust._engine.threads import result_of

_LEAST_SLOW_WIDTH = 512


def interruptibly(function: Callable[..., Any], *matrices: Any) -> Any:
    """`function(*matrices)`, for one call of BLAS or LAPACK on square matrices.

    Those libraries never check for signals, and take seconds on thousands of features. So a large
    call runs on a thread of its own while the caller waits. An interrupted caller leaves at once,
    and the thread ends when the call does.
    """
    if len(matrices[0]) < _LEAST_SLOW_WIDTH:
        return function(*matrices)
    executor = ThreadPoolExecutor(1, thread_name_prefix="protoclust")
    try:
        return result_of(executor.submit(function, *matrices))
    finally:
        executor.shutdown(wait=False)
