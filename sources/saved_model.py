"""The one way to load a Hugging Face model: its config, weights, adapter and tokenizer, from a folder or the hub.

The embedding probe reads a few rows of `SavedModel.tensors`, and the other analyses run `SavedModel.load()`, which is
built from the same files. transformers is given the config and the tensors, and never the folder, where it would apply
an adapter only if peft happened to be installed. No code from the model's repository is ever run.
"""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core.input_files import reading
from ..errors import NumscopeError, UserError, in_a_line
from .files import LazyTensor, ModelFiles, ModelFolder, OnDemand, Tensors, read_json, tensors_in, torch_tensors
from .locations import Location, locate
from .vocabularies import has_tokenizer, tokenizer_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")

READABLE = "Hidden states are read from models like gpt2, BERT and T5's encoder. Leave out --analysis."
EMBEDDINGS_ONLY = "Leave out --analysis to probe its embeddings."

# What torch.compile, FSDP and activation checkpointing put into a tensor's name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)\.")
_COPIES_BY_PEFT = re.compile(r"\.(modules_to_save|original_module)\.weight$|lm_head\.token_adapter\.")
_NOT_FOR_TEXT = re.compile(r"vision|visual|audio|projector|mtp")
_IN_AN_ENCODER_BLOCK = re.compile(r"^(?!.*decoder).*\.(layers?|block)\.\d+\.")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedModel:
    name: str
    files: ModelFiles
    """Where the config and the weights are. For an adapter that is saved alone, these are its base's."""
    tokenizer_files: ModelFiles
    adapter: ModelFiles | None = None
    """The files of an adapter that peft saved."""
    commit: str | None = None
    """The commit of a model on the hub."""
    base: str | None = None
    """The name of the adapter's base, if it lies elsewhere."""

    @classmethod
    def open(cls, location: Location) -> Self:
        files, commit = _files_at(location)
        model = cls(str(location), files, files, commit=commit)
        has_config, has_weights = ADAPTER_CONFIG in files.names, any(name in files.names for name in ADAPTER_FILES)
        if has_config != has_weights:
            raise UserError(
                f"{model.name} has only one of {ADAPTER_CONFIG} and {ADAPTER_FILES[0]}. Add the other, or remove it."
            )
        if not has_config:
            return model
        if not _weight_files(files):
            base, base_name = _base_of(files, model.name)
            tokenizer_files = files if has_tokenizer(files) else base
            return replace(model, files=base, tokenizer_files=tokenizer_files, adapter=files, base=base_name)
        logger.warning(
            "%s holds an adapter beside its weights, and it is applied to them. If they include it already, move the "
            "adapter's files away.",
            model.name,
        )
        return replace(model, adapter=files)

    @property
    def facts(self) -> dict[str, str]:
        """What was read, beyond what the name says."""
        adapter = {"adapter": f"applied to {self.base or 'the weights beside it'}"} if self.adapter else {}
        return adapter | ({"commit": self.commit} if self.commit else {})

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.files, "config.json")

    @cached_property
    def tokenizer(self) -> "Tokenizer | Mapping[str, int]":
        return tokenizer_of(self.tokenizer_files)

    @cached_property
    def shards(self) -> dict[str, str]:
        """The file of each tensor."""
        named = self.config.get("transformers_weights")
        if not (found := [named] if named in list(self.files.names) else _weight_files(self.files)):
            raise UserError(
                f"{self.name} has no model.safetensors or pytorch_model.bin, whole or in shards. "
                "To probe the embeddings in another file, give its path."
            )
        if not found[0].endswith(".json"):
            return {name: file for file in found for name in self._tensors_in(file)}
        index = read_json(self.files, found[0]).get("weight_map")
        if not isinstance(index, dict) or any(Path(str(file)).name != file for file in index.values()):
            raise UserError(f"{self.files.describe(found[0])} does not list tensors in files beside it.")
        return index

    @cached_property
    def tensors(self) -> Tensors:
        """The stored tensors, without the adapter. A shard is opened only when one of its tensors is asked for."""

        def open_tensor(name: str) -> LazyTensor:
            shard = self._tensors_in(self.shards[name])
            with reading(self.files.describe(self.shards[name])):
                return shard[name]

        return OnDemand(self.shards, open_tensor)

    @cached_property
    def adapter_tensors(self) -> Tensors:
        return tensors_in(self.adapter, _adapter_file(self.adapter)) if self.adapter else {}

    @cached_property
    def architecture(self) -> Any:
        """The config in transformers' own class, even if a package has replaced that, as fla does Mamba's."""
        import transformers
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING, CONFIG_MAPPING_NAMES

        own_class = CONFIG_MAPPING_NAMES.get(kind := str(self.config.get("model_type")))
        if not own_class:
            with suppress(ImportError):  # an earlier model may have imported it, and the order must not matter
                import fla  # noqa: F401
        if kind not in CONFIG_MAPPING:
            raise UserError(
                f"{self.name} has the model_type {kind}, which transformers {transformers.__version__} lacks, and a "
                f"repository's own code is never run. {EMBEDDINGS_ONLY}"
            )
        folder = self.files.fetch("config.json").parent
        with _loading(f"the config.json of {self.name}", EMBEDDINGS_ONLY):
            return (getattr(transformers, own_class) if own_class else CONFIG_MAPPING[kind]).from_pretrained(folder)

    def load(self, precision: str = "float32", *, untrained: bool = False) -> Any:
        """Return transformers' causal language model with the adapter merged, or an encoder without head or decoder.

        `untrained` gives seeded fresh weights.
        """
        import torch

        encoder, dtype = is_encoder(self.architecture), getattr(torch, precision)
        if self.adapter and not untrained:  # before the weights are downloaded
            if encoder:
                raise UserError(f"{self.name} is an adapter of an encoder. Merge it with peft, and save the model.")
            if not find_spec("peft"):
                raise UserError(f"{self.name} has an adapter, which needs peft. Run `pip install 'peft>=0.22'`.")
        with _loading(self.name, EMBEDDINGS_ONLY), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model_class, config = (_encoder_class if encoder else _causal_class)(self.architecture, self.name)
            if untrained:
                model = model_class._from_config(config, dtype=dtype)
            else:
                state = _unwrapped(self._state_dict(), model_class.base_model_prefix)
                reporting = {"output_loading_info": True, "ignore_mismatched_sizes": True}
                model, findings = model_class.from_pretrained(
                    None, config=config, state_dict=state, dtype=dtype, **reporting
                )
                _check_findings(findings, self.name, encoder=encoder)
                model = self._with_adapter(model)
        return model.get_encoder() if model.config.is_encoder_decoder else model

    @cached_property
    def _tensors_in(self) -> Any:
        return cache(partial(tensors_in, self.files))

    def _state_dict(self) -> dict[str, "Tensor"]:
        from safetensors.torch import load_file

        state: dict[str, Tensor] = {}
        for shard in sorted({*self.shards.values()}):
            path = self.files.fetch(shard)
            with reading(self.files.describe(shard)):
                state |= load_file(path) if shard.endswith(".safetensors") else torch_tensors(path)
        return state

    def _with_adapter(self, model: Any) -> Any:
        if not self.adapter:
            return model
        import torch
        from peft import PeftConfig, PeftModel

        # The adapter of a model that was given new tokens holds the longer tables.
        embedding = next(name for name, module in model.named_modules() if module is model.get_input_embeddings())
        for name, table in self.adapter_tensors.items():
            if re.search(rf"\.{embedding}(\.token_adapter)?(\.base_layer)?\.weight$", name):
                model.resize_token_embeddings(table.shape[0], mean_resizing=False)
        self.adapter.fetch(ADAPTER_CONFIG)
        folder, head = self.adapter.fetch(_adapter_file(self.adapter)).parent, model.get_output_embeddings()
        remedy = f"Check the base model that {ADAPTER_CONFIG} names, or merge the two and save that model."
        with _loading(f"the adapter of {self.name}", remedy), warnings.catch_warnings(action="ignore"):
            adapted = PeftModel(model, PeftConfig.from_pretrained(str(folder)))
            renamed = getattr(model, "_checkpoint_conversion_mapping", None)
            findings = adapted.load_adapter(folder, "default", torch_device="cpu", key_mapping=renamed)
            # peft only warns of a part that it leaves out, and its strict mode also refuses its own copies.
            unused = [key for key in findings.unexpected_keys if not _COPIES_BY_PEFT.search(key)]
            if misfits := [*findings.missing_keys, *unused]:
                raise UserError(f"The adapter of {self.name} does not fit its base at {misfits[0]}. {remedy}")
            # In training, a LoRA on one of two tied tables leaves the other alone. Merged in place, it would not.
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
            model = adapted.merge_and_unload()
        if torch.equal(model.get_output_embeddings().weight, model.get_input_embeddings().weight):
            model.get_output_embeddings().weight = model.get_input_embeddings().weight
        return model


def _files_at(location: Location) -> tuple[ModelFiles, str | None]:
    if location.kind != "hub":
        return ModelFolder(location.path), None
    from .hub import HubModel

    model = HubModel.open(location)
    return model, model.commit


def _weight_files(files: ModelFiles) -> list[str]:
    """Return the index or file that transformers would load; failing that, unindexed shards or a lone file."""
    usual = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
    if found := [name for name in usual if name in files.names]:
        return found[:1]
    others = [name for name in files.names if name.endswith(".safetensors") and "/" not in name]
    others = [name for name in others if not name.startswith(("adapter_", "."))]
    return others if len(others) == 1 else [name for name in others if name.startswith("model-")]


def _adapter_file(files: ModelFiles) -> str:
    return next(name for name in ADAPTER_FILES if name in files.names)


def _base_of(adapter: ModelFiles, name: str) -> tuple[ModelFiles, str]:
    """Return the files and the name of the model that an adapter's config names."""
    config = read_json(adapter, ADAPTER_CONFIG)
    base = str(config.get("base_model_name_or_path") or "")
    try:
        location = locate(base, config.get("revision"))
        files, commit = _files_at(location) if location.kind in ("model", "hub") else (None, None)
        if files is None or not _weight_files(files) or ADAPTER_CONFIG in files.names:
            raise UserError(f"{base} is no plain model with weights.")
    except UserError as error:
        raise UserError(
            f"{name} is an adapter, and its base cannot be opened. {error} "
            f"Set base_model_name_or_path in its {ADAPTER_CONFIG}."
        ) from None
    return files, f"{location.name}@{commit}" if commit else base


def is_encoder(config: Any) -> bool:
    """Return True for a masked language model like BERT, and for an encoder-decoder like T5 or its encoder alone."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if config.is_encoder_decoder or any(kind.endswith("EncoderModel") for kind in config.architectures or ()):
        return True
    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)


def _encoder_class(config: Any, name: str) -> tuple[Any, Any]:
    """Return the class of the encoder without any head, and its config."""
    from transformers.models.auto import modeling_auto as auto

    for classes in (auto.MODEL_FOR_TEXT_ENCODING_MAPPING, auto.MODEL_MAPPING):
        if type(config) in classes:
            found: Any = classes[type(config)]
            model_class = found[0] if isinstance(found, tuple) else found  # Funnel has two
            if model_class.main_input_name == "input_ids":
                return model_class, config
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


def _unwrapped(state: dict[str, "Tensor"], base_prefix: str) -> dict[str, "Tensor"]:
    """Take out of the names what the trainer's wrappers put there, such as DDP's `module.` or Lightning's `model.`."""
    state = {_WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    while len(firsts := {name.partition(".")[0] for name in state}) == 1:
        inner = {name.partition(".")[2]: tensor for name, tensor in state.items()}
        if not firsts <= {"module", "state_dict"} and not any(name.startswith(f"{base_prefix}.") for name in inner):
            break
        state = inner
    return state


def _check_findings(findings: dict[str, Any], name: str, *, encoder: bool) -> None:
    """Refuse a model of which any part would be random, and warn of tensors that it leaves out."""
    missing = [*findings["missing_keys"], *(key for key, _, _ in findings["mismatched_keys"])]
    unused = sorted(key for key in findings["unexpected_keys"] if not _NOT_FOR_TEXT.search(key))
    if encoder:  # no state passes through BERT's pooler, or through the head that the model was trained with
        missing = [key for key in missing if not key.startswith("pooler.")]
        unused = [key for key in unused if _IN_AN_ENCODER_BLOCK.search(key)]
    if unmerged := [key for key in unused if "lora_" in key]:
        raise UserError(f"{name} holds an adapter that is not merged, as {unmerged[0]} shows. Merge it, and save it.")
    if missing:
        raise UserError(
            f"{name} has no weights for {min(missing)} in the shape that its config.json gives, so they would be "
            f"random. {EMBEDDINGS_ONLY}"
        )
    if unused:
        logger.warning("%s has %d tensors that its config.json leaves unused, like %s.", name, len(unused), unused[0])


@contextmanager
def _loading(what: str, remedy: str) -> Iterator[None]:
    """Hide transformers' progress bar and its reports, and turn its errors and peft's into one-line UserErrors."""
    from transformers.utils import logging

    had_bar, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    except NumscopeError:
        raise
    except Exception as error:  # they raise no narrower class
        raise UserError(f"Cannot load {what} ({in_a_line(error)}). {remedy}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
