"""A sweep's `prepare` section: the store that its runs wait for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, get_type_hints

from ..data.corpus_files import HUB, local_files
from ..data.prepare import Recipe, prepare
from ..data.store import MANIFEST
from ..errors import UserError, did_you_mean
from ..experiment.config_files import parsed
from .grid import as_list

# The flags of `numscope prepare` that decide what a store holds, with their types.
OPTIONS = {key: hint for key, hint in get_type_hints(Recipe).items() if key != "inputs"}


@dataclass(frozen=True)
class Preparation:
    recipe: Recipe
    store: Path

    @classmethod
    def read(cls, section: Mapping[str, Any], sweep_folder: Path) -> Self:
        """Paths are made absolute, since a job starts in the sweep's folder."""
        given = {key.removeprefix("prepare.").replace("-", "_"): value for key, value in section.items()}
        inputs = [str(source) for source in as_list(given.pop("inputs", None))]
        store = _absolute(str(given.pop("out", None) or sweep_folder / "store"))
        options = {key: _option(key, value) for key, value in given.items() if value is not None}
        if not inputs:
            raise UserError("prepare needs `inputs`: the files, or the dataset on the hub, to make the store from.")
        if "tokenizer" in options and Path(options["tokenizer"]).expanduser().exists():
            options["tokenizer"] = str(_absolute(options["tokenizer"]))
        inputs = [source if source.startswith(HUB) else str(_absolute(source)) for source in inputs]
        return cls(Recipe(inputs, **options), store)

    @property
    def is_done(self) -> bool:
        return (self.store / MANIFEST).exists()

    def check(self) -> None:
        """Raise now, and not after hours in the queue, if the text is missing or the store is of other text."""
        if self.is_done:
            self.run()
        elif not self.recipe.from_hub:
            local_files(self.recipe.inputs)

    def run(self) -> None:
        prepare(self.recipe, self.store)

    def arguments(self) -> list[str]:
        """Of the command that does what `run` does."""
        defaults, words = asdict(Recipe([])), ["prepare", *self.recipe.inputs, f"--out={self.store}"]
        for key in OPTIONS:
            if (value := getattr(self.recipe, key)) != defaults[key]:
                flag = f"--{key.replace('_', '-')}"
                words.append(flag if value is True else f"{flag}={value}")
        return words


def _option(key: str, value: Any) -> Any:
    if key not in OPTIONS:
        keys = ["inputs", "out", *OPTIONS]
        raise UserError(f"There is no key prepare.{key}.{did_you_mean(key, keys) or ' There are ' + ', '.join(keys)}")
    if OPTIONS[key] in (str, str | None):
        return str(value)  # a column may be called true, or null
    return parsed(f"prepare.{key}", value, OPTIONS[key])


def _absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()
