"""Muon (Jordan and others, 2024), at the scale of Liu and others (2025), so that it can share AdamW's rate.

    M ← μ M + (1 - μ) G
    W ← (1 - η λ) W - 0.2 √max(rows, columns) η · orthogonalise(μ M + (1 - μ) G)

`torch.optim.Muon` takes the same step, but one matrix at a time, and in bfloat16 even on a CPU that lacks it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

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
