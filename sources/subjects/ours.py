"""Opening a numscope model as a `Subject`: from a run, a checkpoint, or the training loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ...data.modular import PAIR
from ...data.tasks import Task, open_task
from ...errors import UserError
from ...experiment.checkpoint import Checkpoint
from ...experiment.config import Config, flatten
from ...experiment.config_files import load_config
from ...experiment.fixes import missing_fixes
from ...experiment.model_state import initial_model, load_model
from ...experiment.run import Run
from ...experiment.traits import by_construction, describe, name_of, traits
from ...models import kernels
from ...models.language_model import LanguageModel
from ..locations import open_checkpoint
from .network import Hook, HookedModel, unchanged
from .prompt import Side, tokenizer_for
from .subject import Subject


class HookedLanguageModel(HookedModel):
    def __init__(self, model: LanguageModel, config: Config) -> None:
        context = None if model.positions is None else len(model.positions.weight)
        if config.data.task == "modular":
            context = PAIR
        super().__init__(model, model.layers[0], [model.layers[end - 1] for end in model.layer_ends], context)
        self.model = model

    def table(self, side: Side) -> Tensor:
        return self.model.embedding.weight if side == "input" else self.model.head_weight

    def hidden(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        return self.model(tokens, torch.zeros_like(tokens) if segments is None else segments)

    @contextmanager
    def running(self, hook: Hook = unchanged) -> Iterator[None]:
        """Also switch to float32 and plain kernels, whatever training uses."""
        in_training, self.model.compute_dtype = self.model.compute_dtype, torch.float32
        try:
            with kernels.fused((), self.device), super().running(hook):
                yield
        finally:
            self.model.compute_dtype = in_training


def subject_of(name: str, model: LanguageModel, config: Config, task: Task) -> Subject:
    return Subject(
        name,
        HookedLanguageModel(model, config),
        tokenizer_for(task),
        task.vocabulary.number_ids,
        description=describe(traits(flatten(config.to_dict()), digits=task.store_digits)),
        config=config,
        task=task,
        by_construction=by_construction(flatten(config.to_dict())),
    )


def open_model(path: Path, device: torch.device, *, untrained: bool, step: int | None, store: Path | None) -> Subject:
    checkpoint = open_checkpoint(path, step)
    config = load_config([], checkpoint.config)
    model = load_model(checkpoint.path)
    task = task_of(config, checkpoint, len(model.embedding.weight), store)
    if not untrained:
        is_lost = "subtraction" in missing_fixes(Run(checkpoint.path.parent.parent))
        subject = subject_of(name_of(path), model.to(device), config, task)
        return replace(subject, step=checkpoint.step, held_out_is_lost=is_lost)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)  # the very weights that the run began with
        subject = subject_of(name_of(path), initial_model(config, task.vocabulary).to(device), config, task)
    # A built-in code is part of the architecture, and given embeddings are not.
    return replace(subject, untrained=True, step=0, by_construction=config.model.number_embedding != "learned")


def task_of(config: Config, checkpoint: Checkpoint, tokens: int, store: Path | None = None) -> Task:
    """Open the task that a model with `tokens` tokens was trained on. `store` says where its text has moved."""
    data = config.data
    if store is not None:
        if data.store is None:
            raise UserError(f"--store is for a run on text, and this one's task is {data.task}. Leave it out.")
        data = replace(data, store=str(store))
    elif data.store is not None and not Path(data.store).exists():
        raise UserError(
            f"The run's store, which holds its vocabulary, is no longer at {data.store}. "
            "Say where it is with --store, or prepare it again."
        )
    task = open_task(data, rows=config.train.batch, seed=config.seed)
    run = Run(checkpoint.path.parent.parent)
    if fingerprint := checkpoint.fingerprint or (run.exists() and run.info.get("fingerprint")):
        same_text = data.store is None or fingerprint == task.fingerprint
    else:  # an earlier release's checkpoint, away from its run
        same_text = data.sampling != "sequential" or checkpoint.number_counts == task.number_counts
    if not same_text or (len(task.vocabulary), list(task.vocabulary.number_ids)) != (tokens, checkpoint.number_ids):
        raise UserError(f"{data.store} is not the store that this run trained on. Name that one with --store.")
    return task
