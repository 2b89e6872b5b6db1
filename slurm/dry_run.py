"""What a sweep would start and what that would cost, found without writing anything."""

import heapq
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.formatting import listed, printable
from ..data.baselines import DEFAULT_MOST_TOKENS
from ..experiment.sweep_folder import Sweep
from ..sweeps.estimate import estimate, rounded, unwritten_bytes, warn_of_a_full_disk
from ..sweeps.local import Machine
from ..sweeps.planning import LaunchPlan, measured
from ..sweeps.preparation import Preparation
from ..sweeps.speeds import COUNTING, GPU_HOURS, WORD2VEC, Doctor, Speeds
from ..sweeps.sweep import PlannedRun, SweepSpec
from .cluster import Cluster
from .submission import Submission, fitted_to_cluster, submissions

PREPARING = 3.6e6  # tokens a second: the 16 MB/s of docs/results/speed.md, on two cores
REPORTING = 0.05  # hours
ASSUMPTIONS = (
    f"Assumed in that table: several GPUs divide a run's time evenly; preparing reads {PREPARING / 1e6:g}M tokens a "
    "second without waiting for a download; a store has its max_tokens, or else the tokens of the longest run, and "
    f"needs twice its space while it is made; word2vec reads {WORD2VEC:,.0f} tokens a second, and the other baselines "
    f"{COUNTING:,.0f}. Starting, compiling, probes and checkpoints are left out."
)


@dataclass(frozen=True)
class Cost:
    """What one call of sbatch takes."""

    stage: str
    jobs: int
    gpu_hours: float
    disk_bytes: int
    wall_hours: float
    is_measured: Sequence[bool]
    """Whether each of its speeds is."""


def dry_run(
    sweep: SweepSpec, out: Path, cluster: Cluster | None, doctor: Doctor | None, is_local: bool, jobs: int | None
) -> tuple[list[str], list[str]]:
    """Check every run. Return the scripts to show, and notes on the runs, their time and disk space, and the stores.

    The lines on time are for this machine if the sweep `is_local`, and else for the cluster.
    """
    if cluster:
        sweep = fitted_to_cluster(sweep, out, cluster)
    plan = LaunchPlan.of(measured(sweep, dry=True), Sweep(out))
    if not plan.todo:
        return [], [plan.summary()]
    machine = Machine.for_runs(plan.todo, jobs) if is_local else None
    warn_of_a_full_disk(plan, (machine or cluster or Cluster()).at_once)
    notes = [plan.summary(), *estimate(plan, has_gpus=machine is None or bool(machine.gpus), doctor=doctor)]
    if coming := sweep.still_to_prepare(plan.todo):
        notes += [line for preparation in coming for line in _on_a_store(preparation)]
    elif any(run.size.fingerprint is None for run in plan.todo):
        notes.append("There is no store yet, so the sizes are those with Llama-3's whole vocabulary.")

    if not cluster:
        cluster = Cluster()
        plan = replace(plan, todo=[replace(run, config=cluster.fit(run.config)) for run in plan.todo])
    planned = list(submissions(sweep, plan, cluster, "code/FROZEN"))
    if not any(run.stage for run in sweep.runs):
        first, *others = (each for each in planned if each.runs)
        more = [f"# Another array trains {len(each.runs)} run(s), with {each.allocation}." for each in others]
        return [first.script, *more], notes
    speeds = Speeds(plan, doctor, has_gpus=True)
    notes += ["", f"On SLURM, where a run gets {cluster.usual_allocation}, and without queueing:"]
    notes += [*_table(planned, [_cost(each, plan, speeds, cluster) for each in planned]), ASSUMPTIONS]
    calls = (" ".join(["sbatch", *each.flags, f"{each.job.folder}/job.sbatch"]) for each in planned)
    return [f"# ==== {call}\n{each.script}" for call, each in zip(calls, planned, strict=True)], notes


def _on_a_store(preparation: Preparation) -> Iterator[str]:
    """Yield the lines on a store that is still to be made, and on what that needs from the network."""
    yield f"The store {str(preparation.store)!r} is prepared first."
    if fetched := preparation.downloads():
        yield printable(
            f"That downloads {listed(fetched)}, and nothing else needs the network. If the nodes have none, first run "
            f"this on a machine that has: numscope {shlex.join(preparation.arguments())}"
        )


def _cost(each: Submission, plan: LaunchPlan, speeds: Speeds, cluster: Cluster) -> Cost:
    if store := each.preparation:
        readers = [run.config for run in plan.todo if run.config.data.store == str(store.store)]
        tokens = getattr(store.recipe, "max_tokens", None) or max(c.steps * c.tokens_per_step for c in readers)
        width = 2 if store.recipe.vocab and store.recipe.vocab <= 1 << 16 else 4
        return Cost("prepare", 1, 0, tokens * width, tokens / PREPARING / 3600, [False])
    if not (runs := each.runs):
        return Cost("report", 1, 0, 0, REPORTING, [False])
    known = [(run, speeds.of(run)) for run in runs if not run.baseline]
    hours = [speed.hours(run) / (run.config.train.devices * run.config.train.nodes) for run, speed in known]
    hours = hours or [*map(_baseline_hours, runs)]
    elements = [sum(hours[first : first + each.job.pack]) for first in range(0, len(hours), each.job.pack)]
    is_optional = runs[0].is_trial and runs[0].trials
    return Cost(
        stage=printable(runs[0].stage) + (", next rate (at most)" if is_optional else ""),
        jobs=len(elements),
        gpu_hours=sum(speed.hours(run) for run, speed in known if speed.unit == GPU_HOURS),
        disk_bytes=sum(unwritten_bytes(run, plan.folder.run(run.entry)) for run in runs),
        wall_hours=_wall_hours(elements, cluster.at_once),
        is_measured=[speed.is_measured for _, speed in known] or [False],
    )


def _baseline_hours(run: PlannedRun) -> float:
    method, tokens = (run.entry.config["baseline"][key] for key in ("method", "tokens"))
    return (tokens or DEFAULT_MOST_TOKENS[method]) / (WORD2VEC if method == "word2vec" else COUNTING) / 3600


def _wall_hours(elements: Sequence[float], at_once: int | None) -> float:
    """Return how long an array takes if each element starts as soon as one of `at_once` places is free."""
    free_at = [0.0] * min(at_once or len(elements), len(elements))
    for hours in elements:
        heapq.heapreplace(free_at, free_at[0] + hours)
    return max(free_at)


def _table(planned: Sequence[Submission], costs: Sequence[Cost]) -> Iterator[str]:
    """Yield a line for each stage, and the total. Its wall time is that of the longest chain of waiting jobs."""
    ends, stages = defaultdict[str, float](float), defaultdict(list)
    for each, cost in zip(planned, costs, strict=True):
        ends[each.job.folder] = max((ends[job.folder] for job in each.after), default=0) + cost.wall_hours
        stages[cost.stage].append(cost)

    def cells(name: str, parts: Sequence[Cost], wall_hours: float) -> list[str]:
        sums = sum(part.gpu_hours for part in parts), sum(part.disk_bytes for part in parts) / 1e9, wall_hours
        measured = [flag for part in parts for flag in part.is_measured]
        basis = "measured" if all(measured) else "partly measured" if any(measured) else "assumed"
        return [name, str(sum(part.jobs for part in parts)), *(rounded(each) if each else "0" for each in sums), basis]

    rows = [
        ["stage", "jobs", "GPU-hours", "disk (GB)", "wall time (h)", "speed"],
        *(cells(name, parts, max(part.wall_hours for part in parts)) for name, parts in stages.items()),
        cells("total", costs, max(ends.values())),
    ]
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures, basis in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths), basis])
