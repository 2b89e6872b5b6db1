"""The training step, as a Lightning module."""

import contextlib
import logging
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch.optim import Optimizer

from ..data.batch import Batch
from ..data.tasks import Batches, Task
from ..errors import NumscopeError
from ..experiment.checkpoint import Checkpoint
from ..experiment.config import Config
from ..experiment.model_state import restore
from ..models.language_model import LanguageModel
from ..signals import StopRequest
from .evaluation import evaluate
from .micro_batch import halve_until_it_fits
from .optimizers import build_optimizers, lr_factor, set_learning_rates
from .update import accumulate, clip_and_step, share_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepResult:
    """The result of one optimizer step. It is the same on every rank."""

    loss: float
    grad_norm: float
    lr: float
    labels: int
    stop_signal: int

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.grad_norm)


class Training(LightningModule):
    """The Lightning module. Each of its batches is a whole global batch, so no checkpoint falls in mid-accumulation."""

    def __init__(
        self,
        config: Config,
        task: Task,
        model: LanguageModel,
        micro_batch: int,
        resume: Checkpoint | None,
        stop: StopRequest,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config, self.task, self.model, self.resume, self.stop = config, task, model, resume, stop
        self.step = 0  # updates made so far
        self.result: StepResult | None = None
        self.micro_batch = micro_batch

    def setup(self, stage: str) -> None:
        self.resume = self.trainer.strategy.broadcast(self.resume)  # only the first rank has looked for one
        self.step = self.resume.step if self.resume else 0

    def configure_optimizers(self) -> list[Optimizer]:
        optimizers = build_optimizers(self.model, self.config.optim)
        if self.resume:
            restore(self.resume, self.model, optimizers)
        return optimizers

    def train_dataloader(self) -> Batches:
        return Batches(self.task, range(self.step, self.config.steps), self.config.data.workers)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # the model lays out the segments on the host first

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        optim, optimizers, labels = self.config.optim, self.trainer.optimizers, batch.label_count
        loss, rows = halve_until_it_fits(partial(self._accumulate, batch), self.micro_batch)
        if rows < self.micro_batch:
            logger.warning("%s ran out of memory, and goes on with %d rows at a time.", self.device, rows)
            self.micro_batch = rows
        factor = lr_factor(optim, self.step, self.config.steps)
        set_learning_rates(optimizers, factor)
        grad_norm = clip_and_step(optimizers, optim.clip)
        self.step += 1

        losses, norms, signals = self._gather([loss, grad_norm, self.stop.signal_number]).T
        self.result = StepResult(losses.sum().item(), norms[0].item(), factor * optim.lr, labels, int(signals.max()))

    def _accumulate(self, batch: Batch, rows: int) -> torch.Tensor:
        """Accumulate the gradient of this rank's share of the batch, `rows` at a time, and return its loss."""
        self.model.zero_grad()  # an attempt that ran out of memory may have left gradients
        return accumulate(
            self.model.loss,
            share_of(batch, self.global_rank, self.trainer.world_size),
            rows=rows,
            labels=batch.label_count,
            backward=self._backward,
            without_exchange=getattr(self.trainer.strategy, "block_backward_sync", contextlib.nullcontext),
        )

    def _backward(self, loss: torch.Tensor) -> None:
        try:
            self.manual_backward(loss * self.trainer.world_size)  # DDP takes the ranks' mean; we want their sum
        except torch.OutOfMemoryError as error:
            if getattr(self.trainer.model, "require_backward_grad_sync", False):  # a part has been sent already
                raise NumscopeError(
                    "The GPU ran out of memory while the ranks exchanged gradients. "
                    f"Resume with a --train.micro_batch below {self.micro_batch}, which does not change the result."
                ) from error
            raise

    def held_out_metrics(self) -> dict[str, float]:
        """Return the held-out metrics. Every rank must call this. One with nothing to average is left out."""
        parts = evaluate(
            self.model,
            self.task,
            rows=self.config.log.held_out_rows,
            micro_batch=self.micro_batch,
            rank=self.global_rank,
            ranks=self.trainer.world_size,
        )
        sums = self._gather([value for part in parts.values() for value in part]).sum(0).view(-1, 2).tolist()
        return {name: total / count for name, (total, count) in zip(parts, sums, strict=True) if count}

    def _gather(self, values: list[Any]) -> torch.Tensor:
        """Gather scalars from all ranks into a [ranks, values] tensor on the CPU.

        Python numbers are filled in on the device and not copied there, so the host waits for the device only once.
        """
        own = [
            v.double() if torch.is_tensor(v) else torch.full((), v, dtype=torch.float64, device=self.device)
            for v in values
        ]
        return self.trainer.strategy.all_gather(torch.stack(own)).view(-1, len(values)).cpu()
