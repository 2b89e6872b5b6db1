"""Calls to SLURM's commands. None of them needs its accounting database."""

import os
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..errors import NumscopeError, UserError

TIMEOUT_SECONDS = 120  # seconds; a busy controller is slow to answer
# These say where the cluster is. The other SLURM_ variables describe the job that we may be in.
CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
# Variables that the commands must not see. SQUEUE_STATES and its like would hide jobs, which we would submit again.
# The others would overrule the script's request for GPUs, or add one to a job that uses none.
OVERRIDES = ("SQUEUE_", "SBATCH_GPUS", "SBATCH_GRES", "SBATCH_TRES_PER_TASK")
# In a job's log, this stands before the reason why it could not be requeued. `numscope status` looks for it.
NOT_REQUEUED_MARK = "== Not requeued:"


@dataclass(frozen=True)
class SlurmTask:
    """A job, or one element of a job array, that has not ended."""

    name: str
    job_id: str
    index: int | None
    state: str
    reason: str


def queue(names: Collection[str]) -> list[SlurmTask]:
    """Return the tasks of the jobs with these names. Ids would not do: SLURM reuses them, and refuses old ones."""
    listing = call("squeue", "--noheader", "--all", "--array", f"--name={','.join(names)}", "--format=%j|%F|%K|%T|%r")
    rows = [line.split("|", 4) for line in listing.splitlines() if line.count("|") >= 4]
    return [SlurmTask(name, job, int(index) if index.isdigit() else None, *rest) for name, job, index, *rest in rows]


def sbatch(script: Path, flags: list[str]) -> str:
    """Submit a script, and return the job's id."""
    return call("sbatch", "--parsable", *flags, str(script)).split()[-1].partition(";")[0]


def call(*command: str) -> str:
    """Run a SLURM command, and return its output."""
    environment = {key: value for key, value in outside_any_job().items() if not key.startswith(OVERRIDES)}
    try:
        done = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise UserError(f"{command[0]} is not installed here. Give this command on the cluster.") from None
    except subprocess.TimeoutExpired:
        raise NumscopeError(f"{command[0]} gave no answer in {TIMEOUT_SECONDS} seconds. Try again.") from None
    if done.returncode:
        said = "; ".join(line.removeprefix(f"{command[0]}: error: ") for line in done.stderr.strip().splitlines())
        raise NumscopeError(f"{command[0]} failed: {said.rstrip('.') or done.returncode}.")
    return done.stdout


def outside_any_job() -> dict[str, str]:
    """Return the environment without the variables that describe the SLURM job we may be in."""
    in_job = "SLURM_JOB_ID" in os.environ
    return {
        key: value
        for key, value in os.environ.items()
        if not (in_job and key.startswith("SLURM_")) or key in CONNECTION
    }
