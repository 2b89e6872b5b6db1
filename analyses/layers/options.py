"""The flags of `--analysis layers`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...errors import UserError, check_limit, check_range
from ...probes.embeddings import checked_periods
from ...probes.table import MIN_ROWS
from ..user_text import Template, read_templates
from .numerals import Notation, numerals


@dataclass(frozen=True)
class Options:
    """The numbers, how they are written, and where they are read.

    Args:
        start: The first number. It may be negative.
        count: How many numbers. By default 1000, or fewer if an addition run's numbers end sooner.
        stride: The step between numbers. Periods count these steps, so with 10, period 10 is the tens digit.
        decimals: Write each number with this many of its digits after the point: with 2, 123 is 1.23.
        notation: 1230, 1,230, 1.230e+3, or one thousand two hundred thirty.
        script: The digits' script, by Unicode's name: arabic-indic, devanagari, thai, fullwidth, ...
        language: The language of number words: en, de, fr, zh, ...
        template: A sentence with {n} where the number goes. The states of several are averaged.
        templates: A file of such sentences, one to a line.
        read: Where the state is read: at the number's last token, the token after it, or the sentence's last.
        periods: The periods T to test. By default 2, 5 and 10, or the divisors of a run's own base.
        seed: The seed of the folds and the shuffles.
    """

    start: int = 0
    count: int | None = None
    stride: int = 1
    decimals: int = 0
    notation: Notation = "digits"
    script: str = "latin"
    language: str = "en"
    template: tuple[str, ...] = ()
    templates: Path | None = None
    read: Literal["number", "next", "end"] = "number"
    periods: tuple[int, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("--count", self.count, MIN_ROWS)
        check_limit("--count", self.count, 100_000)
        if not self.stride:
            raise UserError("--stride 0 would give one number over and over. Give another.")
        check_range("--decimals", self.decimals, 0, 100)
        check_range("--seed", self.seed, 0, 2**32 - 1)
        if self.notation == "words" and (self.decimals or self.script != "latin"):
            raise UserError("--notation words writes whole numbers, in no digits. Leave out --decimals and --script.")
        if self.notation != "words" and self.language != "en":
            raise UserError("--language is that of number words. Add --notation words, or leave it out.")
        if self.periods:
            checked_periods(self.periods)
        self.written([self.start])
        self.own_templates()

    def written(self, numbers: Sequence[int]) -> list[str]:
        return numerals(
            numbers, decimals=self.decimals, notation=self.notation, script=self.script, language=self.language
        )

    def own_templates(self) -> list[Template]:
        return read_templates(self.template, self.templates)
