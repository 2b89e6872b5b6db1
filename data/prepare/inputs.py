"""What `numscope prepare` is given: its recipe, and the files that this names, on the disk or on the Hugging Face hub.

A dataset's files are downloaded one at a time, and read as local files are, so both give the same store. Streaming
with the datasets library does not. It checks no checksum, makes a document of each line of a .txt, reads a CSV's 007 as
7.0, and leaves out the files of all formats but one.

The hub's library is slow to import, so `data.hub` is imported only where a request is made.
"""

import glob
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import quote, unquote

from ...errors import NumscopeError, UserError, check_range, did_you_mean
from ..store import UNFINISHED
from ..tokenizer import LLAMA3
from ..vocabulary import GROUPING_NAMES
from .readers import FORMATS, format_of

HUB = "hf://"

DATASET_RECORDS = re.compile(r"(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow")
"""What the datasets library keeps beside its Arrow files: its notes, and results of `map` that repeat the text."""

_ADDRESS = re.compile(rf"{HUB}(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_COMMIT = re.compile("[0-9a-f]{7,40}")
_NOT_DATA = re.compile(rf"(.*/)?(\..*|readme.*|licen[cs]e.*|{DATASET_RECORDS.pattern})", re.IGNORECASE)
_KINDS = f"{', '.join(FORMATS)}, also compressed"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """The options that decide a store's content. Each field after the first is the flag of its name."""

    inputs: list[str]
    subset: str | None = None
    tokenizer: str = LLAMA3
    vocab: int | None = None
    held_out: float | None = None
    text_column: str | None = None
    encoding: str = "utf-8"
    skip_bad: bool = False
    max_tokens: int | None = None
    min_number_share: float = 0.0
    digits: str | None = None

    def __post_init__(self) -> None:
        check_range("--max-tokens", self.max_tokens, 1)
        if not 0 <= self.min_number_share <= 1:
            raise UserError(f"--min-number-share {self.min_number_share:g} must be a share from 0 to 1, such as 0.05.")
        if self.held_out is not None and not 0 < self.held_out <= 0.5:
            raise UserError(f"--held-out {self.held_out:g} must be a share above 0 and up to 0.5, such as 0.02.")
        if self.digits not in (None, *GROUPING_NAMES):
            raise UserError(f"--digits is one of {', '.join(GROUPING_NAMES)}, not {self.digits!r}.")
        if self.digits and self.tokenizer != LLAMA3:
            raise UserError(
                "--digits regroups the tokens of Llama-3, which has one for every group of up to three digits. "
                "Leave out --tokenizer, or --digits."
            )
        if self.from_hub and len(self.inputs) > 1:
            raise UserError(f"A dataset on the hub must be the only input, and {len(self.inputs)} were given.")
        if self.subset and not self.from_hub:
            raise UserError(f"--subset needs a dataset on the hub, written {HUB}datasets/OWNER/NAME.")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise UserError(f"--encoding {self.encoding} is unknown. Try cp1252 or latin-1.") from None

    @property
    def from_hub(self) -> bool:
        return any(given.startswith(HUB) for given in self.inputs)


@dataclass(frozen=True)
class LocalFile:
    name: str
    size: int
    stamp: str
    """A string that changes when the file does, and is known without reading the file."""

    @contextmanager
    def fetched(self, scratch: Path) -> Iterator[Path]:
        """Provide the file on the disk for the length of a `with` block."""
        yield Path(self.name)


@dataclass(frozen=True)
class HubFile:
    repo: str
    commit: str
    path: str
    size: int
    sha256: str | None
    """None for a small file: the hub lists checksums only for large ones."""
    blob_id: str
    """Git's hash of the content."""

    @property
    def name(self) -> str:
        return f"{self.repo}/{self.path}"

    @property
    def stamp(self) -> str:
        return f"{self.name} {self.commit}"

    @contextmanager
    def fetched(self, scratch: Path) -> Iterator[Path]:
        """Download the file, and remove it after use: a dataset never has to fit on the disk."""
        from ..hub import download_dataset_file

        folder = scratch / "download"
        for fragment in folder.rglob("*.incomplete"):  # of a killed process
            fragment.unlink()
        logger.info("Downloading %s (%s MB).", self.name, f"{self.size / 1e6:,.1f}")
        file = download_dataset_file(self.repo, self.commit, self.path, folder)
        if self.sha256 and file_sha256(file) != self.sha256:
            shutil.rmtree(folder)
            raise NumscopeError(f"{self.name} arrived damaged. Repeat the command to resume.")
        yield file
        shutil.rmtree(folder)


CorpusFile = LocalFile | HubFile


@dataclass(frozen=True)
class Dataset:
    """The parts of a dataset's address, which are equal however the address is spelt."""

    repo: str
    revision: str
    path: str
    subset: str | None

    @classmethod
    def parse(cls, address: str, subset: str | None) -> Self:
        if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
            raise UserError(f"{address} is no dataset's address. Write {HUB}datasets/OWNER/NAME[@REVISION][/PATH].")
        if parts["path"] and subset:
            raise UserError(f"Give either the path {parts['path']} or --subset, not both.")
        return cls(parts["repo"], unquote(parts["revision"] or "main"), parts["path"] or "", subset)

    def files(self, commit: str | None = None, **backoff: Any) -> list[HubFile]:
        """Return the text files in the order of their paths, at `commit` or else at the address's revision."""
        from ..hub import ask_api, list_dataset_files

        revision = commit or self.revision
        info = ask_api(
            f"{self.repo}@{revision}", f"datasets/{self.repo}/revision/{quote(revision, safe='')}", **backoff
        )
        configurations = (info.get("cardData") or {}).get("configs") or []
        patterns = [self.path] if self.path else _subset_patterns(self.repo, configurations, self.subset)
        found = {
            file.path: file
            for pattern in patterns
            for file in list_dataset_files(self.repo, info["sha"], re.split(r"[*?]", pattern)[0].rpartition("/")[0])
            if _is_wanted(file.path, pattern)
        }
        if not found:
            raise UserError(
                f"{self.repo} has no text files in {', '.join(patterns)}: none ends in {', '.join(FORMATS)}."
            )
        return [
            HubFile(self.repo, info["sha"], path, file.size, file.lfs.sha256 if file.lfs else None, file.blob_id)
            for path, file in sorted(found.items())
        ]

    def is_same_as(self, earlier: Self, commit: str) -> bool:
        """Return True if this address gives the files that `earlier` gave when it resolved to `commit`.

        The hub is asked only if the addresses cannot tell. Without it, a commit is taken to be that of `main`.
        """
        from ..hub import FetchError

        is_same_place = replace(self, revision=earlier.revision) == earlier
        names_commit = _COMMIT.fullmatch(self.revision) and commit.startswith(self.revision)
        if self == earlier or (is_same_place and names_commit):
            return True
        try:
            now, then = self.files(max_retries=0), earlier.files(commit)
        except FetchError:
            if not (is_same_place and self.revision == "main" and _COMMIT.fullmatch(earlier.revision)):
                raise
            logger.warning("The hub is out of reach, so commit %s of %s is used for main.", commit[:7], self.repo)
            return True
        return [file.blob_id for file in now] == [file.blob_id for file in then]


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
    """Return the files of text that a file's name, a folder or a pattern stands for."""
    path = Path(given).expanduser()
    if path.is_file() and format_of(path.name):
        return [path]
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = sorted({file for match in matches for file in _walk(match, ())})
    if not found and not path.exists():
        hint = did_you_mean(str(path), map(str, path.parent.glob("*")))
        raise UserError(f"There is no file or folder {given}.{hint or f' A dataset is {HUB}datasets/OWNER/NAME.'}")
    if any(format_of(file.name) == "arrow" for file in found):
        found = [file for file in found if not DATASET_RECORDS.fullmatch(file.name)]
    readable = [file for file in found if format_of(file.name)]
    if not readable:
        raise UserError(f"{given} has no file of text, outside stores and hidden folders. Its name ends in {_KINDS}.")
    if odd := next((file for file in readable if not file.is_file()), None):
        raise UserError(f"{odd} is a broken link, or a pipe, which cannot be read twice. Put a file in its place.")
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


def _subset_patterns(repo: str, configurations: list[dict[str, Any]], subset: str | None) -> list[str]:
    """Return the patterns of a subset's training files, from the dataset's card."""
    by_name = {entry.get("config_name", "default"): entry for entry in configurations}
    if subset is None:
        if len(by_name) > 1:  # the default one may be a hundred times what the user has in mind
            raise UserError(f"{repo} has several subsets. Choose with --subset: {_first_few(by_name)}.")
        subset = next(iter(by_name), None)
    elif subset not in by_name:
        raise UserError(f"{repo} has no subset {subset}; it has {_first_few(by_name)}.{did_you_mean(subset, by_name)}")
    entry = by_name.get(subset, {})
    listed = _as_list(entry.get("data_files", "**"))
    splits = {item["split"]: _as_list(item["path"]) for item in listed if isinstance(item, dict)}
    if len(splits) > 1 and "train" not in splits:
        raise UserError(
            f"{repo} has no train split, but {_first_few(splits)}. Add the path of the files to its address."
        )
    patterns = splits.get("train") or next(iter(splits.values()), listed)
    return [str(PurePosixPath(entry.get("data_dir", ""), pattern)) for pattern in patterns]


def _is_wanted(path: str, pattern: str) -> bool:
    """Return True for a text file that matches a path or pattern, or lies below a folder that does."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    wanted = "".join(wildcards.get(part, re.escape(part)) for part in re.split(r"(\*\*/?|\*|\?)", pattern))
    is_text = format_of(path) and (path == pattern or not _NOT_DATA.fullmatch(path))
    return bool(is_text and re.fullmatch(f"{wanted}(/.*)?", path))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _first_few(names: dict[str, Any]) -> str:
    return ", ".join([*list(names)[:8], *["..."] * (len(names) > 8)]) or "none"
