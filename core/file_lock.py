"""The lock that gives a run, a sweep or a store one writer. The kernel holds it, so it ends with its process."""

import errno
import fcntl
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError

BUSY = (errno.EACCES, errno.EAGAIN)

logger = logging.getLogger(__name__)

# A process never conflicts with its own POSIX lock, and loses it by closing any descriptor of the file. So it looks
# here before it opens one. The process id is part of the key because a fork inherits this set, but not the locks.
_posix_locks: set[tuple[int, Path]] = set()


@dataclass(frozen=True)
class FileLock:
    """An exclusive lock on a file. A file system without locks, as some clusters have, only causes a warning.

    A run is locked with lockf (`posix`), so that a fork that outlives the trainer does not keep the lock. Sweeps and
    stores use flock. Do not change the call for a file: queued jobs run frozen code that would not see the other kind,
    and taking both kinds deadlocks on NFS, which implements one with the other.
    """

    path: Path
    posix: bool = False

    @contextmanager
    def held(self, refusal: Callable[[str], str] | None = None) -> Iterator[None]:
        """Hold the lock. If it is taken, raise a UserError with `refusal(holder)`, or wait if there is no `refusal`."""
        if refusal and self._key in _posix_locks:
            raise UserError(refusal("this process"))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b", buffering=0) as file:
            try:
                (fcntl.lockf if self.posix else fcntl.flock)(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
            except OSError as error:
                if refusal and error.errno in BUSY:
                    file.seek(0)
                    holder = file.read().decode(errors="replace").strip()
                    raise UserError(refusal(holder or "another process")) from None
                logger.warning(
                    "%s cannot be locked (%s): give it one command at a time.", self.path.parent, error.strerror
                )
            with suppress(OSError):  # the disk may be full
                file.truncate(0)
                file.write(f"process {os.getpid()} on {socket.gethostname()}\n".encode())
            key = self._key
            if self.posix:
                _posix_locks.add(key)
            try:
                yield
            finally:
                _posix_locks.discard(key)

    def is_held(self) -> bool:
        """Return True if any process holds the lock. Asking about a POSIX lock never makes a taker fail."""
        if self._key in _posix_locks:
            return True
        try:
            with self.path.open("rb") as file:
                if self.posix:
                    os.lockf(file.fileno(), os.F_TEST, 0)
                else:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in BUSY and error.filename is None  # with a file name, it was `open` that failed
        return False

    @property
    def _key(self) -> tuple[int, Path]:
        return os.getpid(), self.path.resolve()
