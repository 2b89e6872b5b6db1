"""A sweep's `prepare` keys: the stores that its runs wait for."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from annotated_types import Interval

from ..core.flags import flag_of
from ..data.planted import Planting, plant
from ..data.prepare import Recipe, prepare
from ..data.prepare.inputs import HUB, local_files
from ..data.store import MANIFEST
from ..data.tokenizer import LLAMA3
from ..errors import UserError
from ..experiment.parsing import absolute_path, key_types

PREFIX, PLANT, OUT = "prepare.", "prepare.plant.", "prepare.out"
TEXT_DEFAULTS = {PREFIX + key: value for key, value in asdict(Recipe([])).items()}
PLANT_TYPES = key_types(Planting, PLANT)
PREPARE_DEFAULTS = TEXT_DEFAULTS | dict.fromkeys([*PLANT_TYPES, OUT])
PREPARE_TYPES = key_types(Recipe, PREFIX) | PLANT_TYPES
PREPARE_TYPES |= {OUT: str | None, "prepare.vocab": Annotated[int, Interval(ge=1)] | None}


def has_recipe(values: Mapping[str, Any]) -> bool:
    """Return True if any of the keys is one of `prepare`."""
    return not PREPARE_DEFAULTS.keys().isdisjoint(values)


@dataclass(frozen=True)
class Preparation:
    """How to make one of a sweep's stores, and where."""

    recipe: Recipe | Planting
    store: Path

    @classmethod
    def of(cls, values: Mapping[str, Any], departures: Mapping[str, Any], sweep_folder: Path) -> Self:
        """Build it from a value for every `prepare` key. Paths are made absolute, since a job starts elsewhere.

        `departures` are the values in which an axis departs from the section. They end the store's name.
        """
        store = absolute_path(values[OUT] or str(sweep_folder / "store"))
        if departures and OUT not in departures:
            store = store.parent / "_".join([store.name, *(_label(*pair) for pair in departures.items())])
        if planting := {key.removeprefix(PLANT): values[key] for key in PLANT_TYPES if values[key] is not None}:
            if of_text := [key for key, default in TEXT_DEFAULTS.items() if values[key] != default]:
                raise UserError(
                    f"This sweep plants its text, so it has no use for {of_text[0]}. "
                    "To train on other text, make its store with `numscope prepare`, and give --data.store."
                )
            return cls(Planting(**planting), store)
        if not values["prepare.inputs"]:
            raise UserError(
                "prepare needs `inputs`: the files, or the dataset on the hub, to make the store from. "
                "Give them with --prepare.inputs."
            )
        recipe = Recipe(**{key.removeprefix(PREFIX): values[key] for key in TEXT_DEFAULTS})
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
        elif isinstance(self.recipe, Recipe) and not self.recipe.from_hub:
            local_files(self.recipe.inputs)

    def run(self) -> None:
        if isinstance(self.recipe, Planting):
            plant(self.store, **asdict(self.recipe))
        else:
            prepare(self.recipe, self.store)

    def arguments(self) -> list[str]:
        """Return the arguments of the `numscope` command that does what `run` does."""
        if isinstance(self.recipe, Planting):
            flags = [f"{flag_of(key)}={value}" for key, value in asdict(self.recipe).items() if key != "channels"]
            return ["plant", f"--out={self.store}", *flags, "--channels", *(self.recipe.channels or ["none"])]
        defaults, words = asdict(Recipe([])), ["prepare", *self.recipe.inputs, f"--out={self.store}"]
        for key, value in asdict(self.recipe).items():
            if key != "inputs" and value != defaults[key]:
                words.append(flag_of(key) if value is True else f"{flag_of(key)}={value}")
        return words


class Stores:
    """The stores that the cells of one sweep need, each once."""

    def __init__(self, sweep_folder: Path, usual: Mapping[str, Any], swept: Collection[str]) -> None:
        """`usual` are the values that the sweep's file gives to every run, and `swept` the keys that its axes set."""
        self.sweep_folder, self.usual = sweep_folder, PREPARE_DEFAULTS | dict(usual)
        self.swept = [key for key in PREPARE_DEFAULTS if key in swept]
        self.preparations: dict[str, Preparation] = {}
        self.values: dict[str | None, dict[str, Any]] = {}
        """Each store's values of the swept keys."""

    def add(self, given: Mapping[str, Any]) -> str:
        """Note the store that a cell's `prepare` keys make, and return its path."""
        values = PREPARE_DEFAULTS | dict(given)
        departures = {key: values[key] for key in self.swept if values[key] != self.usual[key]}
        preparation = Preparation.of(values, departures, self.sweep_folder)
        if self.preparations.setdefault(store := str(preparation.store), preparation) != preparation:
            raise UserError(f"Two different stores would be prepared in {store}. Give each a prepare.out.")
        self.values[store] = {key: values[key] for key in self.swept}
        return store


def _label(key: str, value: Any) -> str:
    """Return a key's part of a store's name, such as `vocab-2048`. A path or a list is given by its checksum."""
    text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
    if not re.fullmatch(r"[a-z0-9.+-]{1,16}", text):
        text = hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
    return f"{key.removeprefix(PREFIX)}-{text}"
