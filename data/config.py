"""What a run trains on."""

from dataclasses import dataclass, field
from typing import Literal

from ..errors import UserError, check_range
from .addition_config import AdditionConfig
from .controls import Perturbation
from .modular_config import ModularConfig


@dataclass(frozen=True)
class DataConfig:
    """The data.

    Args:
        task: Text from a store; or addition or modular (addition), which are generated as they are read.
        store: A folder that `numscope prepare` made.
        perturbation: none, swap-numbers, unigram, a plugin's control, isolate-K or context-L; or two, joined by +.
        context: The tokens in a row of a batch. A modular problem has two.
        workers: The threads that read batches ahead; with 0 the training loop reads them.
    """

    task: Literal["text", "addition", "modular"] = "text"
    store: str | None = None
    perturbation: str = "none"
    context: int = 128
    workers: int = 0
    addition: AdditionConfig = field(default_factory=AdditionConfig)
    modular: ModularConfig = field(default_factory=ModularConfig)

    def __post_init__(self) -> None:
        check_range("data.context", self.context, 2)
        if self.task == "modular" and self.context % 2:
            raise UserError(f"A modular problem has two tokens, so data.context must be even, not {self.context}.")
        check_range("data.workers", self.workers, 0)
        perturbation = Perturbation.parse(self.perturbation)
        object.__setattr__(self, "perturbation", str(perturbation))  # one spelling, so that equal configs compare equal
        if (perturbation.context or 0) >= self.context:
            raise UserError(
                f"context-{perturbation.context} cuts nothing from rows of {self.context}. Use a shorter one."
            )
        if self.task != "text" and (perturbation or self.store):
            key = "perturbation" if perturbation else "store"
            raise UserError(f"data.{key} is for text, and data.task is {self.task}. Leave it out.")
