"""The model under study, behind one interface that reads and edits its residual stream. See docs/python.md.

Layer 0 is what the first block reads: the embedding, with any learned positions. Layer L is what block L writes,
so the last comes before any final norm. A batch holds prompts of one length, so that nothing is ever padded.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core import terminal
from ...errors import UserError, check_range
from .prompt import Edit, Floats, Ids, Prompt, PromptTokenizer

if TYPE_CHECKING:
    from ...data.store import Store
    from ...data.tasks import Task
    from ...experiment.config import Config
    from .network import HookedModel

BATCH = 64

Precision = Literal["float32", "bfloat16"]


@dataclass(eq=False)
class Subject:
    name: str
    network: HookedModel
    tokenizer: PromptTokenizer
    number_ids: Ids = ()
    """The id of 0, of 1, and so on, as far as each is one token."""
    spaced_ids: Ids = ()
    """The ids of the same numbers after a space, if the tokenizer has other tokens for that."""
    batch: int = BATCH
    description: str = ""
    untrained: bool = False
    step: int | None = None
    commit: str | None = None
    """The commit of a model on the hub."""
    config: Config | None = None
    """This and `task` are None unless the model is ours."""
    task: Task | None = None
    closing_ids: Ids = ()
    """The tokens that end each of an encoder's prompts, such as BERT's [SEP]."""
    by_construction: bool = False
    """Whether its number embeddings are a built-in code, or were given and frozen."""
    held_out_is_lost: bool = False
    """Whether it trained under an earlier release, which held out other problems than `task` does."""
    _advance: terminal.Advance | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_range("--batch", self.batch, 1)

    def require_held_out(self) -> None:
        """Raise unless the problems that `task` holds out are those that the model never saw."""
        if self.held_out_is_lost:
            raise UserError(
                f"{self.name} has trained on most of the problems that are held out today, since an earlier release "
                "held out others. Train it afresh for this analysis."
            )

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    @property
    def widths(self) -> tuple[int, ...]:
        """Each layer's width. They differ only in the plain LSTM, whose narrower states are padded with zeros."""
        return self.network.widths

    @property
    def width(self) -> int:
        return max(self.widths)

    @property
    def model(self) -> Any:
        """The torch module."""
        return self.network.module

    @property
    def number_embeddings(self) -> Floats:
        """[numbers, width]: row n is the input embedding of the number n."""
        return self.network.rows("input", self.number_ids)

    @property
    def store(self) -> Store | None:
        return getattr(self.task, "store", None)

    @property
    def number_counts(self) -> list[int] | None:
        """How often 0, 1, ... occur in the training text."""
        return self.task.number_counts if self.task else None

    @property
    def base(self) -> int:
        """The base in which the model's numbers are written."""
        return self.config.data.addition.base if self.config and self.config.data.task == "addition" else 10

    @property
    def periods(self) -> tuple[int, ...]:
        """The periods that a number's last digit decides: 2, 5 and 10, or the divisors of a run's own base."""
        return () if self.config and self.config.data.task == "modular" else last_digit_periods(self.base)

    def encode(self, text: str) -> Prompt:
        if not (tokens := self.tokenizer.encode(text)):
            raise UserError(f"The prompt {text!r} has no tokens. Give some text.")
        return Prompt(text, (*tokens, *((id_, 0, 0) for id_ in self.closing_ids)))

    def can_spell(self, text: str) -> bool:
        try:
            self.encode(text)
        except UserError:
            return False
        return True

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode([id_ for id_ in ids if id_ not in self.tokenizer.stop_ids])

    def states(self, prompts: Sequence[Prompt], places: ArrayLike = -1, edits: Sequence[Edit] = ()) -> Floats:
        """Return the hidden states, [prompts, places, depth + 1, width].

        `places` are token positions: one for all prompts, or [prompts], or [prompts, places].
        """
        wanted, edits = _positions(prompts, places), self._broadcast(prompts, edits)
        found = np.zeros((*wanted.shape, self.depth + 1, self.width), np.float32)
        if self.network.is_causal:
            # What follows the last position cannot affect it, so it is not run. But a pair network needs its pair.
            ends = np.column_stack([wanted, *(edit.places for edit in edits)]).max(1, initial=1) + 1
        else:
            ends = [len(prompt) for prompt in prompts]
        for rows, tokens in self._batches([prompt.ids[:end] for prompt, end in zip(prompts, ends, strict=True)]):
            found[rows] = self.network.states(tokens, wanted[rows], _select_rows(edits, rows))
        if not np.isfinite(found).all():
            raise UserError(f"The states of {self.name} are not finite. Its training may have diverged.")
        return found

    def complete(
        self,
        prompts: Sequence[Prompt],
        edits: Sequence[Edit] = (),
        *,
        max_tokens: int = 16,
        until: Callable[[str], bool] | None = None,
    ) -> list[Ids]:
        """Return each prompt's greedy continuation, through a stop token or until `until(its text)` is true."""

        def is_finished(answer: list[int]) -> bool:
            return answer[-1] in self.tokenizer.stop_ids or (until is not None and until(self.decode(answer)))

        self.check_is_causal("Completing a prompt")
        edits = self._broadcast(prompts, edits)
        answers: dict[int, Ids] = {}
        for rows, tokens in self._batches([prompt.ids for prompt in prompts]):
            found = self.network.complete(tokens, _select_rows(edits, rows), max_tokens, is_finished)
            answers.update(zip(rows, found, strict=True))
        return [answers[row] for row in range(len(prompts))]

    def check_is_causal(self, work: str) -> None:
        """Refuse an encoder. `work` names what needs the model's next token."""
        if not self.network.is_causal:
            raise UserError(
                f"{work} needs the next token, and {self.name} is read as an encoder, which predicts none. "
                "Use --analysis layers or variability, or a causal model such as gpt2."
            )

    @contextmanager
    def progress(self, title: str, prompts: int) -> Iterator[terminal.Advance]:
        """Show one progress bar for all the calls in a `with` block, which run this many prompts in all."""
        if self._advance:
            yield self._advance
            return
        with terminal.progress(title, prompts) as self._advance:
            try:
                yield self._advance
            finally:
                self._advance = None

    def _batches(self, sequences: Sequence[Ids]) -> Iterator[tuple[list[int], NDArray[np.int64]]]:
        by_length = defaultdict(list)
        for row, ids in enumerate(sequences):
            by_length[len(ids)].append(row)
        if (context := self.network.context) and (longest := max(by_length, default=0)) > context:
            raise UserError(f"A prompt has {longest} tokens, and {self.name} takes {context}. Shorten it.")
        with self.progress(f"Running {self.name}", len(sequences)) as advance:
            for alike in by_length.values():
                for first in range(0, len(alike), self.batch):
                    rows = alike[first : first + self.batch]
                    yield rows, np.array([sequences[row] for row in rows])
                    advance(len(rows))

    def _broadcast(self, prompts: Sequence[Prompt], edits: Sequence[Edit]) -> list[Edit]:
        """Return the edits with one position and one vector for each prompt."""
        if any(not 0 <= edit.layer <= self.depth for edit in edits):
            raise UserError(f"{self.name} has the layers 0 to {self.depth}, and no other can be edited.")
        return [
            replace(
                edit,
                places=_positions(prompts, edit.places).reshape(len(prompts)),
                vectors=np.broadcast_to(np.asarray(edit.vectors, np.float32), (len(prompts), self.width)),
            )
            for edit in edits
        ]


def last_digit_periods(base: int) -> tuple[int, ...]:
    """Return the periods T for which the last digit decides n mod T: the divisors of the base."""
    return tuple(period for period in range(2, base + 1) if base % period == 0)


def _positions(prompts: Sequence[Prompt], places: ArrayLike) -> NDArray[np.int64]:
    """Return non-negative token positions, [prompts, places]."""
    lengths, given = np.array([len(prompt) for prompt in prompts], np.int64)[:, None], np.asarray(places, np.int64)
    given = given if given.ndim == 2 else given.reshape(-1, 1)
    if ((given < -lengths) | (given >= lengths)).any():
        raise UserError("A place lies outside its prompt.")
    return given % lengths


def _select_rows(edits: Sequence[Edit], rows: list[int]) -> list[Edit]:
    return [
        replace(edit, places=np.asarray(edit.places)[rows], vectors=np.asarray(edit.vectors)[rows]) for edit in edits
    ]
