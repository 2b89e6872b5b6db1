"""Reading a sweep's YAML file, or its sweep.json, into the config of each run."""

import hashlib
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..core.formatting import printable
from ..core.plugins import load_plugin
from ..data.baselines import BaselineConfig
from ..data.store import MANIFEST
from ..errors import UserError, check_limit, did_you_mean
from ..experiment.config import DEFAULTS, Config, WandbConfig, flatten, is_operational
from ..experiment.config_files import absolute_path, find_config, is_file, load_config
from ..experiment.ignored_keys import warn_of_ignored_keys
from ..experiment.inputs import PARENT
from ..experiment.rates import RatesEntry
from ..experiment.sweep_folder import RunEntry, Sweep, SweepRecord
from ..experiment.values import as_list, parsed, shown
from ..experiment.yaml_files import read_yaml
from ..training.baseline_run import baseline_settings
from .baselines import ONE_STEP, PlannedBaseline, read_baselines
from .cells import LONGEST_NAME, CellReader, section_of
from .given_rates import read_rates, used_rates
from .grid import MOST_RUNS, Cell, label_of
from .preparation import PREFIX, Preparation

KEYS = ("name", "base", "set", "axes", "branches", "exclude", "seeds", "rates", "baselines", "prepare", "plugins")
LONGEST_TAG, LONGEST_GROUP = 64, 128  # W&B's limits
LONGEST_FOLDER = 160  # bytes, which leaves room under the usual 255

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedRun:
    """One cell of a sweep's grid, or one of its baselines, with one seed."""

    name: str
    config: Config
    values: dict[str, Any]
    """Its value for each key in which the sweep's runs differ."""
    given: frozenset[str] = frozenset()
    """The keys that the sweep's `set`, its axes or a flag gave, as opposed to a base config."""
    choices: dict[str, Any] = field(default_factory=dict)
    """Its value on each axis as the sweep's file spells it, such as a variant's name."""
    baseline: BaselineConfig | None = None
    trunk: str | None = None
    """The name of the sweep's run that this one branches from."""

    def branching_from(self, folder: Path) -> Self:
        """Return the branch with its trunk's folder as init.run."""
        init = replace(self.config.init, run=str(folder.absolute()))
        return replace(self, config=replace(self.config, init=init), values=self.values | {PARENT: init.run})

    def settings(self) -> dict[str, Any]:
        """Return its config as sweep.json records it."""
        return baseline_settings(self.config, self.baseline) if self.baseline else self.config.to_dict()

    @property
    def folder(self) -> str:
        """The run's folder within the sweep's. It is the run's name, wherever a file system allows that."""
        safe = re.sub(r"^\.|[/\0]|^$", "_", self.name)
        if safe != self.name or len(os.fsencode(safe)) > LONGEST_FOLDER:
            digest = hashlib.sha256(os.fsencode(self.name)).hexdigest()[:8]
            safe = f"{os.fsencode(safe)[:LONGEST_FOLDER].decode(errors='ignore')}-{digest}"
        return f"runs/{safe}"


@dataclass(frozen=True)
class SweepSpec:
    """The runs that a sweep's file describes, and the stores that it prepares for them."""

    name: str
    runs: list[PlannedRun]
    preparations: list[Preparation]
    only: Sequence[str] = ()
    """Shell patterns. If there are any, this command starts only the runs whose names match one."""
    rates: Sequence[RatesEntry] = ()
    """The learning rates that it has taken from a file."""

    @property
    def axes(self) -> list[str]:
        """The keys in which the runs differ, and then `seed`."""
        keys = dict.fromkeys(key for run in self.runs if not run.baseline for key in run.values)
        return sorted(keys, key=lambda key: key == "seed")

    def still_to_prepare(self, configs: Iterable[Config]) -> list[Preparation]:
        """Return the preparations of the stores that these configs read and that are not made yet."""
        stores = {config.data.store for config in configs}
        return [each for each in self.preparations if str(each.store) in stores and not each.is_done]

    @classmethod
    def read(cls, source: str | Path, out: Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Read a sweep's file and load the plugins that it names, or read the sweep.json in `out`.

        `overrides` are `rates`, `baselines`, keys of `prepare`, or config keys. They win over the file or narrow its
        grid.
        """
        path, folder, flags = find_config(source), Sweep(out), dict(overrides or {})
        if path.resolve() == folder.file.resolve():
            return cls._from_record(folder, flags)
        try:
            return cls._from_file(path, out, flags)
        except UserError as error:
            if not folder.file.exists():
                raise
            raise UserError(f"{error}\n{how_to_finish(folder)}") from None

    @classmethod
    def _from_record(cls, folder: Sweep, flags: Mapping[str, Any]) -> Self:
        record = folder.read()
        _check_recorded(record, flags)
        by_folder = {entry.folder: entry for entry in record.runs}
        runs = []
        for entry in record.runs:
            run = _recorded_run(entry, record.choices.get(entry.name, {}), flags)
            if trunk := _recorded_trunk(run, by_folder, folder):
                run = replace(run, trunk=trunk.name).branching_from(folder.run(trunk).path)
            runs.append(run)
        return cls(record.name, runs, preparations=[])

    @classmethod
    def _from_file(cls, path: Path, out: Path, flags: dict[str, Any]) -> Self:
        file = read_yaml(path)
        _check_keys(file, path)
        for plugin in parsed("plugins", as_list(file.get("plugins")), list[str]):
            if not is_file(plugin_file := absolute_path(plugin, within=path.parent)):
                raise UserError(f"The plugin {printable(plugin_file)} does not exist, or is no file.")
            load_plugin(plugin_file)
        rates = read_rates(file.get("rates"), flags.pop("rates", None), path)
        baselines = flags.pop("baselines", file.get("baselines"))
        if "data.store" in flags and any(key.startswith(PREFIX) for key in flags):
            raise UserError("--data.store names a store that is made already. To place a new one, give --prepare.out.")

        name = parsed("name", file.get("name"), str | None) or path.stem
        check_limit("The length of name", len(name), LONGEST_NAME)
        seeds = [] if "seed" in flags else _seeds(file.get("seeds"))
        reader = CellReader(file, path, out, flags, rates)
        cells = _with_branches(reader, seeds)
        configs = list(cells.values())
        axes = _differing_keys(configs)
        common = {*flatten(section_of(file, "set")), *flags}
        if "wandb.name" in common:
            logger.warning("wandb.name is ignored, since a sweep gives each run its own name.")
        runs = [
            run
            for (cell, fork), config in cells.items()
            for run in _runs_of(name, cell, fork, config, seeds, axes, common)
        ]
        folders = {run.name: out / run.folder for run in runs} if reader.branches.axes else {}
        runs = [run.branching_from(folders[run.trunk]) if run.trunk else run for run in runs]
        for planned in read_baselines(baselines, configs):
            runs += _seeds_of(name, planned, seeds)
            check_limit("The number of runs and baselines", len(runs), MOST_RUNS)
        _check_distinct(runs)
        if of_store := reader.prepare_values:
            runs = [replace(run, values=of_store.get(run.config.data.store, {}) | run.values) for run in runs]
        warn_of_ignored_keys(configs)
        return cls(name, runs, [*reader.preparations.values()], rates=used_rates(rates, configs, Sweep(out)))


def how_to_finish(folder: Sweep) -> str:
    """Return a sentence with the command that finishes a sweep without its file."""
    command = shlex.join(["numscope", "sweep", str(folder.file), "--out", str(folder.path)])
    return f"To finish that sweep with its own settings, use `{command}`, with --slurm on a cluster."


def _check_recorded(record: SweepRecord, flags: Mapping[str, Any]) -> None:
    """Raise if a flag would change the recorded runs, or if a store of theirs is missing."""
    if changing := [key for key in flags if not is_operational(key)]:
        raise UserError(
            f"--{printable(changing[0])} would change the runs in sweep.json. Leave it out, or name the sweep's file."
        )
    stores = {entry.config["data"]["store"] for entry in record.runs} - {None}
    if "data.store" in flags:
        if len(stores) != 1:
            raise UserError(f"--data.store says where a sweep's one store is now, and this sweep has {len(stores)}.")
    elif missing := sorted(store for store in stores if not Path(store, MANIFEST).exists()):
        raise UserError(
            f"There is no store in {printable(missing[0])}, and sweep.json does not say how to make it. "
            "Repeat the sweep's first command, make it with `numscope prepare`, or give --data.store if it has moved."
        )


def _recorded_run(entry: RunEntry, choices: dict[str, Any], flags: Mapping[str, Any]) -> PlannedRun:
    """Return a run of sweep.json. All its keys count as given, so it keeps its devices under any cluster file."""
    settings = flatten({section: keys for section, keys in entry.config.items() if section != "baseline"})
    own_flags = {key: value for key, value in flags.items() if key != "data.store" or settings[key]}
    config = load_config([], settings | own_flags)
    run = PlannedRun(entry.name, config, entry.values, frozenset(DEFAULTS), choices)
    if entry.is_baseline:
        return replace(run, config=replace(config, train=ONE_STEP), baseline=BaselineConfig(**entry.config["baseline"]))
    return run


def _recorded_trunk(run: PlannedRun, by_folder: Mapping[str, RunEntry], folder: Sweep) -> RunEntry | None:
    """Return the sweep's run that this one branches from. In a sweep that was moved, only their names tell."""
    parent = Path(run.config.init.run or "")
    if not (trunk := by_folder.get("/".join(parent.parts[-2:]))):
        return None
    is_named_after_it = run.name.startswith(f"{trunk.name.rpartition('seed')[0]}then_")
    return trunk if is_named_after_it or parent.resolve() == folder.run(trunk).path.resolve() else None


def _with_branches(reader: CellReader, seeds: Sequence[int]) -> dict[tuple[Cell, Cell], Config]:
    """Return the configs by their values in `axes` and in `branches`. The trunks come first, and have none of those."""
    cells = reader.configs(seeds)
    runs = len(cells) * (1 + len(reader.branches.forks)) * (len(seeds) or 1)
    check_limit("The number of runs and branches", runs, MOST_RUNS)
    trunks: dict[tuple[Cell, Cell], Config] = {}
    branches: dict[tuple[Cell, Cell], Config] = {}
    for cell, config in cells.items():
        forks = reader.branch_configs(cell, config)
        trunks[cell, ()] = reader.branches.keeping_their_steps(config, forks.values()) if forks else config
        branches |= {(cell, fork): branch for fork, branch in forks.items()}
    return trunks | branches


def _check_keys(file: Mapping[str, Any], path: Path) -> None:
    for key in file:
        if key not in KEYS:
            hint = did_you_mean(str(key), KEYS) or f" A sweep has {', '.join(KEYS)}."
            if "jobs" in file and "runs" in file:
                hint = f" To finish that sweep, give --out {path.parent}."
            elif "base" not in file and "axes" not in file:
                hint = " If this is one run's config, use `numscope train`."
            raise UserError(f"{printable(key)} in {path} is no key of a sweep.{hint}")


def _seeds(given: Any) -> list[int]:
    """Return the sweep's seeds, or an empty list if each config keeps its own."""
    if isinstance(given, list) and given:
        return [parsed("seed", seed, int, " in seeds") for seed in given]
    if given is None:
        return []
    if not isinstance(given, str) or (count := parsed("seeds", given, int)) < 1:
        raise UserError(f"seeds takes a list, such as [0, 1, 2], or a count above 0, not {shown(given)}.")
    check_limit("The number of seeds", count, MOST_RUNS)
    return list(range(count))


def _differing_keys(configs: Sequence[Config]) -> list[str]:
    """Return the keys that differ between the configs and change the result, and then `seed`."""
    flat = [flatten(config.to_dict()) for config in configs]
    stores = {config.data.store for config in configs} - {None}
    differing = [key for key in DEFAULTS if any(other[key] != flat[0][key] for other in flat)]
    keys = [key for key in differing if not is_operational(key) or (key == "data.store" and len(stores) > 1)]
    return [*(key for key in keys if key != "seed"), "seed"]


def _runs_of(
    sweep: str, cell: Cell, fork: Cell, config: Config, seeds: Sequence[int], axes: Sequence[str], common: set[str]
) -> Iterator[PlannedRun]:
    """Yield a cell's run, or with a `fork` its branch, for each seed. They share a group in W&B.

    `common` are the keys of `set` and the flags.
    """
    trunk = f"{label_of(cell)}_" if cell else ""
    label, flat = f"{trunk}then_{label_of(fork)}" if fork else label_of(cell), flatten(config.to_dict())
    cell += fork
    given = frozenset(common.union(*(choice.layer.values for choice in cell)))
    group = config.wandb.group or f"{sweep}/{label}".removesuffix("/")[:LONGEST_GROUP]
    for seed in seeds or [config.seed]:
        name = f"{label}_seed{seed}" if cell else f"seed{seed}"
        tags = [*config.wandb.tags, sweep, *(f"{choice.axis}={choice.value}" for choice in cell), f"seed={seed}"]
        wandb = replace(config.wandb, group=group, name=name, tags=list(dict.fromkeys(map(_tag, tags))))
        values = {key: flat[key] for key in axes} | {"seed": seed}
        choices = {choice.axis: choice.value for choice in cell}
        own = replace(config, seed=seed, wandb=wandb)
        yield PlannedRun(name, own, values, given, choices, trunk=f"{trunk}seed{seed}" if fork else None)


def _seeds_of(sweep: str, planned: PlannedBaseline, seeds: Sequence[int]) -> Iterator[PlannedRun]:
    wandb = planned.config.wandb
    group, tags = wandb.group or f"{sweep}/{planned.label}"[:LONGEST_GROUP], [*wandb.tags, _tag(sweep), "baseline"]
    for seed in seeds or [planned.config.seed]:
        name, values = f"{planned.label}_seed{seed}", planned.values | {"seed": seed}
        config = replace(planned.config, seed=seed, wandb=replace(wandb, group=group, name=name, tags=tags))
        yield PlannedRun(name, config, values, baseline=planned.baseline)


def _tag(text: str) -> str:
    """Shorten a W&B tag in the middle, since long values tend to differ at their ends."""
    half = (LONGEST_TAG - 1) // 2
    return text if len(text) <= LONGEST_TAG else f"{text[:half]}…{text[-half:]}"


def _check_distinct(runs: Sequence[PlannedRun]) -> None:
    """Raise if two runs have the same folder or the same config. A duplicate would count as a second seed."""
    by_config: dict[str, PlannedRun] = {}
    by_folder: dict[str, PlannedRun] = {}
    for run in runs:
        settings = repr((replace(run.config, wandb=WandbConfig()), run.baseline))
        if (twin := by_config.setdefault(settings, run)) is not run:
            which = f"{run.name} is given twice" if twin.name == run.name else f"{twin.name} and {run.name} are one run"
            raise UserError(f"{printable(which)}. Remove one from the sweep.")
        if by_folder.setdefault(run.folder.casefold(), run) is not run:
            raise UserError(f"Two runs would be named {printable(run.name)}. Give that axis named variants.")
