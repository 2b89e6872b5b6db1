"""A token store: flat arrays that are mapped into memory, and a manifest. docs/formats.md has the format.

A store's files must still hold what its manifest says, and reading 40 GB at every start would take too long. So a
file is compared with its checksum once. After that its stamp (inode, size and times) is watched, and a new stamp
means another comparison. A copy, a move or a `touch` costs one reading, and an overwrite of any size is refused.
The stamps of large files that passed are remembered in the user's cache, since a store may be read-only.
"""

import hashlib
import json
import logging
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import atomic, host
from ..core.input_files import reading
from ..core.terminal import progress
from ..errors import UserError
from .batch import Ints
from .vocabulary import DIGIT_TOKEN, OWN, REGROUPINGS, Grouping, Vocabulary

FORMAT = 1

MANIFEST = "manifest.json"
VOCABULARY = "vocabulary.json"
TOKENIZER = "tokenizer.json"
"""A copy of the Hugging Face tokenizer that the store was made with, if any."""
UNFINISHED = "numscope-unfinished"
"""The folder in which `numscope prepare` keeps its work, until the manifest is written."""

SPLITS = ("train", "held_out")
FILES = (VOCABULARY, *(f"{split}.{part}" for split in SPLITS for part in ("tokens", "numbers", "counts")))

SMALL_SPLIT = 2**25
"""Up to this many tokens, a split is quick to scan and stays in the page cache."""

Tokens = NDArray[np.unsignedinteger]

SMALL_FILE = 1 << 26
"""Up to this many bytes, a file is read again at every start and checkpoint, whatever its stamp."""
SECONDS_AT_START = 2.0
"""How long a start waits for large files, before it leaves them to the background."""
REMEDY = "Copy the store again, or remove it and repeat `numscope prepare`."

COUNTED_TOKENS = 1 << 26
MOST_DIGITS = 18  # so that a value fits in 63 bits

T = TypeVar("T")

logger = logging.getLogger(__name__)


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

    @property
    def totals(self) -> dict[str, int]:
        """How many documents it has, and how many tokens of each kind. Separators are not counted."""
        return _totals(self.counts, self.vocabulary)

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
    def guard(self) -> "StoreGuard":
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
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise UserError(f"{path} is not empty, and is never overwritten. Choose another folder.")
    return write_blocks(path, vocabulary, [(np.ravel(train), np.ravel(held_out))], about={})


def write_blocks(
    path: Path, vocabulary: Vocabulary, blocks: Iterable[tuple[Tokens, Tokens]], about: dict[str, Any]
) -> Store:
    """Write each pair of training and held-out tokens in turn, and last the manifest, with `about` in it.

    After a failure the files are removed, so that the command can be repeated.
    """
    try:
        with atomic.writing(path):
            manifest = {"format": FORMAT, **about, **_write_files(path, vocabulary, blocks)}
        atomic.write_json(path / MANIFEST, manifest | {"checksum": _checksum(manifest)})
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
    splits = {
        split: _totals(found, vocabulary) | {"number_counts": found[list(vocabulary.number_ids)].tolist()}
        for split, found in counts.items()
    }
    return {"dtype": dtype.str, "files": listing, "splits": splits}


def _as_json(vocabulary: Vocabulary) -> bytes:
    fields = {
        "separator_id": int(vocabulary.separator_id),
        "number_ids": list(map(int, vocabulary.number_ids)),
        "digit_ids": list(map(int, vocabulary.digit_ids)),
        "pieces": vocabulary.pieces,
    }
    return json.dumps(fields).encode()


def _totals(counts: Ints, vocabulary: Vocabulary) -> dict[str, int]:
    documents = int(counts[vocabulary.separator_id])
    return {
        "documents": documents,
        "tokens": int(counts.sum()) - documents,
        "number_tokens": int(counts[list(vocabulary.number_ids)].sum()),
        "digit_tokens": int(counts[vocabulary.is_digits].sum()),
    }


def _checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _read_manifest(path: Path) -> dict[str, Any]:
    """Return the manifest, after comparing it with its own checksum and with the sizes of the files."""
    file = path / MANIFEST
    if not file.exists():
        if (path / UNFINISHED).exists():
            raise UserError(f"The store {path} is unfinished. Repeat its `numscope prepare` to resume it.")
        raise UserError(f"There is no store at {path}. Make one with `numscope prepare TEXT --out STORE`.")
    with reading(file):
        manifest = json.loads(file.read_bytes())
        if manifest["format"] > FORMAT:
            raise UserError(f"{path} has store format {manifest['format']}. Upgrade numscope to read it.")
        checksum = manifest.pop("checksum", None)  # earlier releases wrote none
        if checksum and checksum != _checksum(manifest):
            raise DamagedStore(f"{file} is damaged or edited: it fails its checksum. {REMEDY}")
        sizes = {path / name: manifest["files"][name]["bytes"] for name in FILES}
    for file, expected in sizes.items():
        if not file.is_file():
            raise UserError(f"{file} is missing from its store. {REMEDY}")
        if (size := file.stat().st_size) != expected:
            fault = "truncated" if size < expected else "too long"
            raise UserError(f"{file} is {fault}: {size:,} bytes, not the manifest's {expected:,}. {REMEDY}")
    return manifest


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


def count_numbers(store: Store, numbers: Sequence[int]) -> tuple[list[int], int]:
    """Return each number's count in the training text's first COUNTED_TOKENS, and how many tokens were read."""
    tokens = store.train.tokens[:COUNTED_TOKENS]
    store.guard.confirm()
    found = whole_numbers(tokens, store.vocabulary)
    return [int(np.sum(found == number)) for number in numbers], len(tokens)


def whole_numbers(tokens: Tokens, vocabulary: Vocabulary) -> Ints:
    """Return the values of the stand-alone integers. `100|0` is 1000; `3.5`, `1,000` and `007` are skipped."""
    values, sizes, begins_word, joins = (np.zeros(len(vocabulary), kind) for kind in (np.int64, np.int64, bool, bool))
    for id_ in vocabulary.digit_ids:
        digits = match["digits"] if (match := DIGIT_TOKEN.search(vocabulary.pieces[id_])) else ""
        sizes[id_], begins_word[id_] = len(digits), vocabulary.pieces[id_].startswith(" ")
        values[id_] = int(digits) if 0 < len(digits) <= MOST_DIGITS else 0
    joins[:] = [piece in (".", ",") for piece in vocabulary.pieces]

    positions = np.flatnonzero(vocabulary.is_digits[tokens])
    if not len(positions):
        return positions
    ids, gaps = tokens[positions], np.diff(positions, prepend=-3)
    is_first = (gaps > 1) | begins_word[ids]
    firsts, number = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    lengths = np.add.reduceat(sizes[ids], firsts)
    digits_after = np.cumsum(lengths)[number] - np.cumsum(sizes[ids])
    found = np.add.reduceat(values[ids] * 10 ** np.minimum(digits_after, MOST_DIGITS), firsts)
    joined = ((gaps == 2) & joins[tokens[positions - 1]] & ~begins_word[ids])[firsts]
    plain = (lengths <= MOST_DIGITS) & ((lengths == 1) | (found >= 10 ** np.minimum(lengths - 1, MOST_DIGITS)))
    return found[plain & ~joined & ~np.append(joined[1:], False)]
