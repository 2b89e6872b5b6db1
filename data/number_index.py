"""Where each number occurs in a split, so that rows can be placed around it.

A small split is indexed in memory. A large one is read once, and its index is mapped from the user's cache, since a
store may be read-only. So memory does not grow with the store.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core import atomic, host
from ..core.atomic import FileLock
from ..core.terminal import progress
from .batch import Ints, ranks
from .store import Split, Store

CHUNK_TOKENS = 2**22


def number_positions(store: Store, split: Split) -> Ints:
    """Return the index in `split.tokens` of every 0, then of every 1, and so on, each in the order of the text."""
    size = int(split.number_counts.sum())
    if split.is_small:
        return _fill(np.empty(size, dtype=np.int64), split, lambda _: None)
    file = index_file(store, split)
    if not _is_whole(file, size):
        with FileLock(file.with_suffix(".lock")).held():  # a sweep's runs start together, and one builds it for all
            if not _is_whole(file, size):
                _write(file, size, store, split)
    return np.memmap(file, "<i8", mode="r")


def index_file(store: Store, split: Split) -> Path:
    return host.cache_folder() / "positions" / f"{store.fingerprint}-{split.name}.int64"


def _is_whole(file: Path, size: int) -> bool:
    return file.is_file() and file.stat().st_size == 8 * size


def _write(file: Path, size: int, store: Store, split: Split) -> None:
    with atomic.replacing(file) as partial, progress("Indexing the numbers", len(split.tokens)) as advance:
        with partial.open("wb") as opened:  # a full disk must show here: in a memory map it would kill the process
            for first in range(0, size, CHUNK_TOKENS):
                opened.write(bytes(8 * min(CHUNK_TOKENS, size - first)))
        positions = np.memmap(partial, "<i8", mode="r+")
        _fill(positions, split, advance)
        positions.flush()
        store.guard.confirm()


def _fill(positions: Ints, split: Split, advance: Callable[[int], None]) -> Ints:
    """Sort the numbers' positions into `positions` by counting, a chunk of the text at a time."""
    counts = split.number_counts
    number_of = np.full(len(split.vocabulary), -1, dtype=np.int32)
    number_of[list(split.vocabulary.number_ids)] = np.arange(len(counts))
    next_free = np.cumsum(counts) - counts
    for first in range(0, len(split.tokens), CHUNK_TOKENS):
        numbers = number_of[split.tokens[first : first + CHUNK_TOKENS]]
        found = np.flatnonzero(numbers >= 0)
        here = np.bincount(numbers[found], minlength=len(counts))
        positions[np.repeat(next_free, here) + ranks(here)] = first + found[np.argsort(numbers[found], kind="stable")]
        next_free += here
        advance(len(numbers))
    return positions
