"""Which problems of addition a run trains on, and how they are written."""

from dataclasses import dataclass
from typing import Literal

from ..errors import UserError, check_range

LARGEST = 2**63 - 1


@dataclass(frozen=True)
class AdditionConfig:
    """Problems `a+b=c`, or `a-b=c`.

    Args:
        digits: The most digits that an operand has.
        sampling: With by-length, each operand's length is uniform on min_digits..digits. With bounded-sum, the
            pair is uniform among those in which no number has over that many digits.
        vocabulary: compact has only the tokens that problems use; llama3 has all of Llama-3's.
        min_digits: The fewest digits that an operand has. Equal to `digits`, it fixes the length.
        token_digits: The digits in a token: 1, 2 or 3.
        grouping: The end from which digits are grouped into tokens. From the right, the tokens line up.
        padded: Whether zeros fill every number to the tokens of the longest, which lines them up too.
        reversed: Whether the answer's tokens come lowest first.
        base: Of the numbers, from 2 to 16. The probed periods reach up to it.
        operation: A difference is never negative.
        carries: If false, no carry or borrow leaves a group of places, counted from the right.
        carry_group: The places in such a group; by default `token_digits`. With 1, nothing carries at all.
    """

    digits: int = 9
    sampling: Literal["by-length", "bounded-sum"] = "by-length"
    vocabulary: Literal["compact", "llama3"] = "compact"
    min_digits: int = 1
    token_digits: int = 3
    grouping: Literal["left", "right"] = "left"
    padded: bool = False
    reversed: bool = False
    base: int = 10
    operation: Literal["addition", "subtraction"] = "addition"
    carries: bool = True
    carry_group: int | None = None

    def __post_init__(self) -> None:
        self._require("base", 2, 16)
        most_digits = max(n for n in range(63) if self.base ** (n + 1) <= LARGEST)
        self._require("digits", 1, most_digits)
        self._require("min_digits", 1, self.digits)
        self._require("token_digits", 1, 3)
        self._require("carry_group", 1, most_digits)
        if self.carry_group and self.carries:
            raise UserError("data.addition.carry_group needs data.addition.carries false.")
        if self.min_digits > 1 and self.sampling != "by-length":
            raise UserError("data.addition.min_digits needs data.addition.sampling by-length.")
        if self.base != 10 and self.vocabulary == "llama3":
            raise UserError(f"Llama-3 has no tokens for base {self.base}. Set data.addition.vocabulary to compact.")

    @property
    def answer_digits(self) -> int:
        return self.digits + (self.sampling == "by-length" and self.operation == "addition")

    @property
    def periods(self) -> range:
        """Those up to 10 stay in every base, to show that a spike has left them."""
        return range(2, max(10, self.base) + 1)

    def in_words(self) -> str:
        """Such as "9-digit addition", or "9-digit subtraction (base 12, padded)"."""
        usual_sampling = "bounded-sum" if self.digits == 3 else "by-length"  # the paper's two tasks
        uncarried = {None: "no carries", 1: "no digit carries"}.get(
            self.carry_group, f"no carries between groups of {self.carry_group}"
        )
        departures = {
            self.sampling: self.sampling != usual_sampling,
            "fixed length" if self.min_digits == self.digits else f"{self.min_digits} or more": self.min_digits > 1,
            f"base {self.base}": self.base != 10,
            f"{self.token_digits}-digit tokens": self.token_digits != 3,
            "from the right": self.grouping == "right",
            "padded": self.padded,
            "reversed": self.reversed,
            uncarried: not self.carries,
        }
        aside = ", ".join(words for words, applies in departures.items() if applies)
        return f"{self.digits}-digit {self.operation}" + (f" ({aside})" if aside else "")

    def _require(self, name: str, least: int, most: int) -> None:
        check_range(f"data.addition.{name}", getattr(self, name), least, most)
