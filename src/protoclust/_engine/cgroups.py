"""The limits that containers, Slurm and systemd set through Linux's control groups.

A limit holds whether it is on the process's own cgroup or on one above it. psutil reads none, and
joblib and Dask miss some of those places.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    """The bytes that each limit leaves beside files in tmpfs, which count and cannot be dropped.

    Above `memory.high` a process is not killed, but it is slowed almost to a halt.
    """
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := read_text(group / name).strip()).isdecimal():
                shared = re.findall(
                    r"(?m)^(?:total_)?shmem (\d+)", read_text(group / "memory.stat")
                )
                yield max(int(limit) - max(map(int, shared), default=0), 0)


def cpu_limits() -> Iterator[int]:
    """The cores that each quota pays for, rounded up."""
    for group in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        words = " ".join(read_text(group / name) for name in names).split()
        if len(words) == 2 and words[0].isdecimal():  # No quota is "max" or -1.
            yield math.ceil(int(words[0]) / int(words[1]))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's own cgroup and of those above it, in version 1 or 2."""
    for line in read_text(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / group for group in (own, *own.parents))


def read_text(path: Path) -> str:
    """One of the kernel's files, or nothing where this system lacks it."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
