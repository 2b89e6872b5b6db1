"""The addition task: problems `a+b=c`, generated as they are read, and how their numbers become tokens."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .batch import ALL_ROWS, IGNORE, Batch, Ints
from .config import AdditionConfig
from .randomness import Key, below
from .vocabulary import Vocabulary

SHORTEST = len("1+1=2")

DIGITS = "0123456789abcdef"
SIGNS = {"addition": "+", "subtraction": "-"}
ABSENT = -1

MOST_ATTEMPTS = 5000


class AdditionTask:
    """Each problem is a segment. Its labels are the answer's tokens, and the separator that ends it."""

    number_counts = planted = store_digits = None

    def __init__(self, config: AdditionConfig, *, rows: int, context: int, seed: int) -> None:
        self.config, self.rows, self.context, self.seed = config, rows, context, seed
        self.fingerprint = f"addition/{config.digits}/{config.sampling}/{config.vocabulary}"
        self.notation = notation = Notation(config)
        self.vocabulary, self.sign, self.periods = notation.vocabulary, notation.sign, config.periods
        self._longest = 2 * notation.token_count(config.digits) + 2 + notation.token_count(config.answer_digits)
        if context < self._longest:
            raise UserError(f"data.context is {context}, but a problem takes up to {self._longest} tokens.")
        self._problems_per_row = (context - self._longest) // SHORTEST + 1

    def batch(self, step: int, share: slice = ALL_ROWS) -> Batch:
        return self._generate(self.rows, False, "batch", self.seed, step, share=share)[0]

    def held_out(self, rows: int) -> dict[str, Batch]:
        return {"held_out": self._generate(rows, True, "held out")[0]}

    def trained_on(self, rows: int) -> Batch:
        """Return fixed problems from the training split, to tell memorising from adding."""
        return self._generate(rows, False, "trained on")[0]

    def kinds(self, rows: int) -> dict[str, NDArray[np.bool_]]:
        """Return masks over the problems of `held_out(rows)`, by the longer operand's length and by carries."""
        _, (a, b) = self._generate(rows, True, "held out")
        measures = {"length": self.notation.lengths(np.maximum(a, b)), "carries": count_carries(self.config, a, b)}
        return {f"{name}{value}": values == value for name, values in measures.items() for value in np.unique(values)}

    def encode(self, text: str) -> list[tuple[int, int, int]]:
        """Tokenize a decimal problem such as "123+45=". Return each token's id, start and end in the text.

        Where the notation is not that of the text, as in another base, each token spans its whole number.
        """
        tokens: list[tuple[int, int, int]] = []
        for match in re.finditer(r"([0-9]+)|.", text, re.DOTALL):
            if match[1]:
                tokens += self._encode_number(match[1], match.start(), is_answer="=" in text[: match.start()])
            elif match[0] in (self.sign, "="):
                tokens.append((self.notation.ids[match[0]], *match.span()))
            else:
                raise UserError(
                    f"A run on {self.config.operation} cannot spell {match[0]!r} in {text!r}. "
                    f"It knows only problems such as 12{self.sign}7=."
                )
        return tokens

    def read_answer(self, ids: Sequence[int]) -> int | None:
        return self.notation.read_answer(ids)

    def _encode_number(self, digits: str, start: int, is_answer: bool) -> list[tuple[int, int, int]]:
        most = self.config.answer_digits if is_answer else self.config.digits
        if int(digits) >= self.config.base**most:
            raise UserError(f"{digits} is too long for a run on {self.config.in_words()}. Give shorter numbers.")
        (ids,) = (self.notation.answers if is_answer else self.notation.operands)(np.array([int(digits)]))
        pieces = [self.vocabulary.pieces[id_] for id_ in ids if id_ != ABSENT]
        if "".join(pieces) != digits:
            return [(self.notation.ids[piece], start, start + len(digits)) for piece in pieces]
        ends = start + np.cumsum([len(piece) for piece in pieces])
        return [(self.notation.ids[p], end - len(p), end) for p, end in zip(pieces, ends.tolist(), strict=True)]

    def _generate(self, rows: int, held_out: bool, *keys: Key, share: slice = ALL_ROWS) -> tuple[Batch, Ints]:
        """Return a share of the batch's rows, and the operands of its problems, [2, problems]."""
        most, own = self._problems_per_row, range(rows)[share]
        operands = draw_operands(
            self.config, rows * most, held_out, *keys, part=slice(own.start * most, own.stop * most)
        )
        rows = len(own)
        tokens, labels = self._tokenize(*operands)
        present = tokens != ABSENT

        # A row takes a problem if the longest one would still fit. Asking whether this one fits would favour
        # the short ones.
        lengths = present.sum(1).reshape(rows, most)
        starts = (lengths.cumsum(1) - lengths).ravel()
        taken = starts + self._longest <= self.context
        problem, slot = np.nonzero(present & taken[:, None])
        at = (problem // most, starts[problem] + present.cumsum(1)[problem, slot] - 1)

        shape = (rows, self.context)
        batch = Batch(np.full(shape, self.vocabulary.separator_id), np.full(shape, IGNORE), np.zeros(shape, np.int64))
        batch.tokens[at], batch.labels[at] = tokens[problem, slot], labels[problem, slot]
        batch.segments[at] = problem % most
        np.maximum.accumulate(batch.segments, axis=1, out=batch.segments)  # padding trails the last problem
        return batch, operands[:, taken]

    def _tokenize(self, a: Ints, b: Ints) -> tuple[Ints, Ints]:
        """Return tokens and labels, [problems, longest], with ABSENT where a short number leaves a gap."""
        notation = self.notation
        sign, equals, end = (
            np.full((len(a), 1), id_)
            for id_ in (notation.ids[self.sign], notation.ids["="], self.vocabulary.separator_id)
        )
        question = np.hstack([notation.operands(a), sign, notation.operands(b)])
        answer = notation.answers(a + b if self.config.operation == "addition" else a - b)
        labels = np.hstack([np.full_like(question, IGNORE), np.where(answer == ABSENT, end, answer), end])
        return np.hstack([question, equals, answer]), labels


class Notation:
    """How numbers become tokens. By default they are split as by Llama-3: 1234567 is 123|456|7."""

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


def is_held_out(a: Ints, b: Ints, operation: str = "addition") -> NDArray[np.bool_]:
    """Return True for a fixed tenth of the problems, whatever the seed.

    a+b=c, b+a=c, c-a=b and c-b=a give one another away, so they are held out together.
    """
    a = a - b if operation == "subtraction" else a
    return below(10, "held-out pair", np.minimum(a, b), np.maximum(a, b)) == 0


def draw_operands(config: AdditionConfig, count: int, held_out: bool, *keys: Key, part: slice = ALL_ROWS) -> Ints:
    """Return operands [2, count], or draw only a part of them.

    A rejected pair is drawn again at the same lengths, so those stay uniform.
    """
    which = np.arange(2 * count).reshape(2, count)[:, part]
    is_bounded = config.operation == "subtraction" or config.sampling == "bounded-sum"
    low, high = _ranges(config, which, keys)
    pairs, wanted = np.empty_like(which), np.arange(which.shape[1])

    def draw(*attempt: int) -> Ints:
        return low[:, wanted] + below((high - low)[:, wanted], *keys, *attempt, which[:, wanted])

    for attempt in range(MOST_ATTEMPTS):
        a, b = pairs[:, wanted] = draw(attempt) if config.carries else _without_carries(config, partial(draw, attempt))
        unfit = is_bounded & _overflows(config, a, b, config.base**config.digits)
        if not len(wanted := wanted[unfit | (is_held_out(a, b, config.operation) != held_out)]):
            return pairs
    raise _too_few(config)


def count_carries(config: AdditionConfig, a: Ints, b: Ints) -> Ints:
    """Count the digit positions that carry, or in subtraction that borrow."""
    moduli = config.base ** np.arange(1, config.digits + 1)
    return _overflows(config, a[:, None] % moduli, b[:, None] % moduli, moduli).sum(1)


def _ranges(config: AdditionConfig, which: Ints, keys: tuple[Key, ...]) -> tuple[Ints, Ints]:
    """Return each operand's least value, and one more than its greatest."""
    if config.sampling == "bounded-sum":
        return np.zeros_like(which), np.full_like(which, config.base**config.digits)
    lengths = config.min_digits + below(config.digits - config.min_digits + 1, *keys, "length", which)
    if config.operation == "subtraction":
        lengths = np.sort(lengths, axis=0)[::-1]
    return np.where(lengths == 1, 0, config.base ** (lengths - 1)), config.base**lengths


def _overflows(config: AdditionConfig, a: Ints, b: Ints, modulus: int | Ints) -> NDArray[np.bool_]:
    return a < b if config.operation == "subtraction" else a + b >= modulus


def _without_carries(config: AdditionConfig, draw: Callable[[int], Ints]) -> Ints:
    """Draw pairs without carries. Each group of digits is redrawn alone: a long pair is hardly ever free of them."""
    places = config.carry_group or config.token_digits
    worth, modulus = config.base ** np.arange(0, config.digits, places), config.base**places
    groups, carrying = np.zeros((), np.int64), np.ones((), bool)
    for attempt in range(MOST_ATTEMPTS):
        groups = np.where(carrying, draw(attempt)[..., None] // worth % modulus, groups)  # [2, count, groups]
        if not (carrying := _overflows(config, groups[0], groups[1], modulus)).any():
            return (groups * worth).sum(-1)
    raise _too_few(config)


def _too_few(config: AdditionConfig) -> UserError:
    return UserError(
        f"In {config.in_words()}, some lengths have too few problems to train on most and hold some out. "
        "Raise data.addition.min_digits, or the base."
    )
