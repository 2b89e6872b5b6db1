"""The files that the inputs of `numscope prepare` stand for."""

import glob
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..errors import UserError, did_you_mean
from .records import FORMATS, format_of
from .store import UNFINISHED

HUB = "hf://"

logger = logging.getLogger(__name__)

_KINDS = f"{', '.join(FORMATS)}, also compressed"


class CorpusFile(Protocol):
    """One file of text, here or on the hub."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def stamp(self) -> str:
        """Changes when the file does, and is known without reading it."""

    def fetched(self, scratch: Path) -> AbstractContextManager[Path]: ...


@dataclass(frozen=True)
class LocalFile:
    name: str
    size: int
    stamp: str

    @contextmanager
    def fetched(self, scratch: Path) -> Iterator[Path]:
        yield Path(self.name)


def local_files(inputs: list[str]) -> list[CorpusFile]:
    """The inputs in their order, a folder or a pattern in the order of its names, and no file twice."""
    files: dict[Path, CorpusFile] = {}
    for path in (path for given in inputs for path in _expand(given)):
        if (real := path.resolve()) in files:
            logger.warning("%s is named twice, and is read once.", path)
            continue
        status = path.stat()
        files[real] = LocalFile(str(path), status.st_size, f"{real} {status.st_size} {status.st_mtime_ns}")
    return list(files.values())


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def chained(digest: str, addition: str) -> str:
    """One checksum for a sequence, which can be taken up again at any point of it."""
    return hashlib.sha256(os.fsencode(f"{digest}\n{addition}")).hexdigest()


def _expand(given: str) -> list[Path]:
    path = Path(given).expanduser()
    if path.is_file():
        if not format_of(path.name):
            raise UserError(f"The name of {given} does not tell its format. It must end in {_KINDS}.")
        return [path]
    if path.exists() and not path.is_dir():
        raise UserError(f"{given} is a pipe or a device, which cannot be read twice. Save the text to a file.")
    matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise UserError(f"There is no file or folder {given}.{_suggestion(path)}")
    found = sorted({file for match in matches for file in _walk(match, ())})
    readable = [file for file in found if format_of(file.name)]
    if not readable:
        raise UserError(f"{given} holds no file of a known format: {_KINDS}.")
    if others := [file for file in found if not format_of(file.name)]:
        logger.warning("%s: left out %d of unknown format, such as %s.", given, len(others), others[0])
    return readable


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The files below a path, without hidden ones, stores, or links that lead in a circle."""
    if not path.is_dir():
        if above or not _is_store(path.parent):
            yield path
    elif (real := path.resolve()) not in above and not _is_store(path):
        for child in path.iterdir():
            if not child.name.startswith(".") and child.name != "__MACOSX":
                yield from _walk(child, (*above, real))


def _is_store(folder: Path) -> bool:
    return folder.name == UNFINISHED or (folder / UNFINISHED).exists() or (folder / "train.tokens").exists()


def _suggestion(path: Path) -> str:
    if path.parent.is_dir():
        return did_you_mean(str(path), map(str, path.parent.iterdir()))
    if re.fullmatch(r"[\w.-]+/[\w.-]+", str(path)) and not format_of(path.name):
        return f" For a Hugging Face dataset, write {HUB}datasets/{path}."
    return ""
