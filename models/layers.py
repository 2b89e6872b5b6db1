"""The parts that several architectures share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import NORM_EPSILON, ModelConfig
from .segments import Segments


def linear(inputs: int, outputs: int, std: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=std)
    return layer


class RMSNorm(nn.Module):
    """RMS normalisation in float32, whatever the input's type."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.to(self.weight.dtype), self.weight.shape, self.weight, NORM_EPSILON)

    def without_gain(self, x: Tensor) -> Tensor:
        """Normalise only. Folding the gain into the next matrix spares its gradient a sum over all tokens."""
        return F.rms_norm(x.to(self.weight.dtype), self.weight.shape, None, NORM_EPSILON)


class SwiGLU(nn.Module):
    def __init__(self, config: ModelConfig, inner: int) -> None:
        super().__init__()
        self.gate = linear(config.width, inner, config.init_std)
        self.up = linear(config.width, inner, config.init_std)
        self.down = linear(inner, config.width, config.output_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Mixer(nn.Module):
    """A layer that moves information between positions: `project`, `mix`, `output`. The outer two are compiled.

    The libraries' kernels cannot be traced, and their arguments change shape with the segments. So `mix` runs
    between two graphs, which have no break and are never recompiled.
    """

    def project(self, x: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        """Map x, [batch, time, width], to the tensors that `mix` and `output` take."""
        return (x,)

    def mix(self, projected: tuple[Tensor, ...], segments: Segments) -> Tensor:
        raise NotImplementedError

    def output(self, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        return y

    def mixing_flops(self, time: int) -> int:
        """Return the forward FLOPs of `mix` for one token, without its products with weight matrices."""
        return 0

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        projected = self.project(x, segments)
        return self.output(self.mix(projected, segments), projected)


class Block(nn.Module):
    """A pre-norm residual block: a mixer, then an MLP."""

    def __init__(self, config: ModelConfig, mixer: Mixer, mlp_width: int | None) -> None:
        super().__init__()
        self.norm = RMSNorm(config.width)
        self.mixer = mixer
        self.mlp = nn.Sequential(RMSNorm(config.width), SwiGLU(config, mlp_width)) if mlp_width else None
        self.compiled: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def forward(self, x: Tensor, segments: Segments) -> Tensor:  # x: [batch, time, width]
        # Scoring is too small a share of a run to pay for graphs of its own.
        enter, leave = self.compiled if self.compiled and torch.is_grad_enabled() else (self._enter, self._leave)
        projected = enter(x, segments)
        return leave(x, self.mixer.mix(projected, segments), projected)

    def compile_halves(self, backend: Any = "inductor") -> None:
        """Compile what comes before `mix` and what comes after. Blocks of one shape share the two graphs."""
        compile_ = partial(torch.compile, backend=backend, fullgraph=True, dynamic=False)
        self.compiled = compile_(self._enter), compile_(self._leave)

    def _enter(self, x: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        return self.mixer.project(self.norm(x), segments)

    def _leave(self, x: Tensor, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        x = x + self.mixer.output(y, projected)
        return x if self.mlp is None else x + self.mlp(x)
