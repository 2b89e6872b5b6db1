"""Reading a sweep's YAML file into the config of each run."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..errors import UserError, did_you_mean
from ..experiment.config import BUDGET_KEYS, Config, flatten, is_operational
from ..experiment.config_files import BUNDLED, as_list, find_config, load_config, read_yaml
from ..experiment.resumable import keep_former_values
from ..experiment.sweep_folder import SweepFolder
from ..plugins import load_plugin
from .grid import AxisValue, combinations
from .preparation import Preparation

KEYS = ("name", "base", "set", "axes", "exclude", "seeds", "prepare", "plugins")
LONGEST_TAG, LONGEST_GROUP = 64, 128  # W&B's limits
LONGEST_FOLDER = 160  # bytes, which leaves room under the usual 255


@dataclass(frozen=True)
class PlannedRun:
    """One cell of a sweep's grid, with one seed."""

    name: str
    config: Config
    values: dict[str, Any]
    """Its value for each key in which the sweep's runs differ."""
    given: frozenset[str] = frozenset()
    """The keys that the sweep's `set`, its axes or a flag gave, as opposed to a base config."""
    choices: dict[str, Any] = field(default_factory=dict)
    """Its value on each axis as the sweep's file spells it, such as a variant's name."""

    @property
    def folder(self) -> str:
        """The run's folder within the sweep's. It is the run's name, wherever a file system allows that."""
        safe = re.sub(r"^\.|[/\0]|^$", "_", self.name)
        if safe != self.name or len(safe.encode()) > LONGEST_FOLDER:
            digest = hashlib.sha256(self.name.encode()).hexdigest()[:8]
            safe = f"{safe.encode()[:LONGEST_FOLDER].decode(errors='ignore')}-{digest}"
        return f"runs/{safe}"


@dataclass(frozen=True)
class SweepSpec:
    """The runs that a sweep's file describes, and the store that it prepares for them."""

    name: str
    runs: list[PlannedRun]
    preparation: Preparation | None
    only: Sequence[str] = ()
    """Shell patterns. If there are any, this command starts only the runs whose names match one."""

    @property
    def axes(self) -> list[str]:
        """The config keys in which the runs differ, and then `seed`."""
        return list(self.runs[0].values)

    @classmethod
    def read(cls, source: str | Path, out: Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Read a sweep's file, and load the plugins that it names.

        `overrides` are keys of `prepare`, or config keys, which win over the file and fix an axis at one value. If the
        sweep in `out` was started before a bundled config changed, its runs get the former values.
        """
        path = find_config(source)
        file, overrides = read_yaml(path), dict(overrides or {})
        _check_keys(file, source)
        for plugin in as_list(file.get("plugins")):
            load_plugin(path.parent / Path(str(plugin)).expanduser())
        preparing = {key: overrides.pop(key) for key in list(overrides) if key.startswith("prepare.")}
        if preparing and "data.store" in overrides:
            raise UserError("--data.store names a store that is made already. To place a new one, give --prepare.out.")
        recipe = flatten(_section(file, "prepare"), "prepare.") | preparing
        preparation = Preparation.read(recipe, out) if recipe and "data.store" not in overrides else None

        name = str(file.get("name") or path.stem)
        seeds = [load_config([], {"seed": seed}).seed for seed in _seeds(file.get("seeds"), overrides)]
        cells = combinations(file.get("axes") or {}, file.get("exclude"), overrides)
        with _without_repeats(logging.getLogger(load_config.__module__)):
            configs = [_config(path, file, cell, overrides, preparation) for cell in cells]
        if all(config.data.task != "text" for config in configs) and (preparation or overrides.get("data.store")):
            raise UserError(f"No run of {source} reads text, so it has no use for a store. Leave that out.")
        if any(config.revised for config in configs):
            configs = keep_former_values(configs, [entry.config for entry in SweepFolder(out).read().runs], out)
        axes = _differing_keys(configs)
        common = {*flatten(_section(file, "set")), *overrides}
        runs = [
            replace(run, given=frozenset(common.union(*(choice.settings for choice in cell))))
            for cell, config in zip(cells, configs, strict=True)
            for run in _runs_of(name, cell, config, seeds, axes)
        ]
        _check_distinct(runs)
        return cls(name, runs, preparation)


def _check_keys(file: Mapping[str, Any], source: str | Path) -> None:
    for key in file:
        if key not in KEYS:
            hint = did_you_mean(str(key), KEYS) or f" A sweep has {', '.join(KEYS)}."
            if "base" not in file and "axes" not in file:
                hint = " If this is one run's config, use `numscope train`."
            raise UserError(f"{key} in {source} is no key of a sweep.{hint}")


def _section(file: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(section := file.get(key) or {}, dict):
        raise UserError(f"{key} takes lines of `key: value`, not {section!r}.")
    return section


def _seeds(given: Any, overrides: Mapping[str, Any]) -> list[Any]:
    """Return the sweep's seeds, or an empty list if each config keeps its own."""
    if "seed" in overrides or given is None:
        return []
    seeds = list(range(given)) if type(given) is int else given
    if not isinstance(seeds, list) or not seeds:
        raise UserError(f"seeds takes a list, such as [0, 1, 2], or a count above 0, not {given!r}.")
    return seeds


def _config(
    path: Path,
    file: Mapping[str, Any],
    cell: Sequence[AxisValue],
    overrides: Mapping[str, Any],
    preparation: Preparation | None,
) -> Config:
    """Return the config of one cell. Its axis values win over `set`, and `overrides` win over both."""
    bases, settings = as_list(file.get("base")), dict[str, Any]()
    for layer in (flatten(_section(file, "set")), *(choice.settings for choice in cell), overrides):
        bases = bases + as_list(layer.get("base"))
        if BUDGET_KEYS & layer.keys():  # the budget given last counts, as between configs
            settings = {key: value for key, value in settings.items() if key not in BUDGET_KEYS}
        settings |= {key: value for key, value in layer.items() if key != "base"}
    if misplaced := [key for key in settings if key.startswith("prepare.")]:
        raise UserError(
            f"{misplaced[0]} belongs in the section `prepare`, and cannot be swept: a sweep prepares one store. "
            "To compare stores, prepare each one and make data.store an axis."
        )
    sources = [_beside(path, str(base)) for base in bases]
    store = settings.pop("data.store", None)
    try:
        config = load_config(sources, settings)
    except UserError as error:
        raise UserError(f"{_label(cell) or path.name}: {error}") from None
    if config.data.task == "text" and (store := store or (preparation and preparation.store)):
        return replace(config, data=replace(config.data, store=str(Path(str(store)).expanduser().absolute())))
    return config


@contextmanager
def _without_repeats(logger: logging.Logger) -> Iterator[None]:
    """Log each message once, however many of the sweep's configs give rise to it."""
    seen: list[str] = []

    def is_new(record: logging.LogRecord) -> bool:
        seen.append(record.getMessage())
        return seen.count(seen[-1]) == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def _beside(path: Path, base: str) -> Path | str:
    """Return the file `base` beside the user's sweep if there is one, or else `base` itself."""
    return path.parent / base if (path.parent / base).is_file() and BUNDLED not in path.parents else base


def _differing_keys(configs: Sequence[Config]) -> list[str]:
    """Return the keys that differ between the configs and change the result, and then `seed`."""
    flat = [flatten(config.to_dict()) for config in configs]
    stores = {config.data.store for config in configs} - {None}
    differing = [key for key in flat[0] if any(other[key] != flat[0][key] for other in flat)]
    keys = [key for key in differing if not is_operational(key) or (key == "data.store" and len(stores) > 1)]
    return [*(key for key in keys if key != "seed"), "seed"]


def _runs_of(
    sweep: str, cell: Sequence[AxisValue], config: Config, seeds: Sequence[int], axes: Sequence[str]
) -> Iterator[PlannedRun]:
    """Yield a cell's run for each seed. They share a group in W&B."""
    label, flat = _label(cell), flatten(config.to_dict())
    group = config.wandb.group or f"{sweep}/{label}".removesuffix("/")[:LONGEST_GROUP]
    for seed in seeds or [config.seed]:
        name = f"{label}_seed{seed}" if cell else f"seed{seed}"
        tags = [*config.wandb.tags, sweep, *(f"{choice.axis}={choice.value}" for choice in cell), f"seed={seed}"]
        wandb = replace(config.wandb, group=group, name=name, tags=list(dict.fromkeys(map(_tag, tags))))
        values = {key: flat[key] for key in axes} | {"seed": seed}
        choices = {choice.axis: choice.value for choice in cell}
        yield PlannedRun(name, replace(config, seed=seed, wandb=wandb), values, choices=choices)


def _label(cell: Sequence[AxisValue]) -> str:
    return "_".join(choice.label for choice in cell)


def _tag(text: str) -> str:
    """Shorten a W&B tag in the middle, since long values tend to differ at their ends."""
    half = (LONGEST_TAG - 1) // 2
    return text if len(text) <= LONGEST_TAG else f"{text[:half]}…{text[-half:]}"


def _check_distinct(runs: Sequence[PlannedRun]) -> None:
    """Raise if two runs have the same folder or the same config. A duplicate would count as a second seed."""
    by_config: dict[str, PlannedRun] = {}
    by_folder: dict[str, PlannedRun] = {}
    for run in runs:
        if (twin := by_config.setdefault(repr(replace(run.config, wandb=Config().wandb)), run)) is not run:
            which = f"{run.name} is given twice" if twin.name == run.name else f"{twin.name} and {run.name} are one run"
            raise UserError(f"{which}. Remove one from the sweep.")
        if by_folder.setdefault(run.folder.casefold(), run) is not run:
            raise UserError(f"Two runs would be named {run.name}. Give that axis named variants.")
