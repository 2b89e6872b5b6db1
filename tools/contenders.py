"""A whole training step, ours or a peer's, ready to be timed: reading, forward, loss, backward and optimizer."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..data.store import write_store
from ..data.tasks import open_task
from ..data.vocabulary import Vocabulary
from ..experiment.config import Config
from ..models import kernels
from ..models.language_model import LanguageModel
from ..models.segments import send
from ..models.selection import Selection
from ..training.devices import compute_dtype, open_gpu, uses_gpus
from ..training.loop import accumulate, clip_and_step
from ..training.micro_batch import as_tensors, first_micro_batch, halve_until_it_fits
from ..training.optimizers import build_optimizers
from ..training.set_up import make_ready
from .peers import Builder

SIZES = {"cpu": ("laptop/text", 4096), "cuda": ("paper/text", 128_256)}  # the config, and its vocabulary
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
