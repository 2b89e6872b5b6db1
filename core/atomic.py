"""Writing files safely: atomic writes, and locks.

A reader or a crash finds the old file or the new one, and a failure names the file.
"""

import errno
import fcntl
import json
import logging
import os
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import NumscopeError, UserError

PARTIAL = ".partial"

_RUST_ERROR = re.compile(r"(?:\(os error |Os \{ code: )(\d+)")


@contextmanager
def writing(target: Path, temporary: Path | None = None) -> Iterator[None]:
    """Make a failure to write in this block an OSError that names `target`, unless it names a file already.

    Python names no file when `write` fails, and libraries written in Rust raise errors of their own.
    """
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, temporary and str(temporary)):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise
    except Exception as error:
        if isinstance(error, NumscopeError) or not (found := _RUST_ERROR.search(str(error))):
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1])), str(target)) from None


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename it to `target` if the block succeeds."""
    partial = target.with_name(f".{target.name}.{os.getpid()}{PARTIAL}")
    try:
        with writing(target, partial):
            yield partial
            sync(partial)
            partial.replace(target)
            sync(target.parent)
    finally:
        with suppress(OSError):  # it must not hide why the write failed
            partial.unlink()


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as partial:
        partial.write_bytes(content)


def write_text(target: Path, text: str) -> None:
    write_bytes(target, text.encode())


def write_together(contents: Mapping[Path, bytes], instead_of: Iterable[Path] = ()) -> None:
    """Write several files. Only when all are on the disk are `instead_of` removed, and the new ones named in order."""
    with ExitStack() as stack:
        for target, content in reversed(list(contents.items())):
            (partial := stack.enter_context(replacing(target))).write_bytes(content)
            sync(partial)
        for file in instead_of:
            file.unlink()


def write_json(target: Path, document: Any) -> None:
    write_text(target, json.dumps(document, indent=2) + "\n")


def sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with writing(path):  # NFS reports a full disk only now
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


# The lock that gives a run, a sweep or a store one writer. The kernel holds it, so it ends with its process.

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
