"""Atomic file writes: a reader or a crash finds the old file or the new one, and a failure names the file."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import NumscopeError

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
