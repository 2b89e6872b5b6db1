"""Writing the sbatch scripts. Every name and path from a user is quoted, and none goes into a directive."""

import hashlib
import re
import secrets
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from ..experiment.environment import plugin_flags
from ..experiment.sweep_folder import Job, Kind
from ..sweeps.search import NOT_NEEDED
from ..sweeps.status import START_MARK
from ..sweeps.sweep import PlannedRun
from .cluster import GPU_OPTION, Allocation, Cluster

TEMPLATE = Path(__file__).with_name("job.sbatch.jinja")


def job_name(sweep: str, kind: Kind, store: Path | None = None) -> str:
    """Return a unique job name. Jobs that prepare the same store share one, so that SLURM runs them in turn."""
    if store:
        return f"numscope-prepare-{hashlib.sha256(bytes(store.resolve())).hexdigest()[:8]}"
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', sweep).strip('-')[:32] or 'sweep'}-{kind}-{secrets.token_hex(4)}"


def script(
    job: Job,
    cluster: Cluster,
    sweep_folder: Path,
    arguments: Sequence[str],
    allocation: Allocation | None = None,
    runs: Sequence[PlannedRun] = (),
) -> str:
    """Return a job's script. `arguments` are the run folders for a training job, and else those of `numscope`."""
    import jinja2

    allocation = allocation or cluster.usual_allocation
    trains = job.kind == "train" and allocation.command == "train"
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["quote"] = lambda value: shlex.quote(str(value))
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        job=job,
        cluster=cluster,
        cpus=allocation.cpus,
        gpus=allocation.gpus if trains else 0,
        checks_gpus=trains or not any(map(GPU_OPTION.match, cluster.cpu_options)),
        command=allocation.command,
        directives=_directives(job, cluster, allocation),
        arguments=arguments,
        plugin_flags=plugin_flags(job.code),
        here=Path.cwd(),
        sweep_folder=sweep_folder.absolute(),
        start_mark=START_MARK,
        reads_rate=any(run.trials for run in runs),
        is_search=any(run.is_trial for run in runs),
        not_needed=NOT_NEEDED,
        signalled=[128 + signal.SIGUSR1, 128 + signal.SIGTERM],
    )


def name_and_log_flags(job: Job, sweep_folder: Path) -> list[str]:
    """Return the flags for the job's name and log.

    They go on sbatch's command line, where a path may hold any character and no SBATCH_ variable overrules them.
    """
    literal = str(sweep_folder.absolute()).replace("%", "%%")  # SLURM expands %j and its like
    log = f"{literal}/{job.element_log('%a') if job.kind == 'train' else job.log()}"
    return [f"--job-name={job.slurm_name}", f"--output={log}", f"--error={log}"]


def _directives(job: Job, cluster: Cluster, allocation: Allocation) -> list[str]:
    """Return the job's #SBATCH options."""
    flags: dict[str, object] = {"account": cluster.account, "time": cluster.time, "cpus-per-task": allocation.cpus}
    if job.kind == "train":
        is_baseline = allocation.command == "baseline"
        flags |= {
            "array": f"0-{job.element(len(job.runs) - 1)}" + (f"%{cluster.at_once}" if cluster.at_once else ""),
            "partition": (is_baseline and cluster.cpu_partition) or cluster.partition,
            "nodes": allocation.nodes,
            "ntasks-per-node": allocation.tasks,
            "mem": cluster.memory,
            "signal": f"USR1@{cluster.warning}",
        }
        extra = ["--requeue", *(cluster.cpu_options if is_baseline else cluster.training_options(allocation))]
    else:
        flags |= {"partition": cluster.cpu_partition or cluster.partition, "ntasks": 1, "mem": cluster.memory}
        extra = cluster.cpu_options
    given = [f"--{flag}={value}" for flag, value in flags.items() if value]
    return [_quoted(option) for option in (*given, "--open-mode=append", *extra)]


def _quoted(option: str) -> str:
    """Quote an option's value. sbatch splits a directive as a shell would, and expands nothing."""
    flag, equals, value = option.partition("=")
    return flag + equals + (shlex.quote(value) if equals else "")
