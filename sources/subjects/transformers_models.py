"""Building transformers' causal language model or encoder around the weights that a `SavedModel` has resolved.

transformers is given the config and the tensors, and never the folder. There it would apply an adapter only if peft
happened to be installed. No code from the model's repository is ever run.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import UserError, in_a_line
from ..adapters import Adapter
from ..files import Weights, lazy_torch_tensor, torch_tensors
from ..saved_model import SavedModel

READABLE = "Hidden states are read from models like gpt2, BERT and T5's encoder. Leave out --analysis."
EMBEDDINGS_ONLY = "Leave out --analysis to probe its embeddings."

# What torch.compile, FSDP and activation checkpointing put into a tensor's name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)\.")
_NOT_FOR_TEXT = re.compile(r"vision|visual|audio|projector|mtp")
_IN_AN_ENCODER_BLOCK = re.compile(r"^(?!.*decoder).*\.(layers?|block)\.\d+\.")

logger = logging.getLogger(__name__)


def load_config(saved: SavedModel) -> Any:
    """Read the config with transformers' own class, even if a package has replaced that, as fla does Mamba's."""
    import transformers
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING, CONFIG_MAPPING_NAMES

    if not isinstance(kind := saved.config.get("model_type"), str):
        lack = "a model_type in its config.json" if "config.json" in saved.files.names else "a config.json"
        raise UserError(f"{saved.name} lacks {lack}, so its architecture is unknown. {EMBEDDINGS_ONLY}")
    if kind not in CONFIG_MAPPING_NAMES:
        if "auto_map" in saved.config and kind not in CONFIG_MAPPING:
            raise UserError(f"{saved.name} needs its repository's own code, which is never run. {EMBEDDINGS_ONLY}")
        with suppress(ImportError):  # an earlier model may have imported it, and the order must not matter
            import fla  # noqa: F401
    if kind not in CONFIG_MAPPING:
        version = transformers.__version__
        raise UserError(
            f"{saved.name} has the model_type {kind}, which transformers {version} lacks. {EMBEDDINGS_ONLY}"
        )
    own = CONFIG_MAPPING_NAMES.get(kind)
    with _loading(f"the config.json of {saved.name}"):
        config_class = getattr(transformers, own) if own else CONFIG_MAPPING[kind]
        return config_class.from_pretrained(saved.files.fetch("config.json").parent)


def is_encoder(config: Any) -> bool:
    """Return True for a masked language model like BERT, and for an encoder-decoder like T5 or its encoder alone."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if config.is_encoder_decoder or any(kind.endswith("EncoderModel") for kind in config.architectures or ()):
        return True
    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)


def load_encoder(saved: SavedModel, config: Any, dtype: torch.dtype, *, untrained: bool) -> Any:
    """Return the encoder without any head or decoder, with its own weights or seeded fresh ones."""
    if saved.adapter and not untrained:
        raise UserError(
            f"{saved.name} is an adapter of an encoder. Merge it with peft's merge_and_unload, and save it."
        )
    with _loading(saved.name):
        model_class = _encoder_class(config, saved.name)
        if untrained:
            model = _fresh(model_class, config, dtype)
        else:
            model, findings = _with_weights(model_class, config, dtype, saved)
            # No state passes through BERT's pooler, or through the head that the model was trained with.
            missing = [key for key in findings["missing_keys"] if not key.startswith("pooler.")]
            unused = [key for key in findings["unexpected_keys"] if _IN_AN_ENCODER_BLOCK.search(key)]
            _check_findings(findings | {"missing_keys": missing, "unexpected_keys": unused}, saved.name)
    return model.get_encoder() if model.config.is_encoder_decoder else model


def load_causal_lm(saved: SavedModel, config: Any, dtype: torch.dtype, *, untrained: bool) -> Any:
    """Return the model with its adapter applied, or with seeded fresh weights."""
    with _loading(saved.name):
        model_class, config = _causal_class(config, saved.name)
        if untrained:
            return _fresh(model_class, config, dtype)
        adapter = saved.adapter if saved.adapter and saved.adapter.modules else None  # or refused before the download
        model, findings = _with_weights(model_class, config, dtype, saved)
    _check_findings(findings, saved.name)
    if adapter:
        _apply(adapter, model)
    return model


def blocks_of(stack: nn.Module, config: Any, name: str) -> list[nn.Module]:
    """Return the blocks of an encoder or a decoder: its first list with a module for each layer."""
    for module in stack.modules():
        if isinstance(module, nn.ModuleList) and len(module) == getattr(config, "num_hidden_layers", None):
            return list(module)
    raise UserError(f"{name} is no plain stack of blocks, so its layers cannot be read. Leave out --analysis.")


def context_of(config: Any) -> int | None:
    context = getattr(config, "max_position_embeddings", None)
    return context if context and context > 0 else None


def _encoder_class(config: Any, name: str) -> Any:
    from transformers.models.auto import modeling_auto as auto

    for classes in (auto.MODEL_FOR_TEXT_ENCODING_MAPPING, auto.MODEL_MAPPING):
        if type(config) in classes:
            found: Any = classes[type(config)]
            model_class = found[0] if isinstance(found, tuple) else found  # Funnel has two
            if model_class.main_input_name == "input_ids":
                return model_class
    raise UserError(f"{name} is a {config.model_type} model, which has no encoder of text. {READABLE}")


def _causal_class(config: Any, name: str) -> tuple[Any, Any]:
    """Return the class that predicts text, and its part of the config. A multimodal model is given only text."""
    from transformers.models.auto import modeling_auto as auto

    if masked := [kind for kind in config.architectures or () if "MaskedLM" in kind]:
        raise UserError(f"{name} is a {masked[0]}, which transformers lacks. {EMBEDDINGS_ONLY}")
    for classes in (auto.MODEL_FOR_CAUSAL_LM_MAPPING, auto.MODEL_FOR_MULTIMODAL_LM_MAPPING):
        if type(config) in classes:
            model_class: Any = classes[type(config)]
            if model_class.config_class is not config.sub_configs.get("text_config"):
                return model_class, config
            text = config.get_text_config()
            if quantization := getattr(config, "quantization_config", None):
                text.quantization_config = quantization
            return model_class, text
    raise UserError(f"{name} is a {config.model_type} model, which predicts no next token. {READABLE}")


def _fresh(model_class: Any, config: Any, dtype: torch.dtype) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return model_class._from_config(config, dtype=dtype)


def _with_weights(model_class: Any, config: Any, dtype: torch.dtype, saved: SavedModel) -> tuple[Any, dict[str, Any]]:
    """Return the model, and transformers' findings of tensors that are missing, unused or of another shape."""
    state = _unwrapped(_state_dict(saved), model_class.base_model_prefix)
    return model_class.from_pretrained(
        None, config=config, state_dict=state, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True
    )


def _state_dict(saved: SavedModel) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for shard in sorted({*(saved.shards.values() if isinstance(saved.shards, dict) else saved.shards)}):
        path = saved.files.fetch(shard)
        if shard.endswith(".safetensors"):
            Weights(saved.files, [shard])  # which names the fault of a damaged file
            state |= load_file(path)
        else:
            state |= torch_tensors(path)
    return state


def _unwrapped(state: dict[str, Tensor], base_prefix: str) -> dict[str, Tensor]:
    """Take out of the names what the trainer's wrappers put there, such as DDP's `module.` or Lightning's `model.`."""
    state = {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    while len(firsts := {name.partition(".")[0] for name in state}) == 1:
        inner = {name.partition(".")[2]: tensor for name, tensor in state.items()}
        if not firsts <= {"module", "state_dict"} and not any(name.startswith(f"{base_prefix}.") for name in inner):
            break
        state = inner
    return state


def _check_findings(findings: dict[str, Any], name: str) -> None:
    """Refuse a model of which any part would be random, and warn of tensors that it leaves out."""
    unused = sorted(key for key in findings["unexpected_keys"] if not _NOT_FOR_TEXT.search(key))
    if unmerged := [key for key in unused if "lora_" in key]:
        raise UserError(
            f"{name} holds an adapter that is not merged, as {unmerged[0]} shows. Merge it, and save again."
        )
    for key, stored, wanted in sorted(findings["mismatched_keys"]):
        raise UserError(
            f"{name} has {key} as {list(stored)}, where its config.json makes it {list(wanted)}. Mend that."
        )
    if missing := sorted(findings["missing_keys"]):
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        instead = f" It has {unused[0]}, for which its architecture has no place." if unused else ""
        raise UserError(
            f"{name} has no weights for {missing[0]}{more}, which would be random.{instead} {EMBEDDINGS_ONLY}"
        )
    if unused:
        logger.warning(
            "%s has %d tensors that its config.json leaves unused, such as %s.", name, len(unused), unused[0]
        )


def _apply(adapter: Adapter, model: Any) -> None:
    from transformers.pytorch_utils import Conv1D

    names = {_module_named(name, model, adapter): name for name in adapter.modules}
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    twins = {embedding: head, head: embedding} if embedding.weight is head.weight else {}
    for module in names.keys() | twins.keys():
        name, weight = names.get(module), module.weight
        if not weight.is_floating_point() or weight.element_size() == 1:
            raise adapter.refusal("is for quantised weights")
        before = lazy_torch_tensor(f"{name}.weight", weight.detach())
        twin = names.get(twins.get(module))
        after = adapter.apply(before, name, twin, is_head=module is head, transposed=isinstance(module, Conv1D))
        if after is not before:
            module.weight = nn.Parameter(torch.from_numpy(after.whole()).to(weight.dtype))
        if name and (bias := adapter.bias(name)):
            module.bias = nn.Parameter(torch.from_numpy(bias.whole()).to(weight.dtype))
    if twins and torch.equal(embedding.weight, head.weight):
        head.weight = embedding.weight


def _module_named(name: str, model: Any, adapter: Adapter) -> Any:
    """Find the module that an adapter changes. It may have been trained on the model without its head."""
    for root in (model, model.base_model):
        with suppress(AttributeError):
            if isinstance((module := reduce(getattr, name.split("."), root)).weight, Tensor):
                return module
    raise adapter.refusal(f"changes {name}, which its base lacks")


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Hide transformers' progress bar and its reports, and turn its errors into one-line UserErrors."""
    from huggingface_hub.errors import StrictDataclassError
    from transformers.utils import logging

    had_bar, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    faults = OSError, ValueError, RuntimeError, ImportError, LookupError, TypeError, AttributeError, ArithmeticError
    try:
        yield
    except UserError:
        raise
    except (*faults, SafetensorError, StrictDataclassError) as error:
        raise UserError(f"transformers cannot load {what} ({in_a_line(error)}). {EMBEDDINGS_ONLY}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
