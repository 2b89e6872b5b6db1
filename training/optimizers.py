"""The optimizers' parameter groups, and the learning-rate schedule."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.optim import Optimizer

from ..experiment.config import OptimConfig
from ..models.language_model import LanguageModel
from .muon import Muon


def build_optimizers(model: LanguageModel, config: OptimConfig) -> list[Optimizer]:
    """Return AdamW, and Muon if the config asks for it. Only matrices and embeddings get weight decay."""
    hidden = model.hidden_matrices()
    tables = [module.weight for module in model.children() if isinstance(module, nn.Embedding)]
    matrices = {*hidden, *tables}
    table_decay = config.weight_decay if config.embedding_weight_decay is None else config.embedding_weight_decay
    groups = [
        {"params": tables, "lr": config.embedding_lr or config.lr, "weight_decay": table_decay},
        *([{"params": hidden, "weight_decay": config.weight_decay}] if config.name == "adamw" else []),
        {"params": [p for p in model.parameters() if p not in matrices], "weight_decay": 0.0},
    ]
    optimizers: list[Optimizer] = [torch.optim.AdamW(groups, config.lr, (config.beta1, config.beta2), fused=True)]
    if config.name == "muon":
        lr, dtype = config.muon_lr or config.lr, model.compute_dtype
        optimizers.append(Muon(hidden, lr=lr, momentum=config.momentum, weight_decay=config.weight_decay, dtype=dtype))
    return optimizers


def lr_factor(config: OptimConfig, step: int, steps: int) -> float:
    """Return the fraction of the peak learning rate at `step` (from 0): a linear rise, a plateau, a linear fall."""
    rising = (step + 1) / max(1, config.warmup * steps)
    falling = (steps - step) / max(1, config.decay * steps)
    return min(rising, 1.0, falling)


def set_learning_rates(optimizers: Sequence[Optimizer], factor: float) -> None:
    """Set each parameter group's learning rate to this fraction of its peak."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = factor * group.setdefault("peak_lr", group["lr"])
