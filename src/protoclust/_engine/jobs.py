"""Runs fits that are written as generators of kernel jobs: one alone, or many side by side.

A fit says once what its stages are. Run side by side, each stage of all the fits is one call to
the kernels, which spread it over threads without the interpreter.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, TypeVar

from protoclust._engine import isa

T = TypeVar("T")
if TYPE_CHECKING:
    Steps = Generator[isa.kernels.Job, None, T]
else:
    Steps = Generator[object, None, T]


def run(steps: Steps[T]) -> T:
    """The result of one fit, whose jobs use their own team."""
    try:
        while True:
            next(steps).finish()
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


def run_together(fits: Sequence[Steps[T]], team: isa.kernels.Team) -> list[T | Exception]:
    """Each fit's result, or what it raised. Their jobs must be made for `team.alone()`."""
    results: dict[int, T | Exception] = {}
    running = list(enumerate(fits))
    while running:
        jobs = []
        for index, steps in running:
            try:
                jobs.append(next(steps))
            except StopIteration as stop:
                results[index] = stop.value
            except Exception as error:
                results[index] = error
        running = [(index, steps) for index, steps in running if index not in results]
        isa.kernels.Jobs(jobs, team).finish()
    return [results[index] for index in range(len(fits))]
