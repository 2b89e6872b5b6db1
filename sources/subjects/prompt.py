"""A text as a model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ...errors import UserError

Token = tuple[int, int, int]
"""An id, and where its characters start and end. A token that the text does not spell, such as BOS, has none."""


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: tuple[Token, ...]

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(id_ for id_, _, _ in self.tokens)

    def places(self, start: int, end: int) -> list[int]:
        """The positions of the tokens that hold any of `text[start:end]`."""
        found = [place for place, (_, left, right) in enumerate(self.tokens) if max(left, start) < min(right, end)]
        if not found:
            raise UserError(f"The tokenizer drops {self.text[start:end]!r} from {self.text!r}. Word it another way.")
        return found

    def last_token(self, start: int, end: int) -> int:
        """The position at which the model has read all of `text[start:end]`."""
        return self.places(start, end)[-1]


class Speller(Protocol):
    @property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end an answer."""

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        """What has no token is a UserError; unless not `strict`, and there is a token for the unknown."""

    def decode(self, ids: Sequence[int]) -> str: ...
