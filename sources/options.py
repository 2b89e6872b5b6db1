"""What every reader of a source is asked for, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from ..data.vocabulary import FEWEST_NUMBERS, USUAL_NUMBERS
from ..errors import UserError, check_limit, check_range


@dataclass(frozen=True)
class SourceOptions:
    """Which table of a source is read, and which of its rows.

    Args:
        tokens: Which tokens stand for the numbers: bare (12), space (Ġ12 or ▁12) or subword (##12). auto is bare,
            unless the tokenizer has too few of those.
        embedding: The input embedding, or the output one: the rows of the model's head.
        max_numbers: Read the numbers below this one. The default is 1000 of a vocabulary, and all of a run or array.
        tensor: The table's name in a safetensors file or a model, where it is not found by itself.
        tokenizer: Says which rows of a whole vocabulary are numbers: a tokenizer.json, vocab.json or vocab.txt, a
            model's folder or name, or llama3. A model that has its own keeps that.
        revision: The branch, tag or commit of a model on the hub. NAME@REVISION sets it for one model.
        revisions: Follow a model through training: its revisions on the hub, or a Trainer's checkpoint-N folders.
            Give names with commas between them, a pattern such as 'step*0000', or all.
        step: The training step of a run. The default is its latest.
    """

    tokens: Literal["auto", "bare", "space", "subword"] = "auto"
    embedding: Literal["input", "output"] = "input"
    max_numbers: int | None = None
    tensor: str | None = None
    tokenizer: str | None = None
    revision: str | None = None
    step: int | None = None
    revisions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.tokens not in ("auto", "bare", "space", "subword"):
            raise UserError(f"--tokens is auto, bare, space or subword, not {self.tokens!r}.")
        if self.embedding not in ("input", "output"):
            raise UserError(f"--embedding is input or output, not {self.embedding!r}.")
        check_range("--max-numbers", self.max_numbers, FEWEST_NUMBERS)
        check_limit("--max-numbers", self.max_numbers, 10**6)
        check_range("--step", self.step, 0)
        if self.tensor and self.embedding == "output":
            raise UserError("--tensor and --embedding both choose the table. Give one of them.")
        if self.revisions and self.revision:
            raise UserError("--revision reads one state of a model, and --revisions several. Give one of them.")
        if "" in self.revision_names:
            raise UserError("--revisions has an empty name. Write it as in --revisions step0,step1000, or give all.")

    @property
    def revision_names(self) -> list[str]:
        return [name.strip() for names in self.revisions for name in names.split(",")]

    @property
    def limit(self) -> int:
        """How many numbers are looked for in a vocabulary."""
        return self.max_numbers or USUAL_NUMBERS


@dataclass(frozen=True)
class Embeddings:
    rows: NDArray[Any]
    """[N, d]: row n is the number n."""
    description: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    """Which tokens and which tensor were read."""
    base: int = 10
    """The base in which the numbers are written."""
    by_construction: bool = False
    """Whether the rows are a built-in code, and were not learned."""
