"""The state of each run of a sweep, from the run's files, SLURM's queue and the job's log."""

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..core.scheduler import SlurmTask, queue
from ..errors import NumscopeError, UserError
from ..experiment.run_folder import RunFolder
from ..experiment.sweep_folder import Job, RunEntry, SweepFolder, SweepRecord
from ..training.wandb_log import WandbState, sync_command, wandb_state
from .job_logs import read_ending

KAPPA, EXACT_MATCH = "probe/kappa/mod", "held_out/exact_match"
# Plainer words for some of SLURM's reasons for waiting. Others are shown as SLURM gives them.
REASONS = {"Dependency": "waits for another job", "BeginTime": "requeued", "JobArrayTaskLimit": "at_once", "None": ""}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStatus:
    """The state and progress of a run, or of the job that prepares the store or writes the report."""

    name: str
    state: str
    """finished, running, queued, stopped, cancelled, failed, not started, or unknown."""
    step: int = 0
    steps: int | None = None
    kappa: dict[str, float] = field(default_factory=dict)
    """The latest κ in percent, by period."""
    cause: str = ""
    job: str | None = None
    log: str | None = None
    exact_match: float | None = None
    """The latest share of held-out problems that were answered, for addition."""
    wandb: WandbState = WandbState.NONE

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "queued")


@dataclass(frozen=True)
class SweepStatus:
    """A sweep's record and its tasks in SLURM's queue, at one moment."""

    folder: SweepFolder
    record: SweepRecord
    tasks: list[SlurmTask] | None
    """None if SLURM could not be asked."""

    @classmethod
    def query(cls, folder: SweepFolder, record: SweepRecord) -> Self:
        """Ask SLURM for the sweep's tasks, if it has any. Do so before reading a run, whose job may end meanwhile."""
        names = {job.slurm_name for job in record.jobs if job.slurm_name}
        return cls(folder, record, queue(sorted(names)) if names else [])

    @classmethod
    def of(cls, path: Path) -> Self:
        """Read the sweep in a folder. If SLURM cannot be asked, warn and go on without the queue."""
        folder = SweepFolder(path)
        if not folder.file.is_file():
            raise UserError(f"{path} holds no sweep.json. Give the folder that `numscope sweep` had as --out.")
        record = folder.read()
        try:
            return cls.query(folder, record)
        except NumscopeError as error:
            logger.warning("The queue is unknown: %s", error)
            return cls(folder, record, None)

    def tasks_of(self, job: Job) -> list[SlurmTask]:
        return [t for t in self.tasks or [] if t.name == job.slurm_name and job.slurm_id in (None, t.job_id)]

    def runs(self) -> list[RunStatus]:
        jobs = {name: (job, index) for job in self.record.jobs for index, name in enumerate(job.runs)}
        return [self._of_run(entry, *jobs.get(entry.name, (None, 0))) for entry in self.record.runs]

    def side_jobs(self) -> list[RunStatus]:
        """Return the status of the latest job that prepares each store, and of the latest that reports."""
        latest = {job.slurm_name: job for job in self.record.jobs if job.kind == "prepare"}
        latest |= {job.kind: job for job in self.record.jobs if job.kind == "report"}
        return [self._of_side_job(job) for job in latest.values()]

    def _of_run(self, entry: RunEntry, job: Job | None, index: int) -> RunStatus:
        run, live = self.folder.run(entry), job and self._live(job, index)
        try:
            status = replace(read_run_status(run, entry.name, entry.steps), wandb=wandb_state(run))
        except (UserError, OSError) as error:  # one damaged run must not hide the others
            status = RunStatus(entry.name, "failed", steps=entry.steps, cause=str(error))
        if job is None:
            return status
        # SLURM's log says what ended a pack, and so each of its runs that had not ended by itself.
        log = self.folder.path / (
            job.log(index) if self._has_ended(job, index) else job.element_log(job.element(index))
        )
        if live and (own := self.folder.path / job.log(index)).exists():
            log = own
        slurm_id = job.slurm_id and f"{job.slurm_id}_{job.element(index)}"
        status = replace(status, job=slurm_id, log=str(log) if log.exists() else None)
        if status.state in ("finished", "running"):
            return status
        if live:
            return _with_state(live, status)
        # The log says more than status.json, unless the run has been resumed by hand since.
        if log.exists() and _changed_at(log) >= _changed_at(run.status_file):
            return _with_state(read_ending(log), status)
        if job.slurm_id and status.state == "not started":
            return _with_state(("cancelled", self._why_never_started()), status)
        return status

    def _of_side_job(self, job: Job) -> RunStatus:
        log = self.folder.path / job.log()
        status = RunStatus(job.kind, "not started", job=job.slurm_id, log=str(log) if log.exists() else None)
        if (self.folder.path / job.end()).exists():
            return replace(status, state="finished")
        if found := self._live(job, None) or (log.exists() and read_ending(log)):
            return _with_state(found, status)
        return replace(status, state="cancelled") if job.slurm_id else status

    def _live(self, job: Job, index: int | None) -> tuple[str, str] | None:
        """Return the state of a job's run and what it waits for, or None if it has ended."""
        if index is not None and self._has_ended(job, index):
            return None
        has_begun = index is None or (self.folder.path / job.log(index)).exists()
        if job.kind == "local":
            return ("running" if has_begun else "queued", "") if self.folder.job_lock(job).is_held() else None
        if self.tasks is None:
            return "unknown", ""
        for task in self.tasks_of(job):
            if task.index == (index and job.element(index)):
                if task.state not in ("RUNNING", "COMPLETING"):
                    return "queued", REASONS.get(task.reason, task.reason)
                return ("running", "") if has_begun or job.pack == 1 else ("queued", "waits in its pack")
        return None

    def _has_ended(self, job: Job, index: int) -> bool:
        return (self.folder.path / job.end(index)).exists()

    def _why_never_started(self) -> str:
        for side in self.side_jobs():
            if side.name == "prepare" and side.state != "finished":
                return "The store was not prepared."
        return "It left the queue without a log: cancelled, or its node could not start it or reach this folder."


def read_run_status(run: RunFolder, name: str, steps: int | None) -> RunStatus:
    """Return a run's status from its own files alone."""
    is_written = run.is_locked()  # first, since a writer sets its last status and then lets go
    status, (rows, _) = run.status(), run.readable_metrics()
    probe = next((row for row in reversed(rows) if any(key.startswith(KAPPA) for key in row)), {})
    kappa = {key.removeprefix(KAPPA): value for key, value in probe.items() if key.startswith(KAPPA)}
    state, cause = (status.state, status.cause) if status else ("not started", "")
    if is_written and state != "finished":
        state, cause = "running", ""
    elif state == "running":
        state, cause = "failed", "It was killed outright."
    exact_match = next((row[EXACT_MATCH] for row in reversed(rows) if EXACT_MATCH in row), None)
    return RunStatus(name, state, rows[-1].get("step", 0) if rows else 0, steps, kappa, cause, exact_match=exact_match)


def wandb_note(statuses: Sequence[RunStatus], sweep: Path) -> str:
    """Return a line on the runs whose rows W&B's server lacks, or nothing if there are none."""
    counts = Counter(status.wandb for status in statuses)
    offline, incomplete = counts[WandbState.OFFLINE], counts[WandbState.INCOMPLETE]
    notes = [f"{offline} run(s) logged to W&B offline."] if offline else []
    if incomplete:
        notes.append(f"W&B lacks rows of {incomplete} run(s).")
    return " ".join([*notes, f"To send their rows: {sync_command(sweep)}"]) if notes else ""


def _with_state(state_and_cause: tuple[str, str], status: RunStatus) -> RunStatus:
    return replace(status, state=state_and_cause[0], cause=state_and_cause[1])


def _changed_at(file: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return file.stat().st_mtime
    return 0
