"""The parts that several architectures share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from .config import NORM_EPSILON, ModelConfig
from .segments import CHUNK, Segments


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


# The short causal convolution of Mamba-2 and Gated DeltaNet. For each channel, within a segment:
#
# y_t = silu(b + Σ_{lag < 4} w_{3 - lag} x_{t - lag})

SIZE = 4


class ShortConvolution(nn.Module):
    def __init__(self, channels: int, bias: bool) -> None:
        super().__init__()
        bound = SIZE**-0.5  # as nn.Conv1d
        self.weight = nn.Parameter(torch.empty(channels, SIZE).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, segments: Segments, channels: slice = slice(None)) -> Tensor:
        """Convolve x, [batch, time, channels]. If it holds only some of the channels, `channels` says which."""
        return _Convolution.apply(x, *self._taps_and_bias(channels), segments.positions)

    def pre_activation(self, x: Tensor, segments: Segments, channels: slice = slice(None)) -> Tensor:
        """Return the SiLU's input."""
        return _weighted(_recent(x, segments.positions), *self._taps_and_bias(channels))

    def _taps_and_bias(self, channels: slice) -> tuple[Tensor, Tensor | None]:
        """Return the weights as [lag, channels], and the bias."""
        return self.weight[channels].flip(1).T.contiguous(), None if self.bias is None else self.bias[channels]


class _Convolution(torch.autograd.Function):
    """The gradient is written out, since the one that autograd derives moves three times the memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, bias: Tensor | None, positions: Tensor) -> Tensor:
        ctx.save_for_backward(x, taps, bias, positions)
        return F.silu(_weighted(_recent(x, positions), taps, bias)).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, taps, bias, positions = ctx.saved_tensors
        recent = _recent(x, positions)
        d_sum = torch.ops.aten.silu_backward(d_y.to(taps.dtype), _weighted(recent, taps, bias)).to(x.dtype)
        # A view of its memory makes the compiler store it, where it would store the sum in float32 and derive it again.
        d_sum = d_sum.as_strided(d_sum.shape, d_sum.stride()) if d_sum.is_cuda else d_sum
        d_x = _weighted(_coming(d_sum, positions), taps, None)
        d_taps = torch.stack([(d_sum.to(taps.dtype) * earlier).sum((0, 1)) for earlier in recent])
        return d_x.to(x.dtype), d_taps, None if bias is None else d_sum.sum((0, 1), dtype=bias.dtype), None


def _recent(x: Tensor, positions: Tensor) -> list[Tensor]:
    """Return x_{t - lag} for each lag, or 0 where that lies before t's segment."""
    return [x, *(x.roll(lag, 1) * (positions >= lag)[..., None] for lag in range(1, SIZE))]


def _coming(x: Tensor, positions: Tensor) -> list[Tensor]:
    """Return x_{t + lag} for each lag, or 0 where that lies after t's segment."""
    return [x, *(x.roll(-lag, 1) * (positions >= lag).roll(-lag, 1)[..., None] for lag in range(1, SIZE))]


def _weighted(shifted: list[Tensor], taps: Tensor, bias: Tensor | None) -> Tensor:
    total = shifted[0] * taps[0] if bias is None else torch.addcmul(bias, shifted[0], taps[0])
    for lag in range(1, SIZE):
        total = torch.addcmul(total, shifted[lag], taps[lag])
    return total


# The fading memory that Mamba-2 and Gated DeltaNet share: a state is multiplied by α_t = exp(g_t) a step.


class Decay(nn.Module):
    """g_t = Δ_t A for each head, with a step Δ_t = softplus(a_t + bias) and a rate A < 0. In float32."""

    def __init__(self, heads: int, slowest_rate: float) -> None:
        super().__init__()
        step = torch.empty(heads).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.dt_bias = nn.Parameter(step.expm1().log())  # softplus of this is the step
        self.A_log = nn.Parameter(torch.empty(heads).uniform_(slowest_rate, 16).log())

    def forward(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """Return Δ, [batch, time, heads], and A, [heads]."""
        return F.softplus(a + self.dt_bias), -self.A_log.exp()


def chunked(x: Tensor) -> Tensor:
    """Reshape [batch, time, heads, d] to [batch, heads, chunks, CHUNK, d], padded with zeros."""
    x = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % CHUNK)) if x.shape[1] > CHUNK else x
    return rearrange(x, "b (c l) h d -> b h c l d", l=min(CHUNK, x.shape[1])).contiguous()


def unchunked(x: Tensor, time: int) -> Tensor:
    return rearrange(x, "b h c l d -> b (c l) h d")[:, :time]


@dataclass(frozen=True)
class ChunkDecay:
    """The decay between two positions of a chunk: a product of α, or 0 if they lie in different segments."""

    within: Tensor  # [batch, heads, chunks, i, j]: from position j to position i
    from_start: Tensor  # [batch, heads, chunks, i, 1]: from the chunk before to position i
    to_end: Tensor  # [batch, heads, chunks, j, 1]: from position j to the chunk's end
    across: Tensor  # [batch, heads, chunks, 1, 1]: from the chunk before to the chunk's end

    @classmethod
    def of(cls, g: Tensor, segments: Segments) -> Self:  # g: [batch, time, heads]
        ids = chunked(segments.ids[..., None, None])
        linked = (ids == ids.mT).tril().to(g.dtype)
        continued = ids == F.pad(ids[:, :, :-1, -1:], (0, 0, 0, 0, 1, 0), value=-1)
        # Summing within each segment, where a cumsum would cancel the others, keeps even rounding from crossing.
        total = torch.einsum("bcij,bhcj->bhci", linked[:, 0], chunked(g[..., None])[..., 0])[..., None]
        within = ((total - total.mT) * linked).exp() * linked
        from_start = total.exp() * continued
        return cls(within, from_start, within[..., -1:, :].mT, from_start[..., -1:, :])
