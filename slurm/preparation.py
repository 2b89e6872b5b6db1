"""A sweep's `prepare` section: the store that its runs wait for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..data.corpus_files import HUB, local_files
from ..data.prepare import Recipe, prepare
from ..data.store import MANIFEST
from ..errors import UserError
from ..experiment.config_files import read_section
from ..flags import flag_of


@dataclass(frozen=True)
class Preparation:
    """How to make a sweep's store, and where."""

    recipe: Recipe
    store: Path

    @classmethod
    def read(cls, section: Mapping[str, Any], sweep_folder: Path) -> Self:
        """Read the section. Paths are made absolute, since a job starts in the sweep's folder."""
        given = {key.removeprefix("prepare.").replace("-", "_"): value for key, value in section.items()}
        store = _absolute(str(given.pop("out", None) or sweep_folder / "store"))
        if not given.get("inputs"):
            raise UserError("prepare needs `inputs`: the files, or the dataset on the hub, to make the store from.")
        recipe = read_section(Recipe, given, "prepare.")
        if "tokenizer" in given and Path(recipe.tokenizer).expanduser().exists():
            recipe = replace(recipe, tokenizer=str(_absolute(recipe.tokenizer)))
        inputs = [source if source.startswith(HUB) else str(_absolute(source)) for source in recipe.inputs]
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


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()
