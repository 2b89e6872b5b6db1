"""What a command has to start: the sweep's file, checked, against what its folder holds already."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import yaml

from .. import atomic
from ..analyses.catalogue import Request
from ..data.store import MANIFEST
from ..errors import UserError
from ..experiment.config import Config, changes
from ..experiment.sweep_folder import Entry, Job, Kind, Record, SweepFolder
from ..formatting import listed, printable
from .code_snapshot import freeze
from .status import RunStatus, SweepStatus
from .sweep import PlannedRun, SweepSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Size:
    parameters: int
    numbers: int
    """The rows of the embeddings that are saved at each probe."""
    fingerprint: str | None
    """None while the store is still to be made."""
    in_layers: int = 0
    """The parameters outside the embeddings."""


@dataclass(frozen=True)
class Work:
    """A run that is not finished."""

    entry: Entry
    config: Config
    size: Size
    step: int


@dataclass(frozen=True)
class LaunchPlan:
    survey: SweepStatus
    record: Record
    """As it will be written."""
    todo: list[Work]
    under_way: list[Work]
    """The runs that an earlier command has queued or started."""
    others: list[RunStatus]
    """The sweep's runs that are finished or under way."""
    asked: set[str]
    """The names of the runs that this command answers for: all, unless --only is given."""
    deferred: int
    """How many more would be in `todo` without --only."""

    @classmethod
    def of(cls, sweep: SweepSpec, sizes: Mapping[str, Size], folder: SweepFolder) -> Self:
        """Changes nothing, and raises if the sweep would give a name in use to another run."""
        survey = SweepStatus.take(folder, folder.read())
        standings = {standing.name: standing for standing in survey.runs()}
        begun = {e.name: e for e in survey.record.runs if standings[e.name].is_under_way or folder.run(e).exists()}
        _refuse_changes(sweep, sizes, begun, folder)

        planned = {run.name for run in sweep.runs}
        dropped = {name: entry for name, entry in begun.items() if name not in planned}
        entries, todo, under_way, others = [], [], [], []
        for run in sweep.runs:
            size = sizes[run.name]
            # A new axis renames every run, and those that have begun are still the same runs.
            alike = (e for e in dropped.values() if run.name not in begun and e.config["seed"] == run.config.seed)
            if old := next((e for e in alike if not any(_changes(run, size, e, folder))), None):
                del dropped[old.name]
            name, place = (old.name, old.folder) if old else (run.name, run.folder)
            entries.append(Entry(name, place, run.values, run.config.to_dict(), run.config.steps))
            standing = standings[name] if name in begun else RunStatus(name, "not started")
            work = Work(entries[-1], run.config, size, standing.step)
            if standing.is_under_way:
                under_way.append(work)
            if standing.state == "finished" or standing.is_under_way:
                others.append(standing)
            else:
                todo.append(work)
        asked = _matching([entry.name for entry in entries], sweep.only)
        deferred = sum(work.entry.name not in asked for work in todo)
        todo = [work for work in todo if work.entry.name in asked]
        _refuse_missing_embeddings(todo, folder)
        if dropped:
            logger.warning(
                "Not in this sweep any more, and left as they are: %s. The report shows them until their folders go.",
                listed(map(printable, dropped)),
            )
        axes = list(dict.fromkeys([*(survey.record.axes if dropped else []), *sweep.axes]))
        choices = {name: chosen for name, chosen in survey.record.choices.items() if name in dropped}
        choices |= {entry.name: run.choices for entry, run in zip(entries, sweep.runs, strict=True)}
        record = Record(sweep.name, axes, [*entries, *dropped.values()], [*survey.record.jobs], choices)
        return cls(survey, record, todo, under_way, others, asked, deferred)

    @property
    def folder(self) -> SweepFolder:
        return self.survey.folder

    def summary(self) -> str:
        finished = sum(standing.state == "finished" for standing in self.others)
        counts = {
            "finished": finished,
            "queued or running": len(self.others) - finished,
            "to start": len(self.todo),
            "left for later": self.deferred,
        }
        total = sum(counts.values())
        parts = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        return f"{printable(self.record.name)}: {total} run{'s' * (total != 1)}; {parts}."

    def freeze(self) -> str:
        """Write the plan and the code, and return the code's folder."""
        self.folder.write(self.record)
        code = freeze(self.folder.path)
        earlier = [job.code for job in self.record.jobs if job.runs]
        if self.todo and earlier and earlier[-1] != code:
            logger.warning("The code has changed. Runs that start now use %s; earlier ones had %s.", code, earlier[-1])
        return code

    def add_job(self, kind: Kind, code: str, works: list[Work], slurm_name: str | None = None, pack: int = 1) -> Job:
        """Write a job's configs, and then its record. It is not started."""
        job = self.record.new_job(kind, code, [work.entry.name for work in works], slurm_name, pack)
        (self.folder.path / job.folder).mkdir(parents=True, exist_ok=True)
        for index, work in enumerate(works):
            text = yaml.safe_dump(work.config.to_dict(), sort_keys=False, allow_unicode=True)
            atomic.write_text(self.folder.path / job.config(index), text)
        self.folder.write(self.record)
        return job


def measure(sweep: SweepSpec, dry: bool) -> dict[str, Size]:
    """Build each run's model and data without allocating them, so that no fault waits for the queue to find it."""
    from ..experiment.plan import Plan, count_parameters

    known: dict[object, Size] = {}

    def size_of(config: Config) -> Size:
        store, preparation = config.data.store, sweep.preparation
        is_coming = preparation is not None and store == str(preparation.store) and not preparation.is_done
        if config.data.task == "text" and not (dry or store):
            raise UserError("Text needs a store. Give --data.store STORE, or --prepare.inputs FILE to make one.")
        if is_coming or (dry and store and not (Path(store) / MANIFEST).exists()):
            config = replace(config, data=replace(config.data, store=None))
        plan = Plan.of(config)
        vocabulary = (is_coming and preparation and preparation.recipe.vocab) or len(plan.vocabulary)
        parameters = plan.parameters if vocabulary == len(plan.vocabulary) else count_parameters(config, vocabulary)
        fingerprint = plan.task.fingerprint if plan.task else None
        return Size(parameters.total, len(plan.vocabulary.number_ids), fingerprint, parameters.non_embedding)

    sizes = {}
    for run in sweep.runs:
        key = (run.config.model, run.config.data, run.config.train.batch)
        try:
            for line in run.config.log.analyses:
                Request.parse(line)
            sizes[run.name] = known[key] = known.get(key) or size_of(run.config)
        except UserError as error:
            raise UserError(f"{printable(run.name)}: {error}") from None
    return sizes


def _matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    found = set()
    for pattern in patterns or ["*"]:
        if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise UserError(f"--only {pattern} matches no run. They have names such as {names[0]}; * is any text.")
        found |= matches
    return found


def _refuse_changes(
    sweep: SweepSpec, sizes: Mapping[str, Size], begun: Mapping[str, Entry], folder: SweepFolder
) -> None:
    again = [run for run in sweep.runs if run.name in begun]
    found = {printable(run.name): [*_changes(run, sizes[run.name], begun[run.name], folder)] for run in again}
    if changed := [name for name in found if found[name]]:
        raise UserError(
            f"{folder.path} holds other runs under these names: {listed(changed, most=5)}. "
            f"In {changed[0]}, {listed(found[changed[0]])}.\n"
            "Undo the change, choose another --out, or cancel those runs and remove their folders."
        )


def _refuse_missing_embeddings(todo: list[Work], folder: SweepFolder) -> None:
    """A run that has begun has them already, and a run of this very sweep may be yet to make them."""
    for work in todo:
        if not work.config.init.embeddings or folder.run(work.entry).exists():
            continue
        source = Path(work.config.init.embeddings).resolve()
        if not (source.exists() or source.is_relative_to(folder.path.resolve())):
            raise UserError(f"{printable(work.entry.name)}: init.embeddings is {source}, which does not exist.")


def _changes(run: PlannedRun, size: Size, entry: Entry, folder: SweepFolder) -> Iterator[str]:
    for key, (old, new) in changes(entry.config, run.config.to_dict()).items():
        yield f"{key} was {old} and is {new}"
    if size.fingerprint and (made := folder.run(entry)).exists():
        try:
            is_same_data = made.info()["fingerprint"] == size.fingerprint
        except UserError:
            is_same_data = True  # the run itself will report its damage
    else:
        is_same_data = run.config.data.store in (None, entry.config["data"]["store"])
    if not is_same_data and run.config.data.task == "text":
        yield "data.store holds other text"
