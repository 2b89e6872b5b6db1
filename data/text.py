"""Batches of text, as a pure function of store, seed and step.

The order of the data never changes between versions. A split is cut into windows of context + 1 tokens, each
starting on the last token of the one before. Row r of step s has the index s · rows + r. An epoch visits every
window once, in an order that depends on the seed and the epoch alone: never on the control.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from .batch import Batch, Ints
from .controls import Perturbation
from .randomness import below, hashed
from .replacements import Rows, run_control
from .store import Split, Store, prefetch

FEISTEL_ROUNDS = 6
CHECKED_ROWS = 64


class TextTask:
    """Next-token prediction on a store, under a control. Its methods may be called from any thread."""

    periods = tuple(range(2, 11))  # the periods that are probed during training

    def __init__(self, store: Store, *, rows: int, context: int, seed: int, perturbation: Perturbation) -> None:
        if len(store.train.tokens) <= context:
            raise UserError(
                f"{store.path} has {len(store.train.tokens):,} training tokens, too few for one row of "
                f"{context:,} and its last label. Prepare more text, or use a shorter context."
            )
        store.guard.check()
        self.store, self.rows, self.context = store, rows, context
        self.seed, self.perturbation = seed, perturbation
        self.vocabulary = store.vocabulary
        self.fingerprint = store.fingerprint
        self.planted = store.manifest.get("planted")
        self.number_counts: list[int] = store.train.counts[list(self.vocabulary.number_ids)].tolist()
        self._train = _Reader(store.train, context, seed)
        self.windows = self._train.windows
        self.steps_per_epoch = self.windows / rows
        if perturbation.uses_plugin:
            self._check_reproducible()

    def batch(self, step: int) -> Batch:
        """Return the global batch [rows, context] of a step, counted from 0."""
        return self.read(step * self.rows, self.rows, self.perturbation)

    def original(self, step: int) -> Batch:
        """Return the same text as `batch(step)`, with no control."""
        return self.read(step * self.rows, self.rows, Perturbation())

    def read(self, first: int, rows: int, perturbation: Perturbation) -> Batch:
        """Return `rows` rows from index `first`, in the endless sequence of rows that the steps are cut from."""
        indices = first + np.arange(rows)
        epochs, positions = np.divmod(indices, self.windows)
        windows = _permute(positions, self.windows, keys=hashed("order", self.seed, epochs))
        return self.store.guard.read(lambda: self._train.read(windows, indices, perturbation))

    def held_out(self, rows: int) -> dict[str, Batch]:
        """Return at most `rows` windows, evenly spread and the same for every seed. Empty if the split is."""
        split = self.store.held_out
        if len(split.tokens) < 2:
            return {}
        reader = _Reader(split, min(self.context, len(split.tokens) - 1), seed="held out")
        rows = min(rows, reader.windows)
        windows = np.arange(rows) * reader.windows // rows
        controls = {"held_out": self.perturbation} | (
            {"held_out_original": Perturbation()} if self.perturbation else {}
        )
        return self.store.guard.read(
            lambda: {name: reader.read(windows, windows, control) for name, control in controls.items()}
        )

    def _check_reproducible(self) -> None:
        """Refuse a control that gives other numbers when the same rows are read again, in two parts."""
        half = CHECKED_ROWS // 2
        together = self.read(0, CHECKED_ROWS, self.perturbation).tokens
        apart = [self.read(first, half, self.perturbation).tokens for first in (0, half)]
        if not np.array_equal(together, np.concatenate(apart)):
            raise UserError(
                f"The control {self.perturbation.replacement} gave other numbers when the same rows were read again. "
                "Draw anything random from row.rng, and make each row's result depend on that row alone."
            )


@dataclass(frozen=True)
class _Reader:
    """Reads the windows of one split. Replacements come from that split too."""

    split: Split
    context: int
    seed: int | str

    @property
    def windows(self) -> int:
        return (len(self.split.tokens) - 1) // self.context

    def read(self, windows: Ints, indices: Ints, perturbation: Perturbation) -> Batch:
        """Return these windows as a batch. Replacements are keyed by `indices`, so they differ in each epoch."""
        offsets = windows * self.context
        prefetch(self.split.tokens, offsets, self.context + 1)
        every_window = np.lib.stride_tricks.sliding_window_view(self.split.tokens, self.context + 1)
        text = every_window[offsets].astype(np.int64)
        is_number = self.split.vocabulary.is_digits[text]
        if perturbation.replacement and is_number.any():
            arrays = text, is_number, np.count_nonzero(is_number, axis=1), indices, offsets
            rows = Rows(self.split, self.seed, *map(_read_only, arrays))
            text[is_number] = run_control(perturbation.replacement, rows)
        return perturbation.cut(text, is_number)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _permute(positions: Ints, size: int, keys: np.ndarray) -> Ints:
    """Map each position through the permutation of 0..size-1 that its key selects, without building it.

    A Feistel network permutes a square just larger than `size`; what lands outside goes through again.
    """
    side = math.isqrt(size - 1) + 1
    positions, pending = positions.copy(), np.arange(len(positions))
    while len(pending):
        left, right = np.divmod(positions[pending], side)
        for turn in range(FEISTEL_ROUNDS):
            left, right = right, (left + below(side, turn, keys[pending], right)) % side
        positions[pending] = left * side + right
        pending = pending[positions[pending] >= size]
    return positions
