"""Converting our Transformer to transformers' Llama. They are the same model, so only names change.

With a window it is a Mistral, and with learned positions the subclass of that in learned_positions.py.
"""

import re
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...experiment.checkpoint import Arrays
from ...experiment.config import Config
from ...models.config import NORM_EPSILON, ModelConfig

OUTER_NAMES = {
    "embedding": "model.embed_tokens",
    "unembedding": "lm_head",
    "norm": "model.norm",
    "positions": "model.embed_positions",
}
BLOCK_NAMES = {
    "norm": "input_layernorm",
    "mixer.q": "self_attn.q_proj",
    "mixer.k": "self_attn.k_proj",
    "mixer.v": "self_attn.v_proj",
    "mixer.out": "self_attn.o_proj",
    "mlp.0": "post_attention_layernorm",
    "mlp.1.gate": "mlp.gate_proj",
    "mlp.1.up": "mlp.up_proj",
    "mlp.1.down": "mlp.down_proj",
}

MODEL_CODE = Path(__file__).with_name("learned_positions.py")

_INSTEAD = "Export its weights with --format safetensors"


def check_is_llama(config: Config) -> None:
    if (mixers := config.model.mixers) != ["transformer"]:
        raise UserError(f"Only the Transformer exports to transformers, and this is {' + '.join(mixers)}. {_INSTEAD}.")


def llama_weights(weights: Arrays) -> Arrays:
    def renamed(name: str) -> str:
        module = name.removesuffix(".weight")
        if module in OUTER_NAMES:
            return f"{OUTER_NAMES[module]}.weight"
        if (inner := re.fullmatch(r"layers\.(\d+)\.(.+)", module)) and inner[2] in BLOCK_NAMES:
            return f"model.layers.{inner[1]}.{BLOCK_NAMES[inner[2]]}.weight"
        raise UserError(f"Llama has no place for this model's {name}. {_INSTEAD}.")

    return {renamed(name): array for name, array in weights.items()}


def llama_config(config: Config, tokens: int, separator_id: int | None) -> dict[str, Any]:
    model = config.model
    return {
        **_model_class(model),
        "dtype": "float32",
        "vocab_size": tokens,
        "hidden_size": model.width,
        "intermediate_size": model.mlp_width,
        "num_hidden_layers": model.depth,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads or model.heads,
        "head_dim": model.head_size,
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rms_norm_eps": NORM_EPSILON,
        "max_position_embeddings": config.data.context,
        # transformers 5 reads the first, and its earlier versions the second.
        "rope_parameters": {"rope_type": "default", "rope_theta": float(model.rope_base)},
        "rope_theta": float(model.rope_base),
        "tie_word_embeddings": model.tie_embeddings,
        "initializer_range": model.init_std,
        "bos_token_id": separator_id,
        "eos_token_id": separator_id,
    }


def _model_class(model: ModelConfig) -> dict[str, Any]:
    """Return the keys of config.json that name the class."""
    if model.learns_positions:
        classes = {"AutoConfig": "LearnedPositionsConfig", "AutoModelForCausalLM": "LearnedPositionsForCausalLM"}
        return {
            "architectures": [classes["AutoModelForCausalLM"]],
            "model_type": "numscope_learned_positions",
            "auto_map": {auto: f"{MODEL_CODE.stem}.{name}" for auto, name in classes.items()},
            "sliding_window": model.window,
        }
    if model.window:
        return {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": model.window}
    return {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
