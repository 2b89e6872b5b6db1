"""Which token is which."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Vocabulary:
    pieces: tuple[str, ...]
    """Each token's text, for display."""
    number_ids: tuple[int, ...]
    """The id of 0, of 1, and so on: the tokens that are probed."""
    digit_ids: tuple[int, ...]
    """Every token of digits alone, `007` too, in rising order of id: the tokens that controls act on."""
    separator_id: int
    """Ends a document or a problem."""

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def is_digits(self) -> NDArray[np.bool_]:
        """A look-up table: `is_digits[tokens]` marks the number tokens of an array."""
        table = np.zeros(len(self), dtype=bool)
        table[list(self.digit_ids)] = True
        table.flags.writeable = False
        return table
