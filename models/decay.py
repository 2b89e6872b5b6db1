"""The fading memory that Mamba-2 and Gated DeltaNet share: a state is multiplied by α_t = exp(g_t) a step."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from .segments import CHUNK, Segments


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
