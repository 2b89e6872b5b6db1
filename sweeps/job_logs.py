"""Why a job ended, read from its log. SLURM forgets a job within minutes, and its log stays."""

import re
import shutil
import signal
from pathlib import Path

from ..experiment.run import State

START_MARK = "== Starting on"
TAIL = 1 << 18  # bytes

# The first pattern that matches anywhere decides, since a cause is followed by its consequences. `{}` is the match.
PATTERNS = (
    (
        r"oom[-_]kill|Out Of Memory",
        State.FAILED,
        "SLURM killed it for want of memory. Raise `memory` in the cluster file.",
    ),
    (r"was not requeued: (.+)", State.FAILED, "Not requeued: {}"),
    (r"DUE TO NODE FAILURE", State.FAILED, "Its node failed."),
    (r"DUE TO TIME LIMIT", State.STOPPED, "It reached the time limit."),
    (r"DUE TO PREEMPTION", State.STOPPED, "It was pre-empted."),
    (r"DUE TO JOB REQUEUE", State.CANCELLED, "It was cancelled while it waited to resume."),
    # SLURM names the signal from 25.05 on.
    (r"\* JOB \S+ ON \S+ CANCELLED AT \S+ (DUE to SIGNAL .+ )?\*", State.CANCELLED, "It was cancelled with scancel."),
    (r"^numscope: (Stopped by .+|interrupted\.)", State.STOPPED, "{}"),
    (r"^numscope: (.+)", State.FAILED, "{}"),
    (r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", State.FAILED, "{}"),
    (r"^(?:slurmstepd\S*:|srun:|\[[\d:.T-]+\]) error: (?!\*\*\*)(.+)", State.FAILED, "{}"),
)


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
