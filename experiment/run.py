"""A run's files, read once, and the words that describe a run in a report."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core import formatting
from ..data.config import AdditionConfig
from ..errors import UserError
from ..models.config import CODES, model_name
from ..probes.embeddings import PERIODS, trained_numbers
from ..probes.table import MIN_ROWS, Indices
from .config import base_of, flatten
from .divergence import divergence
from .inputs import inputs_by_content
from .run_folder import RESTORE, Row, RunFolder, Status, from_known_keys
from .validation import check_config, check_info

PLANTED = "planted corpus"
NOT_FINITE = "stopped being finite"  # in the cause of a run that training gave up
OTHER_NAMES = {
    "adamw": "AdamW",
    "muon": "Muon",
    "ppmi": "PPMI",
    "frequency": "token frequency",
    "positions": "counts by position",
}


@dataclass(frozen=True)
class Branch:
    """How a branch began, as run.json records it."""

    step: int
    checksum: str
    """Of the parent's checkpoint."""
    lineage: str
    """Equal for parents that differ only in their seed."""
    changes: Mapping[str, Sequence[Any]]
    """The parent's value and the branch's, for each key in which they differ."""
    kappa: float | None
    """At that step, for the base of the numbers."""

    @property
    def changes_in_words(self) -> str:
        each = (f"{key} {new} in place of {old}" for key, (old, new) in self.changes.items())
        return formatting.printable(", ".join(each)) or "nothing changed"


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
    damage: str = ""
    """What could not be read of status.json or metrics.jsonl, if anything."""
    prepared: dict[str, Any] = field(default_factory=dict)
    """The store's values of the `prepare` keys that the run's sweep varies, if it was found through that sweep."""

    @classmethod
    def read(cls, folder: RunFolder, name: str = "") -> Self:
        """Read a run, as far as its status and metrics allow. Raise if its config or its run.json is damaged."""
        info, config = folder.info(), flatten(folder.config())
        check_info(folder, info)
        check_config(folder, config, is_baseline=info.get("kind") == "baseline")
        try:
            status, damage = folder.status(), ""
        except UserError:
            status, damage = None, "its status.json is damaged"
        # A live run saves and logs meanwhile. In this order, no file read is older than the status.
        embeddings, (rows, bad_lines) = folder.embeddings(), folder.readable_metrics()
        if bad_lines:
            damage = f"its metrics.jsonl is damaged at line {formatting.listed(map(str, bad_lines))}"
        name = formatting.printable(name or name_of(folder.path))
        run = cls(name, folder, config, info, status, rows, embeddings, damage)
        try:
            _ = run.traits, run.periods, run.headline_periods
        except (TypeError, ValueError) as error:
            raise UserError(f"{folder.config_file} does not describe a task: {error}") from None
        try:
            _ = run.inputs, run.branch
        except (TypeError, LookupError, AttributeError):
            raise UserError(
                f"{folder.info_file} is damaged: its starts and plugins cannot be read. {RESTORE}"
            ) from None
        return run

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
        """Short checksums of the run's init.embeddings, parent and plugin files."""
        return inputs_by_content(self.folder, self.config, self.info)

    @cached_property
    def branch(self) -> Branch | None:
        """How the run began, if it is a branch. Its rows and embeddings up to that step are copies of its parent's."""
        return from_known_keys(Branch, self.info["branch"]) if self.info.get("branch") else None

    @property
    def fork(self) -> int | None:
        """The tokens that the parent had trained on when this run branched from it, or None if it is no branch."""
        if self.branch is None:
            return None
        return self.branch.step * self.config["train.batch"] * self.config["data.context"]

    @property
    def is_baseline(self) -> bool:
        return self.info.get("kind") == "baseline"

    @property
    def has_number_code(self) -> bool:
        return has_number_code(self.config)

    @cached_property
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

    @cached_property
    def flaw(self) -> str:
        """Why the run gets no verdict and joins no mean: "diverged: ..." or "incomplete: ...", or else ""."""
        if self.status and NOT_FINITE in self.status.cause:
            return f"diverged: its loss or its weights {NOT_FINITE}"
        if how := divergence(self.rows):
            return f"diverged: {how}"
        lack = self.damage or self._lost_rows()
        return f"incomplete: {lack}" if lack else ""

    @property
    def is_sound(self) -> bool:
        """True if the run has finished, did not diverge, and has its whole log."""
        return self.finished and not self.flaw

    def _lost_rows(self) -> str:
        """Say what the metrics.jsonl of a finished run lacks. Each step with saved embeddings had a row there."""
        if self.is_baseline or self.step is None or not self.finished:
            return ""
        if not self.rows:
            return f"its metrics.jsonl is {'empty' if self.folder.metrics_file.exists() else 'missing'}"
        if (last := max(row["step"] for row in self.rows)) < self.step:
            return f"its metrics.jsonl ends at step {last:,} of {self.step:,}"
        lost = sorted(self.embeddings.keys() - {row["step"] for row in self.rows if is_probe_row(row)})
        return f"its metrics.jsonl lacks step {formatting.listed(map(str, lost))}" if lost else ""

    @property
    def state(self) -> str:
        """The run's state in words, such as "unfinished: stopped, last probed at step 50 of 100"."""
        if self.finished:
            return self.flaw or "finished"
        status = self.status or Status("running")
        said = {"running": "running or killed", "finished": "its last embeddings are lost"}
        progress = "never probed" if self.step is None else f"last probed at step {self.step:,}"
        if self.step is not None and self.info.get("steps"):
            progress += f" of {self.info['steps']:,}"
        cause = f" ({formatting.printable(status.cause).rstrip('.')})" if status.cause else ""
        flaw = f", and {self.flaw}" if self.flaw and NOT_FINITE not in cause else ""
        return f"unfinished: {said.get(status.state, formatting.printable(status.state))}, {progress}{cause}{flaw}"

    @cached_property
    def logged(self) -> Row:
        """The row of metrics.jsonl at `step`, or an empty row."""
        return next((row for row in reversed(self.rows) if row["step"] == self.step), {})

    @property
    def parameters(self) -> dict[str, int]:
        return self.info.get("parameters") or {}

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @cached_property
    def period(self) -> int:
        """The base of the run's numbers, which is the period of their last digit."""
        return base_of(self.config)

    @cached_property
    def periods(self) -> Sequence[int]:
        """The periods that were probed during training. Modular addition has none."""
        task = self.config.get("data.task")
        return () if task == "modular" else addition_of(self.config).periods if task == "addition" else PERIODS

    @property
    def has_too_few_numbers(self) -> bool:
        """True if too few numbers are single tokens to probe. False if the embeddings cannot be read."""
        with suppress(OSError, ValueError, EOFError, SyntaxError, TypeError):
            return len(np.load(self.embeddings[max(self.embeddings)], mmap_mode="r")) < MIN_ROWS
        return False

    @property
    def headline_periods(self) -> tuple[int, ...]:
        return headline_periods(self.period)

    def trained_numbers(self, n: int) -> Indices | None:
        """Return which of the numbers below `n` occur in the run's data, or None if nearly all do."""
        if self.config.get("data.task") == "addition":
            return numbers_in_addition(self.config, n)
        counts = self.info.get("number_counts") or ()
        return trained_numbers(counts) if len(counts) == n else None

    @property
    def digits(self) -> str | None:
        """The `--digits` that the run's store was prepared with, if any."""
        return self.info.get("digits")

    @cached_property
    def traits(self) -> dict[str, str]:
        task = {"data.task": PLANTED} if self.info.get("planted") else {}
        return traits(self.config | task, self.info.get("method"), self.digits)


def divergence_of(path: Path | None, step: int | None) -> str:
    """Return how training had diverged by a step, or "". `path` may be a run, or its checkpoint or embeddings file."""
    for folder in map(RunFolder, [path, path.absolute().parent.parent] if path and step is not None else []):
        if folder.exists():
            rows, _ = folder.readable_metrics()
            return divergence([row for row in rows if row["step"] <= step])
    return ""


def has_number_code(config: Mapping[str, Any]) -> bool:
    """Return True if a config with dotted keys builds the number embeddings in, so that their κ is no result."""
    return config.get("model.number_embedding") in CODES


def is_probe_row(row: Row) -> bool:
    """Return True if a row of metrics.jsonl is of a step at which the model was evaluated and its embeddings saved."""
    return any(key.startswith("held_out/") for key in row)


def first_word(state: str) -> str:
    """Return what a table shows of a state or a flaw, such as "unfinished" or "diverged"."""
    return state.partition(":")[0]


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


def in_common(runs: Sequence[SavedRun]) -> str:
    """Describe the traits that all these runs share."""
    return describe({key: words for key, words in runs[0].traits.items() if all(r.traits[key] == words for r in runs)})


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
