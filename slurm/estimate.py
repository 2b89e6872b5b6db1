"""What a sweep will cost in time and in disk, what each figure rests on, and whether the disk has room."""

import contextlib
import logging
import shutil
import statistics
from collections import defaultdict
from collections.abc import Iterator

from ..errors import UserError
from ..experiment.config import DEFAULTS, flatten
from ..experiment.run_folder import RunFolder
from ..experiment.sweep_folder import SweepFolder
from .planning import LaunchPlan, Work, measure
from .sweep import SweepSpec

PEAK, PEAK_OF, ASSUMED_SHARE = 989e12, "an H100's bfloat16 peak", 0.3
SHORTEST_STEP = 0.003  # seconds: however small the model, Python has to launch its kernels
FLOAT = 4  # bytes
REMEDIES = "Make room, choose another --out, start fewer runs with --only, or lower checkpoint.keep."

logger = logging.getLogger(__name__)


def estimate(agenda: LaunchPlan) -> Iterator[str]:
    """Lines for the user, about the runs that are still to start."""
    speeds = _measured_speeds(agenda)
    hours: dict[str | None, list[float]] = defaultdict(list)
    for work in agenda.todo:
        config = work.config
        device, speed = speeds.get(_kind(config.to_dict()), (None, 0))
        assumed = min(PEAK * ASSUMED_SHARE / (6 * work.size.parameters), config.tokens_per_step / SHORTEST_STEP)
        hours[device].append((config.steps - work.step) * config.tokens_per_step / (speed or assumed) / 3600)
    for device, each in hours.items():
        unit = "hours of one CPU process" if device == "cpu" else "GPU-hours"
        basis = (
            f"the speed measured on {device} in this sweep's runs of the same model"
            if device
            else f"6 × parameters × tokens at an assumed {ASSUMED_SHARE:.0%} of {PEAK / 1e12:.0f} TFLOP/s, "
            f"{PEAK_OF}, and at least {1000 * SHORTEST_STEP:.0f} ms a step. That is no measurement, and small or "
            "recurrent models may fall far short of it"
        )
        yield f"Time: about {_figure(sum(each))} {unit} for {len(each)} run{'s' * (len(each) > 1)}, from {basis}."
    if agenda.todo:
        yield (
            f"Disk: about {_gigabytes(_needed_bytes(agenda))} more, for the checkpoints and embeddings that the runs "
            f"keep, and up to {_gigabytes(max(map(disk_bytes, agenda.todo)))} in one run; a store is extra. "
            f"{_gigabytes(_free_bytes(agenda))} are free."
        )


@contextlib.contextmanager
def agenda_that_fits(sweep: SweepSpec, folder: SweepFolder) -> Iterator[LaunchPlan]:
    """Yield what there is to start, under the folder's lock. If it cannot fit the disk, raise and write nothing."""

    def checked() -> LaunchPlan:
        agenda = LaunchPlan.of(sweep, sizes, folder)
        if shortage := _shortage(agenda):
            raise UserError(f"{shortage}\n{REMEDIES}")
        return agenda

    sizes = measure(sweep, dry=False)
    if not folder.file.exists():
        checked()  # before the lock, which would make the folder
    with folder.locked():
        yield checked()


def warn_of_a_full_disk(agenda: LaunchPlan, at_once: int | None) -> None:
    """Warn if the runs cannot fit, or could not if `at_once` of them saved together. None is all of them."""
    if shortage := _shortage(agenda):
        logger.warning(f"{shortage} {REMEDIES}")
    elif agenda.todo and (most := _needed_bytes(agenda, saving=at_once)) > (free := _free_bytes(agenda)):
        logger.warning(
            f"The disk is tight: {_gigabytes(free)} are free, and runs that save at the same time may need "
            f"{_gigabytes(most)}. A run that meets a full disk fails, and the same command resumes it."
        )


def disk_bytes(work: Work) -> int:
    """Return the most that a run holds at any moment."""
    return _kept_bytes(work, work.config.steps) + _spare_bytes(work)


def _kept_bytes(work: Work, step: int) -> int:
    """Return what a run has kept by this step: its latest checkpoints, log-spaced weights, and embeddings."""
    config, keep = work.config, work.config.checkpoint.keep
    saves = -(-step // config.checkpoint.every_steps)  # after that of step 0, which has the weights alone
    log_spaced = 1 + max(0, saves - keep).bit_length()
    probes = 1 + -(-step // config.log.probe_every_steps)
    floats = log_spaced * work.size.parameters + probes * work.size.numbers * config.model.width
    return min(saves, keep) * _checkpoint_bytes(work) + FLOAT * floats


def _spare_bytes(work: Work) -> int:
    """Return what a run holds besides while it saves, since an old checkpoint goes only when the new one is written."""
    saves, keep = -(-work.config.steps // work.config.checkpoint.every_steps), work.config.checkpoint.keep
    return _checkpoint_bytes(work) if saves > keep else FLOAT * work.size.parameters if saves == keep else 0


def _checkpoint_bytes(work: Work) -> int:
    """The weights, two moments for each of AdamW's, and one for each of Muon's."""
    with_muon = work.size.in_layers if work.config.optim.name == "muon" else 0
    return FLOAT * (3 * work.size.parameters - with_muon)


def _needed_bytes(agenda: LaunchPlan, saving: int | None = 1) -> int:
    """Return what the runs to start and those under way have yet to write, while `saving` of them save at once."""
    works = [*agenda.todo, *agenda.under_way]
    spares = sorted(map(_spare_bytes, works), reverse=True)[:saving]
    return sum(_unwritten_bytes(work, agenda.folder.run(work.entry)) for work in works) + sum(spares)


def _unwritten_bytes(work: Work, run: RunFolder) -> int:
    """Early weights that the user has removed count as written, since the run will not write them again."""
    on_disk = 0
    for file in (*run.checkpoints.glob("step-*.safetensors"), *run.embeddings().values()):
        with contextlib.suppress(FileNotFoundError):  # a run that is under way removes its old checkpoints
            on_disk += file.stat().st_size
    written = max(on_disk, _kept_bytes(work, work.step) if work.step else 0)
    return max(0, _kept_bytes(work, work.config.steps) - written)


def _shortage(agenda: LaunchPlan) -> str | None:
    """Say by how much the runs cannot fit, even if they save one at a time. None if they can."""
    if not agenda.todo or (needed := _needed_bytes(agenda)) <= (free := _free_bytes(agenda)):
        return None
    return (
        f"The runs need about {_gigabytes(needed)} more for their checkpoints and embeddings, and the disk of "
        f"{agenda.folder.path} has {_gigabytes(free)} free."
    )


def _measured_speeds(agenda: LaunchPlan) -> dict[str, tuple[str, float]]:
    """The device, and the tokens a second of one rank, by kind of run."""
    speeds = {}
    for entry in agenda.survey.record.runs:
        run = agenda.folder.run(entry)
        with contextlib.suppress(UserError, OSError, KeyError, statistics.StatisticsError):
            info = run.info()
            last = (info["resumes"] or [info])[-1]  # earlier rows may come from other hardware
            rows = [row for row in run.metrics() if row["step"] > last.get("step", 0)]
            speed = statistics.median(
                row["speed/tokens_per_second"] for row in rows if "speed/tokens_per_second" in row
            )
            speeds[_kind(run.config())] = (last["hardware"]["device"], speed / last["hardware"]["ranks"])
    return speeds


def _kind(config: dict[str, object]) -> str:
    """Runs of one kind take about the same time for a token."""
    flat = DEFAULTS | flatten(config)
    keys = ("data.task", "data.context", "train.batch")
    return repr(sorted((key, value) for key, value in flat.items() if key.startswith("model.") or key in keys))


def _free_bytes(agenda: LaunchPlan) -> int:
    runs = agenda.folder.path.absolute() / "runs"  # it may be a link to a larger disk
    return shutil.disk_usage(next(path for path in (runs, *runs.parents) if path.exists())).free


def _gigabytes(count: int) -> str:
    return f"{_figure(count / 1e9)} GB"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.001 else "0.001"
