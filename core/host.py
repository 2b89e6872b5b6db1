"""This machine's cores, memory and cache."""

import os
from pathlib import Path

BYTES_A_PARAMETER = 16  # in training: a weight, its gradient and two moments, in float32


def cores() -> int:
    """Return how many cores this process may use. Under SLURM that is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """Return the machine's memory in bytes."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def cache_folder() -> Path:
    """Return the user's folder for what numscope can make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "numscope"
