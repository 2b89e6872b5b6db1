"""The small networks of the literature on modular addition, which read the embeddings of one pair, x_a and x_b.

mlp-add          y = MLP(x_a + x_b)
mlp-concat       y = MLP([x_a, x_b])
pair-attention   y = r + MLP(r),   r = x_b + W_o Σ_s (α softmax_s(q_b · k_s / √d) + 1 - α) v_s

α is the attention rate of Zhong and others (2023). The MLP has `depth` layers of ReLU neurons, and nothing is normed.
"""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn

from ..errors import UserError
from .config import ModelConfig
from .layers import linear
from .segments import Segments


class PairNetwork(nn.Module):
    """A network on the pair (a, b). Only b's position has a label, so a's state passes through unchanged."""

    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential()
        for size, neurons in pairwise([inputs] + [config.mlp_width] * config.depth):
            self.mlp.extend([_affine(size, neurons, config.init_std * (config.width / size) ** 0.5), nn.ReLU()])
        self.mlp.append(_affine(config.mlp_width, config.width, config.output_std))

    def answer(self, pair: Tensor) -> Tensor:
        """Map [pairs, 2, width] to [pairs, width]."""
        raise NotImplementedError

    def forward(self, x: Tensor, segments: Segments) -> Tensor:  # x: [batch, time, width]
        if segments.common_length != 2:
            raise UserError("This network reads the two operands of a modular sum, and no other sequence.")
        pair = x.reshape(-1, 2, x.shape[-1])
        return torch.stack([pair[:, 0], self.answer(pair).to(x.dtype)], dim=1).view_as(x)


class SummingMLP(PairNetwork):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, config.width)

    def answer(self, pair: Tensor) -> Tensor:
        return self.mlp(pair.sum(1))


class ConcatenatingMLP(PairNetwork):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, 2 * config.width)

    def answer(self, pair: Tensor) -> Tensor:
        return self.mlp(pair.flatten(1))


class PairAttention(PairNetwork):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, config.width)
        self.rate, self.head_size = config.attention_rate, config.head_size
        # Uniform attention has no queries or keys: they would get no gradient, which DDP and Muon do not allow.
        self.v, self.out = (linear(config.width, config.width, config.init_std) for _ in range(2))
        if self.rate:
            self.q, self.k = (linear(config.width, config.width, config.init_std) for _ in range(2))

    def answer(self, pair: Tensor) -> Tensor:
        r = pair[:, 1] + self.out(self._attend(pair) if self.rate else self.v(pair.sum(1)))
        return r + self.mlp(r)

    def _attend(self, pair: Tensor) -> Tensor:
        q, k, v = (
            rearrange(each, "p s (h d) -> p s h d", d=self.head_size)
            for each in (self.q(pair[:, 1:]), self.k(pair), self.v(pair))
        )
        learned = ((q * k).sum(-1, keepdim=True) * self.head_size**-0.5).softmax(1)
        return ((self.rate * learned + 1 - self.rate) * v).sum(1).flatten(1)


def _affine(inputs: int, outputs: int, std: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
