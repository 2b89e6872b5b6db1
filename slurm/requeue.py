"""Putting a job back in the queue when a signal has stopped its run.

`python -m numscope.slurm.requeue RUN...` does so from a batch script, for a task that a signal ended before
Python could catch it.
"""

import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ..core import atomic
from ..core.scheduler import NOT_REQUEUED_MARK, call
from ..core.signals import SIGNALS, Stopped
from ..core.terminal import show_notes
from ..errors import NumscopeError
from ..experiment.run import Run, files_by_step

IDLE_STARTS = 3

logger = logging.getLogger(__package__)  # __name__ may be __main__


@contextlib.contextmanager
def requeued_if_stopped(run: Path) -> Iterator[None]:
    """Requeue the SLURM job if a signal stops the block. Outside a job, or at a terminal, do nothing."""
    if "SLURM_JOB_ID" not in os.environ or os.isatty(0):
        yield
        return

    def leave_at_once(number: int, frame: FrameType | None) -> None:
        """Handle a signal before training has set its own handlers, when there is nothing to save."""
        logger.info("Stopped by %s before the training began.", signal.Signals(number).name)
        requeue(run)
        os._exit(128 + number)  # an exception could be swallowed by the import that it interrupts

    before = {number: signal.signal(number, leave_at_once) for number in SIGNALS}
    try:
        yield
    except Stopped:
        requeue(run)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def requeue(*runs: Path) -> None:
    """Requeue the job that trains these runs, unless it was cancelled or makes no progress. Errors only warn."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # requeueing sends SIGTERM, to us too
    # The last element of an array has the array's id for its own, and that id would requeue every element.
    in_array = "SLURM_ARRAY_TASK_ID" in os.environ
    job = ("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}" if in_array else "{SLURM_JOB_ID}").format_map(os.environ)
    try:
        if not _should_requeue(job):
            return
        if _idle_starts([Run(run) for run in runs], job) >= IDLE_STARTS:
            raise NumscopeError(f"it was stopped {IDLE_STARTS} times in a row without progress. Give it more time.")
        call("scontrol", "requeue", job)
        logger.info("Job %s is back in the queue.", job)
    except (NumscopeError, OSError) as error:
        logger.warning("%s %s", NOT_REQUEUED_MARK, error)


def _should_requeue(job: str) -> bool:
    """Return True for a batch job that is running or has hit its time limit, and False after scancel.

    Both scancel and the time limit send SIGTERM and leave the job completing. Only SLURM's reason differs.
    """
    answer = call("squeue", "--noheader", "--all", f"--jobs={job}", "--Format=BatchFlag:4,State:32,Reason:32")
    is_batch, state, reason, *_ = [*answer.split(), "", "", ""]
    return is_batch == "1" and (state == "RUNNING" or (state == "COMPLETING" and reason == "TimeLimit"))


def _idle_starts(runs: list[Run], job: str) -> int:
    """Record the job's progress, and return how many of its starts in a row have made none."""
    file, start = runs[0].path / ".requeues.json", int(os.environ.get("SLURM_RESTART_COUNT", 0))
    step = sum(max(files_by_step(run.checkpoints, ".safetensors"), default=0) for run in runs)
    earlier: dict[str, Any] = {"job": job, "step": 0, "last_gain": -1}
    with contextlib.suppress(OSError, ValueError):
        saved = json.loads(file.read_bytes())
        earlier = saved if saved["job"] == job else earlier | {"step": saved["step"]}
    # A signal during start-up is answered after the first step, so one step is no gain.
    last_gain = start if step > earlier["step"] + 1 else earlier["last_gain"]
    file.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_json(file, {"job": job, "step": step, "last_gain": last_gain})
    return start - last_gain


if __name__ == "__main__":
    show_notes()
    requeue(*map(Path, sys.argv[1:]))
