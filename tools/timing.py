"""Whole training steps, ours or a peer's, and their timing: reading, forward, loss, backward and optimizer."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.profiler import profile

from ..core import atomic
from ..data.store import write_store
from ..data.tasks import open_task
from ..data.vocabulary import Vocabulary
from ..errors import NumscopeError
from ..experiment.config import Config
from ..models import kernels
from ..models.checks import Selection
from ..models.language_model import LanguageModel
from ..models.segments import send
from ..training.devices import compute_dtype, open_gpu, uses_gpus
from ..training.loop import accumulate, clip_and_step
from ..training.optimizers import build_optimizers
from ..training.set_up import as_tensors, first_micro_batch, halve_until_it_fits, make_ready
from .peers import Builder

NUMBERS = 1000
NUMBER_SHARE = 0.075  # of the tokens, as in financial news, which gives isolate-K many cuts


@dataclass
class Contender:
    label: str
    model: nn.Module
    summed_loss: Callable[[Tensor, Tensor, Tensor], Tensor]  # of tokens, labels and segments
    optimizers: list[Optimizer]
    config: Config
    micro_batch: int
    selection: Selection = field(default_factory=Selection)
    """Our kernels, and how they did in their checks."""

    def __post_init__(self) -> None:
        task = open_task(self.config.data, rows=self.config.train.batch, seed=0)
        self._batches = map(task.batch, itertools.count())

    def step(self) -> Tensor:
        """Make an update, and return its loss. As in training, the micro-batch is halved if memory runs out."""
        batch = next(self._batches)

        def attempt(rows: int) -> Tensor:
            self.model.zero_grad()
            return accumulate(
                lambda part: self.summed_loss(*as_tensors(part)), batch, rows=rows, labels=batch.label_count
            )

        loss, self.micro_batch = halve_until_it_fits(attempt, self.micro_batch)
        clip_and_step(self.optimizers, self.config.optim.clip)
        return loss

    def state_bytes(self) -> int:
        states = [
            value for optimizer in self.optimizers for state in optimizer.state.values() for value in state.values()
        ]
        return sum(tensor.nbytes for tensor in (*self.model.parameters(), *states))


def default_device() -> torch.device:
    """Return the GPU if there is one, or else the CPU. Raise if this job should have a GPU and cannot use it."""
    return open_gpu() if uses_gpus("auto") else torch.device("cpu")


def random_store(path: Path, size: int) -> Path:
    """Write a store of random tokens, since speed does not depend on what the text says."""
    random, numbers = np.random.default_rng(0), tuple(range(NUMBERS))
    is_number = random.random(2**20) < NUMBER_SHARE
    tokens = random.integers(np.where(is_number, 0, NUMBERS), np.where(is_number, NUMBERS, size - 1))
    vocabulary = Vocabulary(tuple(map(str, range(size))), numbers, numbers, size - 1)
    return write_store(path, vocabulary, tokens, tokens[:0]).path


def ours(config: Config, vocabulary: int, device: torch.device, compiled: bool) -> Contender:
    """Build our model, checked, compiled and sized as `numscope train` does it."""
    config = replace(config, train=replace(config.train, compile=compiled))
    with device:
        model = LanguageModel(config.model, vocabulary, config.data.context)
    model.compute_dtype = compute_dtype(device)
    selection, rows = make_ready(model, open_task(config.data, rows=config.train.batch, seed=0).batch(0), config)

    def summed_loss(tokens: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        with kernels.fused(selection.fused, device):
            return model.loss(tokens, labels, segments)

    optimizers = build_optimizers(model, config.optim)
    return Contender(_label("numscope", compiled), model, summed_loss, optimizers, config, rows, selection)


def peer(name: str, build: Builder, config: Config, vocabulary: int, device: torch.device, compiled: bool) -> Contender:
    with device:
        theirs = build(config.model, vocabulary)
    loss, dtype = (
        torch.compile(theirs.summed_loss, dynamic=False) if compiled else theirs.summed_loss,
        compute_dtype(device),
    )

    def summed_loss(tokens: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            return loss(send(tokens, device), send(labels, device))

    optimizer = _adamw(theirs.model.parameters(), config)
    rows = first_micro_batch(config, config.train.batch, device)
    return Contender(_label(name, compiled), theirs.model, summed_loss, [optimizer], config, rows)


def _adamw(parameters: Iterable[nn.Parameter], config: Config) -> Optimizer:
    optim = config.optim
    return torch.optim.AdamW(
        parameters, optim.lr, (optim.beta1, optim.beta2), weight_decay=optim.weight_decay, fused=True
    )


def _label(name: str, compiled: bool) -> str:
    return f"{name}, compiled" if compiled else name


# Timing contenders in turn, so that other load on the machine slows them all alike.

WARM_UP_STEPS = 2
SHORTEST_TURN = 0.25  # seconds
MATMUL_SIZE = {"cpu": 1024, "cuda": 8192}  # large enough that the wait after each product hardly counts


@dataclass(frozen=True)
class Timing:
    contender: Contender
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

    @property
    def flops(self) -> float:
        """The FLOPs a second, if the model is ours."""
        assert isinstance(self.contender.model, LanguageModel)
        return self.speed * self.contender.model.flops_per_token(self.contender.config.data.context)

    @property
    def hours_for_10b_tokens(self) -> float:
        return 1e10 / self.speed / 3600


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
        Timing(c, found, peak_bytes(c.step, device) + c.state_bytes(), statistics.median(matmul_rates))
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
