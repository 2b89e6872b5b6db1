"""A run's files, read once, and the words that describe a run in a report."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import formatting
from ..data.addition_config import AdditionConfig
from ..errors import UserError
from ..models.config import family
from ..probes.embeddings import PERIODS
from ..probes.table import MIN_ROWS
from .config import base_of, flatten
from .inputs import inputs_by_content
from .run_folder import Row, RunFolder, Status

PLANTED = "planted corpus"
OTHER_NAMES = {"adamw": "AdamW", "muon": "Muon", "ppmi": "PPMI", "frequency": "token frequency"}


@dataclass(frozen=True)
class SavedRun:
    """What a run's folder held when it was read."""

    name: str
    folder: RunFolder
    config: dict[str, Any]
    """The run's settings, by dotted key."""
    info: dict[str, Any]
    status: Status | None
    rows: list[Row]
    embeddings: dict[int, Path]

    @classmethod
    def read(cls, folder: RunFolder, name: str = "") -> Self:
        info, status = folder.info(), folder.status()
        # A live run saves and logs meanwhile. In this order, no file read is older than the status.
        embeddings, rows = folder.embeddings(), folder.metrics()
        if not all(isinstance(row, dict) and isinstance(row.get("step"), int) for row in rows):
            raise UserError(f"{folder.metrics_file} has a line without a step. Mend or remove it.")
        name = formatting.printable(name or name_of(folder.path))
        return cls(name, folder, flatten(folder.config()), info, status, rows, embeddings)

    def embeddings_file(self, step: int | None = None) -> Path:
        """Return the file of the number embeddings at a step, by default the latest. Raise if there is none."""
        if not self.embeddings:
            raise UserError(f"{self.folder.path} has no saved embeddings. Train it further, or probe a checkpoint.")
        step = max(self.embeddings) if step is None else step
        if step not in self.embeddings:
            nearest = sorted(sorted(self.embeddings, key=lambda saved: abs(saved - step))[:4])
            raise UserError(f"{self.folder.path} has no embeddings of step {step}. The nearest are of {nearest}.")
        return self.embeddings[step]

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Short checksums of the run's init.embeddings and plugin files."""
        return inputs_by_content(self.folder, self.config, self.info)

    @property
    def is_baseline(self) -> bool:
        return self.info.get("kind") == "baseline"

    @property
    def step(self) -> int | None:
        """The step of the last saved embeddings, or without any, of the last logged probe."""
        probed = (row["step"] for row in self.rows if any(key.startswith("probe/") for key in row))
        return max(self.embeddings or probed, default=None)

    @property
    def finished(self) -> bool:
        """True if the run has ended and `step` is its last step. False if its last embeddings are lost."""
        if self.step is None or (self.status and self.status.state != "finished"):
            return False
        return self.is_baseline or self.step >= (self.info.get("steps") or 0)

    @property
    def state(self) -> str:
        """The run's state in words, such as "unfinished: stopped, last probed at step 50 of 100"."""
        if self.finished:
            return "finished"
        status = self.status or Status("running")
        said = {"running": "running or killed", "finished": "its last embeddings are lost"}
        progress = "never probed" if self.step is None else f"last probed at step {self.step:,}"
        if self.step is not None and self.info.get("steps"):
            progress += f" of {self.info['steps']:,}"
        cause = f" ({formatting.printable(status.cause).rstrip('.')})" if status.cause else ""
        return f"unfinished: {said.get(status.state, status.state)}, {progress}{cause}"

    @property
    def logged(self) -> Row:
        """The row of metrics.jsonl at `step`, or an empty row."""
        return next((row for row in reversed(self.rows) if row["step"] == self.step), {})

    @property
    def parameters(self) -> dict[str, int]:
        return self.info.get("parameters") or {}

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def period(self) -> int:
        """The base of the run's numbers, which is the period of their last digit."""
        return base_of(self.config)

    @property
    def periods(self) -> Sequence[int]:
        """The periods that were probed during training. Modular addition has none."""
        task = self.config.get("data.task")
        return () if task == "modular" else addition_of(self.config).periods if task == "addition" else PERIODS

    @property
    def has_too_few_numbers(self) -> bool:
        """True if too few numbers are single tokens to probe. False if the embeddings cannot be read."""
        with suppress(ValueError, EOFError, SyntaxError, TypeError):
            return len(np.load(self.embeddings[max(self.embeddings)], mmap_mode="r")) < MIN_ROWS
        return False

    @property
    def headline_periods(self) -> tuple[int, ...]:
        return headline_periods(self.period)

    @property
    def traits(self) -> dict[str, str]:
        task = {"data.task": PLANTED} if self.info.get("planted") else {}
        return traits(self.config | task, self.info.get("method"))


def headline_periods(base: int) -> tuple[int, ...]:
    """Return the base's coprime factors and then the base: (2, 5, 10), or (3, 4, 12)."""
    coprime = [part for part in range(2, base) if base % part == 0 and math.gcd(part, base // part) == 1]
    return (*coprime, base)


def addition_of(config: Mapping[str, Any]) -> AdditionConfig:
    """Return the addition settings of a config with dotted keys. A missing key takes its default."""
    keys = {field.name: f"data.addition.{field.name}" for field in fields(AdditionConfig)}
    return AdditionConfig(**{name: config[key] for name, key in keys.items() if key in config})


def traits(config: Mapping[str, Any], method: str | None = None) -> dict[str, str]:
    """Return a run's task, model, optimizer and corpus in words. One that does not apply is empty."""
    control = config.get("data.perturbation") or "none"
    task = config.get("data.task", "")
    if task == "addition":
        task, control = addition_of(config).in_words(), ""
    if task == "modular":
        task, control = f"addition mod {config.get('data.modular.n')}", ""
    found = {
        "task": task,
        "model": method or family(config.get("model.arch", ""), config.get("model.attention_rate", 1.0)),
        "optimizer": config.get("optim.name", ""),
        "corpus": "original" if control == "none" else control,
    }
    return {trait: formatting.printable(OTHER_NAMES.get(value, value)) for trait, value in found.items()}


def describe(traits: Mapping[str, str]) -> str:
    """Join a run's traits into a phrase such as "text, Transformer, Muon, swap-numbers"."""
    return ", ".join(words for words in traits.values() if words and words != "original")


def in_common(runs: Sequence[SavedRun]) -> str:
    """Describe the traits that all these runs share."""
    return describe({key: words for key, words in runs[0].traits.items() if all(r.traits[key] == words for r in runs)})


def name_of(path: Path) -> str:
    """Return the last part of a path. `.` gives the folder's name, and a link is not followed."""
    return Path(os.path.normpath(path.absolute())).name


def distinct_names(paths: list[Path]) -> list[str]:
    """Return for each path its shortest ending that no other path has."""
    parts = [Path(os.path.normpath(path.absolute())).parts for path in paths]

    def ending(own: tuple[str, ...]) -> str:
        others = [other for other in parts if other != own]
        unique = (n for n in range(1, len(own)) if all(other[-n:] != own[-n:] for other in others))
        return str(Path(*own[-next(unique, len(own)) :]))

    return [formatting.printable(ending(own)) for own in parts]
