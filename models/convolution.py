"""The short causal convolution of Mamba-2 and Gated DeltaNet. For each channel, within a segment:

y_t = silu(b + Σ_{lag < 4} w_{3 - lag} x_{t - lag})
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .segments import Segments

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
