"""A sweep on SLURM: a job that prepares each store, an array that waits for them, and a report that follows."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..core import atomic
from ..core.scheduler import sbatch
from ..errors import NumscopeError, UserError
from ..experiment.sweep_folder import Job, Kind, Sweep
from ..sweeps.estimate import estimate, plan_that_fits, warn_of_a_full_disk
from ..sweeps.planning import Launch, LaunchPlan
from ..sweeps.sweep import SweepSpec
from .cluster import Allocation, Cluster
from .scripts import job_name, name_and_log_flags, script

LONGEST_ARRAY = 1000  # SLURM's default MaxArraySize is 1001

logger = logging.getLogger(__name__)


def submit(sweep: SweepSpec, out: Path, cluster: Cluster) -> list[Job]:
    """Submit what is neither finished nor queued, and return those jobs."""
    sweep, folder = fitted_to_cluster(sweep, out, cluster), Sweep(out)
    for preparation in sweep.preparations:
        preparation.check()
    with plan_that_fits(sweep, folder) as plan:
        for line in (plan.summary(), *estimate(plan)):
            logger.info("%s", line)
        warn_of_a_full_disk(plan, cluster.at_once)
        earlier = len(plan.record.jobs)
        plan.save()
        _submit(sweep, plan, cluster)
        return plan.record.jobs[earlier:]


def fitted_to_cluster(sweep: SweepSpec, out: Path, cluster: Cluster) -> SweepSpec:
    """Return the sweep with the cluster's hardware in each config, and warn of runs that choose their own."""
    if "\\" in str(out.absolute()):
        raise UserError("SLURM cannot name an array's logs in a path with a backslash. Choose another --out.")
    runs = [run if run.baseline else replace(run, config=cluster.fit(run.config, run.given)) for run in sweep.runs]
    for allocation, count in Counter(cluster.allocation(run.config) for run in runs if not run.baseline).items():
        if allocation != cluster.usual_allocation:
            logger.warning(
                f"The train keys of {count} run(s) win over the cluster file: their jobs ask for {allocation}."
            )
    return replace(sweep, runs=runs)


def arrays(todo: list[Launch], cluster: Cluster) -> Iterator[tuple[Allocation, list[Launch]]]:
    """Divide the runs among job arrays, whose elements get the same hardware and wait alike. Branches come last."""
    alike = defaultdict(list)
    for run in sorted(todo, key=lambda run: bool(run.trunk)):
        allocation = cluster.baseline_allocation if run.entry.is_baseline else cluster.allocation(run.config)
        alike[allocation, bool(run.trunk)].append(run)
    for (allocation, _), runs in alike.items():
        most = LONGEST_ARRAY * allocation.pack
        for first in range(0, len(runs), most):
            yield allocation, runs[first : first + most]


def _submit(sweep: SweepSpec, plan: LaunchPlan, cluster: Cluster) -> None:
    """Submit the jobs that prepare, train and report, each depending on those before it."""
    sweep_status = plan.sweep_status

    def live(*kinds: Kind, name: str | None = None) -> list[str]:
        jobs = (job for job in sweep_status.record.jobs if job.kind in kinds and name in (None, job.slurm_name))
        return sorted({task.job_id for job in jobs for task in sweep_status.tasks_of(job)})

    is_reported = live("report") or (not live("train") and _is_reported(plan))
    if not plan.todo and is_reported:
        return
    code = plan.freeze()

    def start(
        kind: Kind,
        arguments: Sequence[str],
        runs: list[Launch],
        *flags: str,
        allocation: Allocation | None = None,
        store: Path | None = None,
    ) -> str:
        job = plan.add_job(kind, code, runs, job_name(sweep.name, kind, store), allocation.pack if allocation else 1)
        file = plan.folder.path.absolute() / job.folder / "job.sbatch"
        atomic.write_text(file, script(job, cluster, plan.folder.path, arguments, allocation))
        try:
            job.slurm_id = sbatch(file, [*name_and_log_flags(job, plan.folder.path), *flags])
        except NumscopeError as error:
            raise type(error)(
                f"The job to {kind} was not submitted, and the same command tries again. {error}"
            ) from None
        plan.folder.write(plan.record)
        return job.slurm_id

    preparing = []
    for each in sweep.still_to_prepare(run.config for run in plan.todo):
        queued = live("prepare", name=job_name(sweep.name, "prepare", each.store))
        preparing += queued[-1:] or [start("prepare", each.arguments(), [], "--dependency=singleton", store=each.store)]
    training = live("train")
    before_report = live("train", "report")  # an earlier report must not overwrite this one
    for allocation, runs in arrays(plan.todo, cluster):
        folders, trunks = [run.entry.folder for run in runs], {run.trunk for run in runs}
        of_trunks = {job.slurm_id for job in plan.record.jobs if not trunks.isdisjoint(job.runs)}
        waiting = _dependency(preparing, [job for job in training if job in of_trunks])
        training.append(start("train", folders, runs, *waiting, allocation=allocation))
        before_report.append(training[-1])
    following = [f"--dependency=afterany:{':'.join(before_report)}"] if before_report else []
    start("report", ["report", ".", "--out=report"], [], *following)


def _dependency(preparing: Sequence[str], trunks: Sequence[str]) -> list[str]:
    """Return the flags that make an array wait for these jobs. One failed trunk must not stop the others' branches."""
    conditions = [":".join([kind, *jobs]) for kind, jobs in (("afterok", preparing), ("afterany", trunks)) if jobs]
    # Without the second flag, a failed preparation would leave the array in the queue for ever.
    return [f"--dependency={','.join(conditions)}", "--kill-on-invalid-dep=yes"] if conditions else []


def _is_reported(plan: LaunchPlan) -> bool:
    """Return True if the report was written after the last run ended."""
    page = plan.folder.path / "report" / "report.html"
    ends = [plan.folder.run(entry).status_file for entry in plan.record.runs]
    return page.exists() and all(end.stat().st_mtime <= page.stat().st_mtime for end in ends if end.exists())
