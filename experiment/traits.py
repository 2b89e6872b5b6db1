"""What a config says of its run: the periods that matter, the numbers that occur, and the words and names for it."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..core import formatting
from ..data.config import AdditionConfig
from ..models.config import CODES, model_name
from ..probes.embeddings import trained_numbers
from ..probes.table import Indices

PLANTED = "planted corpus"
OTHER_NAMES = {
    "adamw": "AdamW",
    "muon": "Muon",
    "ppmi": "PPMI",
    "frequency": "token frequency",
    "positions": "counts by position",
}


def by_construction(config: Mapping[str, Any]) -> bool:
    """Return True if the number embeddings are a built-in code, or were given and frozen, so their κ is no result."""
    return config.get("model.number_embedding") in CODES or bool(config.get("init.frozen"))


def headline_periods(base: int) -> tuple[int, ...]:
    """Return the base's coprime factors and then the base: (2, 5, 10), or (3, 4, 12)."""
    coprime = [part for part in range(2, base) if base % part == 0 and math.gcd(part, base // part) == 1]
    return (*coprime, base)


def addition_of(config: Mapping[str, Any]) -> AdditionConfig:
    """Return the addition settings of a config with dotted keys. A missing key takes its default."""
    keys = {each.name: f"data.addition.{each.name}" for each in fields(AdditionConfig)}
    return AdditionConfig(**{name: config[key] for name, key in keys.items() if key in config})


def numbers_in_addition(config: Mapping[str, Any], n: int) -> Indices | None:
    """Return which numbers below `n` a problem can have, or None if nearly all can or the task is no addition."""
    if config.get("data.task") != "addition":
        return None
    largest = addition_of(config).largest_number
    return trained_numbers([number <= largest for number in range(n)])


def traits(config: Mapping[str, Any], method: str | None = None, digits: str | None = None) -> dict[str, str]:
    """Return a run's task, model, optimizer and corpus in words. One that does not apply is empty."""
    control = config.get("data.perturbation") or "none"
    task = config.get("data.task", "")
    if task == "addition":
        task, control = addition_of(config).in_words(), ""
    if task == "modular":
        task, control = f"addition mod {config.get('data.modular.n')}", ""
    found = {
        "task": f"{task} ({digits} digits)" if digits else task,
        "model": method or model_name(config),
        "optimizer": config.get("optim.name", ""),
        "corpus": "original" if control == "none" else control,
    }
    return {trait: formatting.printable(OTHER_NAMES.get(value, value)) for trait, value in found.items()}


def describe(traits: Mapping[str, str]) -> str:
    """Join a run's traits into a phrase such as "text, Transformer, Muon, swap-numbers"."""
    return ", ".join(words for words in traits.values() if words and words != "original")


def in_common(every: Sequence[Mapping[str, str]]) -> str:
    """Describe the traits that several runs all share."""
    return describe({key: words for key, words in every[0].items() if all(each[key] == words for each in every)})


def name_of(path: Path) -> str:
    """Return the last part of a path. `.` gives the folder's name, and a link is not followed."""
    return Path(os.path.normpath(path.absolute())).name


def distinct_names(paths: list[Path]) -> list[str]:
    """Return for each path its shortest ending that no other path has."""
    parts = [Path(os.path.normpath(path.absolute())).parts for path in paths]

    uses = Counter(own[-n:] for own in set(parts) for n in range(1, len(own) + 1))

    def ending(own: tuple[str, ...]) -> str:
        unique = (n for n in range(1, len(own)) if uses[own[-n:]] == 1)
        return str(Path(*own[-next(unique, len(own)) :]))

    return [formatting.printable(ending(own)) for own in parts]
