"""Opening the task that a config names, and reading its batches ahead."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


def read_ahead(read: Callable[[int], Batch], steps: range, workers: int) -> Generator[Batch, None, None]:
    """Yield the batches of these steps in order, while `workers` threads read the next ones."""
    if not workers:
        yield from map(read, steps)
        return
    with ThreadPoolExecutor(workers, thread_name_prefix="reader") as readers:
        ahead = 2 * workers
        queue = deque(readers.submit(read, step) for step in steps[:ahead])
        for step in steps[ahead:]:
            queue.append(readers.submit(read, step))
            yield queue.popleft().result()
        yield from (future.result() for future in queue)
