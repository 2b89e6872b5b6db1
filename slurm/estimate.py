"""What a sweep will cost, in time and in disk, and what each figure rests on."""

import contextlib
import shutil
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from ..training.config import DEFAULTS, flatten
from .planning import Agenda, Work

PEAK, PEAK_OF, ASSUMED_SHARE = 989e12, "an H100's bfloat16 peak", 0.3
SHORTEST_STEP = 0.003  # seconds: however small the model, Python has to launch its kernels
FLOAT = 4  # bytes


def estimate(agenda: Agenda) -> Iterator[str]:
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
        needed = sum(disk_bytes(work) for work in agenda.todo)
        yield (
            f"Disk: at most {_figure(needed / 1e9)} GB, from the checkpoints and embeddings that the runs keep; "
            f"a store is extra. {_figure(_free_bytes(agenda.folder.path) / 1e9)} GB are free."
        )


def disk_bytes(work: Work) -> int:
    """A whole checkpoint is the weights and up to two moments, and a new one is written before an old one goes."""
    config, weights = work.config, FLOAT * work.size.parameters
    regular = config.steps // config.checkpoint.every_steps
    whole = min(config.checkpoint.keep + 1, regular + 2)
    log_spaced = 1 + regular.bit_length()
    probes = 1 + -(-config.steps // config.log.probe_every_steps)
    return weights * (3 * whole + log_spaced) + probes * FLOAT * work.size.numbers * config.model.width


def _measured_speeds(agenda: Agenda) -> dict[str, tuple[str, float]]:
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


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())).free


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.001 else "0.001"
