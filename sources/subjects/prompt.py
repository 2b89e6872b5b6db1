"""What a subject is run on: prompts, edits to its hidden states, and the tokenizers of a run's own vocabulary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...data.addition import AdditionTask
from ...data.modular import ModularTask
from ...data.store import Store
from ...data.tasks import Task
from ...data.tokenizer import Tokenizer, tokenizer_of
from ...data.vocabulary import Grouping, Vocabulary
from ...errors import UserError

Floats = NDArray[np.float32]
Ids = tuple[int, ...]
Side = Literal["input", "output"]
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
        """Return the positions of the tokens that hold any of `text[start:end]`."""
        found = [place for place, (_, left, right) in enumerate(self.tokens) if max(left, start) < min(right, end)]
        if not found:
            raise UserError(f"The tokenizer drops {self.text[start:end]!r} from {self.text!r}. Word it another way.")
        return found

    def last_token(self, start: int, end: int) -> int:
        """Return the position at which the model has read all of `text[start:end]`."""
        return self.places(start, end)[-1]


class PromptTokenizer(Protocol):
    @property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end an answer."""

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        """Tokenize a text. An unknown word is a UserError, unless `strict` is False and there is an unknown token."""

    def decode(self, ids: Sequence[int]) -> str: ...


def tokenizer_for(task: Task) -> PromptTokenizer:
    if isinstance(task, AdditionTask):
        return AdditionTokenizer(task)
    if isinstance(task, ModularTask):
        return ModularTokenizer(task.vocabulary)
    return StoreTokenizer(task.store) if "tokenizer" in task.store.manifest else GreedyTokenizer(task.vocabulary)


class GreedyTokenizer:
    """Greedy longest match, for a vocabulary without a tokenizer, such as a planted corpus's."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.stop_ids = vocabulary, frozenset([vocabulary.separator_id])

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        tokens: list[Token] = []
        start = 0
        while start < len(text):
            for end in range(min(len(text), start + self._longest), start, -1):
                piece = text[start:end]
                if (id_ := self._ids.get(piece, None if start else self._ids.get(f" {piece}"))) is not None:
                    break
            else:
                word = re.findall(r"\s*\S*", text[start:])[0]
                raise UserError(f"The run's vocabulary cannot spell {word!r}, in {text[:80]!r}. Use words that it has.")
            tokens.append((id_, start, end))
            start = end
        return tokens

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.vocabulary.pieces[id_] for id_ in ids)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {piece: id_ for id_, piece in enumerate(self.vocabulary.pieces)}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._ids))


class ModularTokenizer(GreedyTokenizer):
    """Turns `a+b=` into modular addition's two tokens. The second, at which the answer is read, spans the = too."""

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        pair = re.fullmatch(r"([0-9]+)\+([0-9]+)=?", text)
        if not pair or not {*pair.groups()} <= self._ids.keys():
            raise UserError(
                f"A run on modular addition cannot spell {text[:80]!r}. "
                f"It knows only problems such as 1+0=, of numbers below {len(self.vocabulary)}."
            )
        return [(self._ids[pair[1]], *pair.span(1)), (self._ids[pair[2]], pair.start(2), len(text))]


class AdditionTokenizer(GreedyTokenizer):
    """Turns decimal problems into the task's own notation."""

    def __init__(self, task: AdditionTask) -> None:
        super().__init__(task.vocabulary)
        self.task = task

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        return self.task.encode(text)


class StoreTokenizer(GreedyTokenizer):
    """Tokenizes as the store's text was. The separator comes first, since a prompt begins a document."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.vocabulary)
        self.store = store

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        tokens, unknown = [(self.vocabulary.separator_id, 0, 0)], self.store.manifest["unknown_id"]
        found = self._tokenizer.encode_with_offsets(text)
        if grouping := self.store.regrouping:
            found = list(self._regrouped(text, found, grouping))
        for id_, start, end in found:
            if id_ not in self._new_ids and (strict or unknown is None):
                raise UserError(
                    f"The run's {len(self.vocabulary):,} tokens cannot spell {text[start:end]!r}, in {text[:80]!r}. "
                    "Use commoner words."
                )
            tokens.append((self._new_ids.get(id_, unknown), start, end))
        return tokens

    def _regrouped(self, text: str, tokens: Sequence[Token], grouping: Grouping) -> Iterator[Token]:
        """Yield the tokenizer's tokens with each run of digits cut as the store cuts it."""
        groups, is_digits = re.compile(grouping.pattern()), self._tokenizer.vocabulary.is_digits
        for are_digits, alike in groupby(tokens, lambda token: is_digits[token[0]]):
            run = list(alike)
            if are_digits:
                found = groups.finditer(text, run[0][1], run[-1][2])
                run = [(self._digit_ids[group[0]], *group.span()) for group in found]
            yield from run

    @cached_property
    def _digit_ids(self) -> dict[str, int]:
        """The tokenizer's id of each group of digits."""
        vocabulary = self._tokenizer.vocabulary
        return {vocabulary.pieces[id_]: id_ for id_ in vocabulary.digit_ids}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return tokenizer_of(self.store)

    @cached_property
    def _new_ids(self) -> dict[int, int]:
        """The store's id for each of the tokenizer's ids that `--vocab` kept.

        Kept tokens stay in order. Tokens that share a display text are mapped only if all of them were kept.
        """
        old, new = _ids_by_piece(self._tokenizer.vocabulary), _ids_by_piece(self.vocabulary)
        pairs = (zip(old[piece], ids, strict=True) for piece, ids in new.items() if len(ids) == len(old[piece]))
        return {before: after for alike in pairs for before, after in alike}


def _ids_by_piece(vocabulary: Vocabulary) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for id_, piece in enumerate(vocabulary.pieces):
        ids[piece].append(id_)
    return ids


@dataclass(frozen=True)
class Edit:
    """h ← keep · h + vector + outward · h / ‖h‖, at one layer and one token of each prompt.

    `places` is one position or one for each prompt, and a negative one counts from the prompt's end.
    `vectors` is [width] or [prompts, width].
    """

    layer: int
    places: ArrayLike
    vectors: ArrayLike = 0.0
    keep: float = 1.0
    outward: float = 0.0

    @classmethod
    def patch(cls, layer: int, places: ArrayLike, states: ArrayLike) -> Self:
        return cls(layer, places, states, keep=0.0)

    @classmethod
    def steer(cls, layer: int, places: ArrayLike, vectors: ArrayLike) -> Self:
        return cls(layer, places, vectors)

    @classmethod
    def stretch(cls, layer: int, places: ArrayLike, by: float) -> Self:
        return cls(layer, places, outward=by)
