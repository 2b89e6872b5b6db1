"""A model and its optimizers as named arrays, and back."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch.optim import Optimizer

from ..models.config import ModelConfig
from ..models.language_model import LanguageModel
from .checkpoint import Checkpoint


def snapshot(model: LanguageModel, optimizers: Sequence[Optimizer]) -> dict[str, NDArray[Any]]:
    """A copy on the host, which training does not change while it is being written."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        for optimizer in optimizers:
            tensors |= {f"optimizer/{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def restore(checkpoint: Checkpoint, model: LanguageModel, optimizers: Sequence[Optimizer]) -> None:
    model.load_state_dict({name: torch.from_numpy(array) for name, array in checkpoint.arrays("model/").items()})
    if not optimizers:
        return
    states: dict[torch.Tensor, dict[str, torch.Tensor]] = defaultdict(dict)
    for label, array in checkpoint.arrays("optimizer/").items():
        name, key = label.split("/")
        parameter = model.get_parameter(name)
        states[parameter][key] = torch.tensor(array, device=parameter.device)
    for optimizer in optimizers:
        optimizer.state.update({p: states[p] for group in optimizer.param_groups for p in group["params"]})


def load_model(path: str | Path) -> LanguageModel:
    """The model of a checkpoint, on the CPU in float32, whichever device and kernels trained it."""
    checkpoint = Checkpoint.open(Path(path))
    vocabulary = len(checkpoint.arrays("model/embedding.")["weight"])
    with torch.device("meta"):
        model = LanguageModel(
            ModelConfig(**checkpoint.config["model"]), vocabulary, checkpoint.config["data"]["context"]
        )
    restore(checkpoint, model.to_empty(device="cpu"), [])
    return model
