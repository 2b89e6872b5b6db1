"""Text to the tokens of a run's own vocabulary."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from ...data.addition import AdditionTask
from ...data.modular import ModularTask
from ...data.store import Store
from ...data.tasks import Task
from ...data.tokenizer import Tokenizer, load_tokenizer
from ...data.vocabulary import Vocabulary
from ...errors import UserError
from .prompt import Speller, Token


def speller_of(task: Task) -> Speller:
    if isinstance(task, AdditionTask):
        return AdditionSpeller(task)
    if isinstance(task, ModularTask):
        return PairSpeller(task.vocabulary)
    return StoreSpeller(task.store) if "tokenizer" in task.store.manifest else PieceSpeller(task.vocabulary)


class PieceSpeller:
    """For a vocabulary with no tokenizer, such as a planted corpus's: the longest piece that fits comes first."""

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


class PairSpeller(PieceSpeller):
    """Modular addition has no token for + or =. The answer is read at the second operand, which takes in the =."""

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        pair = re.fullmatch(r"([0-9]+)\+([0-9]+)=?", text)
        if not pair or not {*pair.groups()} <= self._ids.keys():
            raise UserError(
                f"A run on modular addition cannot spell {text[:80]!r}. "
                f"It knows only problems such as 1+0=, of numbers below {len(self.vocabulary)}."
            )
        return [(self._ids[pair[1]], *pair.span(1)), (self._ids[pair[2]], pair.start(2), len(text))]


class AdditionSpeller(PieceSpeller):
    """Decimal problems, in the task's own notation."""

    def __init__(self, task: AdditionTask) -> None:
        super().__init__(task.vocabulary)
        self.task = task

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        return self.task.encode(text)


class StoreSpeller(PieceSpeller):
    """As the store's text was spelt. The separator leads, since a prompt begins a document."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.vocabulary)
        self.store = store

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        tokens, unknown = [(self.vocabulary.separator_id, 0, 0)], self.store.manifest["unknown_id"]
        for id_, start, end in self._tokenizer.locate(text):
            if id_ not in self._new_ids and (strict or unknown is None):
                raise UserError(
                    f"The run's {len(self.vocabulary):,} tokens cannot spell {text[start:end]!r}, in {text[:80]!r}. "
                    "Use commoner words."
                )
            tokens.append((self._new_ids.get(id_, unknown), start, end))
        return tokens

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        made_with = self.store.manifest["tokenizer"]
        tokenizer = load_tokenizer(made_with["name"])
        if tokenizer.sha256 != made_with["sha256"]:
            raise UserError(f"The tokenizer {made_with['name']} has changed since {self.store.path} was prepared.")
        return tokenizer

    @cached_property
    def _new_ids(self) -> dict[int, int]:
        """`--vocab` keeps tokens in their order. Of several that are shown alike, it must have kept all to be sure."""
        old, new = _ids_by_piece(self._tokenizer.vocabulary), _ids_by_piece(self.vocabulary)
        pairs = (zip(old[piece], ids, strict=True) for piece, ids in new.items() if len(ids) == len(old[piece]))
        return {before: after for alike in pairs for before, after in alike}


def _ids_by_piece(vocabulary: Vocabulary) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for id_, piece in enumerate(vocabulary.pieces):
        ids[piece].append(id_)
    return ids
