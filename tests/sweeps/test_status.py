import pytest

from numscope.core.scheduler import NOT_REQUEUED_MARK
from numscope.sweeps.status import START_MARK, read_ending

EXITED = "srun: error: n1: task 0: Exited with exit code 1"
STOPPED = "numscope: Stopped by SIGTERM at step 5 of 9, and saved."
ENDED = "slurmstepd-n1: error: *** JOB 5 ON n1 CANCELLED AT 2026-01-01T11:42:37{} ***"
ENDED_FROM_25_05 = "[2026-01-01T11:42:37.050] error: *** JOB 5 ON n1 CANCELLED AT 2026-01-01T11:42:37 DUE {} ***"


@pytest.mark.parametrize(
    ("lines", "state", "words"),
    [
        (["slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.", EXITED], "failed", "memory"),
        (["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", EXITED], "failed", "memory"),
        ([ENDED.format(" DUE TO TIME LIMIT"), STOPPED, EXITED], "stopped", "time limit"),
        ([ENDED.format(" DUE TO TIME LIMIT"), f"WARNING: {NOT_REQUEUED_MARK} no luck", STOPPED], "failed", "no luck"),
        ([ENDED.format(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")], "failed", "node failed"),
        ([ENDED.format(""), STOPPED, EXITED], "cancelled", "scancel"),
        ([ENDED_FROM_25_05.format("to SIGNAL Terminated"), STOPPED, EXITED], "cancelled", "scancel"),
        ([ENDED_FROM_25_05.format("to SIGNAL Killed")], "cancelled", "scancel"),
        ([ENDED_FROM_25_05.format("TO TIME LIMIT"), STOPPED, EXITED], "stopped", "time limit"),
        (["[2026-01-01T11:42:37.050] error: execve(): python: No such file", EXITED], "failed", "No such file"),
        (["numscope: The disk is full {0}.", EXITED], "failed", "The disk is full {0}."),
        (["Traceback (most recent call last):", "[rank1]: RuntimeError: NCCL", EXITED], "failed", "RuntimeError: NCCL"),
        (["script: line 9: module: command not found"], "failed", "module: command not found"),
        ([ENDED.format(" DUE TO TIME LIMIT"), f"{START_MARK} n2", "KeyError: 3"], "failed", "KeyError: 3"),
        ([], "failed", "without a word"),
    ],
)
def test_the_cause_is_read_from_the_last_start_and_not_from_its_consequences(tmp_path, lines, state, words):
    (log := tmp_path / "0.log").write_bytes(b"\xff\n" + "\n".join([f"{START_MARK} n1", *lines, ""]).encode())
    found, cause = read_ending(log)
    assert found == state
    assert words in cause
