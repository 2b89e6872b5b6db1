"""The language model that every architecture shares: an embedding, layers, a norm and a head."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from . import head, kernels
from .architectures import PAIR_NETWORKS, build_layers
from .config import ModelConfig
from .layers import Block, Mixer, RMSNorm, ShortConvolution
from .segments import Segments, send

GRAPHS_OF_A_MIXER = 8  # torch's default limit: one for each shape of micro-batch


@dataclass(frozen=True)
class ParameterCount:
    total: int
    non_embedding: int
    """The total without the embedding, learned positions and an untied head."""


class LanguageModel(nn.Module):
    """A causal language model. Its methods take [batch, time] integers, best left on the host.

    A negative label is ignored. The weights and the residual stream stay in float32, and matrix products are
    taken in `compute_dtype`.
    """

    def __init__(self, config: ModelConfig, vocabulary: int, context: int) -> None:
        super().__init__()

        def table(rows: int) -> nn.Embedding:
            weight = torch.empty(rows, config.width).normal_(std=config.init_std)
            return nn.Embedding.from_pretrained(weight, freeze=False)

        self.compute_dtype, self.compiled = torch.float32, False
        self.embedding = table(vocabulary)  # drawn first, so that a seed gives every architecture the same one
        self.unembedding = None if config.tie_embeddings else table(vocabulary)
        self.positions = table(context) if config.learns_positions else None
        modules, self.layer_ends = build_layers(config)
        self.layers = nn.ModuleList(modules)
        self.norm = nn.Identity() if config.arch in PAIR_NETWORKS else RMSNorm(config.width)

    @property
    def head_weight(self) -> Tensor:
        return (self.embedding if self.unembedding is None else self.unembedding).weight

    def forward(self, tokens: Tensor, segments: Tensor) -> Tensor:
        """Return the states that the head reads, [batch, time, width]."""
        device = self.embedding.weight.device
        layout = Segments(segments, device)
        if not kernels.any_fused(device):  # they are at their best on long rows, whatever the segments
            layout = layout.folded()
        x = self.embedding(send(tokens, device).reshape(-1, layout.time))
        if self.positions is not None:
            x = x + self.positions(layout.positions)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.compute_dtype == torch.bfloat16):
            for layer in self.layers:
                x = layer(x, layout)
        return self.norm(x).reshape(*tokens.shape, -1)

    def loss(self, tokens: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        """Return the cross-entropy in nats, summed over the labels."""
        hidden, labels = self._labelled(tokens, labels, segments)
        return head.summed_loss(hidden, self.head_weight, labels, self.compiled)

    @torch.no_grad()
    def scores(self, tokens: Tensor, labels: Tensor, segments: Tensor) -> tuple[Tensor, Tensor]:
        """Return, for each label in reading order, its loss and whether it is the likeliest token."""
        hidden, labels = self._labelled(tokens, labels, segments)
        return head.scores(hidden, self.head_weight, labels)

    def _labelled(self, tokens: Tensor, labels: Tensor, segments: Tensor) -> tuple[Tensor, Tensor]:
        hidden, labels = self(tokens, segments).flatten(0, 1), labels.flatten()
        if self.compute_dtype == torch.bfloat16:
            hidden = hidden.bfloat16()
        kept = (labels >= 0).nonzero()[:, 0]
        if len(kept) < len(labels):
            hidden, labels = hidden.index_select(0, send(kept, hidden.device)), labels[kept]
        return hidden, send(labels, hidden.device)

    def compile_blocks(self, backend: Any = "inductor") -> None:
        """Compile the blocks, and the head's softmax except on a CPU in float32, where it runs in place."""
        self.compiled = True
        torch._dynamo.config.optimize_ddp = False  # it would split graphs that are small already
        blocks = [layer for layer in self.layers if isinstance(layer, Block)]
        # The graphs of all blocks count towards one limit, and each kind of mixer needs its own.
        graphs = GRAPHS_OF_A_MIXER * len({type(block.mixer) for block in blocks})
        torch._dynamo.config.recompile_limit = max(graphs, torch._dynamo.config.recompile_limit)
        for block in blocks:
            block.compile_halves(backend)

    def flops_per_token(self, time: int) -> int:
        """Return the FLOPs of a training step's matrix products. The backward pass costs twice the forward."""
        weights = sum(matrix.numel() for matrix in (*self.hidden_matrices(), self.head_weight))
        mixing = sum(module.mixing_flops(time) for module in self.modules() if isinstance(module, Mixer))
        return 3 * (2 * weights + mixing)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Return the layers' weight matrices, without embeddings, gains, biases, decays or convolutions."""
        return [
            parameter
            for module in self.layers.modules()
            for parameter in module.parameters(recurse=False)
            if parameter.ndim == 2 and not isinstance(module, ShortConvolution)
        ]

    def parameter_count(self) -> ParameterCount:
        total = sum(parameter.numel() for parameter in self.parameters())
        tables = sum(module.weight.numel() for module in self.children() if isinstance(module, nn.Embedding))
        return ParameterCount(total, total - tables)
