"""Opening the task that a config names, and reading its batches ahead."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from ..errors import UserError
from .addition import AdditionTask
from .batch import Batch
from .config import DataConfig
from .controls import Perturbation
from .modular import ModularTask
from .store import Store
from .text import TextTask

Task = TextTask | AdditionTask | ModularTask


def open_task(config: DataConfig, *, rows: int, seed: int) -> Task:
    if config.task == "addition":
        return AdditionTask(config.addition, rows=rows, context=config.context, seed=seed)
    if config.task == "modular":
        return ModularTask(config.modular, rows=rows, context=config.context, seed=seed)
    if config.store is None:
        raise UserError("Text needs a store: make one with `numscope prepare`, and pass --data.store STORE.")
    store, perturbation = Store.open(Path(config.store)), Perturbation.parse(config.perturbation)
    return TextTask(
        store, rows=rows, context=config.context, seed=seed, perturbation=perturbation, sampling=config.sampling
    )


def is_sampled(task: Task) -> TypeGuard[TextTask]:
    """Return True if the task's rows are placed around numbers, so that it reads other counts than its store has."""
    return isinstance(task, TextTask) and task.sampling != "sequential"


@dataclass(frozen=True)
class Batches:
    """The global batches of some steps, in order, read ahead by `workers` threads."""

    task: Task
    steps: range
    workers: int

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Batch]:
        if not self.workers:
            yield from map(self.task.batch, self.steps)
            return
        with ThreadPoolExecutor(self.workers, thread_name_prefix="reader") as readers:
            ahead = 2 * self.workers
            queue = deque(readers.submit(self.task.batch, step) for step in self.steps[:ahead])
            for step in self.steps[ahead:]:
                queue.append(readers.submit(self.task.batch, step))
                yield queue.popleft().result()
            yield from (future.result() for future in queue)
