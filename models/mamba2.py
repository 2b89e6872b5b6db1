"""Mamba-2 (Dao and Gu, 2024). For each head, with x, B and C out of a short convolution:

S_t = exp(Δ_t A) S_{t-1} + Δ_t B_t x_tᵀ
y_t = S_tᵀ C_t + D x_t
out = W norm(y_t · silu(z_t))
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..core import plugins
from . import kernels
from .config import ModelConfig
from .layers import Block, ChunkDecay, Decay, Mixer, RMSNorm, ShortConvolution, chunked, linear, unchunked
from .segments import Segments


@plugins.mixer("mamba2")
def blocks(config: ModelConfig, inner: int) -> list[nn.Module]:
    """Build two blocks for each layer and no MLP, as in the Mamba-2 paper."""
    return [Block(config, Mamba2(config, *heads_and_state(config, inner)), None) for _ in range(2 * config.depth)]


def heads_and_state(config: ModelConfig, inner: int) -> tuple[int, int]:
    """Return the number of heads and the state size for an inner width.

    Whole heads are too coarse to match a small model's size. So left-over channels enlarge the state, where three
    dimensions cost about as many parameters as two channels.
    """
    heads = max(1, inner // config.head_size)
    return heads, config.state + max(0, inner - heads * config.head_size) * 3 // 2


class Mamba2(Mixer):
    def __init__(self, config: ModelConfig, heads: int, state: int) -> None:
        super().__init__()
        inner = heads * config.head_size
        self.sizes = [inner, state, state]
        self.z = linear(config.width, inner, config.init_std)
        self.xBC = linear(config.width, sum(self.sizes), config.init_std)
        self.dt = linear(config.width, heads, config.init_std)
        self.convolution = ShortConvolution(sum(self.sizes), bias=True)
        self.decay = Decay(heads, slowest_rate=1.0)
        self.D = nn.Parameter(torch.ones(heads))
        self.norm = RMSNorm(inner)
        self.out = linear(inner, config.width, config.output_std)

    def project(self, u: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        inner = self.sizes[0]
        x, BC = (  # apart, so that the gradient of x, which is far wider, is never copied next to theirs
            self.convolution(F.linear(u, self.xBC.weight[part]), segments, part)
            for part in (slice(inner), slice(inner, None))
        )
        dt, A = self.decay(self.dt(u))
        return x, dt, A, BC, self.z(u)

    def mix(self, projected: tuple[Tensor, ...], segments: Segments) -> Tensor:
        x, dt, A, BC, _ = projected
        x = rearrange(x, "b t (h p) -> b t h p", h=len(self.D))
        return kernels.choose("scan", segments, scan)(x, dt, A, *BC.chunk(2, dim=-1), self.D, segments)

    def output(self, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        *_, z = projected
        return F.linear(self.norm.without_gain(y.flatten(2) * F.silu(z)), self.out.weight * self.norm.weight)

    def mixing_flops(self, time: int) -> int:
        inner, state, _ = self.sizes
        return 4 * inner * state  # a write and a read


@kernels.in_full_precision
def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, segments: Segments) -> Tensor:
    """Compute y_t: within a chunk as masked attention, and between chunks through the state.

    x: [batch, time, heads, p]; dt: [batch, time, heads]; A and D: [heads]; B and C: [batch, time, state].
    """
    time, skip = x.shape[1], D[:, None] * x
    decay = ChunkDecay.of(dt * A, segments)
    x, B, C = chunked(x * dt[..., None]), chunked(B[:, :, None]), chunked(C[:, :, None])
    y = (C @ B.mT * decay.within) @ x
    if x.shape[2] > 1:
        written = torch.einsum("bcln,bhclp->bhcnp", B[:, 0], x * decay.to_end)
        entering = [torch.zeros_like(written[:, :, 0])]
        for across, new in zip(decay.across.unbind(2)[:-1], written.unbind(2), strict=False):
            entering.append(across * entering[-1] + new)
        y = y + decay.from_start * torch.einsum("bcln,bhcnp->bhclp", C[:, 0], torch.stack(entering, dim=2))
    return skip + unchunked(y, time)
