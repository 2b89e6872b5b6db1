"""Opening a run's checkpoint for its embeddings, or for the task that it was trained on."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from ..experiment.checkpoint import Checkpoint
from ..experiment.config import base_of, flatten
from ..experiment.run import Run
from ..experiment.traits import has_number_code
from .options import Embeddings, SourceOptions

if TYPE_CHECKING:
    from ..data.tasks import Task
    from ..experiment.config import Config


def open_checkpoint(path: Path, step: int | None = None) -> Checkpoint:
    """Open the checkpoint at `path`. If that is a run's folder, open the one of `step`, or the latest."""
    checkpoint = Run(path).checkpoint(step) if path.is_dir() else Checkpoint.open(path)
    if step not in (None, checkpoint.step):
        raise UserError(f"{path} is of step {checkpoint.step}. Leave out --step, or give the run's folder.")
    return checkpoint


def read_checkpoint(checkpoint: Checkpoint, options: SourceOptions) -> Embeddings:
    is_code = has_number_code(flatten(checkpoint.config))
    if options.embedding == "input":
        rows, facts = checkpoint.number_embeddings(), {}
    elif head := checkpoint.arrays("model/unembedding."):
        rows, facts, is_code = head["weight"][checkpoint.number_ids], {"embedding": "output"}, False
    else:
        rows, facts = checkpoint.number_embeddings(), {"embedding": "output, tied to the input"}
    return Embeddings(rows, facts=facts, base=base_of(checkpoint.config), is_number_code=is_code)


def task_of(config: "Config", checkpoint: Checkpoint, tokens: int, store: Path | None = None) -> "Task":
    """Open the task that a model with `tokens` tokens was trained on. `store` says where its text has moved."""
    from ..data.tasks import is_sampled, open_task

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
    counts = checkpoint.number_counts if is_sampled(task) else task.number_counts  # a sampled run saves what it read
    found = len(task.vocabulary), list(task.vocabulary.number_ids), counts
    run = Run(checkpoint.path.parent.parent)
    same_text = data.store is None or not run.exists() or run.info.get("fingerprint") == task.fingerprint
    if found != (tokens, checkpoint.number_ids, checkpoint.number_counts) or not same_text:
        raise UserError(f"{data.store} is not the store that this run trained on. Name that one with --store.")
    return task
