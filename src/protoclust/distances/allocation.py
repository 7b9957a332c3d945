"""Refuses results that the machine cannot hold, before any time goes into them."""

import os


def check_room(what: str, n_bytes: float, advice: str) -> None:
    """Raise if `n_bytes` exceeds the machine's memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if n_bytes > memory:
        raise ValueError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:,.1f} GB of memory. {advice}"
        )
