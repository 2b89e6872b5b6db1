"""How much of one store's held-out text is among another's training text.

The held-out text is cut into passages: each document's last PASSAGE tokens, or all of it if it is shorter, then the
PASSAGE tokens before those, and so on. A passage is found wherever it lies in a training document.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..core.terminal import progress
from .batch import Ints
from .randomness import hashed
from .store import Split, Store

PASSAGE = 64
CHUNK_TOKENS = 2**22
BUCKETS = 2**24

Hashes = NDArray[np.uint64]


def leaked_share(scored: Store, trained: Store) -> float:
    """Return the share of the held-out tokens of `scored` that are in the training text of `trained`.

    What its own training text has too is not counted: text repeats itself, with or without the other store.
    """
    passages, lengths = _passages(scored.held_out)
    if (leaked := _found_in(trained.train, passages)).any():
        leaked &= ~_found_in(scored.train, passages)
    return float(lengths[leaked].sum() / max(1, lengths.sum()))


def _passages(split: Split) -> tuple[Hashes, Ints]:
    """Return the hash and the length of each passage."""
    hashes, lengths = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for chunk_hashes, chunk_lengths in _windows(split):
        at, ends = np.arange(len(chunk_lengths)), np.append(np.flatnonzero(chunk_lengths == 0), len(chunk_lengths))
        is_end = (ends[np.searchsorted(ends, at)] - at) % PASSAGE == 1
        hashes.append(chunk_hashes[is_end])
        lengths.append(chunk_lengths[is_end])
    return np.concatenate(hashes), np.concatenate(lengths)


def _found_in(split: Split, passages: Hashes) -> NDArray[np.bool_]:
    found, may_match = np.zeros(len(passages), bool), np.zeros(BUCKETS, bool)
    may_match[passages % BUCKETS] = True  # a quick test, which spares most of the sorting
    for hashes, _ in _windows(split):
        found |= np.isin(passages, hashes[may_match[hashes % BUCKETS]])
    return found


def _windows(split: Split) -> Iterator[tuple[Hashes, Ints]]:
    """Yield, a chunk at a time, the hash and the length of the last PASSAGE tokens of the document at each token.

    A hash is the sum of its tokens' random values, so one running sum gives them all. A separator's length is 0.
    """
    values = hashed("passage", np.arange(len(split.vocabulary)))
    with progress("Comparing the stores", len(split.tokens)) as advance:
        for first in range(0, len(split.tokens), CHUNK_TOKENS):
            before = min(first, PASSAGE)
            tokens = split.tokens[first - before : first + CHUNK_TOKENS]
            ends = np.arange(1, len(tokens) + 1)
            documents = np.maximum.accumulate(np.where(tokens == split.vocabulary.separator_id, ends, 0))
            starts, sums = np.maximum(ends - PASSAGE, documents), np.append(np.uint64(0), values[tokens].cumsum())
            yield (sums[1:] - sums[starts])[before:], (ends - starts)[before:]
            advance(len(tokens) - before)
