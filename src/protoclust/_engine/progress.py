"""Progress bars on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    verbose: int, label: str, total: int | None, unit: str
) -> Iterator[Callable[[int], object] | None]:
    """Yield a function that advances a bar by a count, or None unless `verbose`."""
    if not verbose:
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit) as bar:
        yield bar.update
