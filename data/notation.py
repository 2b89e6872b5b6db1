"""How the numbers of a problem become tokens. By default as Llama-3 splits them: 1234567 is 123|456|7."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .batch import Ints
from .config import AdditionConfig
from .vocabulary import Vocabulary

DIGITS = "0123456789abcdef"
SIGNS = {"addition": "+", "subtraction": "-"}
ABSENT = -1


class Notation:
    def __init__(self, config: AdditionConfig) -> None:
        self.config, self.sign = config, SIGNS[config.operation]
        sizes = range(1, config.token_digits + 1)
        groups = ["".join(digits) for size in sizes for digits in itertools.product(DIGITS[: config.base], repeat=size)]
        self.vocabulary = self._vocabulary(groups)
        self.ids = {piece: id_ for id_, piece in enumerate(self.vocabulary.pieces)}
        self.powers = config.base ** np.arange(config.answer_digits + 1)
        self._group_ids = np.array([self.ids[group] for group in groups])
        self._sizes = config.base ** np.arange(config.token_digits + 1)
        self._first_of_size = np.cumsum([0, 0, *self._sizes[1:-1]])  # where the groups of each size begin

    def token_count(self, digits: int) -> int:
        """Return how many tokens a number of this many digits takes."""
        return -(-digits // self.config.token_digits)

    def lengths(self, numbers: Ints) -> Ints:
        return np.maximum(1, np.searchsorted(self.powers, numbers, side="right"))

    def operands(self, numbers: Ints) -> Ints:
        """Return [numbers, tokens]: each number's token ids, padded with ABSENT."""
        return self._split(numbers, self.token_count(self.config.digits), False)

    def answers(self, numbers: Ints) -> Ints:
        return self._split(numbers, self.token_count(self.config.answer_digits), self.config.reversed)

    def read_answer(self, ids: Sequence[int]) -> int | None:
        """Return the number that the leading digit tokens spell, or None if there are none."""
        pieces = [self.vocabulary.pieces[i] for i in itertools.takewhile(self.vocabulary.is_digits.__getitem__, ids)]
        return int("".join(pieces[::-1] if self.config.reversed else pieces), self.config.base) if pieces else None

    def _split(self, numbers: Ints, token_count: int, lowest_first: bool) -> Ints:
        group = self.config.token_digits
        length = (np.full_like(numbers, group * token_count) if self.config.padded else self.lengths(numbers))[:, None]
        count, position = -(-length // group), np.arange(token_count)
        nth = count - 1 - position if lowest_first else position  # which group, counted from the highest
        extent = length if self.config.grouping == "left" else count * group
        lowest = np.clip(extent - group * (nth + 1), 0, length - 1)  # the exponent of the group's last digit
        size = np.clip(np.minimum(length, extent - group * nth) - lowest, 1, group)
        value = numbers[:, None] // self.powers[lowest] % self._sizes[size]
        return np.where(position < count, self._group_ids[self._first_of_size[size] + value], ABSENT)

    def _vocabulary(self, groups: list[str]) -> Vocabulary:
        """Build the vocabulary. The compact one has the numbers, then groups with a leading zero, then the signs."""
        numbers = [group for group in groups if group == "0" or not group.startswith("0")]
        if self.config.vocabulary == "llama3":
            from .tokenizer import llama3_vocabulary

            whole = llama3_vocabulary()
        else:
            pieces = (*dict.fromkeys(numbers + groups), self.sign, "=", "<|end_of_text|>")
            whole = Vocabulary(pieces, (), tuple(range(len(groups))), len(pieces) - 1)
        # Only tokens that problems use are probed. Padding writes 7 as 007, and never as 7.
        ids = {whole.pieces[id_]: id_ for id_ in whole.digit_ids}
        size = self.config.token_digits if self.config.padded else 1
        return replace(whole, number_ids=tuple(ids[number.zfill(size)] for number in numbers))
