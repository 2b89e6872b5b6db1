"""The numbers of many sampled rows.

Rows that are placed around numbers hold other frequencies than the store does. A control must keep those of the rows,
or it would change two things at once. So under such sampling it draws from this pool, and not from the store.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .batch import Ints, ranks
from .randomness import Key, below
from .vocabulary import Vocabulary

POOL_TOKENS = 2**23
FEWEST_DONORS = 16


@dataclass(frozen=True)
class NumberPool:
    numbers: Ints
    """The rows' number tokens, end to end."""
    lengths: Ints
    """How many each row has, in rising order."""
    starts: Ints
    counts: Ints
    """How often each id occurs in `numbers`."""

    @classmethod
    def of(cls, windows: np.ndarray, vocabulary: Vocabulary) -> Self:
        is_number = vocabulary.is_digits[windows]
        lengths = np.count_nonzero(is_number, axis=1)
        order = np.argsort(lengths, kind="stable")
        numbers, lengths = windows[order][is_number[order]].astype(np.int64), lengths[order]
        return cls(numbers, lengths, np.cumsum(lengths) - lengths, np.bincount(numbers, minlength=len(vocabulary)))

    def of_other_rows(self, lengths: Ints, *keys: Key) -> Ints:
        """Return, end to end, the numbers of a row with each of these lengths, or a near one if few rows have it."""
        first = np.minimum(np.searchsorted(self.lengths, lengths), max(len(self.lengths) - FEWEST_DONORS, 0))
        choices = np.maximum(np.searchsorted(self.lengths, lengths, side="right") - first, FEWEST_DONORS)
        starts = self.starts[(first + below(choices, *keys)) % len(self.starts)]
        return self.numbers[(np.repeat(starts, lengths) + ranks(lengths)) % len(self.numbers)]
