"""Finding the runs under some folders, including those that a sweep has planned and not started."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.formatting import listed, printable
from ..core.terminal import progress
from ..errors import UserError
from .rates import RATE
from .run import Run, State
from .sweep_folder import Sweep, prepare_values
from .traits import distinct_names, name_of

# The keys that may differ between runs that no one sweep planned. A final dot stands for a whole section.
USUAL_AXES = frozenset(
    {
        "seed",
        "model.arch",
        "model.attention_rate",
        "model.number_embedding",
        "model.layers",
        "model.window",
        "init.run",
        "init.step",
        "optim.name",
        "data.perturbation",
        "data.task",
        "data.addition.",
        "baseline.method",
    }
)
MANY_RUNS = 30  # these take seconds, and a log file gets no progress bar

logger = logging.getLogger(__name__)


def absence_warnings(absent: Sequence[Run]) -> list[str]:
    """Return a report's warnings about the runs that it has no results of."""
    missing = [run.name for run in absent if run.state is State.NOT_STARTED]
    others = [f"{run.name} is {run.state_in_words}." for run in absent if run.state is not State.NOT_STARTED]
    return [f"Missing: {listed(missing, most=10)}.", *others] if missing else others


@dataclass
class FoundRuns:
    """The runs that `find_runs` found, and the names of the sweeps that they belong to."""

    title: str
    runs: list[Run] = field(default_factory=list)
    absent: list[Run] = field(default_factory=list)
    """The runs that have not started, or cannot be read."""
    axes: set[str] = field(default_factory=set)
    """The dotted keys that are meant to differ."""
    sweeps: list[str] = field(default_factory=list)
    planned: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The config of each run that a sweep has planned, started or not, by the run's name."""
    searches: list["FoundRuns"] = field(default_factory=list)
    """The trials of each search for rates in a study. They are among `runs` only until another run has begun."""


def find_runs(folders: Sequence[Path]) -> FoundRuns:
    """Find each run under the folders once. A sweep's runs come in its own order, and others by name."""
    search = _Search()
    for folder in folders:
        if not folder.is_dir():
            fault = "is not a folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {fault}. Give runs, or folders that hold them.")
        if not search.visit(folder):
            raise UserError(f"{folder} holds no run: there is no run.json in it or below it.")

    trials = {path: search.paths.pop(path) for paths in search.trials.values() for path in paths}
    if trials and not any(Run(path).exists() for path in search.paths.values()):  # there is nothing else to report yet
        search.paths |= {resolved: path for resolved, path in trials.items() if Run(path).exists()}
    title = listed(search.sweeps or dict.fromkeys(printable(name_of(folder)) for folder in folders))
    found = FoundRuns(title, axes=search.axes, sweeps=search.sweeps)
    paths = list(search.paths.values())
    names = [search.planned.get(key) for key in search.paths]
    if len(search.sweeps) != 1 or None in names:
        found.axes |= USUAL_AXES
    if None in names or len(set(names)) < len(names):
        names = list(distinct_names(paths))
    found.planned = {
        printable(n): search.configs[p] for p, n in zip(search.paths, names, strict=True) if p in search.configs
    }
    if len(paths) >= MANY_RUNS:
        logger.info("Reading %s runs.", f"{len(paths):,}")
    with progress("Reading runs", len(paths)) as advance:
        for path, name in zip(paths, map(printable, names), strict=True):
            run = Run.read_any(path, name, search.prepared.get(path.resolve()))
            (found.runs if run.state is not State.UNREADABLE and run.exists() else found.absent).append(run)
            advance(1, name)
    for stage in search.trials.values():
        runs = [Run.read_any(trials[path], printable(search.planned[path])) for path in stage]
        found.searches.append(_search_of(runs, [search.configs[path] for path in stage], title))
    return found


def _search_of(runs: Sequence[Run], configs: Sequence[dict[str, Any]], title: str) -> FoundRuns:
    """Return the trials of one search. The trial beyond a grid has a rate, and counts, only if it has begun."""
    found = FoundRuns(title, [run for run in runs if run.state is not State.UNREADABLE and run.exists()], axes={RATE})
    found.planned = {run.name: config for run, config in zip(runs, configs, strict=True) if config["optim"]["lr"]}
    found.planned |= {run.name: run.nested_config for run in found.runs}
    return found


class _Search:
    """A walk through folders that collects runs and sweeps."""

    def __init__(self) -> None:
        self.paths: dict[Path, Path] = {}
        """Each run's path as it was given, by its resolved one."""
        self.planned: dict[Path, str] = {}
        self.configs: dict[Path, dict[str, Any]] = {}
        self.prepared: dict[Path, dict[str, Any]] = {}
        self.trials: dict[tuple[Path, str], list[Path]] = {}
        """The resolved paths of the trials in a study, by its folder and their stage."""
        self.axes: set[str] = set()
        self.sweeps: list[str] = []
        self._holds_runs: dict[Path, bool] = {}

    def visit(self, folder: Path) -> bool:
        """Collect the runs at or below `folder`, and return True if there is one, started or planned."""
        resolved = folder.resolve()
        if resolved not in self._holds_runs:
            self._holds_runs[resolved] = False  # ends a loop of links
            if Run(folder).exists() or Run(folder).has_results():
                self.paths.setdefault(resolved, folder)
                self._holds_runs[resolved] = True
            else:
                is_sweep = self._read_sweep(folder)
                below = [self._visit_if_allowed(child) for child in _children(folder, is_sweep)]
                self._holds_runs[resolved] = is_sweep or any(below)
        return self._holds_runs[resolved]

    def _visit_if_allowed(self, folder: Path) -> bool:
        try:
            return self.visit(folder)
        except PermissionError:
            logger.warning("%s may not be read, and was not searched for runs.", printable(folder))
            return False
        except UserError as error:  # a damaged sweep.json
            logger.warning("%s Its runs are reported without it.", printable(error))
            return self._visit_if_allowed(folder / "runs") if (folder / "runs").is_dir() else False

    def _read_sweep(self, folder: Path) -> bool:
        """If the folder is a sweep's, collect its planned runs and return True."""
        if not (plan := Sweep(folder)).file.is_file():
            return False
        with plan.reading(f"Restore it, or report on {folder / 'runs'}") as sweep:
            self.sweeps.append(printable(sweep["name"]))
            self.axes.update(sweep["axes"])
            for run in sweep["runs"]:
                path = folder / run["folder"]
                self.axes.update(run.get("values", ()))
                self.paths.setdefault(path.resolve(), path)
                self.planned[path.resolve()] = run["name"]
                self.configs[path.resolve()] = dict(run.get("config", {}))
                self.prepared[path.resolve()] = prepare_values(run.get("values", {}))
                if run.get("is_trial"):
                    self.trials.setdefault((folder, run["stage"]), []).append(path.resolve())
        return True


def _children(folder: Path, is_sweep: bool) -> Iterator[Path]:
    for child in sorted(folder.iterdir()):
        is_frozen_code = is_sweep and child.name == "code"
        if child.is_dir() and not is_frozen_code and not child.name.startswith("."):
            yield child
