"""A Llama-style Transformer with learned positions in place of RoPE. Load it with trust_remote_code=True.

No stock model of transformers has both learned positions and a SwiGLU MLP. So `numscope export` copies this file beside
the weights, and it needs nothing from numscope. Mistral is Llama with an optional sliding window.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import MistralConfig, MistralForCausalLM


class LearnedPositionsConfig(MistralConfig):
    model_type = "numscope_learned_positions"  # its own, so that no stock class can load it and drop the positions


class NoRotation(nn.Module):
    """Gives RoPE's cosines and sines of the angle 0."""

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        cos = x.new_ones(*position_ids.shape, 1)
        return cos, torch.zeros_like(cos)


class LearnedPositionsForCausalLM(MistralForCausalLM):
    config_class = LearnedPositionsConfig

    def __init__(self, config: LearnedPositionsConfig) -> None:
        super().__init__(config)
        self.model.embed_positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.model.rotary_emb = NoRotation()
        self.model.layers[0].register_forward_pre_hook(self._add_positions, with_kwargs=True)
        self.post_init()

    def _add_positions(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (args[0] + self.model.embed_positions(kwargs["position_ids"]), *args[1:]), kwargs
