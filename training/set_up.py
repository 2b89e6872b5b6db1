"""Getting a model ready on its device: checked kernels, compiled blocks, and a micro-batch that fits."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

from ..data.batch import Batch
from ..data.tasks import Task
from ..errors import NumscopeError, in_a_line
from ..experiment.config import Config
from ..experiment.model_state import initial_model
from ..models import kernels
from ..models.language_model import LanguageModel
from ..models.selection import Selection, check_head, compile_checked, select
from .devices import compute_dtype, require_compiler, was_given_gpus
from .micro_batch import as_tensors, first_micro_batch, halve_until_it_fits, require_room_for
from .ranks import Ranks

logger = logging.getLogger(__name__)


def set_up(config: Config, task: Task, ranks: Ranks) -> tuple[LanguageModel, Selection, int]:
    """Build the model on its device. Return it, its kernels and its micro-batch."""
    if config.train.threads:
        torch.set_num_threads(config.train.threads)
    torch.manual_seed(config.seed)
    model = initial_model(config, task.vocabulary)  # drawn on the host
    cycle, numbers = math.lcm(*config.model.number_periods), len(task.vocabulary.number_ids)
    if config.model.number_embedding == "fourier" and cycle < numbers:
        logger.warning(
            f"The code of n + {cycle} is that of n. To tell them apart, add {numbers} to model.number_periods."
        )
    model.to(ranks.device).compute_dtype = compute_dtype(ranks.device, config.train.precision)
    share = task.batch(0, ranks.share(config.train.batch))
    return model, *make_ready(model, share, config)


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
