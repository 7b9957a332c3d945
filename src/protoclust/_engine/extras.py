"""Imports of optional dependencies."""

import re
import resource
from importlib import import_module
from typing import Any

# What the loader says of a library that does not fit in the address space.
_NO_ROOM = re.compile(
    r"failed to map segment|cannot map zero-fill|[Cc]annot allocate memory|bad_alloc"
)


def require(module: str, extra: str) -> Any:
    """The module, or an ImportError that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        if lacks_memory(error):
            raise MemoryError(f"There is no room to load {module}.") from error
        if not isinstance(error, ModuleNotFoundError):  # It is installed, and says what is wrong.
            raise
        raise ImportError(
            f"This needs {module}, which comes with protoclust's {extra!r} extra: "
            f'run pip install ".[{extra}]" in the source folder.'
        ) from error


def lacks_memory(error: BaseException | None) -> bool:
    """Whether an import failed for lack of memory, whatever error its package made of that."""
    if error is None or isinstance(error, MemoryError):
        return error is not None
    if isinstance(error, SystemError):  # An extension failed as it was loaded, and gave no cause.
        return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    return bool(_NO_ROOM.search(str(error))) or lacks_memory(error.__cause__ or error.__context__)
