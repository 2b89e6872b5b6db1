"""Finding unplanned differences between runs, which could be the real cause of a difference in κ."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.formatting import listed, printable
from ...experiment.config import BUDGET_KEYS, DEFAULTS, is_operational
from ...experiment.run import SavedRun

# Matched models have non-embedding parameters within this share of each other.
MATCHED_WITHIN = 0.02

MUON_KEYS = ("optim.muon_lr", "optim.momentum")
SIZE_KEYS = ("model.width", "model.depth", "model.mlp_ratio")


@dataclass(frozen=True)
class Difference:
    """One thing in which the runs differ."""

    what: str
    """A dotted key, or `store`, `budget`, `size`, `precision` or `commit`; with baselines also `width`,
    `text read` or `window`."""
    runs: dict[str, list[str]]
    """The names of the runs, by the value they have."""

    def __str__(self) -> str:
        """Name the runs that have each rare value, and count those that have the most common one."""
        *few, (usual, majority) = sorted(self.runs.items(), key=lambda item: len(item[1]))
        values = [f"{value} ({listed(names, most=2)})" for value, names in few]
        values.append(f"{usual} ({listed(majority) if len(majority) <= 2 else f'{len(majority)} other runs'})")
        return f"{self.what}: {'; '.join(values)}"


def settings(run: SavedRun) -> dict[str, str]:
    """Return the config keys that can change this run's result, with their values as text. A file is its checksum."""
    config = run.config | run.inputs
    if not run.is_baseline:
        # A key that is newer than the run had its default there. A budget is the same in steps or in tokens.
        config = DEFAULTS | config | {"train.steps": run.info.get("steps")}
        config["init.step"] = run.branch and run.branch.step  # also where the default chose it
        del config["train.tokens"]
    unused = tuple(f"data.{task}." for task in ("addition", "modular") if task != config.get("data.task"))
    unused += () if config.get("optim.name") == "muon" else MUON_KEYS
    return {
        key: in_words(value) for key, value in config.items() if not is_operational(key) and not key.startswith(unused)
    }


def is_planned(key: str, axes: Collection[str]) -> bool:
    if key == "model.arch" and "model.layers" in axes:  # which sets it
        return True
    return any(key == axis or key.startswith(axis.rstrip(".") + ".") for axis in axes)


def unplanned_differences(runs: Sequence[SavedRun], axes: Collection[str]) -> list[Difference]:
    found = [
        *_recorded_differences(runs, axes),
        *_config_differences(runs, axes),
        _grouped("commit", runs, lambda run: _short(run.info.get("commit"))),
    ]
    return [difference for difference in found if len(difference.runs) > 1]


def _recorded_differences(runs: Sequence[SavedRun], axes: Collection[str]) -> Iterator[Difference]:
    """Compare what run.json records: a config can stay the same while its store, or the machine, changes."""

    def unplanned(*keys: str) -> bool:
        return not any(is_planned(key, axes) for key in keys)

    if unplanned("data.store"):
        on_text = [run for run in runs if run.config.get("data.task", "text") == "text"]
        yield _grouped("store", on_text, lambda run: run.info.get("fingerprint"))

    models = [run for run in runs if not run.is_baseline]
    if unplanned(*BUDGET_KEYS):
        yield _grouped("budget", models, lambda run: _amount(run.info.get("tokens"), "tokens"))

    sizes = [size for run in models if (size := run.parameters.get("non_embedding"))]
    if unplanned(*SIZE_KEYS) and sizes and max(sizes) > (1 + MATCHED_WITHIN) * min(sizes):
        unit = "non-embedding parameters"
        yield _grouped("size", models, lambda run: _amount(run.parameters.get("non_embedding"), unit))

    if any(run.is_baseline for run in runs):
        learnt = [run for run in runs if run.info.get("method") != "frequency"]  # which has one column, and counts all
        if unplanned("model.width", "baseline.width"):
            yield _grouped("width", learnt, lambda run: _amount(_width(run), "dimensions"))
        if unplanned(*BUDGET_KEYS, "baseline.tokens"):
            yield _grouped("text read", learnt, lambda run: _amount(run.info.get("tokens"), "tokens"))
        if unplanned("baseline.window"):
            yield _grouped("window", learnt, lambda run: _amount(run.config.get("baseline.window"), "tokens"))

    if unplanned("train.precision"):
        yield _grouped("precision", models, lambda run: (run.info.get("hardware") or {}).get("precision"))


def _config_differences(runs: Sequence[SavedRun], axes: Collection[str]) -> Iterator[Difference]:
    """Compare each config key among the runs that have it, and a baseline's own keys within its method."""
    found: dict[tuple[str, str | None], Difference] = {}
    budget_is_planned = any(is_planned(key, axes) for key in BUDGET_KEYS)
    for run in runs:
        for key, value in settings(run).items():
            if is_planned(key, axes) or (key in BUDGET_KEYS and budget_is_planned):
                continue
            method = run.info.get("method") if key.startswith("baseline.") else None
            difference = found.setdefault((key, method), Difference(printable(key), {}))
            difference.runs.setdefault(value, []).append(run.name)
    yield from found.values()


def _grouped(what: str, runs: Sequence[SavedRun], value_of: Callable[[SavedRun], str | None]) -> Difference:
    groups: dict[str, list[str]] = {}
    for run in runs:
        if (value := value_of(run)) is not None:
            groups.setdefault(printable(value), []).append(run.name)
    return Difference(what, groups)


def _width(run: SavedRun) -> int | None:
    return run.config.get("baseline.width" if run.is_baseline else "model.width")


def _amount(value: int | None, unit: str) -> str | None:
    return None if value is None else f"{value:,} {unit}"


def _short(commit: str | None) -> str | None:
    return commit and re.sub(r"^([0-9a-f]{10})[0-9a-f]+", r"\1", commit)


def in_words(value: Any) -> str:
    """Return a setting's value as a label shows it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return printable(value if isinstance(value, str) else json.dumps(value, default=str))
