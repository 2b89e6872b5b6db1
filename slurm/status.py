"""Where each run of a sweep stands, from its own files, the queue, and its job's log."""

import contextlib
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..errors import NumscopeError, UserError
from ..experiment.run_folder import RunFolder
from ..experiment.sweep_folder import Entry, Job, Record, SweepFolder
from .job_errors import ending
from .scheduler import Task, queue

KAPPA, EXACT_MATCH = "probe/kappa/mod", "held_out/exact_match"
# Where SLURM's own word would puzzle. Other reasons are shown as SLURM gives them.
REASONS = {"Dependency": "waits for another job", "BeginTime": "requeued", "JobArrayTaskLimit": "at_once", "None": ""}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStatus:
    """Of a run, or of the job that prepares or reports."""

    name: str
    state: str
    """finished, running, queued, stopped, cancelled, failed, not started, or unknown."""
    step: int = 0
    steps: int | None = None
    kappa: dict[str, float] = field(default_factory=dict)
    """Of the latest probe, in percent, by period."""
    cause: str = ""
    job: str | None = None
    log: str | None = None
    exact_match: float | None = None
    """The latest share of held-out problems that were answered, for addition."""

    @property
    def is_under_way(self) -> bool:
        return self.state in ("running", "queued")


@dataclass(frozen=True)
class SweepStatus:
    """A sweep at one moment."""

    folder: SweepFolder
    record: Record
    tasks: list[Task] | None
    """None where SLURM could not be asked."""

    @classmethod
    def take(cls, folder: SweepFolder, record: Record) -> Self:
        """SLURM is asked only if the sweep has been there. Ask before reading any run: a job may end meanwhile."""
        names = {job.slurm_name for job in record.jobs if job.slurm_name}
        return cls(folder, record, queue(sorted(names)) if names else [])

    @classmethod
    def of(cls, path: Path) -> Self:
        """For a reader, who is better served by a part of the truth than by an error."""
        folder = SweepFolder(path)
        if not folder.file.is_file():
            raise UserError(f"{path} holds no sweep.json. Give the folder that `numscope sweep` had as --out.")
        record = folder.read()
        try:
            return cls.take(folder, record)
        except NumscopeError as error:
            logger.warning("The queue is unknown: %s", error)
            return cls(folder, record, None)

    def tasks_of(self, job: Job) -> list[Task]:
        return [t for t in self.tasks or [] if t.name == job.slurm_name and job.slurm_id in (None, t.job_id)]

    def runs(self) -> list[RunStatus]:
        places = {name: (job, index) for job in self.record.jobs for index, name in enumerate(job.runs)}
        return [self._of_run(entry, *places.get(entry.name, (None, 0))) for entry in self.record.runs]

    def side_jobs(self) -> list[RunStatus]:
        latest = {job.kind: job for job in self.record.jobs if job.kind in ("prepare", "report")}
        return [self._of_side_job(job) for job in latest.values()]

    def _of_run(self, entry: Entry, job: Job | None, index: int) -> RunStatus:
        run, live = self.folder.run(entry), job and self._live(job, index)
        try:
            standing = progress_of(run, entry.name, entry.steps)
        except (UserError, OSError) as error:  # one damaged run must not hide the others
            standing = RunStatus(entry.name, "failed", steps=entry.steps, cause=str(error))
        if job is None:
            return standing
        # What ended a pack is in SLURM's log, and is the fate of each run that had not ended by itself.
        log = self.folder.path / (
            job.log(index) if self._has_ended(job, index) else job.element_log(job.element(index))
        )
        if live and (own := self.folder.path / job.log(index)).exists():
            log = own
        slurm_id = job.slurm_id and f"{job.slurm_id}_{job.element(index)}"
        standing = replace(standing, job=slurm_id, log=str(log) if log.exists() else None)
        if standing.state in ("finished", "running"):
            return standing
        if live:
            return _in(live, standing)
        # A log knows more than a status, unless the run was taken up by hand since.
        if log.exists() and _changed_at(log) >= _changed_at(run.status_file):
            return _in(ending(log), standing)
        if job.slurm_id and standing.state == "not started":
            return _in(("cancelled", self._why_never_started()), standing)
        return standing

    def _of_side_job(self, job: Job) -> RunStatus:
        log = self.folder.path / job.log()
        standing = RunStatus(job.kind, "not started", job=job.slurm_id, log=str(log) if log.exists() else None)
        if (self.folder.path / job.end()).exists():
            return replace(standing, state="finished")
        if found := self._live(job, None) or (log.exists() and ending(log)):
            return _in(found, standing)
        return replace(standing, state="cancelled") if job.slurm_id else standing

    def _live(self, job: Job, index: int | None) -> tuple[str, str] | None:
        """The state and what it waits for, of a job that has not ended."""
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


def progress_of(run: RunFolder, name: str, steps: int | None) -> RunStatus:
    """What a run's own files say."""
    is_written = run.is_locked()  # first, since a writer sets its last status and then lets go
    status, rows = run.status(), run.metrics()
    probe = next((row for row in reversed(rows) if any(key.startswith(KAPPA) for key in row)), {})
    kappa = {key.removeprefix(KAPPA): value for key, value in probe.items() if key.startswith(KAPPA)}
    state, cause = (status.state, status.cause) if status else ("not started", "")
    if is_written and state != "finished":
        state, cause = "running", ""
    elif state == "running":
        state, cause = "failed", "It was killed outright."
    exact_match = next((row[EXACT_MATCH] for row in reversed(rows) if EXACT_MATCH in row), None)
    return RunStatus(name, state, rows[-1].get("step", 0) if rows else 0, steps, kappa, cause, exact_match=exact_match)


def _in(state_and_cause: tuple[str, str], standing: RunStatus) -> RunStatus:
    return replace(standing, state=state_and_cause[0], cause=state_and_cause[1])


def _changed_at(file: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return file.stat().st_mtime
    return 0
