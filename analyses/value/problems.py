"""The problems that `value` asks, their wording, and reading the answers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...data.addition import AdditionTask, draw_operands
from ...data.batch import Ints
from ...data.config import AdditionConfig
from ...errors import UserError
from ...probes.table import Floats
from ...probes.value import TEST, TRAIN, VALIDATION
from ...sources.subjects.prompt import Edit, Prompt
from ...sources.subjects.subject import Subject

OPERAND = re.compile(r"\{([ab])\}")
NUMBER = re.compile(r"\s*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?![.,]?\d)(.*)", re.DOTALL | re.ASCII)
# What follows the first number of "12 + 34 = 46" or of "3 million", which is not the answer.
GOES_ON = re.compile(r" *(?:[-+−*×/^=]|(?:x|plus|minus|times|hundred|thousand|[mb]illion|trillion)\b)")
UNFINISHED = re.compile(r"\s*-?(?:\d[\d,.]*)? *")
SURPLUS = 8  # pairs drawn for each one wanted, since some are repeats or do not fit


def check_template(template: str, flag: str) -> None:
    if re.search("[\ud800-\udfff]", template):
        raise UserError(f"{flag} {template!r} is not in UTF-8. Type it in a terminal that uses UTF-8.")
    if sorted(OPERAND.findall(template)) != ["a", "b"]:
        raise UserError(
            f"{flag} needs one {{a}} and one {{b}} for the operands, as in '{{a}} + {{b}} =': {template!r}."
        )
    if template.endswith(("{a}", "{b}")) or re.search(r"(?:\d|\{[ab]\})\{[ab]\}|\{[ab]\}\d", template):
        raise UserError(f"In {flag} {template!r}, an operand would run into another number or the answer. Part them.")


def parse_answer(text: str, is_whole: bool) -> float:
    """Return the number that a continuation begins with, or NaN. Unless `is_whole`, the text may be cut off."""
    found = NUMBER.fullmatch(text)
    if not found or GOES_ON.match(found[2]) or (not is_whole and found[2] in ("", ",")):
        return math.nan
    return float(found[1].replace(",", ""))


@dataclass(frozen=True)
class Problem:
    a: int
    b: int
    prompt: Prompt
    a_start: int
    """Where the first operand starts in the prompt's text."""
    a_positions: tuple[int, ...]
    b_position: int


@dataclass(frozen=True)
class ProblemSet:
    """The problems of one operation, in one template."""

    subject: Subject
    template: str
    arithmetic: AdditionConfig
    """Which operands there are: an arithmetic run's own, and otherwise any in decimal."""
    seed: int

    def result(self, a: Ints, b: Ints) -> Ints:
        return a + b if self.arithmetic.operation == "addition" else a - b

    def fits(self, a: Ints, b: Ints) -> NDArray[np.bool_]:
        """Return which problems can be used: a logarithm needs numbers above 0, and a run's results have a bound."""
        result, bound = self.result(a, b), self.arithmetic.base**self.arithmetic.answer_digits
        return (a > 0) & (b > 0) & (result > 0) & (result < bound)

    def pairs(self, length: int, count: int, held_out: bool, purpose: str) -> Ints:
        """Return [2, up to count] operands of one length, with no pair twice in either order.

        A hash of the unordered pair holds a tenth of them out. It is the one that an arithmetic run trains by, so
        neither a probe nor such a model has been fitted to a held-out pair.
        """
        fixed = replace(self.arithmetic, digits=length, min_digits=length, sampling="by-length")
        drawn = draw_operands(fixed, SURPLUS * count, held_out, "value", purpose, length, self.seed)
        drawn = drawn[:, self.fits(*drawn)]
        firsts = np.unique(np.sort(drawn, axis=0), axis=1, return_index=True)[1]
        return drawn[:, np.sort(firsts)[:count]]

    def split_pairs(self, lengths: Sequence[int], count: int) -> Ints:
        """Return [4, problems]: a, b, their length and the split. Each length has up to `count`, split 80/10/10."""
        parts = []
        for length in lengths:
            train = self.pairs(length, count - 2 * (count // 10), False, "probes")
            held_out = self.pairs(length, 2 * (count // 10), True, "probes")
            splits = [TRAIN] * train.shape[1] + np.resize([TEST, VALIDATION], held_out.shape[1]).tolist()
            parts.append(np.vstack([np.hstack([train, held_out]), np.full(len(splits), length), splits]))
        return np.hstack(parts).astype(np.int64)

    def ask(self, a: int, b: int) -> Problem:
        text, spans = "", {}
        for index, part in enumerate(OPERAND.split(self.template)):
            words = str({"a": a, "b": b}[part]) if index % 2 else part
            if index % 2:
                spans[part] = len(text), len(text) + len(words)
            text += words
        prompt = self.subject.encode(text)
        return Problem(a, b, prompt, spans["a"][0], tuple(prompt.places(*spans["a"])), prompt.last_token(*spans["b"]))

    def ask_all(self, a: Ints, b: Ints) -> list[Problem]:
        return list(map(self.ask, a.tolist(), b.tolist()))

    def answers(self, problems: Sequence[Problem], edits: Sequence[Edit] = ()) -> Floats:
        """Return the model's greedy answers, with NaN for one that is no number."""
        subject, prompts = self.subject, [problem.prompt for problem in problems]
        if not prompts:
            return np.zeros(0)
        stops = subject.speller.stop_ids
        if isinstance(task := subject.task, AdditionTask):
            found = subject.complete(prompts, edits, max_tokens=task.config.answer_digits + 1)
            return np.array([task.read_answer(ids) if ids[-1] in stops else None for ids in found], dtype=np.float64)
        # Enough for a digit a token, with commas. It depends on no other prompt, so neither does an answer.
        room = 2 * self.arithmetic.digits + 4
        found = subject.complete(prompts, edits, max_tokens=room, until=lambda text: not UNFINISHED.fullmatch(text))
        return np.array([parse_answer(subject.decode(ids), ids[-1] in stops) for ids in found])
