"""The training loop: update the weights, and between updates log, probe, save and stop. Every rank runs it."""

import contextlib
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from ..analyses.catalogue import Request
from ..core.signals import Stopped, StopRequest
from ..core.terminal import progress
from ..data.batch import Batch
from ..data.tasks import Task, read_ahead
from ..data.text import TextTask
from ..errors import Diverged
from ..experiment.checkpoint import Checkpoint
from ..experiment.config import Config
from ..experiment.model_state import restore, snapshot
from ..experiment.run import Row
from ..models.language_model import LanguageModel
from .evaluation import Unigram, held_out_metrics
from .number_embeddings import constraint_of
from .optimizers import build_optimizers, lr_factor, set_learning_rates
from .ranks import ALONE, Ranks
from .recorder import Recorder
from .set_up import halve_until_it_fits

logger = logging.getLogger(__name__)


@dataclass
class Loop:
    """Trains a model that is on its device. Only the first rank has a recorder."""

    config: Config
    task: Task
    model: LanguageModel
    micro_batch: int
    ranks: Ranks
    recorder: Recorder | None
    stop: StopRequest
    analyses: Sequence[Request]
    resume: Checkpoint | None

    def __post_init__(self) -> None:
        self.optimizers = build_optimizers(self.model, self.config.optim)
        if self.resume:
            restore(self.resume, self.model, self.optimizers)
        self.constraint = constraint_of(self.model, self.config, self.task.vocabulary)
        self.unigram = Unigram(self.task) if isinstance(self.task, TextTask) else None
        self.replica = self.ranks.replicate(self.model)

    def run(self) -> None:
        """Train to the last step. If a signal or a loss that is not finite ends it sooner, every rank raises."""
        config, first = self.config, self.resume.step if self.resume else 0
        if not self.resume:
            self.record(0, {}, probe=True)
            self.save(0)

        def due(step: int, every: int) -> bool:
            return step % every == 0 or step == config.steps

        read = partial(self.task.batch, share=self.ranks.share(config.train.batch))
        speed = Speedometer(config.tokens_per_step)
        with (
            contextlib.closing(read_ahead(read, range(first, config.steps), config.data.workers)) as batches,
            self.progress(first) as advance,
        ):
            for step in range(first + 1, config.steps + 1):
                metrics, stop_signal = self.update(step, speed.wait_for(batches.__next__))
                probe = due(step, config.log.probe_every_steps) or self.analyses_are_due(step)
                if probe or due(step, config.log.every_steps):
                    self.record(step, metrics | speed.metrics(self.ranks), probe)
                    speed.restart()
                if due(step, config.checkpoint.every_steps) or step in config.checkpoint.keep_steps or stop_signal:
                    self.save(step)
                if stop_signal and step < config.steps:
                    raise Stopped(signal.Signals(stop_signal), step, config.steps)
                if self.recorder:
                    advance(note=f"step {step:,}  loss {metrics['train/loss']:.3f}  {self.recorder.headline}")

    def update(self, step: int, batch: Batch) -> tuple[Row, int]:
        """Make a step on this rank's rows. Return its metrics, and the stop signal that any rank has had, or 0."""
        optim, labels = self.config.optim, self.count(batch)
        loss, rows = halve_until_it_fits(partial(self.gradient, batch, labels), self.micro_batch)
        if rows < self.micro_batch:
            logger.warning("%s ran out of memory, and goes on with %d rows at a time.", self.ranks.device, rows)
            self.micro_batch = rows
        self.constraint.project_gradient()
        factor = lr_factor(optim, step - 1, self.config.steps)
        set_learning_rates(self.optimizers, factor)
        grad_norm = clip_and_step(self.optimizers, optim.clip)
        self.constraint.project_weights()

        losses, norms, signals = self.ranks.gather([loss, grad_norm, self.stop.signal_number]).T
        total, norm = float(losses.sum()), float(norms[0])
        if not (math.isfinite(total) and math.isfinite(norm)):
            raise Diverged(
                f"The loss or its gradient stopped being finite at step {step:,} (loss {total:.4g}, "
                f"gradient norm {norm:.4g}). The last good checkpoint stays. Try a lower optim.lr."
            )
        metrics = {"train/loss": total, "train/lr": factor * optim.lr, "train/grad_norm": norm, "train/labels": labels}
        return metrics, int(signals.max())

    def count(self, batch: Batch) -> int:
        """Record how often all ranks' rows of text have each number, and return their number of labels."""
        numbers = self.task.count_numbers(batch) if isinstance(self.task, TextTask) else np.zeros(0, np.int64)
        totals = self.ranks.total(np.append(numbers, batch.label_count))  # in one exchange
        if self.recorder and len(numbers):
            self.recorder.count(totals[:-1])
        return int(totals[-1])

    def gradient(self, batch: Batch, labels: int, rows: int) -> Tensor:
        """Compute the gradient of the mean loss over all ranks' labels, and return this rank's part of that loss."""
        self.model.zero_grad()  # an attempt that ran out of memory may have left gradients
        return accumulate(self.replica, batch, rows=rows, labels=labels, ranks=self.ranks)

    def record(self, step: int, metrics: Row, probe: bool) -> None:
        """Log a row. With `probe`, add the held-out metrics, the probe of the embeddings and any analyses."""
        embeddings, head, analysed = None, None, []
        if probe:
            rows, unigram = self.config.log.held_out_rows, self.unigram.losses(step) if self.unigram else None
            metrics |= held_out_metrics(
                self.model, self.task, self.ranks, rows=rows, micro_batch=self.micro_batch, unigram=unigram
            )
            embeddings, head = (
                None if table is None else table.weight.detach()[list(self.task.vocabulary.number_ids)].cpu().numpy()
                for table in (self.model.embedding, self.model.unembedding)
            )
        if self.analyses_are_due(step):
            if self.recorder:
                from .live_analyses import analyse_live

                folder = self.recorder.folder
                analysed = [*analyse_live(self.analyses, self.model, self.config, self.task, step, folder, self.stop)]
            self.ranks.wait_for_first()
        if self.recorder:
            self.recorder.record(step, metrics, embeddings, head, analysed)

    def analyses_are_due(self, step: int) -> bool:
        every = self.config.log.analyse_every_steps
        return bool(self.analyses) and (step == self.config.steps or (every is not None and step % every == 0))

    def save(self, step: int) -> None:
        """Write a checkpoint, once every rank has confirmed that the text which it read was intact."""
        if isinstance(self.task, TextTask) and step:
            self.task.store.guard.confirm()
            self.ranks.barrier()  # each node may have a copy of its own
        if self.recorder:
            self.recorder.save(step, lambda: snapshot(self.model, self.optimizers))

    def progress(self, done: int) -> AbstractContextManager[Callable[..., None]]:
        if self.recorder:
            return progress(self.recorder.folder.path.name, self.config.steps, done)
        return contextlib.nullcontext(lambda **_: None)


def accumulate(
    summed_loss: Callable[[Batch], Tensor], batch: Batch, *, rows: int, labels: int, ranks: Ranks = ALONE
) -> Tensor:
    """Accumulate the gradient of the summed loss divided by `labels`, `rows` at a time, and return that loss.

    The ranks exchange gradients after the last micro-batch alone, and the host never waits for the device.
    """
    parts, losses = batch.split(rows), []
    for part in parts:
        with ranks.exchanging(summed_loss, is_last := part is parts[-1]):
            loss = summed_loss(part) / max(1, labels)
            ranks.backward(loss, is_last)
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


class Speedometer:
    """Measures the speed of the steps since the last row, and the share of their time that went to waiting for data."""

    def __init__(self, tokens_per_step: int) -> None:
        self.tokens_per_step = tokens_per_step
        self.restart()

    def restart(self) -> None:
        self.began, self.steps, self.waited = time.perf_counter(), 0, 0.0

    def wait_for(self, next_batch: Callable[[], Batch]) -> Batch:
        began, batch = time.perf_counter(), next_batch()
        self.steps, self.waited = self.steps + 1, self.waited + time.perf_counter() - began
        return batch

    def metrics(self, ranks: Ranks) -> Row:
        seconds = time.perf_counter() - self.began
        return {
            "speed/tokens_per_second": self.steps * self.tokens_per_step / seconds,
            "speed/data_wait": float(ranks.gather([self.waited / seconds]).max()),
        }
