"""Expanding the inputs of `numscope prepare` into a list of files."""

import glob
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from ...errors import UserError, did_you_mean
from ..store import UNFINISHED
from .readers import FORMATS, format_of

HUB = "hf://"

DATASET_RECORDS = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow")
"""What the datasets library keeps beside its Arrow files: its notes, and results of `map` that repeat the text."""

logger = logging.getLogger(__name__)

_KINDS = f"{', '.join(FORMATS)}, also compressed"


class CorpusFile(Protocol):
    """One file of text, on the disk or on the hub."""

    is_remote: ClassVar[bool]

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def stamp(self) -> str:
        """A string that changes when the file does, and is known without reading the file."""

    def fetched(self, scratch: Path) -> AbstractContextManager[Path]:
        """Provide the file on the disk for the length of a `with` block. A download goes under `scratch`."""


@dataclass(frozen=True)
class LocalFile:
    is_remote: ClassVar[bool] = False

    name: str
    size: int
    stamp: str

    @contextmanager
    def fetched(self, scratch: Path) -> Iterator[Path]:
        yield Path(self.name)


def local_files(inputs: list[str]) -> list[CorpusFile]:
    """Return the inputs' files in order, each once. A folder's or a pattern's are sorted by name."""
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


def chain_checksum(digest: str, addition: str) -> str:
    """Extend a running checksum by one item, so that a resumed command can continue it."""
    return hashlib.sha256(os.fsencode(f"{digest}\n{addition}")).hexdigest()


def _expand(given: str) -> list[Path]:
    path = Path(given).expanduser()
    if path.is_file():
        if not format_of(path.name):
            raise UserError(f"The name of {given} does not tell its format. It must end in {_KINDS}.")
        return [path]
    if path.exists() and not path.is_dir():
        raise UserError(f"{given} is a pipe or a device, which cannot be read twice. Save the text to a file.")
    if path.is_dir() and _is_store(path):
        raise UserError(f"{given} is a store, not text. Train on it with --data.store {given}.")
    matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise UserError(f"There is no file or folder {given}.{_suggestion(path)}")
    found = sorted({file for match in matches for file in _walk(match, ())})
    if broken := next((file for file in found if format_of(file.name) and not file.exists()), None):
        raise UserError(f"{broken} is a link to {broken.readlink()}, which does not exist. Restore it, or remove it.")
    if any(format_of(file.name) == "arrow" for file in found):
        found = [file for file in found if not DATASET_RECORDS.fullmatch(file.name)]
    readable = [file for file in found if format_of(file.name)]
    if not found:
        raise UserError(f"{given} holds no files, other than hidden ones and stores. Name a file of text.")
    if not readable:
        raise UserError(f"{given} holds no file of a known format: {_KINDS}.")
    if others := [file for file in found if not format_of(file.name)]:
        logger.warning("%s: left out %d of unknown format, such as %s.", given, len(others), others[0])
    return readable


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files below a path, skipping hidden ones, stores and circular links."""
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
