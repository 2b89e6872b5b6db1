"""Estimates of a sweep's time and disk space, and the check that the disk has room."""

import contextlib
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator

from ..errors import UserError
from ..experiment.run import Run
from ..experiment.run_writer import last_before_decay
from ..experiment.sweep_folder import Sweep
from .planning import LaunchPlan, measured
from .speeds import GPU_BASIS, Doctor, Speeds, assumed_on_a_gpu
from .sweep import PlannedRun, SweepSpec

FLOAT = 4  # bytes
REMEDIES = "Make room, choose another --out, start fewer runs with --only, or lower checkpoint.keep."

logger = logging.getLogger(__name__)


def estimate(plan: LaunchPlan, has_gpus: bool = True, doctor: Doctor | None = None) -> Iterator[str]:
    """Yield lines that tell the user the time and disk space of the runs that are still to start.

    Unless the machine `has_gpus`, runs whose train.accelerator is auto are taken to train on its CPUs.
    """
    speeds = Speeds(plan, doctor, has_gpus)
    hours: dict[tuple[str, str], list[float]] = defaultdict(list)
    models = [run for run in plan.todo if not run.baseline]
    for run in models:
        speed = speeds.of(run)
        hours[speed.unit, speed.basis].append(speed.hours(run))
    for (unit, basis), each in hours.items():
        yield f"Time: about {rounded(sum(each))} {unit} for {len(each)} run{'s' * (len(each) > 1)}, from {basis}."
    if not has_gpus and (movable := [run for run in models if run.config.train.accelerator == "auto"]):
        on_gpus = rounded(sum(assumed_on_a_gpu(run).hours(run) for run in movable))
        yield f"This machine has no GPU. With one, expect about {on_gpus} GPU-hours instead, from {GPU_BASIS}."
    if baselines := len(plan.todo) - len(models):
        yield f"That leaves out {baselines} baseline run{'s' * (baselines > 1)}, on CPUs."
    if plan.todo:
        yield (
            f"Disk: about {_gigabytes(_needed_bytes(plan))} more, for the checkpoints and embeddings that the runs "
            f"keep, and up to {_gigabytes(max(map(disk_bytes, plan.todo)))} in one run; a store is extra. "
            f"{_gigabytes(_free_bytes(plan))} are free."
        )


@contextlib.contextmanager
def plan_that_fits(sweep: SweepSpec, folder: Sweep) -> Iterator[LaunchPlan]:
    """Lock the sweep's folder and yield its launch plan. If the disk is too small, raise and write nothing."""

    def checked() -> LaunchPlan:
        plan = LaunchPlan.of(sweep, folder)
        if shortage := _shortage(plan):
            raise UserError(f"{shortage}\n{REMEDIES}")
        return plan

    sweep = measured(sweep, dry=False)
    if not folder.file.exists():
        checked()  # before the lock, which would make the folder
    with folder.locked():
        yield checked()


def warn_of_a_full_disk(plan: LaunchPlan, at_once: int | None) -> None:
    """Warn if the runs cannot fit, or could not if `at_once` of them saved together. None means all."""
    if shortage := _shortage(plan):
        logger.warning(f"{shortage} {REMEDIES}")
    elif plan.todo and (most := _needed_bytes(plan, saving=at_once)) > (free := _free_bytes(plan)):
        logger.warning(
            f"The disk is tight: {_gigabytes(free)} are free, and runs that save at the same time may need "
            f"{_gigabytes(most)}. A run that meets a full disk fails, and the same command resumes it."
        )


def disk_bytes(run: PlannedRun) -> int:
    """Return the most disk space that a run takes at any moment."""
    return _kept_bytes(run, run.config.steps) + _spare_bytes(run)


def _kept_bytes(run: PlannedRun, step: int) -> int:
    """Return the size of what a run keeps at this step: its whole checkpoints, older weights, and embeddings."""
    config, every = run.config, run.config.checkpoint.every_steps
    saves, displaced = _saves(run, step)
    # The schedule accounts for the latest ones, unless a named step lies off it.
    named = {at for at in _branching_points(run) if at <= displaced or (at < step and at % every)}
    powers_of_two = (every << power for power in range((displaced // every).bit_length()))
    weights = sum(at >= run.first_step and at not in named for at in (0, *powers_of_two))
    probes = 1 + -(-step // config.log.probe_every_steps)
    tables = 1 if config.model.tie_embeddings else 2
    floats = weights * run.size.parameters + probes * tables * run.size.numbers * config.model.width
    return (min(saves, config.checkpoint.keep) + len(named)) * _checkpoint_bytes(run) + FLOAT * floats


def _spare_bytes(run: PlannedRun) -> int:
    """Return the extra space that a run needs while it saves, before it deletes an old checkpoint."""
    saves, displaced = _saves(run, run.config.steps)
    if saves > run.config.checkpoint.keep:
        return 0 if displaced in _branching_points(run) else _checkpoint_bytes(run)
    return FLOAT * run.size.parameters if saves == run.config.checkpoint.keep and not run.first_step else 0


def _saves(run: PlannedRun, step: int) -> tuple[int, int]:
    """Return how many whole checkpoints are due up to a step, and the step of the last that later ones displace."""
    checkpoint = run.config.checkpoint
    ordinal = -(-step // checkpoint.every_steps)
    saves = ordinal - run.first_step // checkpoint.every_steps + bool(run.first_step)
    return saves, max(0, ordinal - checkpoint.keep) * checkpoint.every_steps


def _branching_points(run: PlannedRun) -> set[int]:
    """Return the steps whose checkpoints stay whole."""
    before_decay = max(last_before_decay(run.config), min(run.first_step, run.config.decay_start))
    steps = (*run.config.checkpoint.keep_steps, before_decay)
    return {step for step in steps if step >= max(1, run.first_step)}


def _checkpoint_bytes(run: PlannedRun) -> int:
    """Return the size of a checkpoint: the weights, two moments for AdamW's parameters, and one for Muon's."""
    with_muon = run.size.non_embedding if run.config.optim.name == "muon" else 0
    return FLOAT * (3 * run.size.parameters - with_muon)


def _needed_bytes(plan: LaunchPlan, saving: int | None = 1) -> int:
    """Return the space that the new and the active runs still need, while `saving` of them save at once."""
    runs = [*plan.todo, *plan.active]
    spares = sorted(map(_spare_bytes, runs), reverse=True)[:saving]
    return sum(unwritten_bytes(run, plan.folder.run(run.entry)) for run in runs) + sum(spares)


def unwritten_bytes(run: PlannedRun, folder: Run) -> int:
    """Return the space that a run still needs. Older weights that the user deleted are not written again."""
    on_disk = 0
    for file in (
        *folder.checkpoints.glob("step-*.safetensors"),
        *folder.embedding_files.values(),
        *folder.head_files.values(),
    ):
        with contextlib.suppress(FileNotFoundError):  # a run that is under way removes its old checkpoints
            on_disk += file.stat().st_size
    written = max(on_disk, _kept_bytes(run, run.step) if run.step else 0)
    return max(0, _kept_bytes(run, run.config.steps) - written)


def _shortage(plan: LaunchPlan) -> str | None:
    """Return a sentence on the missing space if the runs cannot fit even when they save in turn, or else None."""
    if not plan.todo or (needed := _needed_bytes(plan)) <= (free := _free_bytes(plan)):
        return None
    return (
        f"The runs need about {_gigabytes(needed)} more for their checkpoints and embeddings, and the disk of "
        f"{plan.folder.path} has {_gigabytes(free)} free."
    )


def _free_bytes(plan: LaunchPlan) -> int:
    runs = plan.folder.path.absolute() / "runs"  # it may be a link to a larger disk
    return shutil.disk_usage(next(path for path in (runs, *runs.parents) if path.exists())).free


def _gigabytes(count: int) -> str:
    return f"{rounded(count / 1e9)} GB"


def rounded(value: float) -> str:
    """Return an estimate with no more digits than it deserves."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.001 else "0.001"
