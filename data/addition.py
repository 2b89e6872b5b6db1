"""The addition task: problems `a+b=c`, generated as they are read."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .batch import ALL_ROWS, IGNORE, Batch, Ints
from .config import AdditionConfig
from .notation import ABSENT, Notation
from .operands import count_carries, draw_operands
from .randomness import Key

SHORTEST = len("1+1=2")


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
