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
from ..experiment.config import DEFAULTS, flatten
from ..experiment.environment import code_folder, freeze, training_code
from ..experiment.identity import PARENT, STEPS, STORE, Change, Identity, embeddings_checksum
from ..experiment.rates import RatesEntry, to_yaml
from ..experiment.run import Run, State
from ..experiment.run_writer import RunWriter
from ..experiment.sweep_folder import Job, Kind, RunEntry, Sweep, SweepRecord
from .search import has_ended
from .status import SweepStatus
from .sweep import PlannedRun, RunSize, SweepSpec, how_to_finish

RECORDING_KEYS = ("log.", "checkpoint.")  # they change no result, but what a run keeps of it

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LaunchPlan:
    """What one `numscope sweep` command will start, and what it leaves alone."""

    sweep_status: SweepStatus
    record: SweepRecord
    """The new content of sweep.json."""
    todo: list[PlannedRun]
    active: list[PlannedRun]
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
    def of(cls, sweep: SweepSpec, folder: Sweep) -> Self:
        """Plan a `measured` sweep without writing anything. Raise if it would change a run that has started."""
        sweep_status = SweepStatus.query(folder, earlier := folder.read())
        known = sweep_status.runs
        pairs = ((entry, known[entry.name]) for entry in earlier.runs)
        started = {e.name: e for e, run in pairs if run.state.is_active or run.exists() or has_ended(e, run)}
        _refuse_changes(sweep.runs, started, sweep_status)
        runs = _under_their_first_names(sweep.runs, started, sweep_status)

        unended, others = [], {}
        for run in runs:
            now = known[run.name] if run.name in started else Run.read_any(folder.run(run.entry))
            if not (is_over := has_ended(run.entry, now)):
                unended.append(_with_its_start(run, now, known))
            if is_over or now.state.is_active:
                others[run.name] = now
        asked = _matching([run.name for run in runs], sweep.only)
        for run in reversed(unended):
            asked |= run.awaited if run.name in asked else set()
        unended = _waiting_for_every_search(unended, asked)
        left = [run for run in unended if run.name not in others]
        _refuse_new_trials(runs, left, folder)

        shared = find_shared_runs(sweep.name, folder, [run for run in left if run.name in asked])
        awaited = set().union(*(run.awaited for run in left))  # a run cannot wait for another sweep
        shared = {name: run for name, run in shared.items() if run.state is State.FINISHED or name not in awaited}
        todo = [run for run in left if run.name in asked and run.name not in shared]
        _refuse_missing_embeddings(todo, folder)
        record = _new_record(replace(sweep, runs=runs), earlier, started)
        active = [run for run in unended if run.name in others]
        deferred = sum(run.name not in asked for run in left)
        return cls(sweep_status, record, todo, active, [*others.values()], asked, deferred, sweep.rates, shared)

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

    def write_job(self, job: Job, runs: Sequence[PlannedRun]) -> None:
        """Write the configs of one of the record's jobs, and sweep.json. This does not start it."""
        (self.folder.path / job.folder).mkdir(parents=True, exist_ok=True)
        for index, run in enumerate(runs):
            config = run.entry.config | {"wandb": run.config.to_dict()["wandb"]}  # a baseline's entry has no `wandb`
            text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
            atomic.write_text(self.folder.path / job.config(index), text)
        self.folder.write(self.record)

    def add_job(self, kind: Kind, code: str, runs: Sequence[PlannedRun]) -> Job:
        """Add a job to the record, and write its files."""
        self.write_job(job := self.record.new_job(kind, code, [run.name for run in runs]), runs)
        return job


def measured(sweep: SweepSpec, dry: bool) -> SweepSpec:
    """Give each run its size. This builds its model and data, so that mistakes show before any job starts."""
    from ..experiment.model_state import Plan, count_parameters

    def size_of(run: PlannedRun) -> RunSize:
        config, coming = run.config, next(iter(sweep.still_to_prepare([run])), None)
        store = config.data.store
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

    def check_branch(trunk: PlannedRun, branch: PlannedRun) -> None:
        check_same_shape(trunk.config, branch.config)
        pair = (trunk.config.data, branch.config.data)
        if trunk.size.fingerprint and branch.size.fingerprint and pair not in same_tokens:
            check_same_vocabulary(trunk.config, branch.config)
            trained, scored = (data_of(run.config, run.size.fingerprint) for run in (trunk, branch))
            check_held_out([trained], scored)
            same_tokens.add(pair)

    runs, sizes, same_tokens = dict[str, PlannedRun](), dict[object, RunSize](), set[object]()
    check_analysis = cache(Request.parse)
    with progress("Checking the runs", len(sweep.runs)) as advance:
        for run in sweep.runs:
            try:
                for line in run.config.log.analyses:
                    check_analysis(line)
                key = (run.config.model.shape, run.config.data)
                size = sizes[key] = sizes.get(key) or size_of(run)
                runs[run.name] = replace(
                    run, size=replace(size, parameters=0, non_embedding=0) if run.baseline else size
                )
                if run.trunk:
                    check_branch(runs[run.trunk], runs[run.name])
            except UserError as error:
                raise UserError(f"{printable(run.name)}: {error}") from None
            advance()
    return replace(sweep, runs=[*runs.values()])


def _under_their_first_names(
    runs: Sequence[PlannedRun], started: Mapping[str, RunEntry], sweep_status: SweepStatus
) -> list[PlannedRun]:
    """Return the runs with the names under which they started. A new axis renames all, and they are the same runs."""
    planned, unclaimed = {run.name for run in runs}, defaultdict(list)
    for entry in (entry for entry in started.values() if entry.name not in planned):
        unclaimed[Identity.planned(entry.config).key].append(entry)
    found: dict[str, PlannedRun] = {}  # by the name that the sweep's file now gives
    for run in runs:
        name = run.name
        if run.trunk:
            run = run.branching_from(found[run.trunk], sweep_status.folder)
        alike = unclaimed[Identity.planned(run.entry.config).key] if unclaimed and name not in started else []
        if old := next((e for e in alike if _has_same_trunk(run, e) and not _changes(run, e, sweep_status)), None):
            alike.remove(old)
            run = replace(run, name=old.name, folder=old.folder)
        found[name] = replace(run, trials=[found[trial].name if trial in found else trial for trial in run.trials])
    return [*found.values()]


def _new_record(sweep: SweepSpec, earlier: SweepRecord, started: Mapping[str, RunEntry]) -> SweepRecord:
    """Return the new content of sweep.json. It keeps the runs that have started and then left the sweep's file."""
    choices = {run.name: run.choices for run in sweep.runs}
    if dropped := {name: entry for name, entry in started.items() if name not in choices}:
        logger.warning(
            "Not in this sweep any more, and left as they are: %s. The report shows them until their folders go.",
            listed(map(printable, dropped)),
        )
    axes = list(dict.fromkeys([*(earlier.axes if dropped else []), *sweep.axes]))
    choices = {name: chosen for name, chosen in earlier.choices.items() if name in dropped} | choices
    entries = [*(run.entry for run in sweep.runs), *dropped.values()]
    return SweepRecord(sweep.name, axes, entries, [*earlier.jobs], choices)


def _with_its_start(run: PlannedRun, now: Run, known: Mapping[str, Run]) -> PlannedRun:
    """Return a run with the step that it starts from, and what it waits for. Raise if its parent lacks that step."""
    init, trials = run.config.init, () if now.exists() else run.trials  # one that has begun has its rate
    run = replace(run, step=now.steps_trained, awaited=frozenset(trials))
    if not init.run:
        return run
    with suppress(UserError):  # a damaged run will report it
        if has_begun(now) and now.branch:
            return replace(run, first_step=now.branch.step)
    if run.trunk:
        trunk = known.get(run.trunk) or Run.read_any(init.run)
        run = replace(run, awaited=run.awaited | {run.trunk})
        may_yet_save_it = trunk.state.is_active or trunk.steps_trained <= (init.step or 0)
        if init.step is not None and trunk.recorded_state is not State.FINISHED and may_yet_save_it:
            return replace(run, first_step=init.step)
    try:
        (parent := Parent.open(init.run, init.step)).check(run.config, run.size.fingerprint)
    except UserError as error:
        remedy = " For that, remove the trunk's folder." if run.trunk else ""
        raise UserError(f"{printable(run.name)}: {error}{remedy}") from None
    return replace(run, first_step=parent.checkpoint.step)


def _waiting_for_every_search(runs: Sequence[PlannedRun], asked: set[str]) -> list[PlannedRun]:
    """Make each run that waits for its trials wait for all that are asked for, so that a lost one stops the study."""
    trials = [run for run in runs if run.is_trial and run.name in asked]

    def before(run: PlannedRun) -> set[str]:
        return {trial.name for trial in trials if not (run.is_trial and trial.trials)}

    return [replace(run, awaited=run.awaited | before(run)) if run.awaited & {*run.trials} else run for run in runs]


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


def _refuse_changes(runs: Sequence[PlannedRun], started: Mapping[str, RunEntry], sweep_status: SweepStatus) -> None:
    """Raise if a run that has started would now be another."""
    found = {run.name: _changes(run, started[run.name], sweep_status) for run in runs if run.name in started}
    if changed := [name for name in found if found[name]]:
        first, folder = found[changed[0]], sweep_status.folder
        longer = " To train them for longer, give the new budget under `branches`." if first[0].key == STEPS else ""
        raise UserError(
            f"{folder.path} holds other runs under these names: {listed(map(printable, changed), most=5)}. "
            f"In {printable(changed[0])}, {listed(map(str, first))}.\n"
            f"Undo the change, choose another --out, or cancel those runs and remove their folders.{longer} "
            + how_to_finish(folder)
        )


def _refuse_new_trials(runs: Sequence[PlannedRun], todo: Sequence[PlannedRun], folder: Sweep) -> None:
    """Raise if a search would go on after a run has taken its rate, since another rate might then win."""
    unfinished = {run.name for run in todo}
    for run in runs:
        if not run.is_trial and (new := unfinished.intersection(run.trials)) and folder.run(run.entry).exists():
            raise UserError(
                f"{printable(run.name)} has begun at the best rate of a search, and {printable(min(new))} would "
                "now add to that search. Undo the change, restore that trial's folder, or choose another --out."
            )


def _refuse_missing_embeddings(todo: list[PlannedRun], folder: Sweep) -> None:
    """Raise if a new run's init.embeddings does not exist, unless this sweep may yet make it."""
    for run in todo:
        if not run.config.init.embeddings or run.config.init.run or folder.run(run.entry).exists():
            continue
        source = Path(run.config.init.embeddings).resolve()
        if not (source.exists() or source.is_relative_to(folder.path.resolve())):
            raise UserError(f"{printable(run.name)}: init.embeddings is {source}, which does not exist.")


def _identity(run: PlannedRun, begun: Run | None = None) -> Identity:
    """Return a planned run's identity. The files that `init` names are read only to compare it with a `begun` run."""
    init, embeddings = run.config.init, None
    if begun and begun.exists() and init.embeddings and not init.run:
        from ..training.number_embeddings import given_embeddings

        with suppress(UserError):  # the run itself will report it
            given = given_embeddings(init.embeddings, begun)
            embeddings = None if given is None else embeddings_checksum(given)
    parent = parent_checksum(begun, init.run) if begun else None
    return Identity.planned(run.entry.config, run.size.fingerprint, run.config.plugins(), embeddings, parent)


def _recorded_identity(entry: RunEntry, run: Run) -> Identity:
    """Return the identity of a run in sweep.json. If it is queued or damaged, only its config is known."""
    if run.exists() and run.state is not State.UNREADABLE:
        with suppress(UserError):
            return Identity.of(run, entry.config)
    return Identity.planned(entry.config)


def _changes(run: PlannedRun, entry: RunEntry, sweep_status: SweepStatus) -> list[Change]:
    """List the ways in which a planned run differs from one that has begun."""
    # A trunk is known by its name, wherever the sweep is moved. A dry run need not have a store.
    ignored = (run.trunk and PARENT, run.config.data.store is None and run.size.fingerprint is None and STORE)
    begun = sweep_status.runs[entry.name]
    changes = _recorded_identity(entry, begun).changes(_identity(run, begun))
    return [change for change in changes if change.key not in ignored]


def find_shared_runs(name: str, folder: Sweep, wanted: Sequence[PlannedRun]) -> dict[str, Run]:
    """Return, by a wanted run's name, the same run of a neighbouring sweep that is finished or under way.

    It must be of today's code. A run with init.embeddings, init.run or a rate from a search is never shared.
    """
    by_key = defaultdict(list)
    for run in wanted:
        if not (run.config.init.embeddings or run.config.init.run or run.trials or (folder.path / run.folder).exists()):
            by_key[Identity.planned(run.entry.config).key].append(run)
    shared, of_other_code, code = dict[str, Run](), dict[str, None](), cache(code_folder)
    for other, record in _neighbours(name, folder) if by_key else ():
        with suppress(NumscopeError, OSError):  # nothing that is wrong with another sweep may stop this one
            pairs = [(e, each) for e in record.runs for each in by_key.get(Identity.planned(e.config).key, ())]
            runs = SweepStatus.query(other, record).runs if pairs else {}
            for entry, ours in pairs:
                if not _can_stand_for(ours, entry, theirs := runs[entry.name]):
                    continue
                codes = {job.code for job in record.jobs if entry.name in job.runs}
                if codes != {code()} or _recorded_identity(entry, theirs).code not in (None, training_code()):
                    of_other_code[ours.name] = None
                elif theirs.state is State.FINISHED or ours.name not in shared:
                    shared[ours.name] = theirs
    if again := [printable(run_name) for run_name in of_other_code if run_name not in shared]:
        logger.info("A sweep beside this one has %s too, but from other code, so it is not shared.", listed(again))
    return shared


def _can_stand_for(run: PlannedRun, entry: RunEntry, other: Run) -> bool:
    """Return True if another sweep's run is this one, records as much, and has every value that the user set."""
    if not (other.state is State.FINISHED or other.state.is_active) or (other.exists() and not run.size.fingerprint):
        return False
    ours, theirs = (DEFAULTS | flatten(config) for config in (run.entry.config, entry.config))
    keys = (key for key in DEFAULTS if key.startswith(RECORDING_KEYS) or key in run.given)
    if any(ours[key] != theirs[key] for key in keys if not key.startswith(("wandb.", STORE))):
        return False
    return not _recorded_identity(entry, other).changes(_identity(run))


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
