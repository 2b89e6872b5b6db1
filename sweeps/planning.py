"""Deciding which runs to start, by comparing a sweep's file with what its folder already holds.

A run that a sweep shares with another one in the same parent folder is trained once.
"""

import logging
import os
import shutil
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
from ..errors import NumscopeError, UserError
from ..experiment.branching import (
    Parent,
    check_held_out,
    check_same_shape,
    check_same_vocabulary,
    data_of,
    has_begun,
    parent_checksum,
)
from ..experiment.config import DEFAULTS, Config, flatten
from ..experiment.environment import code_folder, freeze, training_code
from ..experiment.identity import PARENT, STEPS, STORE, Change, Identity, embeddings_checksum
from ..experiment.rates import RatesEntry, to_yaml
from ..experiment.run import Run, State
from ..experiment.run_writer import RunWriter
from ..experiment.sweep_folder import Job, Kind, RunEntry, Sweep, SweepRecord
from .search import has_ended, trials_to_wait_for
from .status import SweepStatus
from .sweep import PlannedRun, SweepSpec, how_to_finish, without_rate

RECORDING_KEYS = ("log.", "checkpoint.")  # they change no result, but what a run keeps of it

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
class Launch:
    """The work of taking one of the sweep's runs from the step that it has reached to its end."""

    entry: RunEntry
    config: Config
    size: RunSize
    step: int
    trunk: str | None = None
    """The name of the sweep's run that must end before this one starts."""
    first_step: int = 0
    """Where a branch begins."""
    trials: frozenset[str] = frozenset()
    """The names of the trials that must end before this run starts."""

    @property
    def awaited(self) -> frozenset[str]:
        """The names of all the runs that must end before this one starts."""
        return self.trials | {self.trunk} if self.trunk else self.trials

    @property
    def steps_left(self) -> int:
        return self.config.steps - max(self.step, self.first_step)


@dataclass(frozen=True)
class LaunchPlan:
    """What one `numscope sweep` command will start, and what it leaves alone."""

    sweep_status: SweepStatus
    record: SweepRecord
    """The new content of sweep.json."""
    todo: list[Launch]
    active: list[Launch]
    """The runs that an earlier command has queued or started."""
    others: list[Run]
    """The sweep's runs that are finished, queued or running."""
    asked: set[str]
    """The names of the runs that --only selects, or of all runs."""
    deferred: int
    """How many more would be in `todo` without --only."""
    rates: Sequence[RatesEntry]
    shared: dict[str, Run]
    """The runs that are left out of `todo` because another sweep has them, by name."""

    @classmethod
    def of(cls, sweep: SweepSpec, sizes: Mapping[str, RunSize], folder: Sweep) -> Self:
        """Plan the sweep without writing anything. Raise if it would change a run that has started."""
        sweep_status = SweepStatus.query(folder, folder.read())
        known = sweep_status.runs
        started = {
            e.name: e
            for e in sweep_status.record.runs
            if known[e.name].state.is_active or known[e.name].exists() or has_ended(e, known[e.name])
        }

        def changes(run: PlannedRun, entry: RunEntry) -> list[Change]:
            return _changes(run, sizes[run.name], entry, known[entry.name])

        _refuse_changes(
            {run.name: changes(run, started[run.name]) for run in sweep.runs if run.name in started}, folder
        )

        planned = {run.name for run in sweep.runs}
        dropped = {name: entry for name, entry in started.items() if name not in planned}
        by_key = defaultdict(list)
        for entry in dropped.values():
            by_key[Identity.planned(entry.config).key].append(entry)
        entries, todo, active, others, wanted = [], [], [], [], {}
        entry_of: dict[str, RunEntry] = {}  # by the name that the sweep's file now gives
        for run in sweep.runs:
            if trunk := entry_of.get(run.trunk or ""):
                run = run.branching_from(folder.run(trunk).path)
            config = run.settings()
            # A new axis renames every run, and those that have begun are still the same runs.
            alike = by_key[Identity.planned(config).key] if dropped and run.name not in started else []
            alike = [e for e in alike if e.name in dropped and _has_same_trunk(run, e)]
            if old := next((e for e in alike if not changes(run, e)), None):
                del dropped[old.name]
            name, run_folder = (old.name, old.folder) if old else (run.name, run.folder)
            trials = [entry_of[trial].name if trial in entry_of else trial for trial in run.trials]
            entry = RunEntry(name, run_folder, run.values, config, run.config.steps, run.stage, run.is_trial, trials)
            entries.append(entry)
            entry_of[run.name] = entry
            now = known[name] if name in started else Run.read_any(folder.run(entry))
            launch = Launch(entry, run.config, sizes[run.name], now.steps_trained, trunk.name if trunk else None)
            if not now.exists():  # one that has begun has its rate
                launch = replace(launch, trials=trials_to_wait_for(entry, entries))
            is_over = has_ended(entry, now)
            if run.config.init.run and not is_over:
                launch = _with_its_start(launch, folder, known)
            if now.state.is_active:
                active.append(launch)
            if is_over or now.state.is_active:
                others.append(now)
            else:
                todo.append(launch)
                if not (now.path.exists() or trials):
                    wanted[name] = run
        asked = _matching([entry.name for entry in entries], sweep.only)
        _refuse_new_trials(entries, todo, folder)
        for launch in reversed(todo):
            asked |= launch.awaited if launch.entry.name in asked else set()
        deferred = sum(run.entry.name not in asked for run in todo)
        shared = find_shared_runs(
            sweep.name, folder, {name: run for name, run in wanted.items() if name in asked}, sizes
        )
        awaited = set().union(*(run.awaited for run in todo))  # a run cannot wait for another sweep
        shared = {name: run for name, run in shared.items() if run.state is State.FINISHED or name not in awaited}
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
        spared = sum(run.state is State.NOT_NEEDED for run in self.others)
        counts = {
            "finished": finished - spared,
            "not needed": spared,
            "queued or running": len(self.others) - finished,
            "finished by another sweep": sum(run.state is State.FINISHED for run in self.shared.values()),
            "under way in another sweep": sum(run.state.is_active for run in self.shared.values()),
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
            source = printable(shared.path)
            if shared.state is State.FINISHED:
                _take_over(shared, self.folder.run(entry).path)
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

    def add_job(self, kind: Kind, code: str, runs: list[Launch]) -> Job:
        """Add a job to the record, and write its files."""
        return self.write_job(self.record.new_job(kind, code, [run.entry.name for run in runs]), runs)

    def write_job(self, job: Job, runs: Sequence[Launch]) -> Job:
        """Write the configs of one of the record's jobs, and sweep.json. This does not start it."""
        (self.folder.path / job.folder).mkdir(parents=True, exist_ok=True)
        for index, run in enumerate(runs):
            config = without_rate(run.config) if run.entry.trials else run.config.to_dict()
            if run.entry.is_baseline:
                config = run.entry.config | {"wandb": config["wandb"]}
            text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
            atomic.write_text(self.folder.path / job.config(index), text)
        self.folder.write(self.record)
        return job


def measure_runs(sweep: SweepSpec, dry: bool) -> dict[str, RunSize]:
    """Return each run's size by name. This builds its model and data, so that mistakes show before any job starts."""
    from ..experiment.model_state import Plan, count_parameters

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
            trained, scored = (data_of(configs[name], sizes[name].fingerprint) for name in (trunk, branch.name))
            check_held_out([trained], scored)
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


def _with_its_start(run: Launch, folder: Sweep, known: Mapping[str, Run]) -> Launch:
    """Return a branch with the step at which it begins. Raise if its parent cannot give it that step."""
    init, own = run.config.init, folder.run(run.entry)
    assert init.run is not None
    with suppress(UserError):  # a damaged run will report it
        if has_begun(own) and own.branch:
            return replace(run, trunk=None, first_step=own.branch.step)
    if run.trunk and init.step is not None:
        trunk = known.get(run.trunk) or Run.read_any(init.run)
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


def _has_same_trunk(run: PlannedRun, entry: RunEntry) -> bool:
    """Return False if a branch has another trunk than the recorded run. `_changes` leaves trunks out."""
    return not run.trunk or Path(run.config.init.run or "").name == Path(flatten(entry.config).get(PARENT) or "").name


def _refuse_changes(found: Mapping[str, list[Change]], folder: Sweep) -> None:
    """Raise if a run that has started would now be another. `found` has the changes of each, by name."""
    if changed := [name for name in found if found[name]]:
        first = found[changed[0]]
        longer = " To train them for longer, give the new budget under `branches`." if first[0].key == STEPS else ""
        raise UserError(
            f"{folder.path} holds other runs under these names: {listed(map(printable, changed), most=5)}. "
            f"In {printable(changed[0])}, {listed(map(str, first))}.\n"
            f"Undo the change, choose another --out, or cancel those runs and remove their folders.{longer} "
            + how_to_finish(folder)
        )


def _refuse_new_trials(entries: Sequence[RunEntry], todo: Sequence[Launch], folder: Sweep) -> None:
    """Raise if a search would go on after a run has taken its rate, since another rate might then win."""
    unfinished = {run.entry.name for run in todo}
    for entry in entries:
        if not entry.is_trial and (new := unfinished.intersection(entry.trials)) and folder.run(entry).exists():
            raise UserError(
                f"{printable(entry.name)} has begun at the best rate of a search, and {printable(min(new))} would "
                "now add to that search. Undo the change, restore that trial's folder, or choose another --out."
            )


def _refuse_missing_embeddings(todo: list[Launch], folder: Sweep) -> None:
    """Raise if a new run's init.embeddings does not exist, unless this sweep may yet make it."""
    for run in todo:
        if not run.config.init.embeddings or run.config.init.run or folder.run(run.entry).exists():
            continue
        source = Path(run.config.init.embeddings).resolve()
        if not (source.exists() or source.is_relative_to(folder.path.resolve())):
            raise UserError(f"{printable(run.entry.name)}: init.embeddings is {source}, which does not exist.")


def _identity(run: PlannedRun, size: RunSize, begun: Run | None = None) -> Identity:
    """Return a planned run's identity. The files that `init` names are read only to compare it with a `begun` run."""
    init, embeddings = run.config.init, None
    if begun and begun.exists() and init.embeddings and not init.run:
        from ..training.number_embeddings import given_embeddings

        with suppress(UserError):  # the run itself will report it
            given = given_embeddings(init.embeddings, begun)
            embeddings = None if given is None else embeddings_checksum(given)
    parent = parent_checksum(begun, init.run) if begun else None
    return Identity.planned(run.settings(), size.fingerprint, run.config.plugins(), embeddings, parent)


def _recorded_identity(entry: RunEntry, run: Run) -> Identity:
    """Return the identity of a run in sweep.json. If it is queued or damaged, only its config is known."""
    if run.exists() and run.state is not State.UNREADABLE:
        with suppress(UserError):
            return Identity.of(run, entry.config)
    return Identity.planned(entry.config)


def _changes(run: PlannedRun, size: RunSize, entry: RunEntry, begun: Run) -> list[Change]:
    """List the ways in which a planned run differs from one that has begun."""
    # A trunk is known by its name, wherever the sweep is moved. A dry run need not have a store.
    ignored = (run.trunk and PARENT, run.config.data.store is None and size.fingerprint is None and STORE)
    changes = _recorded_identity(entry, begun).changes(_identity(run, size, begun))
    return [change for change in changes if change.key not in ignored]


def find_shared_runs(
    name: str, folder: Sweep, wanted: Mapping[str, PlannedRun], sizes: Mapping[str, RunSize]
) -> dict[str, Run]:
    """Return, by a wanted run's name, the same run of a neighbouring sweep that is finished or under way.

    It must be of today's code. A run with init.embeddings or init.run is never shared.
    """
    by_key = defaultdict(list)
    for run_name, run in wanted.items():
        if not (run.config.init.embeddings or run.config.init.run):
            by_key[Identity.planned(run.settings()).key].append(run_name)
    shared, of_other_code, code = dict[str, Run](), dict[str, None](), cache(code_folder)
    for other, record in _neighbours(name, folder) if by_key else ():
        with suppress(NumscopeError, OSError):  # nothing that is wrong with another sweep may stop this one
            pairs = [(e, each) for e in record.runs for each in by_key.get(Identity.planned(e.config).key, ())]
            runs = SweepStatus.query(other, record).runs if pairs else {}
            for entry, run_name in pairs:
                theirs, ours = runs[entry.name], wanted[run_name]
                if not _can_stand_for(ours, sizes[ours.name], entry, theirs):
                    continue
                codes = {job.code for job in record.jobs if entry.name in job.runs}
                if codes != {code()} or _recorded_identity(entry, theirs).code not in (None, training_code()):
                    of_other_code[run_name] = None
                elif theirs.state is State.FINISHED or run_name not in shared:
                    shared[run_name] = theirs
    if again := [printable(run_name) for run_name in of_other_code if run_name not in shared]:
        logger.info("A sweep beside this one has %s too, but from other code, so it is not shared.", listed(again))
    return shared


def _can_stand_for(run: PlannedRun, size: RunSize, entry: RunEntry, other: Run) -> bool:
    """Return True if another sweep's run is this one, records as much, and has every value that the user set."""
    if not (other.state is State.FINISHED or other.state.is_active) or (other.exists() and not size.fingerprint):
        return False
    ours, theirs = (DEFAULTS | flatten(config) for config in (run.settings(), entry.config))
    keys = (key for key in DEFAULTS if key.startswith(RECORDING_KEYS) or key in run.given)
    if any(ours[key] != theirs[key] for key in keys if not key.startswith(("wandb.", STORE))):
        return False
    return not _recorded_identity(entry, other).changes(_identity(run, size))


def _neighbours(name: str, folder: Sweep) -> Iterator[tuple[Sweep, SweepRecord]]:
    """Yield this user's other sweeps in the same parent folder. One of the same name is a repetition on purpose."""
    own = folder.path.resolve()
    for path in sorted(Path(os.path.abspath(folder.path)).parent.glob("[!.]*")):  # noqa: PTH100 - a link is not followed
        with suppress(NumscopeError, OSError):
            other = Sweep(path)
            is_ours = other.file.stat().st_uid == os.getuid()
            if is_ours and path.resolve() != own and (record := other.read()).name != name:
                yield other, record


def _take_over(finished: Run, target: Path) -> None:
    """Give a finished run to another folder as hard links, so that either sweep can be moved or deleted afterwards.

    Its W&B files stay behind, since they would be synced twice.
    """
    partial = target.with_name(".shared.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(finished.path, partial, ignore=shutil.ignore_patterns(".*", "wandb"), copy_function=_link)
    RunWriter(partial).set_state(State.FINISHED)  # its time tells whether the sweep's report is up to date
    partial.rename(target)


def _link(source: str, target: str) -> None:
    """Link a file, or copy it where the file system cannot. numscope changes no file of a finished run in place."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
