"""A sweep on SLURM: a job for each store, arrays that train, and a report. All are submitted at once."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import atomic
from ..core.scheduler import call, sbatch
from ..errors import NumscopeError, UserError
from ..experiment.sweep_folder import Job, Kind, Sweep
from ..sweeps.estimate import estimate, plan_that_fits, warn_of_a_full_disk
from ..sweeps.planning import LaunchPlan
from ..sweeps.preparation import Preparation
from ..sweeps.speeds import Doctor
from ..sweeps.sweep import PlannedRun, SweepSpec
from .cluster import Allocation, Cluster
from .scripts import job_name, name_and_log_flags, script

LONGEST_ARRAY = 1000  # SLURM's default MaxArraySize is 1001

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    """One call of sbatch."""

    job: Job
    script: str
    after: Sequence[Job]
    """The jobs that it waits for."""
    flags: Sequence[str]
    """Those that make it wait."""
    runs: Sequence[PlannedRun]
    allocation: Allocation | None
    preparation: Preparation | None


def submit(sweep: SweepSpec, out: Path, cluster: Cluster, doctor: Doctor | None) -> tuple[list[Job], list[Job]]:
    """Submit what is neither finished nor queued. Return the jobs that were in the queue already, and the new ones."""
    sweep, folder = fitted_to_cluster(sweep, out, cluster), Sweep(out)
    for preparation in sweep.preparations:
        preparation.check()
    with plan_that_fits(sweep, folder) as plan:
        for line in (plan.summary(), *estimate(plan, doctor=doctor)):
            logger.info("%s", line)
        warn_of_a_full_disk(plan, cluster.at_once)
        plan.save()
        earlier, new = _live_jobs(plan), list(_submit(sweep, plan, cluster))
        _keep_waiting(plan, [*earlier, *new])
        return earlier, new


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


def arrays(todo: list[PlannedRun], cluster: Cluster) -> Iterator[tuple[Allocation, list[PlannedRun]]]:
    """Divide the runs among job arrays, whose elements get the same hardware and wait alike. None waits for a later."""

    def turn(run: PlannedRun) -> tuple[bool, bool, bool]:
        return not run.is_trial, bool(run.trials), run.trunk in run.awaited

    alike = defaultdict(list)
    for run in sorted(todo, key=turn):
        allocation = cluster.baseline_allocation if run.baseline else cluster.allocation(run.config)
        alike[allocation, run.stage, turn(run)].append(run)
    for (allocation, *_), runs in alike.items():
        most = LONGEST_ARRAY * allocation.pack
        for first in range(0, len(runs), most):
            yield allocation, runs[first : first + most]


def submissions(sweep: SweepSpec, plan: LaunchPlan, cluster: Cluster, code: str) -> Iterator[Submission]:
    """Yield the jobs that prepare, train and report, each after those that it waits for.

    Each is added to the plan's record as it is yielded. Nothing is written.
    """
    under_way = _live_jobs(plan)

    def added(
        kind: Kind,
        arguments: Sequence[str],
        after: Sequence[Job] = (),
        runs: Sequence[PlannedRun] = (),
        allocation: Allocation | None = None,
        store: Preparation | None = None,
    ) -> Submission:
        names = [run.name for run in runs]
        name = job_name(f"{sweep.name} {runs[0].stage}" if runs else sweep.name, kind, store.store if store else None)
        under_way.append(job := plan.record.new_job(kind, code, names, name, allocation.pack if allocation else 1))
        text = script(job, cluster, plan.folder.path, arguments, allocation, runs)
        condition = "singleton" if store else _dependency(kind, after, plan)
        # Without the second flag, a job whose store or trial has failed would stay in the queue for ever.
        flags = [f"--dependency={condition}", "--kill-on-invalid-dep=yes"] if condition else []
        return Submission(job, text, after, flags, runs, allocation, store)

    for each in sweep.still_to_prepare(plan.todo):
        if job_name(sweep.name, "prepare", each.store) not in {job.slurm_name for job in under_way}:
            yield added("prepare", each.arguments(), store=each)
    for allocation, runs in arrays(plan.todo, cluster):
        yield added("train", [run.folder for run in runs], _awaited(runs, under_way), runs, allocation)
    # An earlier report must not overwrite this one.
    yield added("report", ["report", ".", "--out=report"], [job for job in under_way if job.kind != "prepare"])


def _submit(sweep: SweepSpec, plan: LaunchPlan, cluster: Cluster) -> Iterator[Job]:
    """Submit the jobs that are needed, and yield each."""
    kinds = {job.kind for job in _live_jobs(plan)}
    if not plan.todo and ("report" in kinds or ("train" not in kinds and _is_reported(plan))):
        return
    for each in submissions(sweep, plan, cluster, plan.freeze()):
        plan.write_job(job := each.job, each.runs)
        atomic.write_text(file := plan.folder.path.absolute() / job.folder / "job.sbatch", each.script)
        job.slurm_id = sbatch(file, [*name_and_log_flags(job, plan.folder.path), *each.flags])
        plan.folder.write(plan.record)
        yield job


def _live_jobs(plan: LaunchPlan) -> list[Job]:
    """Return the jobs of earlier commands that are in SLURM's queue. One whose id was never recorded gets it now."""
    jobs = [job for job in plan.sweep_status.record.jobs if plan.sweep_status.tasks_of(job)]
    for job in jobs:
        job.slurm_id = plan.sweep_status.tasks_of(job)[-1].job_id
    return jobs


def _awaited(runs: Sequence[PlannedRun], jobs: Sequence[Job]) -> list[Job]:
    """Return those of the jobs that prepare the stores of these runs, or that train their trunks or trials."""
    stores = {run.config.data.store for run in runs if run.size.fingerprint is None}
    preparing = {job_name("", "prepare", Path(store)) for store in stores if store}
    names = set().union(*(run.awaited for run in runs))
    return [job for job in jobs if job.slurm_name in preparing or not names.isdisjoint(job.runs)]


def _dependency(kind: Kind, after: Sequence[Job], plan: LaunchPlan) -> str:
    """Return SLURM's condition for a job of this kind to start.

    A store and the trials must succeed. A trunk need only end, since it may have saved the step that a branch needs.
    """
    trials, ids = {entry.name for entry in plan.record.runs if entry.is_trial}, defaultdict[str, list[str]](list)
    active = [plan.sweep_status.element_of(run.name) or "" for run in plan.active]
    for job in after:
        own = [job.slurm_id or f"<{job.folder}>"]
        is_search = kind == "train" and not trials.isdisjoint(job.runs)
        if is_search and plan.sweep_status.tasks_of(job):  # one of its trials may have been killed and submitted again
            own = [element for element in dict.fromkeys(active) if element.startswith(f"{job.slurm_id}_")]
        ids["afterok" if is_search or job.kind == "prepare" else "afterany"] += own
    return ",".join(":".join([condition, *each]) for condition, each in ids.items() if each)


def _keep_waiting(plan: LaunchPlan, jobs: Sequence[Job]) -> None:
    """Make the runs of an earlier command wait for the trunks and trials that have just been submitted again."""
    again, elements = {run.name for run in plan.todo}, defaultdict(list)
    for run in plan.active:
        if (element := plan.sweep_status.element_of(run.name)) and not plan.folder.run(run.entry).exists():
            elements[element].append(run)
    for element, runs in elements.items():
        if all(again.isdisjoint(run.awaited) for run in runs):
            continue
        after = [job for job in _awaited(runs, jobs) if runs[0].name not in job.runs]
        update = ("scontrol", "update", f"JobId={element}", f"Dependency={_dependency('train', after, plan)}")
        try:
            try:
                call(*update)
            except NumscopeError:  # it has just ended, or started and finds nothing to start from
                call("scontrol", "requeue", element)
                call(*update)
        except NumscopeError as error:
            logger.warning("Job %s may start too early. If it fails, repeat this command. %s", element, error)


def _is_reported(plan: LaunchPlan) -> bool:
    """Return True if the report was written after the last run ended."""
    page = plan.folder.path / "report" / "report.html"
    ends = [plan.folder.run(entry).status_file for entry in plan.record.runs]
    return page.exists() and all(end.stat().st_mtime <= page.stat().st_mtime for end in ends if end.exists())
