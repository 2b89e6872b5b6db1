"""Batches of text, as a pure function of store, seed and step.

Row r of step s has the index s · rows + r. Where it starts depends on that index and the seed (see sampling.py), and
never on the control.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .batch import ALL_ROWS, Batch, Ints
from .controls import Perturbation, Rows, donor_places, run_control
from .randomness import hashed
from .sampling import POOL_TOKENS, NumberPool, Sampler, Sampling, Sequential, sampler_for
from .store import Store, Tokens, prefetch

CHECKED_ROWS = 64


class TextTask:
    """Next-token prediction on a store, under a control. Its methods may be called from any thread."""

    periods = tuple(range(2, 11))  # the periods that are probed during training

    def __init__(
        self,
        store: Store,
        *,
        rows: int,
        context: int,
        seed: int,
        perturbation: Perturbation,
        sampling: Sampling = "sequential",
    ) -> None:
        if len(store.train.tokens) <= context:
            raise UserError(
                f"{store.path} has {len(store.train.tokens):,} training tokens, too few for one row of "
                f"{context:,} and its last label. Prepare more text, or use a shorter context."
            )
        if sampling != "sequential" and not store.train.number_counts.any():
            raise UserError(
                f"data.sampling is {sampling}, and the training text of {store.path} has no number token to place a "
                "row around. Use sequential, or other text."
            )
        store.guard.check()
        self.store, self.rows, self.context = store, rows, context
        self.seed, self.perturbation, self.sampling = seed, perturbation, sampling
        self.vocabulary = store.vocabulary
        self.fingerprint = store.fingerprint
        self.planted, self.store_digits = store.manifest.get("planted"), store.digits
        self.number_counts: list[int] = store.train.number_counts.tolist()
        self._train = _Reader(sampler_for(store, store.train, context, sampling), seed)
        held_out_context = min(context, len(store.held_out.tokens) - 1)
        self._held_out = _Reader(sampler_for(store, store.held_out, held_out_context, sampling), "held out")
        self.windows = self._train.sampler.epoch_rows
        self.steps_per_epoch = self.windows / rows
        if perturbation.uses_plugin:
            self._check_reproducible()

    def batch(self, step: int, share: slice = ALL_ROWS) -> Batch:
        """Return the global batch [rows, context] of a step, counted from 0, or build only a share of its rows."""
        rows = range(self.rows)[share]
        return self.read(step * self.rows + rows.start, len(rows), self.perturbation)

    def original(self, step: int) -> Batch:
        """Return the same text as `batch(step)`, with no control."""
        return self.read(step * self.rows, self.rows, Perturbation())

    def read(self, first: int, rows: int, perturbation: Perturbation) -> Batch:
        """Return `rows` rows from index `first`, in the endless sequence of rows that the steps are cut from."""
        indices = first + np.arange(rows)
        return self.store.guard.read(lambda: self._train.read(self.offsets(indices), indices, perturbation))

    def offsets(self, indices: Ints) -> Ints:
        """Return where the rows with these indices start in the training text."""
        return self._train.sampler.offsets(indices, self.seed)

    def is_anchor(self, indices: Ints) -> NDArray[np.bool_]:
        """Return [rows, context + 1] flags of the token that each of these rows was placed around, if any."""
        positions, sampler = self.offsets(indices)[:, None] + np.arange(self.context + 1), self._train.sampler
        return positions == (-1 if isinstance(sampler, Sequential) else sampler.anchors(indices, self.seed)[:, None])

    def donors(self, indices: Ints) -> Ints:
        """Return [rows, context + 1]: for each number of these rows, the place that `swap-numbers` copies."""
        offsets = self.offsets(indices)
        text = self._train.windows(offsets).astype(np.int64)
        is_number, places = self.vocabulary.is_digits[text], np.zeros_like(text)
        places[is_number] = donor_places(self._train.rows(text, is_number, indices, offsets))
        return places

    def expected_counts(self) -> Ints:
        """Return how often each digit token is read, by id, up to a common factor."""
        pool = self.store.guard.read(lambda: self._train.pool)
        return pool.counts if pool else self.store.train.counts * self.vocabulary.is_digits

    def repetition(self, steps: int) -> str | None:
        """Say how often this many steps read the same text, if that is more than once."""
        if self.sampling == "balanced":
            counts = [count for count in self.number_counts if count]
            times = steps * self.rows / len(counts) / float(np.median(counts))
            what = "each occurrence of the median number"
        else:
            what = "the store's training text" if self.sampling == "sequential" else "each occurrence of a number"
            times = steps / self.steps_per_epoch
        return f"it reads {what} {times:.3g} times" if times > 1 else None

    def count_numbers(self, batch: Batch) -> Ints:
        """Return how often a batch has the number 0, the number 1, and so on."""
        return np.bincount(batch.tokens.ravel(), minlength=len(self.vocabulary))[list(self.vocabulary.number_ids)]

    def held_out(self, rows: int) -> dict[str, Batch]:
        """Return at most `rows` held-out rows, sampled as in training and the same for every seed."""
        reader, sampler = self._held_out, self._held_out.sampler
        if sampler.context < 1 or not (rows := min(rows, sampler.epoch_rows)):
            return {}
        offsets = self.store.guard.read(lambda: sampler.fixed_offsets(rows))
        indices = offsets // sampler.context if isinstance(sampler, Sequential) else np.arange(rows)
        controls = {"held_out": self.perturbation} | (
            {"held_out_original": Perturbation()} if self.perturbation else {}
        )
        return self.store.guard.read(
            lambda: {name: reader.read(offsets, indices, control) for name, control in controls.items()}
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
    """Reads the rows of one split. Replacements come from that split too."""

    sampler: Sampler
    seed: int | str

    @cached_property
    def pool(self) -> NumberPool | None:
        """The numbers that replacements are drawn from, if rows are placed around numbers."""
        if isinstance(self.sampler, Sequential):
            return None
        split, indices = self.sampler.split, np.arange(max(POOL_TOKENS // self.sampler.context, 16))
        windows = self.windows(self.sampler.offsets(indices, hashed("pool", self.seed)))
        counts = np.bincount(windows[split.vocabulary.is_digits[windows]], minlength=len(split.vocabulary))
        return NumberPool(split, self.seed, counts)

    def read(self, offsets: Ints, indices: Ints, perturbation: Perturbation) -> Batch:
        """Return the rows that start here. Replacements are keyed by `indices`, so they differ in each epoch."""
        text = self.windows(offsets).astype(np.int64)
        is_number = self.sampler.split.vocabulary.is_digits[text]
        if perturbation.replacement and is_number.any():
            text[is_number] = run_control(perturbation.replacement, self.rows(text, is_number, indices, offsets))
        return perturbation.cut(text, is_number)

    def rows(self, text: Ints, is_number: NDArray[np.bool_], indices: Ints, offsets: Ints) -> Rows:
        arrays = text, is_number, np.count_nonzero(is_number, axis=1), indices, offsets
        return Rows(self.sampler.split, self.seed, self.pool, *map(_read_only, arrays))

    def windows(self, offsets: Ints) -> Tokens:
        tokens, length = self.sampler.split.tokens, self.sampler.context + 1
        prefetch(tokens, offsets, length)
        return np.lib.stride_tricks.sliding_window_view(tokens, length)[offsets]


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
