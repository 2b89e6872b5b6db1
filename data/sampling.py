"""Where the rows of text start, as a pure function of store, seed and a row's index. Later releases keep it.

A row is a window of context + 1 tokens. `data.sampling` chooses among three orders:
- sequential: the split is cut into windows, each starting on the last token of the one before;
- numbers: each window lies around one occurrence of a number, its anchor, which has a random place in it;
- balanced: the same, with every number that occurs as the anchor equally often.

The last two need an index of where each number occurs. A small split is indexed in memory. A large one is read once,
and its index is mapped from the user's cache, since a store may be read-only. So memory does not grow with the store.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..core import atomic, host
from ..core.atomic import FileLock
from ..core.terminal import progress
from ..errors import UserError
from .batch import Ints, indices_within
from .randomness import Key, below, hashed, permuted
from .store import Split, Store, prefetch

Sampling = Literal["sequential", "numbers", "balanced"]

CHUNK_TOKENS = 2**22

POOL_TOKENS = 2**23
DONOR_NUMBERS = 2**21
FITTING_ROUNDS = 30


@dataclass(frozen=True)
class Sequential:
    """An epoch visits every window once."""

    split: Split
    context: int

    @property
    def epoch_rows(self) -> int:
        return (len(self.split.tokens) - 1) // self.context

    def offsets(self, indices: Ints, seed: Key) -> Ints:
        return _shuffled(indices, self.epoch_rows, "order", seed) * self.context

    def fixed_offsets(self, rows: int) -> Ints:
        """Return the starts of this many rows for evaluation: evenly spread, and the same for every seed."""
        return np.arange(rows) * self.epoch_rows // rows * self.context


@dataclass(frozen=True)
class AroundNumbers:
    """An epoch has as many rows as the split has numbers. Unless it is balanced, each of those is the anchor once."""

    store: Store
    split: Split
    context: int
    balanced: bool

    @property
    def epoch_rows(self) -> int:
        return int(self.split.number_counts.sum())

    def offsets(self, indices: Ints, seed: Key) -> Ints:
        starts = self.anchors(indices, seed) - below(self.context + 1, "place", seed, indices)
        return np.clip(starts, 0, len(self.split.tokens) - self.context - 1)

    def anchors(self, indices: Ints, seed: Key) -> Ints:
        """Return where in the text these rows' anchors are."""
        counts = self.split.number_counts
        ends = np.cumsum(counts)
        if self.balanced:
            # In each round every number has one turn, and takes the next of its own occurrences.
            present = np.flatnonzero(counts)
            numbers = present[_shuffled(indices, len(present), "turn", seed)]
            picks = ends[numbers] - 1 - _shuffled(indices // len(present), counts[numbers], "anchor", seed, numbers)
        else:
            picks = _shuffled(indices, self.epoch_rows, "anchor", seed)
            numbers = np.searchsorted(ends, picks, side="right")
        return self._look_up(picks, numbers)

    def fixed_offsets(self, rows: int) -> Ints:
        """Return the starts of this many rows for evaluation, which are the same for every seed."""
        return self.offsets(np.arange(rows), "held out")

    def _look_up(self, picks: Ints, numbers: Ints) -> Ints:
        """Look up these entries of the index, and check that the text has these numbers there."""
        tokens, anchors = self.split.tokens, np.asarray(self._positions[picks])
        expected = np.array(self.split.vocabulary.number_ids)[numbers]
        if is_right := bool(((anchors >= 0) & (anchors < len(tokens))).all()):
            prefetch(tokens, anchors, 1)
            is_right = np.array_equal(tokens[anchors], expected)
        if not is_right:
            self.store.guard.confirm()  # raises if the store is at fault
            raise UserError(f"{index_file(self.store, self.split)} is damaged. Remove it, and it will be made again.")
        return anchors

    @cached_property
    def _positions(self) -> Ints:
        return number_positions(self.store, self.split)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.split, self.context, self.balanced)  # without the mapped index


Sampler = Sequential | AroundNumbers


def sampler_for(store: Store, split: Split, context: int, sampling: Sampling) -> Sampler:
    if sampling == "sequential":
        return Sequential(split, context)
    return AroundNumbers(store, split, context, balanced=sampling == "balanced")


def _shuffled(indices: Ints, size: ArrayLike, *keys: Key) -> Ints:
    """Return these items of an endless sequence that goes through 0..size-1 in a new order each time."""
    epochs, positions = np.divmod(indices, size)
    return permuted(positions, size, hashed(*keys, epochs))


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
        positions[np.repeat(next_free, here) + indices_within(here)] = (
            first + found[np.argsort(numbers[found], kind="stable")]
        )
        next_free += here
        advance(len(numbers))
    return positions


@dataclass(frozen=True)
class NumberPool:
    """A split's numbers, at the frequencies that sampled rows have.

    Rows that are placed around numbers hold other frequencies than the store does. A control must keep those of the
    rows, or it would change two things at once.
    """

    split: Split
    seed: int | str
    counts: Ints
    """How often each number token occurs in many sampled rows, by id."""
    _donors: dict[int, tuple[Ints, Ints]] = field(default_factory=dict, repr=False)

    def starts(self, lengths: Ints, keys: Ints) -> Ints:
        """Return where in `split.numbers` a run starts, for each of these lengths and keys."""
        widths = 1 << np.frexp(np.maximum(lengths - 1, 0))[1]  # a power of two, so that few sets of donors are fitted
        starts = np.empty_like(lengths)
        for width in np.unique(widths).tolist():
            if width not in self._donors:
                self._donors[width] = self._fit_donors(width)
            (donors, totals), own = self._donors[width], widths == width
            starts[own] = donors[np.searchsorted(totals, below(totals[-1], "swap", self.seed, keys[own]), side="right")]
        return starts

    def _fit_donors(self, width: int) -> tuple[Ints, Ints]:
        """Return the starts of runs from all over the split, and the running total of their weights.

        The words of a row say how many numbers it has, and which comes first. A replacement would tell of those words
        if its frequencies depended on either. So the weights are fitted, by expectation maximisation, to give every
        place in a run the frequencies of `counts`.
        """
        numbers, is_digits = self.split.numbers, self.split.vocabulary.is_digits
        size = min(max(DONOR_NUMBERS // width, 1), len(numbers))
        starts = _shuffled(np.arange(size), len(numbers), "donor", self.seed)
        prefetch(numbers, starts, width)
        donors = numbers[(starts[:, None] + np.arange(width)) % len(numbers)]

        # A cell is one number at one place. Each shares out its count among the donors that have it.
        cells = (np.cumsum(is_digits) - 1)[donors.T] * width + np.arange(width)[:, None]
        wanted, weights = np.repeat(self.counts[is_digits], width), np.ones(size)
        for _ in range(FITTING_ROUNDS):
            found = np.bincount(cells.ravel(), np.tile(weights, width), len(wanted))
            weights *= (wanted / np.maximum(found, 1e-9))[cells].mean(axis=0)
        return starts, np.cumsum(np.ceil(weights * 2**24).astype(np.int64))
