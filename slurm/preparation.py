"""A sweep's `prepare` section: the store that its runs wait for."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..data.corpus_files import HUB, local_files
from ..data.prepare import Recipe, prepare
from ..data.store import MANIFEST
from ..errors import UserError, check_range
from ..experiment.config_files import absolute_path
from ..experiment.reading import Reading
from ..flags import flag_of


@dataclass(frozen=True)
class Preparation:
    """How to make a sweep's store, and where."""

    recipe: Recipe
    store: Path

    @classmethod
    def read(cls, reading: Reading, section: Mapping[str, Any], sweep_folder: Path) -> Self:
        """Read the section. Paths are made absolute, since a job starts in the sweep's folder."""
        given = {key.removeprefix("prepare.").replace("-", "_"): value for key, value in section.items()}
        store = absolute_path(reading.value("prepare.out", given.pop("out", None) or sweep_folder / "store", str))
        if not given.get("inputs"):
            raise UserError("prepare needs `inputs`: the files, or the dataset on the hub, to make the store from.")
        recipe = reading.section(Recipe, given, "prepare.")
        check_range("prepare.vocab", recipe.vocab, 1)
        if "tokenizer" in given and os.path.exists(absolute_path(recipe.tokenizer)):  # noqa: PTH110 - it may be no path at all
            recipe = replace(recipe, tokenizer=str(absolute_path(recipe.tokenizer)))
        inputs = [source if source.startswith(HUB) else str(absolute_path(source)) for source in recipe.inputs]
        return cls(replace(recipe, inputs=inputs), store)

    @property
    def is_done(self) -> bool:
        return (self.store / MANIFEST).exists()

    def check(self) -> None:
        """Raise if the inputs are missing or the store holds other text, before any job waits in the queue."""
        if self.is_done:
            self.run()
        elif not self.recipe.from_hub:
            local_files(self.recipe.inputs)

    def run(self) -> None:
        prepare(self.recipe, self.store)

    def arguments(self) -> list[str]:
        """Return the arguments of the `numscope prepare` command that does what `run` does."""
        defaults, words = asdict(Recipe([])), ["prepare", *self.recipe.inputs, f"--out={self.store}"]
        for key, value in asdict(self.recipe).items():
            if key != "inputs" and value != defaults[key]:
                words.append(flag_of(key) if value is True else f"{flag_of(key)}={value}")
        return words
