"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an ImportError that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which comes with protoclust's {extra!r} extra: "
            f'run pip install ".[{extra}]" in the source folder.'
        ) from error
