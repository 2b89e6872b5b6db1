"""Getting a model ready on its device: checked kernels, compiled blocks, and a micro-batch that fits."""

import gc
import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

from ..data.batch import Batch
from ..data.tasks import Task
from ..errors import NumscopeError, in_a_line
from ..experiment.config import Config
from ..experiment.model_state import initial_model
from ..models import kernels
from ..models.checks import Selection, check_head, compile_checked, select
from ..models.language_model import LanguageModel
from .devices import compute_dtype, require_compiler, was_given_gpus

logger = logging.getLogger(__name__)


def set_up(config: Config, task: Task, device: torch.device, share: slice) -> tuple[LanguageModel, Selection, int]:
    """Build the model on its device. Return it, its kernels, and the micro-batch for this `share` of the rows."""
    if config.train.threads:
        torch.set_num_threads(config.train.threads)
    torch.manual_seed(config.seed)
    model = initial_model(config, task.vocabulary)  # drawn on the host
    cycle, numbers = math.lcm(*config.model.number_periods), len(task.vocabulary.number_ids)
    if config.model.number_embedding == "fourier" and cycle < numbers:
        logger.warning(
            f"The code of n + {cycle} is that of n. To tell them apart, add {numbers} to model.number_periods."
        )
    model.to(device).compute_dtype = compute_dtype(device, config.train.precision)
    return model, *make_ready(model, task.batch(0, share), config)


def make_ready(model: LanguageModel, share: Batch, config: Config) -> tuple[Selection, int]:
    """Check, compile and tune the model on the micro-batch that it will train on. `share` is one rank's rows."""
    device, train = model.head_weight.device, config.train
    on_gpu = device.type == "cuda"
    compiled = on_gpu if train.compile is None else train.compile
    # In a job, nobody would read the warning of a slow fallback.
    mode = "fused" if train.kernels == "auto" and on_gpu and was_given_gpus() else train.kernels
    if on_gpu and compiled:
        require_compiler()

    def attempt(rows: int) -> Selection:
        tokens, labels, segments = as_tensors(share[:rows])
        if on_gpu or compiled:
            logger.info("%s for %d rows at a time.", "Compiling" if compiled else "Checking the kernels", rows)
        selection = select(model, mode, segments)
        with kernels.fused(selection.fused, device):
            if compiled:
                selection.checks["torch.compile"] = compile_checked(model, tokens, labels, segments)
            selection.checks["head"] = check_head(model, labels)
            if on_gpu and train.micro_batch is None and rows > 1:
                require_room_for(model, share[:rows])
        return selection

    return halve_until_it_fits(attempt, first_micro_batch(config, len(share), device))


@contextmanager
def explained_failures() -> Iterator[None]:
    """Name the setting that gets a run past a lack of memory or a failing compiler."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NumscopeError(
            "The GPU ran out of memory, and a smaller micro-batch did not help. "
            "See whether another process uses it, or lower model.width, model.depth or data.context."
        ) from error
    except (TorchDynamoException, FailOnRecompileLimitHit) as error:
        raise NumscopeError(f"torch.compile failed ({in_a_line(error)}). Go on with --train.compile false.") from error
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):  # torch has no type for this one
            raise
        raise NumscopeError(
            "This machine ran out of memory. Lower train.micro_batch, data.context, model.width or model.depth."
        ) from error


# How many rows a device takes at a time: enough to keep it busy, or half as many for as long as memory runs out.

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
