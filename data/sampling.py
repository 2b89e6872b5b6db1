"""Where the rows of text start, as a pure function of store, seed and a row's index. Later releases keep it.

A row is a window of context + 1 tokens. `data.sampling` chooses among three orders:
- sequential: the split is cut into windows, each starting on the last token of the one before;
- numbers: each window lies around one occurrence of a number, its anchor, which has a random place in it;
- balanced: the same, with every number that occurs as the anchor equally often.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UserError
from .batch import Ints
from .number_index import index_file, number_positions
from .randomness import Key, below, hashed, permuted
from .store import Split, Store, prefetch

Sampling = Literal["sequential", "numbers", "balanced"]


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
        starts = self._anchors(picks, numbers) - below(self.context + 1, "place", seed, indices)
        return np.clip(starts, 0, len(self.split.tokens) - self.context - 1)

    def fixed_offsets(self, rows: int) -> Ints:
        """Return the starts of this many rows for evaluation, which are the same for every seed."""
        return self.offsets(np.arange(rows), "held out")

    def _anchors(self, picks: Ints, numbers: Ints) -> Ints:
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
