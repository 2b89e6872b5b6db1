"""A sweep's `prepare` keys: the stores that its runs wait for."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..core.flags import flag_of
from ..data.prepare import Recipe, prepare
from ..data.prepare.inputs import HUB, local_files
from ..data.store import MANIFEST
from ..data.tokenizer import LLAMA3
from ..errors import UserError, check_range
from ..experiment.config_files import absolute_path
from ..experiment.values import parsed, typed_fields

PREFIX, OUT = "prepare.", "prepare.out"
PREPARE_DEFAULTS = {PREFIX + key: value for key, value in asdict(Recipe([])).items()} | {OUT: None}


def typed_prepare_keys(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of dotted `prepare` keys as their fields' types. A null is the key's default."""
    given = {key.removeprefix(PREFIX).replace("-", "_"): value for key, value in flat.items()}
    values = typed_fields(Recipe, {name: value for name, value in given.items() if name != "out"}, PREFIX)
    if given.get("out"):
        values["out"] = parsed(OUT, given["out"], str)
    return {PREFIX + name: values.get(name, PREPARE_DEFAULTS[PREFIX + name]) for name in given}


@dataclass(frozen=True)
class Preparation:
    """How to make one of a sweep's stores, and where."""

    recipe: Recipe
    store: Path

    @classmethod
    def of(cls, values: Mapping[str, Any], departures: Mapping[str, Any], sweep_folder: Path) -> Self:
        """Build it from a value for every `prepare` key. Paths are made absolute, since a job starts elsewhere.

        `departures` are the values in which an axis departs from the section. They end the store's name.
        """
        store = absolute_path(values[OUT] or str(sweep_folder / "store"))
        if departures and OUT not in departures:
            store = store.parent / "_".join([store.name, *(_label(*pair) for pair in departures.items())])
        if not values["prepare.inputs"]:
            raise UserError(
                "prepare needs `inputs`: the files, or the dataset on the hub, to make the store from. "
                "Give them with --prepare.inputs."
            )
        recipe = Recipe(**{key.removeprefix(PREFIX): values[key] for key in PREPARE_DEFAULTS if key != OUT})
        check_range("prepare.vocab", recipe.vocab, 1)
        if recipe.tokenizer != LLAMA3 and os.path.exists(absolute_path(recipe.tokenizer)):  # noqa: PTH110 - it may be no path at all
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


def _label(key: str, value: Any) -> str:
    """Return a key's part of a store's name, such as `vocab-2048`. A path or a list is given by its checksum."""
    text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
    if not re.fullmatch(r"[a-z0-9.+-]{1,16}", text):
        text = hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
    return f"{key.removeprefix(PREFIX)}-{text}"
