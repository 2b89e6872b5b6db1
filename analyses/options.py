"""The flags that say how a model is opened for an analysis."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..errors import UserError
from ..sources.locations import Location
from ..sources.subjects.subject import BATCH, Precision


@dataclass(frozen=True)
class ModelOptions:
    """How the model is opened.

    Args:
        untrained: Analyse the same architecture with fresh weights, to see what is there before any learning.
        step: The checkpoint of a run. The default is its latest.
        store: Where a run's text has moved to.
        device: cpu, cuda or cuda:N. auto is cuda where there is one.
        batch: How many prompts are run at a time. It does not change the result.
        precision: The type of a Hugging Face model's weights.
    """

    untrained: bool = False
    step: int | None = None
    store: Path | None = None
    device: str = "auto"
    batch: int = BATCH
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.untrained and self.step is not None:
            raise UserError("--untrained has fresh weights, and --step those of a checkpoint. Give one of them.")

    def applicable_to(self, location: Location) -> Self:
        """Return these options, with those that are meant for another kind of model reset to their defaults."""
        is_ours = location.kind in ("run", "file")
        return replace(self, precision="float32") if is_ours else replace(self, step=None, store=None)
