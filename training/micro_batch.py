"""How many rows a device takes at a time: enough to keep it busy, or half as many for as long as memory runs out."""

import gc
import math
import sys
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from ..data.batch import Batch
from ..experiment.config import Config
from ..models.language_model import LanguageModel

ENOUGH_TOKENS = 2**15  # more at a time is no faster
ENOUGH_LSTM_ROWS = 256  # see RECOMPUTE_ABOVE in models/lstm.py
MOST_CPU_STATES = 2**27  # tokens × depth × (width + MLP width); the backward pass keeps about 3 GB of so many
HEADROOM = 0.1  # of the GPU's memory, for fragmentation and communication
STATE_BYTES = 12  # for each parameter, beyond what a trial holds: two moments, and DDP's copy of the gradient

T = TypeVar("T")


def as_tensors(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    return torch.from_numpy(batch.tokens), torch.from_numpy(batch.labels), torch.from_numpy(batch.segments)


def first_micro_batch(config: Config, rows: int, device: torch.device) -> int:
    """Return the micro-batch to try first. A rank's `rows` are cut into even parts that keep a GPU busy.

    A CPU takes them all, unless that would need gigabytes: a process that runs out of memory there is simply killed.
    """
    model, context = config.model, config.data.context
    if config.train.micro_batch:
        return min(rows, config.train.micro_batch)
    if device.type == "cuda":
        enough = max(
            1, ENOUGH_TOKENS // context, ENOUGH_LSTM_ROWS * any(name.startswith("lstm") for name in model.mixers)
        )
    else:
        enough = max(1, MOST_CPU_STATES // (context * model.depth * (model.width + model.mlp_width)))
    return math.ceil(rows / math.ceil(rows / enough))


def halve_until_it_fits(attempt: Callable[[int], T], rows: int) -> tuple[T, int]:
    """Call `attempt(rows)` with half the rows until the GPU's memory suffices. Return its result and those rows."""
    while True:
        try:
            return attempt(rows), rows
        except torch.OutOfMemoryError:
            if rows == 1:
                raise
        rows = math.ceil(rows / 2)
        gc.collect()  # outside the handler, whose traceback holds on to the failed attempt's tensors
        torch.cuda.empty_cache()
        _forget_tuning()


def require_room_for(model: LanguageModel, micro_batch: Batch) -> None:
    """Raise OutOfMemoryError unless this micro-batch fits beside the optimizers' state, which is still to come."""
    device = model.head_weight.device
    memory = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.empty_cache()
    spare = int(HEADROOM * memory) + STATE_BYTES * model.parameter_count().total
    set_aside = torch.empty(spare, dtype=torch.uint8, device=device)
    try:
        for _ in range(2):  # the second time, the gradients are there already, as when accumulating
            model.loss(*as_tensors(micro_batch)).backward()
    finally:
        model.zero_grad()
        del set_aside
        torch.cuda.empty_cache()


def _forget_tuning() -> None:
    """Make Triton tune its kernels again. It keeps the first shape's choice for any number of rows."""
    if autotuner := sys.modules.get("triton.runtime.autotuner"):
        for each in gc.get_objects():
            if issubclass(type(each), autotuner.Autotuner):
                each.cache.clear()
