"""A token store: flat arrays that are mapped into memory, and a manifest. docs/formats.md has the format."""

import hashlib
import json
import mmap
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import atomic
from ..core.terminal import progress
from ..errors import UserError
from .batch import Ints
from .grouping import OWN, REGROUPINGS, Grouping
from .integrity import REMEDY, StoreFile, StoreGuard
from .vocabulary import Vocabulary

FORMAT = 1

MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.json"
UNFINISHED = "numscope-unfinished"
"""The folder in which `numscope prepare` keeps its work, until the manifest is written."""

SPLITS = ("train", "held_out")
FILES = (VOCABULARY, *(f"{split}.{part}" for split in SPLITS for part in ("tokens", "numbers", "counts")))

SMALL_SPLIT = 2**25
"""Up to this many tokens, a split is quick to scan and stays in the page cache."""

Tokens = NDArray[np.unsignedinteger]


@dataclass(frozen=True)
class Split:
    """The training or the held-out text. Its arrays are read-only."""

    folder: Path
    name: str
    vocabulary: Vocabulary = field(repr=False)

    @property
    def dtype(self) -> np.dtype:
        return token_dtype(self.vocabulary)

    @property
    def is_small(self) -> bool:
        return len(self.tokens) <= SMALL_SPLIT

    @cached_property
    def tokens(self) -> Tokens:
        """The documents one after another, each followed by the separator."""
        return self._mapped("tokens")

    @cached_property
    def numbers(self) -> Tokens:
        """The ids of just the digit tokens, in the order of the text."""
        return self._mapped("numbers")

    @cached_property
    def counts(self) -> Ints:
        """How often each id occurs in `tokens`."""
        return np.frombuffer((self.folder / f"{self.name}.counts").read_bytes(), dtype="<i8")

    @cached_property
    def number_counts(self) -> Ints:
        """How often the number 0 occurs, the number 1, and so on."""
        return self.counts[list(self.vocabulary.number_ids)]

    @cached_property
    def number_offsets(self) -> Ints:
        """The index in `tokens` of each of `numbers`. Computing it reads the whole split."""
        offsets = np.flatnonzero(self.vocabulary.is_digits[self.tokens])
        offsets.flags.writeable = False
        return offsets

    def _mapped(self, part: str) -> Tokens:
        file = self.folder / f"{self.name}.{part}"
        return np.memmap(file, self.dtype, mode="r") if file.stat().st_size else np.empty(0, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a memory map would copy all of it into each loader process.
        return type(self), (self.folder, self.name, self.vocabulary)


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    path: Path
    manifest: dict[str, Any]
    vocabulary: Vocabulary
    train: Split
    held_out: Split

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a store, checking its manifest and its files' sizes. No tokens are read, so it is quick at any size."""
        path = Path(path)
        manifest = _read_manifest(path)
        for name in FILES:
            _check_size(path / name, manifest["files"][name]["bytes"])
        for name in (VOCABULARY, "train.counts", "held_out.counts"):
            StoreFile(path / name, manifest["files"][name]["sha256"]).verify()
        if not manifest["files"]["train.tokens"]["bytes"]:
            raise UserError(f"The store {path} is empty: it has no training tokens. Prepare one from text.")
        fields = json.loads((path / VOCABULARY).read_bytes())
        pieces, number_ids, digit_ids = (tuple(fields[key]) for key in ("pieces", "number_ids", "digit_ids"))
        vocabulary = Vocabulary(pieces, number_ids, digit_ids, fields["separator_id"])
        train, held_out = (Split(path.absolute(), name, vocabulary) for name in SPLITS)
        return cls(path, manifest, vocabulary, train, held_out)

    @property
    def fingerprint(self) -> str:
        """A checksum of the content, which does not depend on where the store lies or how it was made."""
        checksums = "".join(self.manifest["files"][name]["sha256"] for name in FILES)
        return hashlib.sha256(checksums.encode()).hexdigest()[:16]

    @property
    def digits(self) -> str | None:
        """The `--digits` that the store was prepared with, if any."""
        return self.manifest.get("recipe", {}).get("digits")

    @property
    def regrouping(self) -> Grouping | None:
        """How the store cuts a run of digits, or None if it does so as its tokenizer does."""
        return REGROUPINGS.get(self.digits or OWN)

    @cached_property
    def guard(self) -> StoreGuard:
        """The watch on the store's files. It opens them now, so the store may move while it is in use."""
        guard = StoreGuard(self.train.folder, {name: self.manifest["files"][name]["sha256"] for name in FILES})
        for split in (self.train, self.held_out):
            _ = split.tokens, split.numbers, split.counts
        return guard

    def verify(self) -> None:
        """Read every byte, and compare with the manifest's checksums."""
        with progress("Verifying", sum(self.manifest["files"][name]["bytes"] for name in FILES)) as advance:
            for name in FILES:
                StoreFile(self.path / name, self.manifest["files"][name]["sha256"]).verify(advance)


def prefetch(array: Tokens, offsets: Ints, length: int) -> None:
    """Ask the kernel to read `length` items at each offset of a large memory map, all at once.

    Left to page faults, it would fetch them one at a time, each with up to megabytes around it.
    """
    if len(array) > SMALL_SPLIT and isinstance(array.base, mmap.mmap):
        for start in (offsets * array.itemsize).tolist():
            slack = start % mmap.PAGESIZE
            array.base.madvise(mmap.MADV_WILLNEED, start - slack, slack + length * array.itemsize)


def token_dtype(vocabulary: Vocabulary) -> np.dtype:
    return np.dtype("<u2" if len(vocabulary) <= 1 << 16 else "<u4")


def write_store(path: Path, vocabulary: Vocabulary, train: ArrayLike, held_out: ArrayLike) -> Store:
    """Make a store, in a new or empty folder, of tokens that already hold their separators."""
    path = Path(path)
    make_empty_folder(path)
    return write_blocks(path, vocabulary, [(np.ravel(train), np.ravel(held_out))], about={})


def make_empty_folder(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise UserError(f"{path} is not empty, and is never overwritten. Choose another folder.")


def write_blocks(
    path: Path, vocabulary: Vocabulary, blocks: Iterable[tuple[Tokens, Tokens]], about: dict[str, Any]
) -> Store:
    """Write each pair of training and held-out tokens in turn, and last the manifest, with `about` in it.

    After a failure the files are removed, so that the command can be repeated.
    """
    try:
        with atomic.writing(path):
            manifest = {"format": FORMAT, **about, **_write_files(path, vocabulary, blocks)}
        atomic.write_json(path / MANIFEST, manifest)
    except BaseException:
        for name in (MANIFEST, *FILES):
            (path / name).unlink(missing_ok=True)
        raise
    for name in FILES:
        file = StoreFile(path / name, manifest["files"][name]["sha256"])
        file.trust(file.opened)
    return Store.open(path)


def _write_files(path: Path, vocabulary: Vocabulary, blocks: Iterable[tuple[Tokens, Tokens]]) -> dict[str, Any]:
    """Write all but the manifest, and return what that says of them."""
    dtype = token_dtype(vocabulary)
    counts = {split: np.zeros(len(vocabulary), dtype="<i8") for split in SPLITS}
    digests = {name: hashlib.sha256() for name in FILES}
    with ExitStack() as stack:
        files = {name: stack.enter_context((path / name).open("wb")) for name in FILES}

        def append(name: str, content: Any) -> None:
            files[name].write(content)
            digests[name].update(content)

        append(VOCABULARY, _as_json(vocabulary))
        for block in blocks:
            for split, tokens in zip(SPLITS, block, strict=True):
                ids = tokens.astype(np.intp)
                if len(ids) and not 0 <= ids.min() <= ids.max() < len(vocabulary):
                    raise UserError(f"The {split} tokens hold ids outside 0 to {len(vocabulary) - 1}.")
                stored = np.ascontiguousarray(tokens, dtype)
                append(f"{split}.tokens", stored)
                append(f"{split}.numbers", stored[vocabulary.is_digits[ids]])
                counts[split] += np.bincount(ids, minlength=len(vocabulary))
        for split in SPLITS:
            append(f"{split}.counts", counts[split])
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    listing = {name: {"bytes": (path / name).stat().st_size, "sha256": digests[name].hexdigest()} for name in FILES}
    splits = {split: _split_counts(counts[split], vocabulary) for split in SPLITS}
    return {"dtype": dtype.str, "files": listing, "splits": splits}


def _as_json(vocabulary: Vocabulary) -> bytes:
    fields = {
        "separator_id": int(vocabulary.separator_id),
        "number_ids": list(map(int, vocabulary.number_ids)),
        "digit_ids": list(map(int, vocabulary.digit_ids)),
        "pieces": vocabulary.pieces,
    }
    return json.dumps(fields).encode()


def _split_counts(counts: Ints, vocabulary: Vocabulary) -> dict[str, Any]:
    documents, number_counts = int(counts[vocabulary.separator_id]), counts[list(vocabulary.number_ids)]
    return {
        "documents": documents,
        "tokens": int(counts.sum()) - documents,
        "number_tokens": int(number_counts.sum()),
        "digit_tokens": int(counts[vocabulary.is_digits].sum()),
        "number_counts": number_counts.tolist(),
    }


def _read_manifest(path: Path) -> dict[str, Any]:
    file, make_one = path / MANIFEST, f"Make one with `numscope prepare TEXT --out {path}`."
    if not path.exists():
        raise UserError(f"There is no store at {path}. {make_one}")
    if not path.is_dir():
        raise UserError(f"{path} is a file, and a store is a folder. Make one with `numscope prepare`.")
    if not file.exists():
        if (path / UNFINISHED).exists():
            raise UserError(f"The store {path} is unfinished. Repeat its `numscope prepare` to resume it.")
        if not any(path.iterdir()):
            raise UserError(f"{path} is an empty folder, not a store. {make_one}")
        raise UserError(f"{path} is not a store: it has no {MANIFEST}. Make one with `numscope prepare`.")
    try:
        manifest = json.loads(file.read_bytes())
        newer = manifest["format"] > FORMAT
        is_valid = newer or all({"bytes", "sha256"} <= manifest["files"][name].keys() for name in FILES)
    except (ValueError, LookupError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise UserError(f"{file} is damaged, or is not a store's manifest. {REMEDY}")
    if newer:
        raise UserError(f"{path} has store format {manifest['format']}. Upgrade numscope to read it.")
    return manifest


def _check_size(file: Path, expected: int) -> None:
    if not file.is_file():
        raise UserError(f"{file} is missing from its store. {REMEDY}")
    if (size := file.stat().st_size) != expected:
        fault = "truncated" if size < expected else "too long"
        raise UserError(f"{file} is {fault}: {size:,} bytes, not the manifest's {expected:,}. {REMEDY}")
