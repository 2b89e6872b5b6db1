"""Deciding which runs to start, by comparing a sweep's file with what its folder already holds."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Self

import yaml

from ..analyses.catalogue import Request
from ..core import atomic
from ..core.formatting import listed, printable
from ..core.terminal import progress
from ..data.store import MANIFEST
from ..errors import UserError
from ..experiment.branching import Parent, check_same_shape, check_same_vocabulary, has_begun, is_same_parent
from ..experiment.config import BUDGET_KEYS, Config, changed_keys, flatten, result_values
from ..experiment.inputs import EMBEDDINGS, PARENT, embeddings_checksum, initial_embeddings
from ..experiment.rates import RatesEntry, to_yaml
from ..experiment.run import Run, State
from ..experiment.sweep_folder import Job, Kind, RunEntry, Sweep, SweepRecord
from .code_snapshot import freeze
from .shared_runs import SharedRun, WantedRun, find_shared_runs
from .status import SweepStatus
from .sweep import PlannedRun, SweepSpec, how_to_finish

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSize:
    """The size of a run's model, and the fingerprint of its data."""

    parameters: int
    numbers: int
    """How many number embeddings are saved at each probe."""
    fingerprint: str | None
    """None while the store is still to be made."""
    non_embedding: int = 0
    """The parameters outside the embeddings."""


@dataclass(frozen=True)
class PendingRun:
    """A run that is not finished, and the step that it has reached."""

    entry: RunEntry
    config: Config
    size: RunSize
    step: int
    trunk: str | None = None
    """The name of the sweep's run that must end before this one starts."""
    first_step: int = 0
    """Where a branch begins."""

    @property
    def steps_left(self) -> int:
        return self.config.steps - max(self.step, self.first_step)


@dataclass(frozen=True)
class LaunchPlan:
    """What one `numscope sweep` command will start, and what it leaves alone."""

    sweep_status: SweepStatus
    record: SweepRecord
    """The new content of sweep.json."""
    todo: list[PendingRun]
    active: list[PendingRun]
    """The runs that an earlier command has queued or started."""
    others: list[Run]
    """The sweep's runs that are finished, queued or running."""
    asked: set[str]
    """The names of the runs that --only selects, or of all runs."""
    deferred: int
    """How many more would be in `todo` without --only."""
    rates: Sequence[RatesEntry]
    shared: dict[str, SharedRun]
    """The runs that are left out of `todo` because another sweep has them, by name."""

    @classmethod
    def of(cls, sweep: SweepSpec, sizes: Mapping[str, RunSize], folder: Sweep) -> Self:
        """Plan the sweep without writing anything. Raise if it would change a run that has started."""
        sweep_status = SweepStatus.query(folder, folder.read())
        statuses = sweep_status.runs
        started = {
            e.name: e for e in sweep_status.record.runs if statuses[e.name].state.is_active or folder.run(e).exists()
        }
        _refuse_changes(sweep, sizes, started, folder)

        planned = {run.name for run in sweep.runs}
        dropped = {name: entry for name, entry in started.items() if name not in planned}
        by_values = defaultdict(list)
        for entry in dropped.values():
            by_values[result_values(entry.config)].append(entry)
        entries, todo, active, others, wanted = [], [], [], [], {}
        entry_of: dict[str, RunEntry] = {}  # by the name that the sweep's file now gives
        for run in sweep.runs:
            if trunk := entry_of.get(run.trunk or ""):
                run = run.branching_from(folder.run(trunk).path)
            size, config = sizes[run.name], run.settings()
            # A new axis renames every run, and those that have begun are still the same runs.
            alike = by_values[result_values(config)] if dropped and run.name not in started else []
            if old := next((e for e in alike if e.name in dropped and not any(_changes(run, size, e, folder))), None):
                del dropped[old.name]
            name, run_folder = (old.name, old.folder) if old else (run.name, run.folder)
            entries.append(RunEntry(name, run_folder, run.values, config, run.config.steps))
            status = statuses[name] if name in started else Run.read_any(folder.run(entries[-1]))
            has_ended, is_active = status.recorded_state is State.FINISHED, status.state.is_active
            entry_of[run.name] = entries[-1]
            pending = PendingRun(entries[-1], run.config, size, status.steps_trained, trunk.name if trunk else None)
            if run.config.init.run and not has_ended:
                pending = _with_its_start(pending, folder, statuses)
            if is_active:
                active.append(pending)
            if has_ended or is_active:
                others.append(status)
            else:
                todo.append(pending)
                if not folder.run(pending.entry).path.exists():
                    wanted[name] = WantedRun(run, size.fingerprint)
        asked = _matching([entry.name for entry in entries], sweep.only)
        asked |= {run.trunk for run in todo if run.trunk and run.entry.name in asked}
        deferred = sum(run.entry.name not in asked for run in todo)
        shared = find_shared_runs(sweep.name, folder, {name: run for name, run in wanted.items() if name in asked})
        trunks = {run.trunk for run in todo}  # a branch cannot wait for another sweep
        shared = {name: run for name, run in shared.items() if run.is_finished or name not in trunks}
        todo = [run for run in todo if run.entry.name in asked and run.entry.name not in shared]
        _refuse_missing_embeddings(todo, folder)
        if dropped:
            logger.warning(
                "Not in this sweep any more, and left as they are: %s. The report shows them until their folders go.",
                listed(map(printable, dropped)),
            )
        axes = list(dict.fromkeys([*(sweep_status.record.axes if dropped else []), *sweep.axes]))
        choices = {name: chosen for name, chosen in sweep_status.record.choices.items() if name in dropped}
        choices |= {entry.name: run.choices for entry, run in zip(entries, sweep.runs, strict=True)}
        record = SweepRecord(sweep.name, axes, [*entries, *dropped.values()], [*sweep_status.record.jobs], choices)
        return cls(sweep_status, record, todo, active, others, asked, deferred, sweep.rates, shared)

    @property
    def folder(self) -> Sweep:
        return self.sweep_status.folder

    def summary(self) -> str:
        """Return a line that counts the runs by state."""
        finished = sum(not run.state.is_active for run in self.others)
        counts = {
            "finished": finished,
            "queued or running": len(self.others) - finished,
            "finished by another sweep": sum(run.is_finished for run in self.shared.values()),
            "under way in another sweep": sum(not run.is_finished for run in self.shared.values()),
            "to start": len(self.todo),
            "left for later": self.deferred,
        }
        total = sum(counts.values())
        parts = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        return f"{printable(self.record.name)}: {total} run{'s' * (total != 1)}; {parts}."

    def save(self) -> None:
        """Write sweep.json and the copy of the rates, and take the runs that another sweep has finished."""
        self.folder.write(self.record)
        if self.rates:
            atomic.write_text(self.folder.rates_file, to_yaml(self.rates))
        for entry in (entry for entry in self.record.runs if entry.name in self.shared):
            shared, name = self.shared[entry.name], printable(entry.name)
            source = printable(shared.folder.path)
            if shared.is_finished:
                shared.copy_to(self.folder.run(entry))
                logger.info("%s is taken from %s, which is the same run.", name, source)
            else:
                logger.warning("%s is under way as %s. When that has ended, repeat this command.", name, source)

    def freeze(self) -> str:
        """Write sweep.json and a copy of the code, and return the copy's folder."""
        self.folder.write(self.record)
        code = freeze(self.folder.path)
        earlier = [job.code for job in self.record.jobs if job.runs]
        if self.todo and earlier and earlier[-1] != code:
            logger.warning("The code has changed. Runs that start now use %s; earlier ones had %s.", code, earlier[-1])
        return code

    def add_job(
        self, kind: Kind, code: str, runs: list[PendingRun], slurm_name: str | None = None, pack: int = 1
    ) -> Job:
        """Write a job's configs, and record the job in sweep.json. This does not start it."""
        job = self.record.new_job(kind, code, [run.entry.name for run in runs], slurm_name, pack)
        (self.folder.path / job.folder).mkdir(parents=True, exist_ok=True)
        for index, run in enumerate(runs):
            config = run.config.to_dict()
            if run.entry.is_baseline:
                config = run.entry.config | {"wandb": config["wandb"]}
            text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
            atomic.write_text(self.folder.path / job.config(index), text)
        self.folder.write(self.record)
        return job


def measure_runs(sweep: SweepSpec, dry: bool) -> dict[str, RunSize]:
    """Return each run's size by name. This builds its model and data, so that mistakes show before any job starts."""
    from ..experiment.plan import Plan, count_parameters

    known: dict[object, RunSize] = {}
    check_analysis = cache(Request.parse)

    def size_of(config: Config) -> RunSize:
        store, coming = config.data.store, next(iter(sweep.still_to_prepare([config])), None)
        if config.data.task == "text" and not (dry or store):
            raise UserError("Text needs a store. Give --data.store STORE, or --prepare.inputs FILE to make one.")
        if coming or (dry and store and not (Path(store) / MANIFEST).exists()):
            config = replace(config, data=replace(config.data, store=None))
        plan = Plan.of(config)
        vocabulary = len(plan.vocabulary)
        if coming and coming.recipe.vocab:
            vocabulary = min(vocabulary, coming.recipe.vocab)
        parameters = plan.parameters if vocabulary == len(plan.vocabulary) else count_parameters(config, vocabulary)
        fingerprint = plan.task.fingerprint if plan.task else None
        return RunSize(parameters.total, len(plan.vocabulary.number_ids), fingerprint, parameters.non_embedding)

    sizes: dict[str, RunSize] = {}
    configs, same_tokens = {run.name: run.config for run in sweep.runs}, set()

    def check_branch(trunk: str, branch: PlannedRun) -> None:
        check_same_shape(configs[trunk], branch.config)
        pair = (configs[trunk].data, branch.config.data)
        if sizes[trunk].fingerprint and sizes[branch.name].fingerprint and pair not in same_tokens:
            check_same_vocabulary(configs[trunk], branch.config)
            same_tokens.add(pair)

    with progress("Checking the runs", len(sweep.runs)) as advance:
        for run in sweep.runs:
            try:
                for line in run.config.log.analyses:
                    check_analysis(line)
                key = (run.config.model.shape, run.config.data)
                size = known[key] = known.get(key) or size_of(run.config)
                sizes[run.name] = replace(size, parameters=0, non_embedding=0) if run.baseline else size
                if run.trunk:
                    check_branch(run.trunk, run)
            except UserError as error:
                raise UserError(f"{printable(run.name)}: {error}") from None
            advance()
    return sizes


def _with_its_start(run: PendingRun, folder: Sweep, statuses: Mapping[str, Run]) -> PendingRun:
    """Return a branch with the step at which it begins. Raise if its parent cannot give it that step."""
    init, own = run.config.init, folder.run(run.entry)
    assert init.run is not None
    with suppress(UserError):  # a damaged run will report it
        if has_begun(own):
            return replace(run, trunk=None, first_step=own.info["branch"]["step"])
    if run.trunk and init.step is not None:
        trunk = statuses.get(run.trunk) or Run.read_any(init.run)
        may_yet_save_it = trunk.state.is_active or trunk.steps_trained <= init.step
        if trunk.recorded_state is not State.FINISHED and may_yet_save_it:
            return replace(run, first_step=init.step)
    try:
        (parent := Parent.open(init.run, init.step)).check(run.config, run.size.fingerprint)
    except UserError as error:
        remedy = " For that, remove the trunk's folder." if run.trunk else ""
        raise UserError(f"{printable(run.entry.name)}: {error}{remedy}") from None
    return replace(run, first_step=parent.checkpoint.step)


def _matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    """Return the names that match a pattern of --only, or all names if there is no pattern."""
    found = set()
    for pattern in patterns or ["*"]:
        if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise UserError(f"--only {pattern} matches no run. They have names such as {names[0]}; * is any text.")
        found |= matches
    return found


def _refuse_changes(
    sweep: SweepSpec, sizes: Mapping[str, RunSize], started: Mapping[str, RunEntry], folder: Sweep
) -> None:
    """Raise if a run that has started would now get other settings or other data."""
    again = [run for run in sweep.runs if run.name in started]
    found = {printable(run.name): [*_changes(run, sizes[run.name], started[run.name], folder)] for run in again}
    if changed := [name for name in found if found[name]]:
        is_budget = found[changed[0]][0].startswith(tuple(BUDGET_KEYS))
        longer = " To train them for longer, give the new budget under `branches`." if is_budget else ""
        raise UserError(
            f"{folder.path} holds other runs under these names: {listed(changed, most=5)}. "
            f"In {changed[0]}, {listed(found[changed[0]])}.\n"
            f"Undo the change, choose another --out, or cancel those runs and remove their folders.{longer} "
            + how_to_finish(folder)
        )


def _refuse_missing_embeddings(todo: list[PendingRun], folder: Sweep) -> None:
    """Raise if a new run's init.embeddings does not exist, unless this sweep may yet make it."""
    for run in todo:
        if not run.config.init.embeddings or run.config.init.run or folder.run(run.entry).exists():
            continue
        source = Path(run.config.init.embeddings).resolve()
        if not (source.exists() or source.is_relative_to(folder.path.resolve())):
            raise UserError(f"{printable(run.entry.name)}: init.embeddings is {source}, which does not exist.")


def _changes(run: PlannedRun, size: RunSize, entry: RunEntry, folder: Sweep) -> Iterator[str]:
    """Yield a phrase for each way in which a planned run differs from the recorded `entry`."""
    is_same_table = _has_same_embeddings(run.config, folder.run(entry))
    # A trunk is known by its name, wherever the sweep is moved, and its own changes are refused.
    same_parent = True if run.trunk else is_same_parent(folder.run(entry), run.config.init.run)
    by_content = {EMBEDDINGS: is_same_table, PARENT: same_parent}
    for key, (old, new) in changed_keys(entry.config, run.settings()).items():
        if by_content.get(key) is None:
            yield f"{key} was {old} and is {new}"
    if same_parent is False:
        yield f"{PARENT} holds another run"
    if is_same_table is False:
        yield f"{EMBEDDINGS} holds other embeddings"
    if size.fingerprint and (made := folder.run(entry)).exists():
        try:
            is_same_data = made.info["fingerprint"] == size.fingerprint
        except (UserError, KeyError):
            is_same_data = True  # the run itself will report its damage
    else:
        is_same_data = run.config.data.store in (None, entry.config["data"]["store"])
    if not is_same_data and run.config.data.task == "text":
        yield "data.store holds other text"


def _has_same_embeddings(config: Config, run: Run) -> bool | None:
    """Return whether init.embeddings holds what the run began with, or None if either is not known."""
    if config.init.embeddings and not config.init.run and run.exists():
        from ..training.number_embeddings import given_embeddings

        with suppress(UserError):  # the run itself will report it
            begun_with = flatten(run.nested_config).get(EMBEDDINGS) and initial_embeddings(run, run.info)
            if begun_with and (given := given_embeddings(config.init.embeddings, run)) is not None:
                return embeddings_checksum(given) == begun_with
    return None
