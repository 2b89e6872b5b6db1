"""A sweep on SLURM: a job that prepares the store, an array that waits for it, and a report that follows."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import atomic
from ..errors import NumscopeError, UserError
from ..experiment.sweep_folder import Job, Kind, SweepFolder
from .cluster import Allocation, Cluster
from .estimate import agenda_that_fits, estimate, warn_of_a_full_disk
from .planning import LaunchPlan, Work, measure
from .scheduler import sbatch
from .scripts import identity, job_name, script
from .sweep import SweepSpec

LONGEST_ARRAY = 1000  # SLURM's default MaxArraySize is 1001

logger = logging.getLogger(__name__)


def submit(sweep: SweepSpec, out: Path, cluster: Cluster) -> list[Job]:
    """Submit what is neither finished nor queued, and return those jobs."""
    sweep, folder = _fitted(sweep, out, cluster), SweepFolder(out)
    if sweep.preparation:
        sweep.preparation.check()
    with agenda_that_fits(sweep, folder) as agenda:
        for line in (agenda.summary(), *estimate(agenda)):
            logger.info("%s", line)
        warn_of_a_full_disk(agenda, cluster.at_once)
        earlier = len(agenda.record.jobs)
        folder.write(agenda.record)
        _submit(sweep, agenda, cluster)
        return agenda.record.jobs[earlier:]


def dry_run(sweep: SweepSpec, out: Path, cluster: Cluster) -> Iterator[str]:
    """The lines of a dry run, which writes nothing. All but the script are comments, so the whole is a script."""
    sweep = _fitted(sweep, out, cluster)
    agenda = LaunchPlan.of(sweep, measure(sweep, dry=True), SweepFolder(out))
    notes = [agenda.summary(), *estimate(agenda)]
    warn_of_a_full_disk(agenda, cluster.at_once)
    if agenda.todo:
        (allocation, works), *others = _arrays(agenda.todo, cluster)
        job = agenda.record.new_job("train", "code/FROZEN", [work.entry.name for work in works], pack=allocation.pack)
        yield script(job, cluster, out, [work.entry.folder for work in works], allocation)
        notes += [f"Another array trains {len(more)} run(s), with {other}." for other, more in others]
        if sweep.preparation and not sweep.preparation.is_done:
            notes.append(f"A job before this one prepares {str(sweep.preparation.store)!r}.")
        elif any(work.size.fingerprint is None for work in agenda.todo):
            notes.append("There is no store yet, so the sizes are those with Llama-3's whole vocabulary.")
    yield from (f"# {note}" for note in notes)


def _fitted(sweep: SweepSpec, out: Path, cluster: Cluster) -> SweepSpec:
    if "\\" in str(out.absolute()):
        raise UserError("SLURM cannot name an array's logs in a path with a backslash. Choose another --out.")
    runs = [replace(run, config=cluster.fit(run.config, run.given)) for run in sweep.runs]
    for allocation, count in Counter(cluster.allocation(run.config) for run in runs).items():
        if allocation != cluster.usual_allocation:
            logger.warning(
                f"The train keys of {count} run(s) win over the cluster file: their jobs ask for {allocation}."
            )
    return replace(sweep, runs=runs)


def _arrays(todo: list[Work], cluster: Cluster) -> Iterator[tuple[Allocation, list[Work]]]:
    """Divide the runs among job arrays, since the elements of one array all get the same hardware."""
    alike = defaultdict(list)
    for work in todo:
        alike[cluster.allocation(work.config)].append(work)
    for allocation, works in alike.items():
        most = LONGEST_ARRAY * allocation.pack
        for first in range(0, len(works), most):
            yield allocation, works[first : first + most]


def _submit(sweep: SweepSpec, agenda: LaunchPlan, cluster: Cluster) -> None:
    survey, preparation = agenda.survey, sweep.preparation

    def live(*kinds: Kind) -> list[str]:
        return sorted({t.job_id for job in survey.record.jobs if job.kind in kinds for t in survey.tasks_of(job)})

    is_reported = live("report") or (not live("train") and _is_reported(agenda))
    if not agenda.todo and is_reported:
        return
    code = agenda.freeze()

    def start(
        kind: Kind, arguments: Sequence[str], works: list[Work], *flags: str, allocation: Allocation | None = None
    ) -> str:
        store = preparation.store if preparation and kind == "prepare" else None
        job = agenda.add_job(kind, code, works, job_name(sweep.name, kind, store), allocation.pack if allocation else 1)
        file = agenda.folder.path.absolute() / job.folder / "job.sbatch"
        atomic.write_text(file, script(job, cluster, agenda.folder.path, arguments, allocation))
        try:
            job.slurm_id = sbatch(file, [*identity(job, agenda.folder.path), *flags])
        except NumscopeError as error:
            raise type(error)(
                f"The job to {kind} was not submitted, and the same command tries again. {error}"
            ) from None
        agenda.folder.write(agenda.record)
        return job.slurm_id

    waiting = []
    if agenda.todo and preparation and not preparation.is_done:
        preparing = live("prepare") or [start("prepare", preparation.arguments(), [], "--dependency=singleton")]
        # Without the second flag, a failed preparation would leave the array in the queue for ever.
        waiting = [f"--dependency=afterok:{preparing[-1]}", "--kill-on-invalid-dep=yes"]
    before_report = live("train", "report")  # an earlier report must not overwrite this one
    for allocation, works in _arrays(agenda.todo, cluster):
        folders = [work.entry.folder for work in works]
        before_report.append(start("train", folders, works, *waiting, allocation=allocation))
    following = [f"--dependency=afterany:{':'.join(before_report)}"] if before_report else []
    start("report", ["report", ".", "--out=report"], [], *following)


def _is_reported(agenda: LaunchPlan) -> bool:
    """Whether a report was written after the last run ended."""
    page = agenda.folder.path / "report" / "report.html"
    ends = [agenda.folder.run(entry).status_file for entry in agenda.record.runs]
    return page.exists() and all(end.stat().st_mtime <= page.stat().st_mtime for end in ends if end.exists())
