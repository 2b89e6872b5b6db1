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
from ..sweeps.planning import Launch, LaunchPlan
from ..sweeps.preparation import Preparation
from ..sweeps.speeds import Doctor
from ..sweeps.sweep import SweepSpec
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
    runs: Sequence[Launch]
    allocation: Allocation | None
    preparation: Preparation | None

    @property
    def flags(self) -> list[str]:
        if self.preparation:
            return ["--dependency=singleton"]
        # Without the second flag, a failed preparation would leave the job in the queue for ever.
        return [f"--dependency={_dependency(self.after)}", "--kill-on-invalid-dep=yes"] if self.after else []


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


def arrays(todo: list[Launch], cluster: Cluster) -> Iterator[tuple[Allocation, list[Launch]]]:
    """Divide the runs among job arrays, whose elements get the same hardware and wait alike. None waits for a later."""

    def turn(run: Launch) -> tuple[bool, bool, bool]:
        return not run.entry.is_trial, bool(run.entry.trials), bool(run.trunk)

    alike = defaultdict(list)
    for run in sorted(todo, key=turn):
        allocation = cluster.baseline_allocation if run.entry.is_baseline else cluster.allocation(run.config)
        alike[allocation, run.entry.stage, turn(run)].append(run)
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
        runs: Sequence[Launch] = (),
        allocation: Allocation | None = None,
        store: Preparation | None = None,
    ) -> Submission:
        names = [run.entry.name for run in runs]
        name = job_name(
            f"{sweep.name} {runs[0].entry.stage}" if runs else sweep.name, kind, store.store if store else None
        )
        under_way.append(job := plan.record.new_job(kind, code, names, name, allocation.pack if allocation else 1))
        text = script(job, cluster, plan.folder.path, arguments, allocation, any(run.entry.trials for run in runs))
        return Submission(job, text, after, runs, allocation, store)

    for each in sweep.still_to_prepare(run.config for run in plan.todo):
        if job_name(sweep.name, "prepare", each.store) not in {job.slurm_name for job in under_way}:
            yield added("prepare", each.arguments(), store=each)
    for allocation, runs in arrays(plan.todo, cluster):
        yield added("train", [run.entry.folder for run in runs], _awaited(runs, under_way), runs, allocation)
    # An earlier report must not overwrite this one.
    yield added("report", ["report", ".", "--out=report"], [job for job in under_way if job.kind != "prepare"])


def _submit(sweep: SweepSpec, plan: LaunchPlan, cluster: Cluster) -> Iterator[Job]:
    """Submit the jobs that are needed, and yield each."""
    kinds = {job.kind for job in _live_jobs(plan)}
    if not plan.todo and ("report" in kinds or ("train" not in kinds and _is_reported(plan))):
        return
    for each in submissions(sweep, plan, cluster, plan.freeze()):
        job = plan.write_job(each.job, each.runs)
        atomic.write_text(file := plan.folder.path.absolute() / job.folder / "job.sbatch", each.script)
        try:
            job.slurm_id = sbatch(file, [*name_and_log_flags(job, plan.folder.path), *each.flags])
        except NumscopeError as error:
            raise type(error)(
                f"The job to {job.kind} was not submitted, and the same command tries again. {error}"
            ) from None
        plan.folder.write(plan.record)
        yield job


def _live_jobs(plan: LaunchPlan) -> list[Job]:
    """Return the jobs of earlier commands that are in SLURM's queue. One whose id was never recorded gets it now."""
    jobs = [job for job in plan.sweep_status.record.jobs if plan.sweep_status.tasks_of(job)]
    for job in jobs:
        job.slurm_id = plan.sweep_status.tasks_of(job)[-1].job_id
    return jobs


def _awaited(runs: Sequence[Launch], jobs: Sequence[Job]) -> list[Job]:
    """Return those of the jobs that prepare the stores of these runs, or that train their trunks or trials."""
    stores = {run.config.data.store for run in runs if run.size.fingerprint is None}
    preparing = {job_name("", "prepare", Path(store)) for store in stores if store}
    names = set().union(*(run.awaited for run in runs))
    return [job for job in jobs if job.slurm_name in preparing or not names.isdisjoint(job.runs)]


def _dependency(after: Sequence[Job]) -> str:
    """Return SLURM's condition for waiting. Only a store must succeed: a run that waits for others checks on them."""
    ids = defaultdict(list)
    for job in after:
        ids["afterok" if job.kind == "prepare" else "afterany"].append(job.slurm_id or f"<{job.folder}>")
    return ",".join(":".join([kind, *each]) for kind, each in ids.items())


def _keep_waiting(plan: LaunchPlan, jobs: Sequence[Job]) -> None:
    """Make the runs of an earlier command wait for the trunks and trials that have just been submitted again."""
    again = {run.entry.name for run in plan.todo}
    places = {name: (job, index) for job in jobs for index, name in enumerate(job.runs)}
    elements = defaultdict(list)
    for run in plan.active:
        if run.entry.name in places and not plan.folder.run(run.entry).exists():
            job, index = places[run.entry.name]
            elements[f"{job.slurm_id}_{job.element(index)}"].append(run)
    for element, runs in elements.items():
        if all(again.isdisjoint(run.awaited) for run in runs):
            continue
        after = [job for job in _awaited(runs, jobs) if job is not places[runs[0].entry.name][0]]
        update = ("scontrol", "update", f"JobId={element}", f"Dependency={_dependency(after)}")
        try:
            try:
                call(*update)
            except NumscopeError:  # it has just started, and finds nothing to start from
                call("scontrol", "requeue", element)
                call(*update)
        except NumscopeError as error:
            logger.warning("Job %s may start too early. If it fails, repeat this command. %s", element, error)


def _is_reported(plan: LaunchPlan) -> bool:
    """Return True if the report was written after the last run ended."""
    page = plan.folder.path / "report" / "report.html"
    ends = [plan.folder.run(entry).status_file for entry in plan.record.runs]
    return page.exists() and all(end.stat().st_mtime <= page.stat().st_mtime for end in ends if end.exists())
