"""Timing contenders in turn, so that other load on the machine slows them all alike."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import profile

from ..core import atomic
from ..errors import NumscopeError
from ..training.devices import compute_dtype
from .contenders import Contender

WARM_UP_STEPS = 2
SHORTEST_TURN = 0.25  # seconds
MATMUL_SIZE = {"cpu": 1024, "cuda": 8192}  # large enough that the wait after each product hardly counts


@dataclass(frozen=True)
class Timing:
    label: str
    speeds: list[float]
    """Tokens a second, in each round."""
    peak_bytes: int
    matmul_flops: float
    """The machine's matrix-multiply rate over the same rounds."""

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
    """Time each contender and a matrix product once a round, and measure each contender's peak memory."""
    speeds: list[list[float]] = [[] for _ in contenders]
    matmul_rates = []
    for _ in range(rounds):
        matmul_rates.append(matmul_rate(device))
        for contender, found in zip(contenders, speeds, strict=True):
            found.append(contender.config.tokens_per_step * _turn(contender.step))
    return [
        Timing(c.label, found, peak_bytes(c.step, device) + c.state_bytes(), statistics.median(matmul_rates))
        for c, found in zip(contenders, speeds, strict=True)
    ]


def matmul_rate(device: torch.device) -> float:
    """Return the FLOP/s of a product of large square matrices, at the precision of the models' products."""
    n = MATMUL_SIZE[device.type]
    a, b = torch.randn(2, n, n, dtype=compute_dtype(device), device=device)
    products = [lambda: F.linear(a, b)[0, 0]]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():  # twice as fast on some of AMD's processors
        c, d = a.to_mkldnn(), b.to_mkldnn()
        products.append(lambda: F.linear(c, d).to_dense()[0, 0])
    for product in products:
        product().item()
    return 2 * n**3 * max(map(_turn, products))


def save_profile(contender: Contender, stem: Path, device: torch.device) -> None:
    """Save one step as a trace for Perfetto and as a table of operations."""
    with profile() as recording:
        contender.step().item()
    stem.parent.mkdir(parents=True, exist_ok=True)
    with atomic.writing(Path(f"{stem}.json.gz")):
        recording.export_chrome_trace(f"{stem}.json.gz")
    key = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    atomic.write_text(Path(f"{stem}.txt"), recording.key_averages().table(sort_by=key, row_limit=40))


def _turn(step: Callable[[], Tensor]) -> float:
    """Return the steps a second."""
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < SHORTEST_TURN:
        step().item()  # waits for the device, as training does between steps
        steps += 1
    return steps / (time.perf_counter() - start)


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
