"""What this machine offers: cores, memory, and locks on files."""

import errno
import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

BYTES_A_PARAMETER = 16  # in training: a weight, its gradient and two moments, in float32
HELD = (errno.EACCES, errno.EAGAIN)

logger = logging.getLogger(__name__)


def cores() -> int:
    """Those that this process may use: under SLURM, not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def take_lock(file: IO[str], lock: Callable[[Any, int], Any], folder: Path, *, wait: bool = False) -> bool:
    """Be the one writer of a folder while `file` is open. False if another process is.

    `lock` is `fcntl.flock` or `fcntl.lockf`. A file system without locks, as some clusters have, costs a warning.
    """
    try:
        lock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in HELD and not wait:
            return False
        logger.warning("%s cannot be locked (%s): give it one command at a time.", folder, error.strerror)
    return True
