"""What a sweep would start and what that would cost, found without writing anything."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..experiment.sweep_folder import Sweep
from ..sweeps.estimate import estimate, warn_of_a_full_disk
from ..sweeps.local import Machine
from ..sweeps.planning import LaunchPlan, measure_runs
from ..sweeps.sweep import SweepSpec
from .cluster import Cluster
from .scripts import script
from .submission import arrays, fitted_to_cluster


@dataclass(frozen=True)
class DryRun:
    plan: LaunchPlan
    cluster: Cluster | None
    """None if there is no cluster file."""
    notes: list[str]
    """The runs by state, their time and disk space, and the stores."""

    @classmethod
    def of(cls, sweep: SweepSpec, out: Path, cluster: Cluster | None, is_local: bool, jobs: int | None) -> Self:
        """Check every run. The costs are for this machine if the sweep `is_local`, and else for the cluster."""
        if cluster:
            sweep = fitted_to_cluster(sweep, out, cluster)
        plan = LaunchPlan.of(sweep, measure_runs(sweep, dry=True), Sweep(out))
        machine = Machine.for_runs(plan.todo, jobs) if is_local and plan.todo else None
        warn_of_a_full_disk(plan, (machine or cluster or Cluster()).at_once)
        notes = [plan.summary(), *estimate(plan, has_gpus=machine is None or bool(machine.gpus))]
        if coming := sweep.still_to_prepare(run.config for run in plan.todo):
            notes += [f"The store {str(preparation.store)!r} is prepared first." for preparation in coming]
        elif any(run.size.fingerprint is None for run in plan.todo):
            notes.append("There is no store yet, so the sizes are those with Llama-3's whole vocabulary.")
        return cls(plan, cluster, notes)

    def as_script(self) -> Iterator[str]:
        """Yield the sbatch script of the first job array, and then the notes as shell comments."""
        plan, cluster, notes = self.plan, self.cluster or Cluster(), [*self.notes]
        if todo := plan.todo:
            if not self.cluster:
                todo = [replace(run, config=cluster.fit(run.config)) for run in todo]
            (allocation, runs), *others = arrays(todo, cluster)
            job = plan.record.new_job("train", "code/FROZEN", [run.entry.name for run in runs], pack=allocation.pack)
            yield script(job, cluster, plan.folder.path, [run.entry.folder for run in runs], allocation)
            notes += [f"Another array trains {len(more)} run(s), with {other}." for other, more in others]
        yield from (f"# {note}" for note in notes)
