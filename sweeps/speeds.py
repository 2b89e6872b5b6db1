"""How fast a run will train: as measured in its sweep or by `numscope doctor`, or else as assumed."""

import contextlib
import json
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from ..core.formatting import printable
from ..errors import UserError
from ..experiment.config import DEFAULTS, Config, flatten
from ..experiment.config_files import TIMED_CONFIGS, load_config
from .planning import LaunchPlan
from .sweep import PlannedRun

PEAK, PEAK_OF, ASSUMED_SHARE = 989e12, "an H100's bfloat16 peak", 0.3
SHORTEST_STEP = 0.003  # seconds: however small the model, Python has to launch its kernels
CORE = 25e9  # FLOP/s: about what a core gives laptop/text, in docs/results/speed.md
COUNTING, WORD2VEC = 1e6, 5e4  # tokens a second, for the baselines
GPU_HOURS, PROCESS_HOURS = "GPU-hours", "hours of one CPU process"
GPU_BASIS = (
    f"6 × parameters × tokens at an assumed {ASSUMED_SHARE:.0%} of {PEAK / 1e12:.0f} TFLOP/s, {PEAK_OF}, and at least "
    f"{1000 * SHORTEST_STEP:.0f} ms a step. That is no measurement, and small or recurrent models "
    "may fall far short of it"
)
CPU_BASIS = f"6 × parameters × tokens at an assumed {CORE / 1e9:.0f} GFLOP/s a core. That is no measurement"
USUAL_FILE = Path("doctor.json")


@dataclass(frozen=True)
class Speed:
    """The speed of one rank."""

    tokens_per_second: float
    unit: str
    """Of the hours that this speed gives."""
    basis: str
    is_measured: bool = False

    def hours(self, run: PlannedRun) -> float:
        """Return the hours that a run has left, summed over its ranks."""
        return run.steps_left * run.config.tokens_per_step / self.tokens_per_second / 3600


@dataclass(frozen=True)
class Doctor:
    """The speeds in a doctor.json."""

    path: Path
    device: str
    tokens_per_second: dict[str, float]
    """By architecture."""

    @classmethod
    def find(cls, path: Path | None) -> Self | None:
        """Read the given file, or else ./doctor.json. Return None if there is neither."""
        if not (path or USUAL_FILE.is_file()):
            return None
        path = path or USUAL_FILE
        try:
            passed = {
                stage["name"]: stage["details"] for stage in json.loads(path.read_bytes())["stages"] if stage["ok"]
            }
            timed = {name.removeprefix("speed/"): passed[name] for name in passed if name.startswith("speed/")}
            speeds = {arch: speed for arch in timed if (speed := float(timed[arch]["tokens_per_second"])) > 0}
            return cls(path, str(passed["node"]["device"]) if speeds else "", speeds)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is not what `numscope doctor` writes. Run that again, or remove it.") from None

    def speed(self, run: PlannedRun, on_gpu: bool) -> Speed | None:
        """Return the speed of the run's architecture on this kind of device, scaled if another size was timed."""
        arch = run.config.model.arch
        if arch not in self.tokens_per_second or on_gpu == (self.device == "cpu"):
            return None
        timed, parameters = _timed(arch, on_gpu)
        basis = printable(f"the speed that {self.path} measured on {self.device}")
        speed = Speed(self.tokens_per_second[arch], GPU_HOURS if on_gpu else PROCESS_HOURS, basis, is_measured=True)
        if _model_key(timed.to_dict()) == _model_key(run.config.to_dict()) and parameters == run.size.parameters:
            return speed
        scaled = speed.tokens_per_second * parameters / run.size.parameters
        scaled = min(scaled, run.config.tokens_per_step / SHORTEST_STEP)
        basis += " for another size or task, assumed to scale with the parameters"
        return replace(speed, tokens_per_second=scaled, basis=basis, is_measured=False)


class Speeds:
    """The best knowledge of each run's speed. Unless the machine `has_gpus`, train.accelerator auto means its CPUs."""

    def __init__(self, plan: LaunchPlan, doctor: Doctor | None, has_gpus: bool) -> None:
        self._measured, self._doctor, self._has_gpus = _measured_speeds(plan), doctor, has_gpus

    def of(self, run: PlannedRun) -> Speed:
        on_gpu = {"cpu": False, "cuda": True, "auto": self._has_gpus}[run.config.train.accelerator]
        return (
            self._measured.get((_model_key(run.config.to_dict()), run.config.train.batch))
            or (self._doctor and self._doctor.speed(run, on_gpu))
            or (assumed_on_a_gpu(run) if on_gpu else Speed(CORE / (6 * run.size.parameters), "core-hours", CPU_BASIS))
        )


def assumed_on_a_gpu(run: PlannedRun) -> Speed:
    by_flops = PEAK * ASSUMED_SHARE / (6 * run.size.parameters)
    return Speed(min(by_flops, run.config.tokens_per_step / SHORTEST_STEP), GPU_HOURS, GPU_BASIS)


@cache
def _timed(arch: str, on_gpu: bool) -> tuple[Config, int]:
    """Return the config that the doctor times, and its number of parameters."""
    from ..experiment.model_state import count_parameters

    name, vocabulary = TIMED_CONFIGS["cuda" if on_gpu else "cpu"]
    config = load_config([name], {"model.arch": arch})
    return config, count_parameters(config, vocabulary).total


def _measured_speeds(plan: LaunchPlan) -> dict[tuple[str, int], Speed]:
    """Return the speeds of the sweep's earlier runs, by `_model_key` and batch size."""
    speeds = {}
    for entry in plan.sweep_status.record.runs:
        run = plan.folder.run(entry)
        with contextlib.suppress(UserError, OSError, KeyError, statistics.StatisticsError):
            info = run.info
            last = (info["resumes"] or [info])[-1]  # earlier rows may come from other hardware
            rows = [row for row in run.rows if row["step"] > last.get("step", 0)]
            speed = statistics.median(
                row["speed/tokens_per_second"] for row in rows if "speed/tokens_per_second" in row
            )
            device, ranks = last["hardware"]["device"], last["hardware"]["ranks"]
            unit = PROCESS_HOURS if device == "cpu" else GPU_HOURS
            basis = f"the speed measured on {device} in this sweep's runs of the same model"
            if speed > 0:
                key = _model_key(run.nested_config), run.config["train.batch"]
                speeds[key] = Speed(speed / ranks, unit, basis, is_measured=True)
    return speeds


def _model_key(config: Mapping[str, Any]) -> str:
    """Return a key that is equal for runs that do about the same work for each token."""
    flat = DEFAULTS | flatten(config)
    return repr(sorted(pair for pair in flat.items() if pair[0].startswith(("model.", "data.task", "data.context"))))
