"""Llama's attention: rotary positions, and keys and values that a group of query heads shares.

q_t, k_t = R(t) W_q x_t, R(t) W_k x_t          R(t) turns pair i by t · base^(-2i/d)
y_t = Σ_{s ≤ t} softmax_s(q_t · k_s / √d) v_s    with a window w, only over s > t - w
"""

from contextlib import nullcontext

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..core import plugins
from . import kernels
from .config import ModelConfig
from .layers import Block, Mixer, linear
from .segments import Segments

BACKENDS = {
    SDPBackend.CUDNN_ATTENTION: "cuDNN attention",
    SDPBackend.FLASH_ATTENTION: "flash attention",
    SDPBackend.EFFICIENT_ATTENTION: "memory-efficient attention",
}


@plugins.mixer("transformer")
def blocks(config: ModelConfig, mlp_width: int) -> list[nn.Module]:
    return [Block(config, Attention(config), mlp_width) for _ in range(config.depth)]


class Attention(Mixer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_size, self.window = config.head_size, config.window
        self.rope_base = config.rope_base if config.positions == "rope" else None
        shared = (config.kv_heads or config.heads) * config.head_size
        self.q = linear(config.width, config.width, config.init_std)
        self.k = linear(config.width, shared, config.init_std)
        self.v = linear(config.width, shared, config.init_std)
        self.out = linear(config.width, config.width, config.output_std)

    def project(self, x: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        q, k, v = (rearrange(w(x), "b t (h d) -> b h t d", d=self.head_size) for w in (self.q, self.k, self.v))
        if self.rope_base is not None:
            pairs = torch.arange(0, self.head_size, 2, device=x.device, dtype=torch.float32)
            angles = segments.positions[:, None, :, None] * self.rope_base ** (-pairs / self.head_size)
            cos, sin = angles.cos(), angles.sin()
            q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        return q, k, v

    def mix(self, projected: tuple[Tensor, ...], segments: Segments) -> Tensor:
        return kernels.choose("attention", segments, attend)(*projected, segments.within(self.window))

    def output(self, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        return self.out(rearrange(y, "b h t d -> b t (h d)"))

    def kernel_name(self, segments: Segments, dtype: torch.dtype) -> str:
        """Name the fused kernel that trains on such a micro-batch. Without a mask, torch picks it by the card."""
        if segments.within(self.window).needs_mask:
            return "flex attention"
        x = self.q.weight.new_zeros(*segments.ids.shape, self.q.in_features)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            q, k, v = self.project(x, segments)
            choice = torch._fused_sdp_choice(q, k, v, is_causal=True, enable_gqa=True)
        return BACKENDS.get(SDPBackend(choice), "torch's unfused attention")

    def mixing_flops(self, time: int) -> int:
        return 4 * self.q.out_features * min(time, self.window or time)  # by custom, as if it were not causal


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE. Pair i is the coordinates i and i + d/2."""
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, segments: Segments) -> Tensor:  # [batch, heads, time, d]
    """Compute plain attention. On a GPU it avoids the fused kernels, so that it can serve to check them."""
    with sdpa_kernel(SDPBackend.MATH) if q.is_cuda else nullcontext():
        return kernels.torch_attention(q, k, v, segments)
