"""A batch of tokens, labels and segment ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

IGNORE = -100
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Batch:
    """Three arrays of shape [rows, time].

    `labels[r, t]` is the target of position t, or IGNORE. `segments[r, t]` counts up from 0 along a row,
    and nothing crosses from one segment into another: no attention, convolution, state or label.
    """

    tokens: Ints
    labels: Ints
    segments: Ints

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.tokens[rows], self.labels[rows], self.segments[rows])

    def split(self, rows: int) -> list[Self]:
        """Return the batch in parts of at most this many rows."""
        return [self[start : start + rows] for start in range(0, len(self), rows)]

    @property
    def label_count(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORE))

    def flatten(self) -> tuple[Ints, Ints]:
        """Return every token that the model sees or predicts, as one sequence, and each token's segment id.

        A row's last label, unless it was dropped, is the last token of the row's last segment.
        """
        tokens = np.column_stack([self.tokens, self.labels[:, -1]])
        segments = np.column_stack([self.segments, self.segments[:, -1]])
        in_row = segments[:, -1:] + 1
        kept = tokens != IGNORE
        return tokens[kept], (segments + np.cumsum(in_row, axis=0) - in_row)[kept]


def share_of(rows: int, rank: int, ranks: int) -> slice:
    """Return the rows of a global batch that one of several ranks takes."""
    return slice(rows * rank // ranks, rows * (rank + 1) // ranks)


def indices_within(lengths: Ints) -> Ints:
    """Return each item's index within its group, for groups laid end to end: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
