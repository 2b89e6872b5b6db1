"""The runs of a sweep, each with its name and config, from the sweep's file or from its sweep.json."""

import hashlib
import logging
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ..core.formatting import printable
from ..data.baselines import BaselineConfig
from ..data.store import MANIFEST
from ..errors import UserError
from ..experiment.config import DEFAULTS, Config, flatten, is_operational
from ..experiment.config_files import build_config, find_config, parse_layer, warn_of_ignored_keys
from ..experiment.identity import PARENT
from ..experiment.rates import RATE, RatesEntry, RatesFile, used_rates
from ..experiment.sweep_folder import RunEntry, Sweep, SweepRecord
from ..training.baseline_run import BASELINE_TYPES, baseline_settings, build_baseline
from .grid import keys_of
from .preparation import Preparation
from .study import read_study
from .sweep_file import Combination, SweepFile

LONGEST_TAG, LONGEST_GROUP = 64, 128  # W&B's limits
LONGEST_FOLDER = 160  # bytes, which leaves room under the usual 255

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSize:
    """The size of a run's model, and the fingerprint of its data."""

    parameters: int = 0
    numbers: int = 0
    """How many number embeddings are saved at each probe."""
    fingerprint: str | None = None
    """None while the store is still to be made."""
    non_embedding: int = 0
    """The parameters outside the embeddings."""


@dataclass(frozen=True)
class PlannedRun:
    """A run that a sweep wants: a cell of its grid or a baseline, with one seed. `Run` reads what came of it."""

    name: str
    folder: str
    """Within the sweep's."""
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
    stage: str = ""
    is_trial: bool = False
    trials: Sequence[str] = ()
    """The names of the trials that decide its optim.lr, for which `config` has only a placeholder."""

    # planning.py fills in the rest.
    size: RunSize = RunSize()
    step: int = 0
    """The step that it has reached."""
    first_step: int = 0
    """Where a branch begins."""
    awaited: frozenset[str] = frozenset()
    """The names of the runs that must end before this one starts."""

    @cached_property
    def entry(self) -> RunEntry:
        """The run as sweep.json records it."""
        settings = baseline_settings(self.config, self.baseline) if self.baseline else self.config.to_dict()
        if self.trials:  # nothing trains until its job has filled in the rate
            settings["optim"]["lr"] = None
        steps, trials = self.config.steps, [*self.trials]
        return RunEntry(self.name, self.folder, self.values, settings, steps, self.stage, self.is_trial, trials)

    @property
    def steps_left(self) -> int:
        return self.config.steps - max(self.step, self.first_step)

    def branching_from(self, trunk: Self, sweep: Sweep) -> Self:
        """Return the branch with its trunk's folder as init.run."""
        init = replace(self.config.init, run=str(sweep.path.absolute() / trunk.folder))
        config, values = replace(self.config, init=init), self.values | {PARENT: init.run}
        return replace(self, trunk=trunk.name, config=config, values=values)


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

    def still_to_prepare(self, runs: Iterable[PlannedRun]) -> list[Preparation]:
        """Return the preparations of the stores that these runs read and that are not made yet."""
        stores = {run.config.data.store for run in runs}
        return [each for each in self.preparations if str(each.store) in stores and not each.is_done]

    @classmethod
    def read(cls, source: str | Path, out: Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """Read a sweep's file and load the plugins that it names, or read the sweep.json in `out`.

        `overrides` are `rates`, `baselines`, `seeds`, keys of `prepare`, or config keys. They win over the file or
        narrow its grid.
        """
        path, folder, flags = find_config(source), Sweep(out), dict(overrides or {})
        if path.resolve() == folder.file.resolve():
            return cls._from_record(folder, flags)
        try:
            return cls._from_file(read_study(path, out, flags), folder)
        except UserError as error:
            way_on = f"\n{how_to_finish(folder)}" if folder.file.exists() else ""
            raise UserError(printable(error) + way_on) from None

    @classmethod
    def _from_record(cls, folder: Sweep, flags: Mapping[str, Any]) -> Self:
        record = folder.read()
        _check_recorded(record, flags)
        runs: dict[str, PlannedRun] = {}
        for entry in record.runs:
            run = _recorded_run(entry, record.choices.get(entry.name, {}), flags)
            runs[run.folder] = _with_recorded_trunk(run, runs, folder)
        return cls(record.name, [*runs.values()], preparations=[])

    @classmethod
    def _from_file(cls, combinations: Sequence[Combination], folder: Sweep) -> Self:
        files = list(dict.fromkeys(each.file for each in combinations))
        preparations = _preparations(files)
        models = [each for each in combinations if not (each.baseline_values or each.is_trial)]
        axes = _differing_keys([flatten(model.config.to_dict()) for model in models])
        if RATE not in axes and any(model.trials for model in models):
            axes.append(RATE)
        runs = [_planned_run(combination, seed, axes) for combination in combinations for seed in combination.seeds]
        by_name = {run.name: run for run in runs}
        runs = [run.branching_from(by_name[run.trunk], folder) if run.trunk else run for run in runs]
        runs = _each_once(runs, files[-1].rates)
        if any("wandb.name" in file.set | file.flags for file in files):
            logger.warning("wandb.name is ignored, since a sweep gives each run its own name.")
        warn_of_ignored_keys([model.config for model in models])
        rates: list[RatesEntry] = []
        for file in files:
            own = used_rates(file.rates, (flatten(each.config.to_dict()) for each in file.models), folder.rates_file)
            rates += [entry for entry in own if entry not in rates]
        return cls(files[0].name, runs, preparations, rates=rates)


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
    known = {key: value for key, value in flatten(entry.config).items() if key != RATE or not entry.trials}
    recorded = parse_layer(known, BASELINE_TYPES)
    own_flags = {key: value for key, value in flags.items() if key != "data.store" or recorded[key]}
    layers = [recorded, parse_layer(own_flags)]
    config, baseline = build_baseline(layers) if entry.is_baseline else (build_config(layers), None)
    run = PlannedRun(entry.name, entry.folder, config, entry.values, frozenset(DEFAULTS), choices, baseline)
    return replace(run, stage=entry.stage, is_trial=entry.is_trial, trials=entry.trials)


def _with_recorded_trunk(run: PlannedRun, by_folder: Mapping[str, PlannedRun], folder: Sweep) -> PlannedRun:
    """Return the run with its trunk, if that is one of the sweep's. In a sweep that was moved, only names tell."""
    parent = Path(run.config.init.run or "")
    if trunk := by_folder.get("/".join(parent.parts[-2:])):
        is_named_after_it = run.name.startswith(f"{trunk.name.rpartition('seed')[0]}then_")
        if is_named_after_it or parent.resolve() == (folder.path / trunk.folder).resolve():
            return run.branching_from(trunk, folder)
    return run


def _differing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys that differ between the configs and change the result, other than `seed`."""
    stores = {config["data.store"] for config in configs} - {None}
    differing = [key for key in DEFAULTS if key != "seed" and any(each[key] != configs[0][key] for each in configs)]
    return [key for key in differing if not is_operational(key) or (key == "data.store" and len(stores) > 1)]


def _planned_run(combination: Combination, seed: int, axes: Sequence[str]) -> PlannedRun:
    """Return a combination's run with this seed. All its seeds share a group in W&B."""
    file, name, wandb = combination.file, combination.run_name(seed), combination.config.wandb
    choices = {choice.axis: file.value_of(choice) for choice in combination.cell}
    tags = [f"{choice.axis}={file.value_of(choice)}" for choice in combination.cell]
    tags.append("baseline" if combination.baseline_values else f"seed={seed}")
    own = {
        "seed": seed,
        "wandb.name": name,
        "wandb.group": wandb.group or f"{file.name}/{combination.label}".removesuffix("/")[:LONGEST_GROUP],
        "wandb.tags": list(dict.fromkeys(map(_tag, [*wandb.tags, file.name, *tags]))),
    }
    config, baseline = combination.build(own)
    flat = flatten(config.to_dict()) | ({RATE: None} if combination.trials else {})
    differing = combination.baseline_values or {key: flat[key] for key in axes}
    values = {**file.stores.values.get(config.data.store, {}), **differing, "seed": seed}
    given = frozenset({*file.set, *file.flags, *keys_of(combination.cell)})
    trunk = combination.trunk.run_name(seed) if combination.trunk else None
    trials = [trial.run_name(each) for trial in combination.trials for each in trial.seeds]
    run = PlannedRun(
        name, _folder_for(name), config, values, frozenset() if baseline else given, choices, baseline, trunk
    )
    return replace(run, stage=combination.stage, is_trial=combination.is_trial, trials=trials)


def _folder_for(name: str) -> str:
    """Return a run's folder within the sweep's. It is the run's name, wherever a file system allows that."""
    safe = re.sub(r"^\.|[/\0]|^$", "_", name)
    if safe != name or len(os.fsencode(safe)) > LONGEST_FOLDER:
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
        safe = f"{os.fsencode(safe)[:LONGEST_FOLDER].decode(errors='ignore')}-{digest}"
    return f"runs/{safe}"


def _tag(text: str) -> str:
    """Shorten a W&B tag in the middle, since long values tend to differ at their ends."""
    half = (LONGEST_TAG - 1) // 2
    return text if len(text) <= LONGEST_TAG else f"{text[:half]}…{text[-half:]}"


def _each_once(runs: Sequence[PlannedRun], rates: RatesFile | None) -> list[PlannedRun]:
    """Return the runs without those that an earlier stage has too.

    Raise if two have the same folder, or within a stage the same config. A duplicate would count as a second seed.
    """
    by_config: dict[str, PlannedRun] = {}
    by_folder: dict[str, PlannedRun] = {}
    trunks = {run.trunk for run in runs}
    for run in runs:
        settings = repr((run.entry.config | {"wandb": None}, run.trials, run.is_trial and run.stage))
        twin = by_config.setdefault(settings, run)
        if twin is not run and (twin.stage == run.stage or run.name in trunks):
            which = f"{run.name} is given twice" if twin.name == run.name else f"{twin.name} and {run.name} are one run"
            with_rates = f" with the rates of {rates.path}" if rates and twin.name != run.name else ""
            raise UserError(f"{which}{with_rates}. Remove one from the sweep.")
        if twin is run and by_folder.setdefault(run.folder.casefold(), run) is not run:
            raise UserError(f"Two runs would be named {run.name}. Give that axis named variants.")
    return list(by_folder.values())


def _preparations(files: Sequence[SweepFile]) -> list[Preparation]:
    """Return the preparation of each store that the stages need, once."""
    found: dict[Path, Preparation] = {}
    for each in (each for file in files for each in file.stores.preparations):
        if found.setdefault(each.store, each) != each:
            raise UserError(f"Two different stores would be prepared in {each.store}. Give each a prepare.out.")
    return list(found.values())
