"""The `data` section of a config: what a run trains on."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Interval

from ..errors import UserError, check_range
from .controls import Perturbation
from .sampling import Sampling

LARGEST_INT64 = 2**63 - 1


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
        base: The base of the numbers, from 2 to 16. The probed periods reach up to it.
        operation: Addition or subtraction. A difference is never negative.
        carries: If false, no carry or borrow leaves a group of places, counted from the right.
        carry_group: The places in such a group; by default `token_digits`. With 1, nothing carries at all.
    """

    digits: int = 9
    sampling: Literal["by-length", "bounded-sum"] = "by-length"
    vocabulary: Literal["compact", "llama3"] = "compact"
    min_digits: int = 1
    token_digits: Annotated[int, Interval(ge=1, le=3)] = 3
    grouping: Literal["left", "right"] = "left"
    padded: bool = False
    reversed: bool = False
    base: Annotated[int, Interval(ge=2, le=16)] = 10
    operation: Literal["addition", "subtraction"] = "addition"
    carries: bool = True
    carry_group: int | None = None

    def __post_init__(self) -> None:
        most_digits = max(n for n in range(63) if self.base ** (n + 1) <= LARGEST_INT64)
        check_range("data.addition.digits", self.digits, 1, most_digits)
        check_range("data.addition.min_digits", self.min_digits, 1, self.digits)
        check_range("data.addition.carry_group", self.carry_group, 1, most_digits)
        if self.carry_group and self.carries:
            raise UserError("data.addition.carry_group needs data.addition.carries false.")
        if self.min_digits > 1 and self.sampling != "by-length":
            raise UserError("data.addition.min_digits needs data.addition.sampling by-length.")
        if self.base != 10 and self.vocabulary == "llama3":
            raise UserError(f"Llama-3 has no tokens for base {self.base}. Set data.addition.vocabulary to compact.")

    @property
    def largest_number(self) -> int:
        """The largest operand or answer that a problem can have."""
        return int(self.base**self.digits - 1) * (2 if self.answer_digits > self.digits else 1)

    @property
    def answer_digits(self) -> int:
        return self.digits + (self.sampling == "by-length" and self.operation == "addition")

    @property
    def periods(self) -> range:
        """The periods to probe. Those up to 10 are kept in every base, to show that a spike has left them."""
        return range(2, max(10, self.base) + 1)

    def in_words(self) -> str:
        """Return a label such as "9-digit addition", or "9-digit subtraction (base 12, padded)"."""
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


@dataclass(frozen=True)
class ModularConfig:
    """Problems (a + b) mod n.

    Args:
        n: The modulus, which need not be prime. The operands and the answer run from 0 to n - 1.
        held_out: The share of the unordered pairs that training never sees, the same ones for every seed.
    """

    n: Annotated[int, Interval(ge=2, le=4096)] = 59  # every pair is kept in memory, and scored at each probe
    held_out: Annotated[float, Interval(ge=0, lt=1)] = 0.2


@dataclass(frozen=True)
class DataConfig:
    """The data.

    Args:
        task: text, addition or modular. Text comes from a store, and problems are generated as they are read.
        store: A folder that `numscope prepare` made.
        perturbation: none, swap-numbers, unigram, a plugin's control, isolate-K or context-L; or two, joined by +.
        sampling: Where rows of text lie. sequential cuts the text into rows; numbers places each row around a number;
            balanced does that with every number equally often.
        context: The tokens in a row of a batch. A modular problem has two.
        workers: The threads that read batches ahead; with 0 the training loop reads them.
    """

    task: Literal["text", "addition", "modular"] = "text"
    store: str | None = None
    perturbation: str = "none"
    context: Annotated[int, Interval(ge=2, le=2**20)] = 128
    workers: Annotated[int, Interval(ge=0, le=256)] = 0
    addition: AdditionConfig = field(default_factory=AdditionConfig)
    modular: ModularConfig = field(default_factory=ModularConfig)
    sampling: Sampling = "sequential"

    def __post_init__(self) -> None:
        if self.task == "modular" and self.context % 2:
            raise UserError(f"A modular problem has two tokens, so data.context must be even, not {self.context}.")
        perturbation = Perturbation.parse(self.perturbation)
        object.__setattr__(self, "perturbation", str(perturbation))  # one spelling, so that equal configs compare equal
        if (perturbation.context or 0) >= self.context:
            raise UserError(
                f"context-{perturbation.context} cuts nothing from rows of {self.context}. Use a shorter one."
            )
        if self.task != "text" and (perturbation or self.store):
            key = "perturbation" if perturbation else "store"
            raise UserError(f"data.{key} is for text, and data.task is {self.task}. Leave it out.")
