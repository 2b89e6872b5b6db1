"""A vocabulary, and the one rule for which of its tokens are numbers. Stores and pretrained models both follow it.

A digit token is ASCII digits alone, perhaps with a tokenizer's mark of a word's edge: `007`, `Ġ12`, `##12`. Controls
act on those. The probed numbers are the digit tokens of one spelling that run unbroken from 0.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tokenizers import Tokenizer

FEWEST_NUMBERS = 20
"""The probes refuse fewer."""
USUAL_NUMBERS = 1000
"""How many of a pretrained model's numbers are probed, unless the user says otherwise."""

UNKNOWN = "<|unknown|>"
"""The token that stands for all those that `numscope prepare --vocab` drops."""

# Byte-level BPE writes a space as Ġ, and SentencePiece as ▁. The first GPT marks a word's end instead.
FORMS = {"bare": ("{}</w>", "{}"), "space": ("Ġ{}", "▁{}", " {}"), "subword": ("##{}",)}
IN_WORDS = {"bare": "bare", "space": "after a space", "subword": "inside a word"}
DIGIT_TOKEN = re.compile(r"(?:[ Ġ▁]+|##)?(?P<digits>[0-9]+)(?:</w>)?")


@dataclass(frozen=True)
class Vocabulary:
    pieces: tuple[str, ...]
    """Each token's text, for display."""
    number_ids: tuple[int, ...]
    """The id of 0, of 1, and so on: the tokens that are probed."""
    digit_ids: tuple[int, ...]
    """Every token of digits alone, `007` too, in rising order of id: the tokens that controls act on."""
    separator_id: int
    """The token that ends a document or a problem."""

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def is_digits(self) -> NDArray[np.bool_]:
        """A read-only look-up table: `is_digits[tokens]` marks the number tokens of an array."""
        table = np.zeros(len(self), dtype=bool)
        table[list(self.digit_ids)] = True
        table.flags.writeable = False
        return table


@dataclass(frozen=True)
class NumberTokens:
    """The tokens of 0, 1, 2, ... in one spelling, up to the first gap, cut to a multiple of 10."""

    spelling: str
    form: str
    """The format of a token, such as `Ġ{}`."""
    ids: tuple[int, ...]
    """The id of 0, of 1, and so on."""

    def __str__(self) -> str:
        if not self.ids:
            return f"{IN_WORDS[self.spelling]}, none"
        first, last = self.form.format(0), self.form.format(len(self.ids) - 1)
        return f'{IN_WORDS[self.spelling]}, "{first}" to "{last}"'


def number_tokens(
    tokenizer: "Tokenizer | Mapping[str, int]", limit: int | None = USUAL_NUMBERS
) -> dict[str, NumberTokens]:
    """Return each spelling's tokens for the numbers below `limit`. From transformers, pass `backend_tokenizer`."""
    find = tokenizer.get if isinstance(tokenizer, Mapping) else _reachable_id_of(tokenizer)

    def run(spelling: str, form: str) -> NumberTokens:
        ids: list[int] = []
        while len(ids) != limit and (id_ := find(form.format(len(ids)))) is not None:
            ids.append(id_)
        return NumberTokens(spelling, form, tuple(ids[: cut_to_tens(len(ids), limit)]))

    runs = {
        spelling: max((run(spelling, form) for form in forms), key=lambda tokens: len(tokens.ids))
        for spelling, forms in FORMS.items()
    }
    if runs["subword"].ids and not runs["space"].ids:  # WordPiece drops the space, and marks its absence
        runs["space"] = runs["bare"]
    return runs


def default_spelling(runs: Mapping[str, NumberTokens]) -> NumberTokens:
    """Return the bare tokens, unless they are too few to probe and another spelling has enough."""
    longest = max(runs.values(), key=lambda run: len(run.ids))
    return longest if len(runs["bare"].ids) < FEWEST_NUMBERS <= len(longest.ids) else runs["bare"]


def cut_to_tens(found: int, limit: int | None) -> int:
    """Round a count of numbers down to a multiple of 10, unless it reached the user's limit."""
    return found if found == limit else found - found % 10


def _reachable_id_of(tokenizer: "Tokenizer") -> Callable[[str], int | None]:
    """Return a look-up of ids that ignores tokens which no text produces.

    A vocabulary may list `123` though its pre-tokenizer splits text into digits. That row is never trained.
    """
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}

    def find(token: str) -> int | None:
        if tokenizer.pre_tokenizer and token not in added:
            digits = "".join(filter(str.isdigit, token))
            if not any(digits in word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(digits)):
                return None
        return tokenizer.token_to_id(token)

    return find


@dataclass(frozen=True)
class Grouping:
    """How a run of digits is cut into tokens: groups of `size`, counted from one end, of which the last may be shorter.

    These are the choices of `numscope prepare --digits`, and left-3 is Llama-3's own:

        left-3   123|456|7        right-3  1|234|567
        left-2   12|34|56|7       single   1|2|3|4|5|6|7
    """

    size: int
    from_right: bool = False

    def pattern(self, digit: str = "[0-9]") -> str:
        """Return a regular expression whose successive matches are the groups."""
        whole_groups_follow = f"(?=(?:{digit}{{{self.size}}})*(?!{digit}))" if self.from_right else ""
        return f"{digit}{{1,{self.size}}}{whole_groups_follow}"


OWN, SINGLE = "left-3", "single"
REGROUPINGS = {"right-3": Grouping(3, from_right=True), "left-2": Grouping(2), SINGLE: Grouping(1)}
GROUPING_NAMES = (OWN, *REGROUPINGS)
