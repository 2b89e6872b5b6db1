"""A Lightning callback that runs the embedding probe while any LightningModule trains."""

import logging
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import pytorch_lightning
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from .errors import UserError
from .probes import EmbeddingProbe, probe_embeddings
from .probes.embeddings import PERIODS, checked_periods
from .probes.table import MIN_ROWS

__all__ = ["NumberProbes"]

logger = logging.getLogger(__name__)

# `lightning` and `pytorch_lightning` each have a Trainer that accepts only its own Callback, so inherit from both.
LegacyCallback: Any = pytorch_lightning.Callback


class NumberProbes(Callback, LegacyCallback):
    """Probe the number embeddings before training, every `every_n_steps` steps and at the end, and log the results.

    Args:
        embedding: Where to find the [vocabulary, d] embedding weight, or the module that has it: an attribute path
            such as "model.wte", or a function that takes the LightningModule.
        number_ids: The token ids of 0, 1, 2, and so on.
        tokenizer: In place of `number_ids`: a Hugging Face tokenizer, or a mapping from tokens to ids.
        every_n_steps: The interval between probes, in the steps at which the Trainer logs the loss.
        periods: The periods T at which to look for a Fourier peak and to probe for n mod T.

    Attributes:
        latest: The most recent result, on rank zero.
    """

    def __init__(
        self,
        embedding: str | Callable[[LightningModule], Tensor | nn.Module],
        number_ids: Iterable[int] | None = None,
        *,
        tokenizer: Any = None,
        every_n_steps: int = 1000,
        periods: Iterable[int] = PERIODS,
    ) -> None:
        if not (isinstance(embedding, str) or callable(embedding)) or isinstance(embedding, nn.Module):
            raise UserError('Give the embedding by its path, such as "model.wte", or as a function of the module.')
        if (number_ids is None) == (tokenizer is None):
            raise UserError("Give either number_ids or a tokenizer, to say which rows are the numbers.")
        if not isinstance(every_n_steps, int) or every_n_steps < 1:
            raise UserError(f"every_n_steps is {every_n_steps!r}. Give a whole number of at least 1.")
        self.embedding, self.every_n_steps, self.periods = embedding, every_n_steps, checked_periods(periods)
        self.number_ids = _number_ids_from(tokenizer) if number_ids is None else [int(id_) for id_ in number_ids]
        if len(self.number_ids) < MIN_ROWS or len(set(self.number_ids)) < len(self.number_ids):
            raise UserError(f"number_ids must be at least {MIN_ROWS} different ids: that of 0, of 1, and so on.")
        self.latest: EmbeddingProbe | None = None
        self._last_probe_step: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_probe_step = None
        self._number_rows(pl_module)  # so that wrong arguments show now, also when resuming

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if _logged_step(trainer) % self.every_n_steps == 0:
            self._probe(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._probe(trainer, pl_module)

    def _probe(self, trainer: Trainer, module: LightningModule) -> None:
        if (step := _logged_step(trainer)) == self._last_probe_step:  # a step repeats while gradients accumulate
            return
        self._last_probe_step = step
        rows = self._number_rows(module)  # on every rank, since gathering a sharded weight is a collective
        if not trainer.is_global_zero:
            return
        try:
            self.latest = probe_embeddings(rows.numpy(), periods=self.periods)
        except UserError as error:  # such as NaN embeddings: a failed probe must not stop training
            logger.warning("Step %d was not probed. %s", step, error)
            return
        for destination in trainer.loggers:
            destination.log_metrics(self.latest.metrics(), step=step)

    @torch.no_grad()
    def _number_rows(self, module: LightningModule) -> Tensor:
        """Return the numbers' rows of the embedding weight, on the CPU."""
        try:
            found = attrgetter(self.embedding)(module) if isinstance(self.embedding, str) else self.embedding(module)
        except AttributeError as error:
            tables = [name for name, inner in module.named_modules() if isinstance(inner, nn.Embedding)]
            raise UserError(f"The embedding was not found ({error}). The module's embeddings: {tables}.") from error
        table = getattr(found, "weight", found)
        if not isinstance(table, Tensor) or table.ndim != 2:
            what = f"has the shape {tuple(table.shape)}" if isinstance(table, Tensor) else f"is {type(table).__name__}"
            raise UserError(f"The embedding {what}. Give a function that returns the whole [vocabulary, d] table.")
        if out_of_range := [id_ for id_ in self.number_ids if not 0 <= id_ < len(table)]:
            raise UserError(
                f"The embedding has {len(table)} rows, so no id {out_of_range[0]}. Give this model's number ids."
            )
        rows = (table.full_tensor() if isinstance(table, DTensor) else table)[self.number_ids].cpu()
        return rows.float() if rows.dtype == torch.bfloat16 else rows  # numpy has no bfloat16


def _logged_step(trainer: Trainer) -> int:
    """Return the step at which Lightning logs the loss. `global_step` would count the step of each optimizer."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def _number_ids_from(tokenizer: Any) -> list[int]:
    """Return the token ids of 0, 1, 2, and so on, chosen as `numscope probe` would choose them."""
    from tokenizers import Tokenizer

    from .data.vocabulary import number_tokens
    from .sources.vocabularies import choose

    vocabulary = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(vocabulary, Tokenizer | Mapping):
        if not hasattr(vocabulary, "get_vocab"):
            raise UserError(f"Cannot read the vocabulary of a {type(tokenizer).__name__}. Give number_ids instead.")
        vocabulary = vocabulary.get_vocab()
    tokens = choose(number_tokens(vocabulary), "auto", "The tokenizer")
    logger.info("Probing the number tokens %s.", tokens)
    return list(tokens.ids)
