"""Making sure that a store's files still hold what its manifest says, without reading 40 GB at every start.

A file is compared with its checksum once. After that its stamp (inode, size and times) is watched, and a new stamp
means another comparison. So a copy, a move or a `touch` costs one reading, and an overwrite of any size is refused.
The stamps of large files that passed are remembered in the user's cache, since a store may be read-only.
"""

import hashlib
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..core import host
from ..core.terminal import progress
from ..errors import UserError

SMALL_FILE = 1 << 26
"""Up to this many bytes, a file is read again at every start and checkpoint, whatever its stamp."""
SECONDS_AT_START = 2.0
"""How long a start waits for large files, before it leaves them to the background."""
REMEDY = "Copy the store again, or remove it and repeat `numscope prepare`."

T = TypeVar("T")

logger = logging.getLogger(__name__)


class DamagedStore(UserError):
    """A store's file is not, or may not have been, as the manifest says."""


class Stamp(NamedTuple):
    """What the file system says of a file. A program can set `mtime` back, but not `ctime`."""

    inode: int
    size: int
    mtime: int
    ctime: int


class StoreFile:
    """A file and the checksum that it should have. It is held open, so that its folder may move during a run."""

    def __init__(self, path: Path, sha256: str) -> None:
        self.path, self.sha256 = path, sha256
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.opened = self.stamp()
        self.is_large = self.opened.size > SMALL_FILE
        self.intact: Stamp | None = None
        """The stamp with which the file last matched its checksum."""
        with suppress(OSError, RuntimeError):  # there may be no home folder
            if self.is_large and self._receipt(self.opened).exists():
                self.intact = self.opened

    def stamp(self) -> Stamp:
        status = os.fstat(self._descriptor)
        return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def verify(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Read the whole file, and raise unless it matches its checksum."""
        stamp, digest, done = self.stamp(), hashlib.sha256(), 0
        while block := os.pread(self._descriptor, 1 << 22, done):
            digest.update(block)
            done += len(block)
            advance(len(block))
        if digest.hexdigest() != self.sha256:
            self.intact = None
            raise DamagedStore(f"{self.path} is damaged or overwritten: its checksum is not the manifest's. {REMEDY}")
        self.trust(stamp)

    def trust(self, stamp: Stamp) -> None:
        """Record that the file is intact for as long as it has this stamp. A failure to save that is ignored."""
        self.intact = stamp
        if self.is_large:
            with suppress(OSError, RuntimeError):
                self._receipt(stamp).parent.mkdir(parents=True, exist_ok=True)
                self._receipt(stamp).touch()

    def _receipt(self, stamp: Stamp) -> Path:
        return host.cache_folder() / "verified" / "-".join(map(str, (self.sha256, *stamp)))


class StoreGuard:
    """Watches a store's files. Its methods raise DamagedStore, and may be called from any thread.

    Only a large file of the training split may be read before it is verified. `confirm` waits for those.
    """

    def __init__(self, folder: Path, checksums: Mapping[str, str]) -> None:
        self._folder, self._checksums, self._lock = folder, checksums, threading.Lock()
        self.files = [StoreFile(folder / name, sha256) for name, sha256 in checksums.items()]
        self._unverified = [f for f in self.files if f.is_large and not f.intact and f.path.stem == "train"]
        self._failure: Exception | None = None
        self._background = threading.Thread(target=self._verify_the_rest, name="verifier", daemon=True)
        self._bytes_verified = 0

    def check(self) -> list[Stamp | None]:
        """Verify the files whose stamps are new, and return the stamps. As a rule this takes microseconds."""
        if self._failure:
            raise self._failure
        with self._lock:
            for file in self.files:
                if file not in self._unverified and file.stamp() != file.intact:
                    if file.is_large:
                        logger.info("Verifying %s, whose times are new.", file.path)
                    file.verify()
            return [file.intact for file in self.files]

    def read(self, read: Callable[[], T]) -> T:
        """Return what `read` makes of the files, at a time when none of them changed."""
        while True:
            stamps = self.check()
            try:
                result = read()
            except IndexError:  # an id beyond the vocabulary
                self.confirm()
                raise
            if self.check() == stamps:
                return result

    def start(self) -> None:
        """Begin to verify the large files. Those that take more than a moment are left to the background."""
        with self._lock:
            if is_first_call := bool(self._unverified) and self._background.ident is None:
                self._background.start()
        if is_first_call:
            self._background.join(SECONDS_AT_START)
            if self._background.is_alive():
                logger.info("Verifying %s in the background, once. Nothing is final until it passes.", self._folder)
        self.check()

    def confirm(self) -> None:
        """Raise unless all that was read so far was intact. Call this before saving a result."""
        self.start()
        if self._background.is_alive():
            total, shown = sum(file.opened.size for file in self._unverified), self._bytes_verified
            with progress(f"Verifying {self._folder.name}", total, shown) as advance:
                while self._background.is_alive():
                    self._background.join(0.5)
                    advance(step := self._bytes_verified - shown)
                    shown += step
        self.check()
        for file in self.files:
            if not file.is_large:  # a write through a memory map need not change the stamp
                file.verify()

    def _verify_the_rest(self) -> None:
        def count(size: int) -> None:
            self._bytes_verified += size

        try:
            for file in self._unverified:
                file.verify(count)
                if file.stamp() != file.opened:  # what was read before the change is lost to us
                    raise DamagedStore(
                        f"{file.path} was written or touched while it was first verified. Repeat the command."
                    )
            self._unverified = []
        except (DamagedStore, OSError) as error:
            self._failure = error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._checksums)
