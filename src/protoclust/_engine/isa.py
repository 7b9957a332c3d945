"""Chooses the build of the kernels that this process runs."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from protoclust._engine._cpu import instruction_sets

_MODULE = "protoclust._engine._kernels_{}"


def available() -> list[str]:
    """The instruction sets that were built and that this processor runs, slowest first."""
    supported = [name for name, runs in instruction_sets().items() if runs]
    return [name for name in supported if find_spec(_MODULE.format(name))]


def _choose() -> str:
    names = available()
    name = os.environ.get("PROTOCLUST_ISA", "").strip().lower() or names[-1]
    if name not in names:
        raise ValueError(f"PROTOCLUST_ISA is {name!r}, but this machine runs {', '.join(names)}.")
    return name


name = _choose()

# Write `isa.kernels.Thing` where it is used, so that tests can swap the module.
if TYPE_CHECKING:
    from protoclust._engine import _kernels as kernels
else:
    kernels = import_module(_MODULE.format(name))

__all__ = ["available", "kernels", "name"]
