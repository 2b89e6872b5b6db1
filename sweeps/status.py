"""The state of each run of a sweep, from the run's files, SLURM's queue and the job's log.

SLURM forgets a job within minutes, so why a job ended is read from its log.
"""

import contextlib
import logging
import re
import shutil
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ..core.scheduler import NOT_REQUEUED_MARK, SlurmTask, queue
from ..errors import NumscopeError, UserError
from ..experiment.run import Run, State
from ..experiment.sweep_folder import Job, RunEntry, Sweep, SweepRecord
from ..training.wandb_log import WandbState, sync_command, wandb_state
from .search import SearchResults

KAPPA, EXACT_MATCH = "probe/kappa/mod", "held_out/exact_match"
# Plainer words for some of SLURM's reasons for waiting. Others are shown as SLURM gives them.
REASONS = {"Dependency": "waits for another job", "BeginTime": "requeued", "JobArrayTaskLimit": "at_once", "None": ""}
START_MARK = "== Starting on"
TAIL = 1 << 18  # bytes

# The first pattern that matches anywhere decides, since a cause is followed by its consequences. `{}` is the match.
PATTERNS = (
    (
        r"oom[-_]kill|Out Of Memory",
        State.FAILED,
        "SLURM killed it for want of memory. Raise `memory` in the cluster file.",
    ),
    (rf"{NOT_REQUEUED_MARK} (.+)", State.FAILED, "Not requeued: {}"),
    (r"DUE TO NODE FAILURE", State.FAILED, "Its node failed."),
    (r"DUE TO TIME LIMIT", State.STOPPED, "It reached the time limit."),
    (r"DUE TO PREEMPTION", State.STOPPED, "It was pre-empted."),
    (r"DUE TO JOB REQUEUE", State.CANCELLED, "It was cancelled while it waited to resume."),
    # SLURM names the signal from 25.05 on.
    (r"\* JOB \S+ ON \S+ CANCELLED AT \S+ (DUE to SIGNAL .+ )?\*", State.CANCELLED, "It was cancelled with scancel."),
    (r"^numscope: (.+)", State.FAILED, "{}"),
    (r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", State.FAILED, "{}"),
    (r"^(?:slurmstepd\S*:|srun:|\[[\d:.T-]+\]) error: (?!\*\*\*)(.+)", State.FAILED, "{}"),
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepStatus:
    """A sweep's record and its tasks in SLURM's queue, at one moment."""

    folder: Sweep
    record: SweepRecord
    tasks: list[SlurmTask] | None
    """None if SLURM could not be asked."""

    @classmethod
    def query(cls, folder: Sweep, record: SweepRecord) -> Self:
        """Ask SLURM for the sweep's tasks, if it has any. Do so before reading a run, whose job may end meanwhile."""
        names = {job.slurm_name for job in record.jobs if job.slurm_name}
        return cls(folder, record, queue(sorted(names)) if names else [])

    @classmethod
    def of(cls, path: Path) -> Self:
        """Read the sweep in a folder. If SLURM cannot be asked, warn and go on without the queue."""
        folder = Sweep(path)
        record = folder.read_existing()
        try:
            return cls.query(folder, record)
        except NumscopeError as error:
            logger.warning("The queue is unknown: %s", error)
            return cls(folder, record, None)

    def tasks_of(self, job: Job) -> list[SlurmTask]:
        return [t for t in self.tasks or [] if t.name == job.slurm_name and job.slurm_id in (None, t.job_id)]

    def element_of(self, name: str) -> str | None:
        """Return SLURM's id of the array element that a run was last given to, or None if SLURM never had the run."""
        job, index = self._job_of.get(name, (None, 0))
        return f"{job.slurm_id}_{job.element(index)}" if job and job.slurm_id else None

    @cached_property
    def runs(self) -> dict[str, Run]:
        """A snapshot of each planned run by name, in the state that its files, the queue and its log show together."""
        return {entry.name: self._read(entry) for entry in self.record.runs}

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `numscope status --json` prints."""
        runs = list(map(self._run_row, self.record.runs))
        jobs = [
            _row(job.kind, *self._side_job_state(job), job.slurm_id, self.folder.path / job.log())
            for job in self._side_jobs()
        ]
        return {"name": self.record.name, "counts": Counter(row["state"] for row in runs), "runs": runs, "jobs": jobs}

    def _run_row(self, entry: RunEntry) -> dict[str, Any]:
        run, (job, index) = self.runs[entry.name], self._job_of.get(entry.name, (None, 0))
        log = self._log(job, index) if job else None
        row = _row(entry.name, run.state, run.cause, self.element_of(entry.name), log) | {"steps": entry.steps}
        with contextlib.suppress(UserError, OSError):  # then the run is unreadable, and says so
            kappa, row["exact_match"] = latest_scores(run)
            row |= {"step": run.steps_trained, "kappa": {} if run.state.is_faulty else kappa}
            row["wandb"] = wandb_state(run)
        return row

    @cached_property
    def _job_of(self) -> dict[str, tuple[Job, int]]:
        """The latest job of each run, and the run's index in it."""
        return {name: (job, index) for job in self.record.jobs for index, name in enumerate(job.runs)}

    @cached_property
    def _search(self) -> SearchResults:
        return SearchResults(self.folder, self.record.runs)

    def _read(self, entry: RunEntry) -> Run:
        job, index = self._job_of.get(entry.name, (None, 0))
        live = job and self._live(job, index)  # first, since a job writes its last files and then ends
        is_written = self.folder.run(entry).is_locked()
        run = Run.read_any(self.folder.run(entry), entry.name)
        if run.recorded_state is State.FINISHED:
            return run
        if entry.trials and self._search.is_not_needed(entry):
            return run.with_state(State.NOT_NEEDED)
        if is_written or live:
            return run.with_state(*live) if live and not is_written else run.with_state(State.RUNNING)
        if job is None or run.recorded_state is State.DIVERGED:
            return run
        # The log says more than status.json, unless the run has been resumed by hand since.
        if (log := self._log(job, index)).exists() and _changed_at(log) >= _changed_at(run.status_file):
            state, cause = read_ending(log)
            # A log that quotes status.json is of the same start, and does not tell a stop from a failure.
            is_stop = self._was_stopped(job, index) or (
                run.recorded_state is State.STOPPED and cause == run.recorded_cause
            )
            return run.with_state(State.STOPPED if state is State.FAILED and is_stop else state, cause)
        if job.slurm_id and run.state is State.NOT_STARTED:
            return run.with_state(State.CANCELLED, self._why_never_started(entry))
        return run

    def _log(self, job: Job, index: int) -> Path:
        """Return a run's log. SLURM's log says what ended a pack, and so each run that had not ended by itself."""
        own = self.folder.path / job.log(index)
        if self._has_ended(job, index) or (self._live(job, index) and own.exists()):
            return own
        return self.folder.path / job.element_log(job.element(index))

    def _side_jobs(self) -> list[Job]:
        """Return the latest job that prepares each store, and the latest that reports."""
        latest = {job.slurm_name: job for job in self.record.jobs if job.kind == "prepare"}
        return [*(latest | {job.kind: job for job in self.record.jobs if job.kind == "report"}).values()]

    def _side_job_state(self, job: Job) -> tuple[State, str]:
        if (self.folder.path / job.end()).exists():
            return State.FINISHED, ""
        if live := self._live(job, None):
            return live
        if (log := self.folder.path / job.log()).exists():
            return read_ending(log)
        return State.CANCELLED if job.slurm_id else State.NOT_STARTED, ""

    def _live(self, job: Job, index: int | None) -> tuple[State, str] | None:
        """Return the state of a job's run and what it waits for, or None if it has ended."""
        if index is not None and self._has_ended(job, index):
            return None
        has_begun = index is None or (self.folder.path / job.log(index)).exists()
        if job.kind == "local":
            return (State.RUNNING if has_begun else State.QUEUED, "") if self.folder.job_lock(job).is_held() else None
        if self.tasks is None:
            return State.UNKNOWN, ""
        for task in self.tasks_of(job):
            if task.index == (index and job.element(index)):
                if task.state not in ("RUNNING", "COMPLETING"):
                    return State.QUEUED, REASONS.get(task.reason, task.reason)
                return (State.RUNNING, "") if has_begun or job.pack == 1 else (State.QUEUED, "waits in its pack")
        return None

    def _has_ended(self, job: Job, index: int) -> bool:
        return (self.folder.path / job.end(index)).exists()

    def _was_stopped(self, job: Job, index: int) -> bool:
        """Return True if a local sweep has marked the run as ended by a stop signal."""
        return self._has_ended(job, index) and (self.folder.path / job.end(index)).read_text() == State.STOPPED

    def _why_never_started(self, entry: RunEntry) -> str:
        preparing = (job for job in self._side_jobs() if job.kind == "prepare")
        if any(self._side_job_state(job)[0] is not State.FINISHED for job in preparing):
            return "The store was not prepared."
        trials = (name for name in self._search.entries if entry.trials and name in self._job_of and name != entry.name)
        if lost := next((name for name in trials if not self._search.has_result(name)), None):
            return f"The search for rates has no result from {lost}."
        return "It left the queue without a log: cancelled, or its node could not start it or reach this folder."


def latest_scores(run: Run) -> tuple[dict[str, float], float | None]:
    """Return a run's latest κ in percent by period, and the latest share of held-out problems that it answered."""
    probe = next((row for row in reversed(run.rows) if any(key.startswith(KAPPA) for key in row)), {})
    kappa = {key.removeprefix(KAPPA): value for key, value in probe.items() if key.startswith(KAPPA)}
    return kappa, next((row[EXACT_MATCH] for row in reversed(run.rows) if EXACT_MATCH in row), None)


def wandb_note(states: Sequence[WandbState], sweep: Path) -> str:
    """Return a line on the runs whose rows W&B's server lacks, or nothing if there are none."""
    offline, incomplete = states.count(WandbState.OFFLINE), states.count(WandbState.INCOMPLETE)
    notes = [f"{offline} run(s) logged to W&B offline."] if offline else []
    if incomplete:
        notes.append(f"W&B lacks rows of {incomplete} run(s).")
    return " ".join([*notes, f"To send their rows: {sync_command(sweep)}"]) if notes else ""


def _row(name: str, state: State, cause: str, slurm_id: str | None, log: Path | None) -> dict[str, Any]:
    """Return the status of a job, or of a run that has logged nothing."""
    return {
        "name": name,
        "state": state,
        "step": 0,
        "steps": None,
        "kappa": {},
        "cause": cause,
        "job": slurm_id,
        "log": str(log) if log and log.exists() else None,
        "exact_match": None,
        "wandb": WandbState.NONE,
    }


def _changed_at(file: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return file.stat().st_mtime
    return 0


def log_signal(log: Path, status: int, was_asked: bool) -> None:
    """If a signal killed the process, which a negative status means, say so at the end of its log."""
    if status < 0:
        how, hint = "Stopped" if was_asked else "Killed", ", perhaps for want of memory" * (status == -signal.SIGKILL)
        with log.open("a", encoding="utf-8") as file:
            print(f"\nnumscope: {how} by {signal.Signals(-status).name}{hint}.", file=file)


def read_ending(log: Path) -> tuple[State, str]:
    """Return the state in which the log's last start ended, and the cause."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - TAIL))
        text = file.read().decode(errors="replace")
    text = text[max(0, text.rfind(START_MARK)) :]
    for pattern, state, cause in PATTERNS:
        if match := re.search(pattern, text, re.MULTILINE):
            return state, cause.format(*match.groups())
    if not shutil.disk_usage(log).free:
        return State.FAILED, f"Its log gives no cause, and the disk of {log.parent} is full. Make room, and repeat."
    if last_line := re.search(rf"^(?!{START_MARK})(.*\S.*)\s*\Z", text, re.MULTILINE):
        return State.FAILED, f"Its log ends: {last_line[1]}"
    return State.FAILED, "It ended without a word in its log."
