"""Other libraries' models in the shapes of ours, used as their own examples use them."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from importlib import metadata
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models import kernels
from ..models.architectures import matched_width
from ..models.config import NORM_EPSILON, ModelConfig
from ..models.mamba2 import heads_and_state


def is_installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))


def _handicap(*packages: str) -> str:
    """Name the packages with a peer's GPU kernels that are missing, since it is slower without them."""
    missing = [name for name in packages if not is_installed(name)]
    return f" without {' or '.join(missing)}" if missing and torch.cuda.is_available() else ""


HAS_CAUSAL_CONV1D = is_installed("causal-conv1d")
LIBRARIES = {"mamba2": "mamba-ssm", "gdn": "flash-linear-attention"}


@dataclass(frozen=True)
class Peer:
    model: nn.Module
    summed_loss: Callable[[Tensor, Tensor], Tensor]
    """The loss as a function of tokens and labels, [batch, time], on the device."""


def llama(config: ModelConfig, vocabulary: int) -> Peer:
    from transformers import LlamaConfig, LlamaForCausalLM

    shape: dict[str, Any] = {
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads or config.heads,
        "intermediate_size": config.mlp_width,
        "rms_norm_eps": NORM_EPSILON,
        "attn_implementation": "sdpa",
    }
    return _by_its_logits(LlamaForCausalLM(LlamaConfig(**_shell(config, vocabulary) | shape)))


def mamba2(config: ModelConfig, vocabulary: int) -> Peer:
    from transformers import Mamba2Config, Mamba2ForCausalLM

    heads, state = heads_and_state(config, matched_width(config))
    shape: dict[str, Any] = {
        "num_hidden_layers": 2 * config.depth,
        "expand": 1,
        "num_heads": config.heads,
        "head_dim": config.head_size,
        "state_size": state,
        "n_groups": 1,
        "chunk_size": 256 if torch.cuda.is_available() else 32,  # its default of 256 is slow without kernels
    }
    theirs = Mamba2Config(**_shell(config, vocabulary) | shape)
    # Its config takes only a whole `expand`, though its model takes any.
    vars(theirs).update(expand=heads / config.heads, num_heads=heads)
    model = Mamba2ForCausalLM(theirs)
    # In training mode it calls a kernel that needs causal-conv1d. It has no dropout, and else takes the Triton scan.
    return _by_its_logits(model.train(HAS_CAUSAL_CONV1D))


def qwen3_next(config: ModelConfig, vocabulary: int) -> Peer:
    """Build Qwen3-Next with Gated DeltaNet and a dense MLP in every layer."""
    from transformers import Qwen3NextConfig, Qwen3NextForCausalLM

    size = min(config.state, config.width)
    shape: dict[str, Any] = {
        "layer_types": ["linear_attention"] * config.depth,
        "mlp_only_layers": list(range(config.depth)),
        "intermediate_size": matched_width(config),
        "linear_num_key_heads": config.width // size,
        "linear_num_value_heads": config.width // size,
        "linear_key_head_dim": size,
        "linear_value_head_dim": size,
    }
    return _by_its_logits(Qwen3NextForCausalLM(Qwen3NextConfig(**_shell(config, vocabulary) | shape)))


def plain_lstm(config: ModelConfig, vocabulary: int) -> Peer:
    model = _PlainLSTM(config, vocabulary)
    return Peer(model, lambda tokens, labels: _cross_entropy(model(tokens), labels))


def fla_gated_deltanet(config: ModelConfig, vocabulary: int) -> Peer:
    from fla.models import GatedDeltaNetConfig, GatedDeltaNetForCausalLM

    size = min(config.state, config.width)
    shape = {"head_dim": size, "num_heads": config.width // size, "expand_v": 1.0}
    shape |= {"intermediate_size": matched_width(config)}
    model = GatedDeltaNetForCausalLM(GatedDeltaNetConfig(**_shell(config, vocabulary) | shape))
    # Its fused loss is a mean, and shifts the labels itself, which leaves out each row's last.
    return Peer(model, lambda tokens, labels: model(tokens, labels=tokens).loss * labels.numel())


def mamba_ssm_mamba2(config: ModelConfig, vocabulary: int) -> Peer:
    kernels.import_mamba_ssm()
    from mamba_ssm.models.config_mamba import MambaConfig
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    heads, state = heads_and_state(config, matched_width(config))
    layer = {
        "layer": "Mamba2",
        "headdim": config.head_size,
        "d_state": state,
        "expand": Fraction(heads, config.heads),
        "use_mem_eff_path": HAS_CAUSAL_CONV1D,
    }
    return _by_its_logits(MambaLMHeadModel(MambaConfig(config.width, 0, 2 * config.depth, vocabulary, ssm_cfg=layer)))


Builder = Callable[[ModelConfig, int], Peer]

PEERS: dict[str, tuple[str, Builder]] = {
    "transformer": ("transformers' Llama", llama),
    "lstm": ("nn.LSTM", plain_lstm),
    "mamba2": ("transformers' Mamba-2" + _handicap("mamba-ssm", "causal-conv1d"), mamba2),
    "gdn": ("transformers' Qwen3-Next" + _handicap("fla-core", "causal-conv1d"), qwen3_next),
}
GPU_PEERS: dict[str, tuple[str, Builder]] = {
    "mamba2": ("mamba-ssm" + _handicap("causal-conv1d"), mamba_ssm_mamba2),
    "gdn": ("flash-linear-attention", fla_gated_deltanet),
}


class _PlainLSTM(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, config.width)
        self.lstm = nn.LSTM(config.width, matched_width(config), config.depth, batch_first=True)
        self.out = nn.Linear(matched_width(config), config.width, bias=False)
        self.norm = nn.RMSNorm(config.width)
        nn.init.normal_(self.embedding.weight, std=config.init_std)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.norm(self.out(self.lstm(self.embedding(tokens))[0]).float()), self.embedding.weight)


def _shell(config: ModelConfig, vocabulary: int) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": config.width,
        "num_hidden_layers": config.depth,
        "tie_word_embeddings": True,
        "use_cache": False,
        "initializer_range": config.init_std,
    }


def _by_its_logits(model: nn.Module) -> Peer:
    return Peer(model, lambda tokens, labels: _cross_entropy(model(tokens).logits, labels))


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
