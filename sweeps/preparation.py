"""A sweep's `prepare` keys: the stores that its runs wait for."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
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
class Preparation(ABC):
    """How to make one of a sweep's stores, and where."""

    recipe: Recipe | Planting
    store: Path

    @property
    def is_done(self) -> bool:
        return (self.store / MANIFEST).exists()

    def check(self) -> None:
        """Raise if the store holds other text, before any job waits in the queue."""
        if self.is_done:
            self.run()

    def downloads(self) -> list[str]:
        """Return the names of what `run` fetches from the hub."""
        return []

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def arguments(self) -> list[str]:
        """Return the arguments of the `numscope` command that does what `run` does."""


class PlantedText(Preparation):
    recipe: Planting

    @classmethod
    def of(cls, values: Mapping[str, Any], store: Path) -> Self:
        if of_text := [key for key, default in TEXT_DEFAULTS.items() if values[key] != default]:
            raise UserError(
                f"This sweep plants its text, so it has no use for {of_text[0]}. "
                "To train on other text, make its store with `numscope prepare`, and give --data.store."
            )
        given = {key.removeprefix(PLANT): values[key] for key in PLANT_TYPES if values[key] is not None}
        return cls(Planting(**given), store)

    def run(self) -> None:
        plant(self.store, **asdict(self.recipe))

    def arguments(self) -> list[str]:
        flags = [f"{flag_of(key)}={value}" for key, value in asdict(self.recipe).items() if key != "channels"]
        return ["plant", f"--out={self.store}", *flags, "--channels", *(self.recipe.channels or ["none"])]


class RealText(Preparation):
    recipe: Recipe

    @classmethod
    def of(cls, values: Mapping[str, Any], store: Path) -> Self:
        """Paths are made absolute, since a job starts elsewhere."""
        if not values["prepare.inputs"]:
            raise UserError("prepare needs `inputs`: files, or a dataset on the hub. Give them with --prepare.inputs.")
        recipe = Recipe(**{key.removeprefix(PREFIX): values[key] for key in TEXT_DEFAULTS})
        if recipe.tokenizer != LLAMA3 and os.path.exists(absolute_path(recipe.tokenizer)):  # noqa: PTH110 - it may be no path at all
            recipe = replace(recipe, tokenizer=str(absolute_path(recipe.tokenizer)))
        inputs = [source if source.startswith(HUB) else str(absolute_path(source)) for source in recipe.inputs]
        return cls(replace(recipe, inputs=inputs), store)

    def check(self) -> None:
        """Also raise if the store is still to be made from files that are missing."""
        super().check()
        if not (self.is_done or self.recipe.from_hub):
            local_files(self.recipe.inputs)

    def downloads(self) -> list[str]:
        tokenizer = self.recipe.tokenizer
        is_local = tokenizer == LLAMA3 or Path(tokenizer).is_absolute()
        return (self.recipe.inputs if self.recipe.from_hub else []) + ([] if is_local else [tokenizer])

    def run(self) -> None:
        prepare(self.recipe, self.store)

    def arguments(self) -> list[str]:
        words = ["prepare", *self.recipe.inputs, f"--out={self.store}"]
        for key, value in asdict(self.recipe).items():
            if key != "inputs" and value != TEXT_DEFAULTS[PREFIX + key]:
                words.append(flag_of(key) if value is True else f"{flag_of(key)}={value}")
        return words


class Stores:
    """The stores that the cells of one sweep need."""

    def __init__(self, sweep_folder: Path, usual: Mapping[str, Any], swept: Collection[str]) -> None:
        """`usual` are the values that the sweep's file gives to every run, and `swept` the keys that its axes set."""
        self.sweep_folder, self.usual = sweep_folder, PREPARE_DEFAULTS | dict(usual)
        self.swept = [key for key in PREPARE_DEFAULTS if key in swept]
        self.preparations: list[Preparation] = []
        self.values: dict[str | None, dict[str, Any]] = {}
        """Each store's values of the swept keys."""

    def add(self, given: Mapping[str, Any]) -> str:
        """Note the store that a cell's `prepare` keys make, and return its path.

        Its name ends with the values in which an axis departs from the section.
        """
        values = PREPARE_DEFAULTS | dict(given)
        store = absolute_path(values[OUT] or str(self.sweep_folder / "store"))
        departures = [key for key in self.swept if values[key] != self.usual[key]]
        if departures and OUT not in departures:
            store = store.parent / "_".join([store.name, *(_label(key, values[key]) for key in departures)])
        kind = PlantedText if any(values[key] is not None for key in PLANT_TYPES) else RealText
        self.preparations.append(kind.of(values, store))
        self.values[str(store)] = {key: values[key] for key in self.swept}
        return str(store)


def _label(key: str, value: Any) -> str:
    """Return a key's part of a store's name, such as `vocab-2048`. A path or a list is given by its checksum."""
    text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
    if not re.fullmatch(r"[a-z0-9.+-]{1,16}", text):
        text = hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
    return f"{key.removeprefix(PREFIX)}-{text}"
