"""The optimizers: their parameter groups, the learning-rate schedule, and Muon."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..experiment.config import OptimConfig
from ..models.language_model import LanguageModel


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


# Muon (Jordan and others, 2024), at the scale of Liu and others (2025), so that it can share AdamW's rate.
#
#     M ← μ M + (1 - μ) G
#     W ← (1 - η λ) W - 0.2 √max(rows, columns) η · orthogonalise(μ M + (1 - μ) G)
#
# `torch.optim.Muon` takes the same step, but one matrix at a time, and in bfloat16 even on a CPU that lacks it.

QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


def orthogonalise(X: Tensor) -> Tensor:  # X: [matrices, rows, columns]
    """Push every singular value near 1, by Newton-Schulz steps X ← a X + (b A + c A²) X with A = X Xᵀ."""
    if X.shape[1] > X.shape[2]:
        return orthogonalise(X.mT).mT
    a, b, c = QUINTIC
    X = X / X.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        A = X @ X.mT
        X = torch.baddbmm(X, torch.baddbmm(A, A, A, beta=b, alpha=c), X, beta=a)
    return X


class Muon(torch.optim.Optimizer):
    """Muon for 2-D parameters. Matrices of one shape are orthogonalised as a batch, in `dtype`."""

    def __init__(
        self,
        matrices: Iterable[nn.Parameter],
        *,
        lr: float,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for W in group["params"]:
                if W.grad is not None:
                    by_shape[W.shape].append(W)
            for Ws in by_shape.values():
                self._update(Ws, group["lr"], group["momentum"], group["weight_decay"])
        return loss

    def _update(self, Ws: list[Any], lr: float, momentum: float, weight_decay: float) -> None:
        for W in Ws:
            if not self.state[W]:
                self.state[W]["momentum"] = torch.zeros_like(W)
        Gs, Ms = [W.grad for W in Ws], [self.state[W]["momentum"] for W in Ws]
        torch._foreach_lerp_(Ms, Gs, 1 - momentum)
        updates = orthogonalise(torch.stack(torch._foreach_lerp(Gs, Ms, momentum)).to(self.dtype))
        updates = updates.to(Ws[0].dtype, memory_format=torch.contiguous_format)
        torch._foreach_mul_(Ws, 1 - lr * weight_decay)
        torch._foreach_add_(Ws, updates.unbind(), alpha=-0.2 * max(Ws[0].shape) ** 0.5 * lr)
