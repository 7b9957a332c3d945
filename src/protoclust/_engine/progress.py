"""Progress bars on stderr."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Report = Callable[[int], object]


def progress(
    verbose: int, label: str, total: int | None, unit: str
) -> AbstractContextManager[Report | None]:
    """A context with a function that advances a bar by a count, or with None unless `verbose`."""
    return _bar(label, total, unit) if verbose else nullcontext()


@contextmanager
def _bar(label: str, total: int | None, unit: str) -> Iterator[Report]:
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit) as bar:
        yield bar.update
