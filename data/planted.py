"""A corpus with known answers: n mod 10 is planted through three channels that switch on separately.

Every document has the same form, whichever channels are on:

    cue cue cue cue  6 fillers  word A B word  2 to 5 fillers  separator

`word` makes each word name the last digit of the number beside it. `number` gives B the last digit of A.
`far` makes the cue, which ends 8 tokens before A, name A's last digit. A channel that is off is drawn
independently, from the same frequencies. This calibrates the instrument, and says nothing about language.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.terminal import progress
from ..errors import UserError, check_limit, check_range, did_you_mean
from .batch import Ints
from .prepare import claimed
from .randomness import Key, below
from .store import MANIFEST, Store, Tokens, write_blocks
from .vocabulary import Vocabulary

CHANNELS = ("word", "number", "far")
FREQUENCIES = ("flat", "peaked")

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
CUES = tuple("ABCDEFGHIJ")
FILLER = "and"

CUE_LENGTH = 4  # a tiny model takes much longer to notice a cue of one token
CUE_DISTANCE = 8
# With this many fillers the cue ends nearer to A than to the B before it, so `isolate-1` keeps the two
# together. The tail's length varies, so that the cuts of `context-L` fall everywhere in a document.
SHORTEST_TAIL, LONGEST_TAIL = 2, 5

HELD_OUT_EVERY = 50
DOCUMENTS_IN_A_BLOCK, MOST_DOCUMENTS = 100_000, 10**8


@dataclass(frozen=True)
class Planting:
    """The options that decide a planted store's content. Each field is the flag of its name in `numscope plant`."""

    channels: list[str] = field(default_factory=lambda: [*CHANNELS])
    frequencies: str = "flat"
    numbers: int = 500
    documents: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        given = [] if [*self.channels] == ["none"] else self.channels
        for name, choices in (*((channel, CHANNELS) for channel in given), (self.frequencies, FREQUENCIES)):
            if name not in choices:
                raise UserError(f"{name!r} is not one of {', '.join(choices)}.{did_you_mean(name, choices)}")
        object.__setattr__(self, "channels", [channel for channel in CHANNELS if channel in given])
        if self.numbers % 10 or not 40 <= self.numbers <= 1000:
            raise UserError(f"--numbers must be a multiple of 10 from 40 to 1000, not {self.numbers}.")
        if self.documents < HELD_OUT_EVERY:
            raise UserError(f"--documents must be at least {HELD_OUT_EVERY}, so that one is held out.")
        check_limit("--documents", self.documents, MOST_DOCUMENTS)
        check_range("--seed", self.seed, 0, 2**32 - 1)

    @property
    def vocab(self) -> int:
        """The size of the store's vocabulary."""
        return len(_vocabulary(self.numbers))


def plant(path: Path, **options: Any) -> Store:
    """Write the store that these fields of `Planting` describe, or return it if it is already made."""
    recipe = Planting(**options)
    if not (path / MANIFEST).exists():
        with claimed(path):
            write_blocks(path, _vocabulary(recipe.numbers), _blocks(recipe), about={"planted": asdict(recipe)})
    if (store := Store.open(path)).manifest.get("planted") != asdict(recipe):
        raise UserError(f"{path} holds another store, and is never overwritten. Choose another folder.")
    return store


def _blocks(recipe: Planting) -> Iterator[tuple[Tokens, Tokens]]:
    """Yield the training and the held-out tokens of each block of documents."""
    weights = _peaked(recipe.numbers) if recipe.frequencies == "peaked" else np.ones(recipe.numbers, dtype=np.int64)
    with progress("Planting", recipe.documents) as advance:
        for first in range(0, recipe.documents, DOCUMENTS_IN_A_BLOCK):
            indices = np.arange(first, min(first + DOCUMENTS_IN_A_BLOCK, recipe.documents))
            held = indices % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
            train, held_out = (_text(indices[part], recipe.channels, weights, recipe.seed) for part in (~held, held))
            yield train, held_out
            advance(len(indices))


def _vocabulary(numbers: int) -> Vocabulary:
    """Return a vocabulary in which a number is its own id. The words, cues, filler and separator follow."""
    pieces = (*(f" {piece}" for piece in (*range(numbers), *WORDS, *CUES, FILLER)), ".")
    return Vocabulary(pieces, tuple(range(numbers)), tuple(range(numbers)), separator_id=len(pieces) - 1)


def _peaked(numbers: int) -> Ints:
    """Return weights that fall as 1 / √(n + 10), and double for a multiple of 5, again of 10, and again of 100."""
    n = np.arange(numbers)
    roundness = sum((n % base == 0).astype(np.int64) for base in (5, 10, 100))
    return np.rint(1e6 / np.sqrt(n + 10)).astype(np.int64) << roundness


def _text(documents: Ints, channels: Collection[str], weights: Ints, seed: int) -> NDArray[np.uint16]:
    """Return the tokens of the documents with these indices, end to end."""
    first_word = len(weights)
    first_cue = first_word + len(WORDS)
    filler = first_cue + len(CUES)
    separator = filler + 1

    def number(name: str, digits: Ints | None = None) -> Ints:
        return _draw(weights, digits, name, seed, documents)

    def digit(channel: str, of: Ints, name: str) -> Ints:
        return (of if channel in channels else number(name)) % 10

    a = number("A")
    b = number("B", a % 10 if "number" in channels else None)
    columns: list[Ints | int] = [
        *[first_cue + digit("far", a, "cue")] * CUE_LENGTH,
        *[filler] * (CUE_DISTANCE - 2),
        first_word + digit("word", a, "word of A"),
        a,
        b,
        first_word + digit("word", b, "word of B"),
        *[filler] * (LONGEST_TAIL + 1),
    ]
    table = np.column_stack(np.broadcast_arrays(*columns)).astype(np.uint16)
    ends = len(columns) - 1 - below(LONGEST_TAIL - SHORTEST_TAIL + 1, "tail", seed, documents)
    table[np.arange(len(documents)), ends] = separator
    return table[np.arange(len(columns)) <= ends[:, None]]


def _draw(weights: Ints, digits: Ints | None, *keys: Key) -> Ints:
    """Draw numbers in proportion to their weights; if `digits` is given, among those with that last digit."""
    by_digit = np.arange(len(weights)).reshape(-1, 10).T.ravel()
    totals = np.cumsum(weights[by_digit])
    edges = np.append(0, totals.reshape(10, -1)[:, -1])
    low, high = (0, totals[-1]) if digits is None else (edges[digits], edges[digits + 1])
    return by_digit[np.searchsorted(totals, low + below(high - low, *keys), side="right")]
