"""Timing contenders in turn, so that other load on the machine slows them all alike."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.profiler import profile

from .. import atomic
from ..errors import NumscopeError
from .contenders import Contender

WARM_UP_STEPS = 2
SHORTEST_TURN = 0.25  # seconds


@dataclass(frozen=True)
class Timing:
    label: str
    speeds: list[float]
    """Tokens a second, in each round."""
    peak_bytes: int

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.speeds, n=4, method="inclusive")
        return (high - low) / 2 / self.speed


def hours_for_10b_tokens(tokens_per_second: float) -> float:
    return 1e10 / tokens_per_second / 3600


def warmed_up(contender: Contender) -> Contender:
    """Make the first steps, which compile and tune, and check that the loss is finite."""
    for _ in range(WARM_UP_STEPS):
        loss = contender.step().item()
    if not math.isfinite(loss):
        raise NumscopeError(f"The loss of {contender.label} is {loss}, so its speed would mean nothing.")
    return contender


def time_in_turn(contenders: Sequence[Contender], rounds: int, device: torch.device) -> list[Timing]:
    """Time each contender once a round, and measure its peak memory."""
    speeds: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, found in zip(contenders, speeds, strict=True):
            found.append(_turn(contender))
    return [
        Timing(c.label, found, peak_bytes(c.step, device) + c.state_bytes())
        for c, found in zip(contenders, speeds, strict=True)
    ]


def save_profile(contender: Contender, stem: Path, device: torch.device) -> None:
    """Save one step as a trace for Perfetto and as a table of operations."""
    with profile() as recording:
        contender.step().item()
    stem.parent.mkdir(parents=True, exist_ok=True)
    with atomic.writing(Path(f"{stem}.json.gz")):
        recording.export_chrome_trace(f"{stem}.json.gz")
    key = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    atomic.write_text(Path(f"{stem}.txt"), recording.key_averages().table(sort_by=key, row_limit=40))


def _turn(contender: Contender) -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < SHORTEST_TURN:
        contender.step().item()  # waits for the device, as training does between steps
        steps += 1
    return steps * contender.config.tokens_per_step / (time.perf_counter() - start)


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """Return the most memory that a step's own tensors hold at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(profile_memory=True) as recording:
        step()
    events = recording.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes))
