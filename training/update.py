"""One update of the weights. Training and the benchmark both make it, and the host never waits inside it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..data.batch import Batch

SummedLoss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of tokens, labels and segments


def share_of(batch: Batch, rank: int, ranks: int) -> Batch:
    """Return a rank's rows of a global batch."""
    return batch[len(batch) * rank // ranks : len(batch) * (rank + 1) // ranks]


def micro_batches(batch: Batch, rows: int) -> Iterator[Batch]:
    return (batch[start : start + rows] for start in range(0, len(batch), rows))


def as_tensors(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    return torch.from_numpy(batch.tokens), torch.from_numpy(batch.labels), torch.from_numpy(batch.segments)


def accumulate(
    summed_loss: SummedLoss,
    batch: Batch,
    *,
    rows: int,
    labels: int,
    backward: Callable[[Tensor], object] = Tensor.backward,
    without_exchange: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
) -> Tensor:
    """Accumulate the gradient of the summed loss divided by `labels`, `rows` at a time, and return that loss."""
    parts, losses = list(micro_batches(batch, rows)), []
    for part in parts:
        with contextlib.nullcontext() if part is parts[-1] else without_exchange():
            loss = summed_loss(*as_tensors(part)) / max(1, labels)
            backward(loss)
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def clip_and_step(optimizers: Sequence[Optimizer], clip: float | None) -> Tensor:
    """Clip the gradient, step, and clear it. Return its norm before clipping."""
    parameters = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
    norm = torch.nn.utils.clip_grad_norm_(parameters, clip or math.inf)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return norm
