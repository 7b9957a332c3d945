"""Importing scikit-learn takes a second, which a command spends on reading its table."""

import gc
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module


def import_estimators() -> None:
    """A third of the time would go on collecting garbage, and on a pandas that is never used."""
    if "sklearn" in sys.modules:
        return
    gc.disable()
    unwanted = dict.fromkeys({"pandas"} - sys.modules.keys())
    sys.modules.update(unwanted)  # type: ignore[arg-type]  # None makes an import fail.
    try:
        import_module("protoclust.kmeans")
    finally:
        for name in unwanted:
            del sys.modules[name]
        gc.freeze()
        gc.enable()


@contextmanager
def importing_estimators() -> Iterator[None]:
    """Import them on another thread meanwhile, and give that up at Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(import_estimators)
        try:
            yield
            importing.exception()  # If the import fails, it fails again where it is needed.
        except (KeyboardInterrupt, RuntimeError):  # DuckDB reports Ctrl-C as the latter.
            sys.meta_path.insert(0, stop := _Stop())
            try:
                importing.exception()
            finally:
                sys.meta_path.remove(stop)
            raise


class _Stop:
    """An import finder that interrupts the next import of any thread but the one that made it."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()

    def find_spec(self, *request: object) -> None:
        if threading.current_thread() is not self.thread:
            raise KeyboardInterrupt
