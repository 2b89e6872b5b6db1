"""The second step of `numscope prepare`: choosing the held-out documents, the vocabulary and the groups of digits."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...core.terminal import progress
from ...errors import UserError
from ..batch import Ints, indices_within
from ..store import Tokens
from ..vocabulary import UNKNOWN, Grouping, Vocabulary
from .staging import DOCUMENT, TOKEN

DEFAULT_SHARE = 0.05
DEFAULT_MOST = 10_000_000

_BUCKETS = 1 << 20
_BLOCK = 1 << 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splitter:
    """Divides the tokenized documents into the training and the held-out split."""

    tokens_file: Path
    documents_file: Path
    last_bucket: int | None
    """Documents whose hash falls in this bucket or a lower one are held out. If None, the last `tail` tokens are."""
    tail: int = 0

    def blocks(self, title: str) -> Iterator[tuple[Tokens, Tokens]]:
        """Yield pairs of training and held-out tokens, about a million at a time."""
        total = left = self.tokens_file.stat().st_size // TOKEN.itemsize
        with self.tokens_file.open("rb") as file, progress(title, total) as advance:
            for documents in _documents(self.documents_file):
                cuts = np.flatnonzero(np.diff(np.cumsum(documents["length"], dtype=np.int64) // _BLOCK)) + 1
                for block in np.split(documents, cuts):
                    tokens = np.fromfile(file, TOKEN, count=int(block["length"].sum()))
                    if self.last_bucket is None:
                        held = np.arange(len(tokens)) >= left - self.tail
                    else:
                        held = np.repeat(block["hash"] % _BUCKETS <= self.last_bucket, block["length"])
                    yield tokens[~held], tokens[held]
                    left -= len(tokens)
                    advance(len(tokens))


def choose_held_out(tokens_file: Path, documents_file: Path, share: float | None) -> Splitter:
    """Hold out the documents of lowest hash, as many as come nearest to `share` of the tokens."""
    by_bucket = np.zeros(_BUCKETS, np.int64)
    for documents in _documents(documents_file):
        np.add.at(by_bucket, documents["hash"] % _BUCKETS, documents["length"].astype(np.int64))
    total = int(by_bucket.sum())
    wanted = max(1, round(share * total if share else min(DEFAULT_SHARE * total, DEFAULT_MOST)))
    buckets = np.flatnonzero(by_bucket)
    sums = np.cumsum(by_bucket[buckets])
    nearest = np.abs(sums - wanted).argmin()
    if not wanted / 2 <= sums[nearest] <= max(total / 2, 1.5 * wanted):
        logger.warning(
            "There are too few distinct documents to hold out whole ones, so the text's last %s tokens are "
            "held out. They may repeat or continue the training text.",
            f"{wanted:,}",
        )
        return Splitter(tokens_file, documents_file, None, wanted)
    if sums[nearest] > 2 * wanted:
        logger.warning("There are few documents, so %.0f%% of the text is held out.", 100 * sums[nearest] / total)
    return Splitter(tokens_file, documents_file, int(buckets[nearest]))


def check_vocab_size(vocabulary: Vocabulary, size: int) -> None:
    if size < (least := len(vocabulary.digit_ids) + 2):
        raise UserError(
            f"--vocab {size} is too small: the {least - 2:,} digit tokens, the separator and the unknown "
            f"token take {least:,}. Try {max(4096, 2 * least)}."
        )


def shrink_vocabulary(vocabulary: Vocabulary, counts: Ints, size: int) -> tuple[Vocabulary, NDArray[np.uint32]]:
    """Return a vocabulary of `size` tokens, in their old order with the unknown one last, and each old id's new id."""
    rank = counts.copy()
    rank[[*vocabulary.digit_ids, vocabulary.separator_id]] = counts.max() + 1
    kept = np.sort(np.argsort(-rank, kind="stable")[: size - 1])
    new_ids = np.full(len(vocabulary), size - 1, dtype=np.uint32)
    new_ids[kept] = np.arange(size - 1)
    smaller = Vocabulary(
        pieces=(*(vocabulary.pieces[old] for old in kept), UNKNOWN),
        number_ids=tuple(new_ids[list(vocabulary.number_ids)].tolist()),
        digit_ids=tuple(new_ids[list(vocabulary.digit_ids)].tolist()),
        separator_id=int(new_ids[vocabulary.separator_id]),
    )
    return smaller, new_ids


@dataclass(frozen=True)
class Regrouper:
    """Rewrites the digits of Llama-3's tokens. `original` is its vocabulary, or what `--vocab` kept of it.

    This comes after the text has been chosen, so the stores of all groupings hold the same text, and differ in no
    token but those of ASCII digits.
    """

    original: Vocabulary
    grouping: Grouping

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The same tokens, so that models match in size. Those that are never written no longer count as numbers."""
        original, size = self.original, self.grouping.size
        written = tuple(id_ for id_ in original.digit_ids if len(original.pieces[id_]) <= size)
        return replace(original, number_ids=original.number_ids[: 10**size], digit_ids=written)

    def regroup(self, tokens: NDArray[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
        """Return the tokens with each run of digits cut anew."""
        is_digits = self.original.is_digits[tokens]
        places = np.flatnonzero(is_digits)
        token_of, column = np.nonzero((spelt := self._digits_of[tokens[places]]) >= 0)
        digits = spelt[token_of, column]
        # The digits of one run have the same number of other tokens before them.
        others_before = (places - np.arange(len(places)))[token_of]
        lengths = np.unique(others_before, return_counts=True)[1]
        from_left = indices_within(lengths)
        counted = np.repeat(lengths, lengths) - from_left if self.grouping.from_right else from_left
        starts = np.flatnonzero((from_left == 0) | (counted % self.grouping.size == 0))
        sizes = np.diff(starts, append=len(digits))
        values = np.add.reduceat(digits * 10 ** (np.repeat(sizes, sizes) - 1 - indices_within(sizes)), starts)
        return np.insert(tokens[~is_digits], others_before[starts], self._id_of[sizes, values])

    @cached_property
    def _digits_of(self) -> Ints:
        """[vocabulary, 3]: each token's digits, padded with -1."""
        table = np.full((len(self.original), 3), -1)
        for id_ in self.original.digit_ids:
            piece = self.original.pieces[id_]
            table[id_, : len(piece)] = list(map(int, piece))
        return table

    @cached_property
    def _id_of(self) -> Ints:
        """[4, 1000]: the id of a group by its size and its value, which tells 007 from 7."""
        table = np.zeros((4, 1000), np.int64)
        for id_ in self.original.digit_ids:
            piece = self.original.pieces[id_]
            table[len(piece), int(piece)] = id_
        return table


def _documents(path: Path) -> Iterator[NDArray[np.void]]:
    with path.open("rb") as file:
        while len(documents := np.fromfile(file, DOCUMENT, count=1 << 16)):
            yield documents
