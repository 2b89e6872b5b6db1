"""This machine's cores, memory and cache."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BYTES_A_PARAMETER = 16  # in training: a weight, its gradient and two moments, in float32
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller, in cgroup v2 and v1


def cores() -> int:
    """Return how many cores this process may use. Under SLURM that is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """Return the bytes that our processes may use together: the machine's memory, or a job's or container's share."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()])


def memory_per_process() -> int:
    """Return the bytes that one process may use, which `ulimit -v` and `ulimit -d` can lower."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([memory(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and of those above it. SLURM limits the job, and not each task."""
    for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # without a limit the file is missing, or says "max"
                yield int((CGROUPS / controller / group / LIMIT_FILES[controller]).read_bytes())


def cache_folder() -> Path:
    """Return the user's folder for what numscope can make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "numscope"
