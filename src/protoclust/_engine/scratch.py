"""Temporary folders. One that a killed process leaves behind is removed by a later run."""

import fcntl
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from protoclust._engine.memory import temporary_folder

_LOCK = ".protoclust-lock"  # It names the machine, and is locked for as long as its process lives.
_WEEK = 7 * 24 * 3600


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "protoclust-") -> Iterator[Path]:
    """A private folder for a while, by default within the system's temporary folder."""
    parent = parent or temporary_folder()
    _remove_abandoned(parent, prefix)
    folder = Path(mkdtemp(prefix=prefix, dir=parent))
    try:
        with open(folder / _LOCK, "wb", buffering=0) as lock:
            with suppress(OSError):  # Without a lock, the file stays empty and so the folder stays.
                fcntl.flock(lock, fcntl.LOCK_EX)
                lock.write(_name_machine())
            yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        finally:  # Ctrl-C may have come in the middle of the removal.
            shutil.rmtree(folder, ignore_errors=True)


@cache  # Listing the parent once for each of its files would take quadratic time.
def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Some network file systems hide other machines' locks, so their folders are given a week."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.is_symlink() or (status := folder.stat()).st_uid != os.geteuid():
                continue
            with open(folder / _LOCK, "r+b") as lock:
                owner, is_old = lock.read(), time.time() - status.st_mtime > _WEEK
                if owner == _name_machine() or (owner and is_old):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def _name_machine() -> bytes:
    """Containers have their own host names, but share their kernel's locks and its id."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return platform.node().encode()
