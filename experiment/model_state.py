"""A config's model: counting its parameters, making it, and converting it to a checkpoint's arrays and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch.optim import Optimizer

from ..core.plugins import require_plugins, warn_of_changed_plugins
from ..data.tasks import Task, open_task
from ..data.tokenizer import llama3_vocabulary
from ..data.vocabulary import Vocabulary
from ..errors import UserError, in_a_line
from ..models.architectures import ARCHITECTURES, PAIR_NETWORKS
from ..models.config import HYBRID
from ..models.language_model import LanguageModel, ParameterCount
from ..models.number_codes import NumberCode
from .checkpoint import Checkpoint
from .config import Config
from .config_files import load_config


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Within this block torch has its own defaults, whatever the caller has set, so that a config alone decides."""
    dtype, device = torch.get_default_dtype(), torch.get_default_device()
    products = {torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision}  # type: ignore[attr-defined]
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
        if device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if products & {"tf32", "bf16"}:
            stack.callback(torch.set_float32_matmul_precision, "medium" if "bf16" in products else "high")
            torch.set_float32_matmul_precision("highest")
        stack.enter_context(torch.inference_mode(False))  # which also turns gradients on
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def initial_model(config: Config, vocabulary: Vocabulary) -> LanguageModel:
    """Return a new model, drawn with torch's generator as it stands, and with any built-in code in its table."""
    model = LanguageModel(config.model, len(vocabulary), config.data.context)
    if code := number_code(config, vocabulary):
        code.write(model.embedding.weight.detach())
    return model


def number_code(config: Config, vocabulary: Vocabulary) -> NumberCode | None:
    """Return the built-in code of the vocabulary's numbers, or None if their embeddings are learned."""
    if config.model.number_embedding == "learned":
        return None
    if len(vocabulary.number_ids) < 2:
        raise UserError("This tokenizer has no tokens for 0, 1, 2 and so on. Leave out model.number_embedding.")
    return NumberCode(config.model, vocabulary.pieces, vocabulary.number_ids, vocabulary.digit_ids)


def snapshot(model: LanguageModel, optimizers: Sequence[Optimizer]) -> dict[str, NDArray[Any]]:
    """Copy the weights and the optimizer state to the CPU, so that they can be written while training goes on."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        for optimizer in optimizers:
            tensors |= {f"optimizer/{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def restore(checkpoint: Checkpoint, model: LanguageModel, optimizers: Sequence[Optimizer]) -> None:
    """Load a checkpoint's weights into the model, and its optimizer state into the optimizers."""
    try:
        model.load_state_dict({name: torch.from_numpy(array) for name, array in checkpoint.arrays("model/").items()})
    except RuntimeError as error:
        if not checkpoint.plugins:
            raise
        raise UserError(
            f"{checkpoint.path} does not fit the model that the plugin now builds ({in_a_line(error)}). "
            "Give the plugin as it was when the run was trained."
        ) from error
    if not optimizers:
        return
    states: dict[torch.Tensor, dict[str, torch.Tensor]] = defaultdict(dict)
    for label, array in checkpoint.arrays("optimizer/").items():
        name, key = label.split("/")
        parameter = model.get_parameter(name)
        states[parameter][key] = torch.tensor(array, device=parameter.device)
    for optimizer in optimizers:
        optimizer.state.update({p: states[p] for group in optimizer.param_groups for p in group["params"]})


@torch_defaults()
def load_model(path: str | Path) -> LanguageModel:
    """Return a checkpoint's model, on the CPU in float32, whichever device and kernels trained it."""
    checkpoint = Checkpoint.open(Path(path))
    config, vocabulary = checkpoint.config, len(checkpoint.arrays("model/embedding.")["weight"])
    shape = load_config([], {"model": config["model"]}).model
    build = partial(LanguageModel, shape, vocabulary, config["data"]["context"])
    if plugins := [record for record in checkpoint.plugins if record.kind == "mixer"]:
        require_plugins(plugins, checkpoint.path)
        warn_of_changed_plugins(plugins, checkpoint.path)
        # Its layers may hold tensors that are not in the state dict, so they are initialised as training did it.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config["seed"])
            model = build()
    else:
        with torch.device("meta"):
            model = build().to_empty(device="cpu")
    restore(checkpoint, model, [])
    return model


@dataclass(frozen=True)
class Plan:
    """What a config would train."""

    config: Config
    task: Task | None
    """None for text without a store. The sizes are then those with Llama-3's whole vocabulary."""
    vocabulary: Vocabulary
    parameters: ParameterCount

    @classmethod
    def of(cls, config: Config) -> Self:
        storeless = config.data.task == "text" and config.data.store is None
        task = None if storeless else open_task(config.data, rows=config.train.batch, seed=config.seed)
        vocabulary = task.vocabulary if task else llama3_vocabulary()
        return cls(config, task, vocabulary, count_parameters(config, len(vocabulary)))

    def matched(self) -> dict[str, ParameterCount]:
        """Return the parameter count of each architecture that can be built for this task, width and depth."""
        own = self.config.model
        counts = {HYBRID: self.parameters} if own.arch == HYBRID else {}
        for arch in (*ARCHITECTURES, *PAIR_NETWORKS):
            with suppress(UserError):
                model = own if arch == own.arch else replace(own, attention_rate=1.0, window=None).of_only(arch)
                counts[arch] = count_parameters(replace(self.config, model=model), len(self.vocabulary))
        return counts


def count_parameters(config: Config, vocabulary: int) -> ParameterCount:
    """Count the parameters of a config's model, for a vocabulary of this size."""
    if config.model.arch in PAIR_NETWORKS and config.data.task != "modular":
        raise UserError(
            f"{config.model.arch} reads one pair of numbers, and data.task is {config.data.task}. "
            "Start from laptop/modular-addition, or choose another model.arch."
        )
    with torch.device("meta"):
        return LanguageModel(config.model, vocabulary, config.data.context).parameter_count()
