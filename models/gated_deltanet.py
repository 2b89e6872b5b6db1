"""Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2025). For each head, with q and k of unit length:

u_t = β_t (v_t - α_t S_{t-1}ᵀ k_t)          what the memory gets wrong about k_t
S_t = α_t S_{t-1} + k_t u_tᵀ
out = W (norm(S_tᵀ q_t / √d) · silu(z_t))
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


@plugins.mixer("gdn")
def blocks(config: ModelConfig, mlp_width: int) -> list[nn.Module]:
    return [Block(config, GatedDeltaNet(config), mlp_width) for _ in range(config.depth)]


class GatedDeltaNet(Mixer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_size = min(config.state, config.width)
        heads = config.width // self.head_size
        inner = heads * self.head_size
        self.q, self.k, self.v, self.z = (linear(config.width, inner, config.init_std) for _ in range(4))
        self.a, self.b = (linear(config.width, heads, config.init_std) for _ in range(2))
        self.convolutions = nn.ModuleList(ShortConvolution(inner, bias=False) for _ in "qkv")
        self.decay = Decay(heads, slowest_rate=0.01)
        self.norm = RMSNorm(self.head_size)
        self.out = linear(inner, config.width, config.output_std)

    def project(self, x: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        q, k, v = (
            rearrange(convolution(w(x), segments), "b t (h d) -> b t h d", d=self.head_size)
            for w, convolution in zip((self.q, self.k, self.v), self.convolutions, strict=True)
        )
        dt, A = self.decay(self.a(x))
        return q, k, v, dt * A, self.b(x).sigmoid(), self.z(x)

    def mix(self, projected: tuple[Tensor, ...], segments: Segments) -> Tensor:
        q, k, v, g, beta, _ = projected
        return kernels.choose("delta_rule", segments, delta_rule)(q, k, v, g, beta, segments)

    def output(self, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        *_, z = projected
        gain = self.norm.weight.repeat(y.shape[2])
        return F.linear(self.norm.without_gain(y).flatten(2) * F.silu(z), self.out.weight * gain)

    def mixing_flops(self, time: int) -> int:
        return 6 * self.v.out_features * self.head_size  # two reads and a write


@kernels.in_full_precision
def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, segments: Segments) -> Tensor:
    """Compute S_tᵀ q_t / √d. q, k and v: [batch, time, heads, d]; g = log α and beta: [batch, time, heads].

    Each u_t depends on the earlier ones of its chunk, so together they solve a triangular system:
    (I + β K Kᵀ ⊙ within, below the diagonal) U = β (V - from_start K S), with S the entering state.
    """
    _, time, _, d = q.shape
    decay = ChunkDecay.of(g, segments)
    q, k, v, beta = chunked(_unit(q) * d**-0.5), chunked(_unit(k)), chunked(v), chunked(beta[..., None])
    system = (beta * k) @ k.mT * decay.within
    identity = torch.eye(system.shape[-1], dtype=q.dtype, device=q.device)
    solve = torch.linalg.solve_triangular(system, identity, upper=False, unitriangular=True) * beta.mT
    read = q @ k.mT * decay.within
    if q.shape[2] == 1:
        return unchunked(read @ (solve @ v), time)

    S, outputs = q.new_zeros(*q.shape[:2], d, v.shape[-1]), []
    parts = (
        solve,
        read,
        v,
        q * decay.from_start,
        k * decay.from_start,
        k * decay.to_end,
        decay.across,
    )
    for solve, read, v, q_in, k_in, k_out, across in zip(*(part.unbind(2) for part in parts), strict=True):
        u = solve @ (v - k_in @ S)
        outputs.append(q_in @ S + read @ u)
        S = across * S + k_out.mT @ u
    return unchunked(torch.stack(outputs, dim=2), time)


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
