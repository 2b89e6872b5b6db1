"""Opening a causal Hugging Face model as a `Subject`. No code from the model's repository is ever run."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ...data.vocabulary import number_tokens
from ...errors import UserError, in_a_line
from ...formatting import count
from ..hub import model_folder
from ..locations import Location
from .edit import Side
from .network import HookedModel
from .prompt import Token
from .subject import Precision, Subject

CAUSAL_ONLY = "Hidden states are read from causal language models, such as gpt2. Leave out --analysis."
CACHE_NAMES = ("cache", "past_key_values")  # transformers is changing from the second to the first


class HookedPretrainedModel(HookedModel):
    def __init__(self, model: Any, name: str) -> None:
        config = model.config.get_text_config()
        stacks = [
            module
            for module in model.get_decoder().modules()
            if isinstance(module, nn.ModuleList) and len(module) == getattr(config, "num_hidden_layers", None)
        ]
        if not stacks:
            raise UserError(f"{name} is no plain stack of blocks, so its layers cannot be read. Leave out --analysis.")
        context = getattr(config, "max_position_embeddings", None)
        super().__init__(model, stacks[0][0], list(stacks[0]), context if context and context > 0 else None)
        self.model = model
        takes = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in CACHE_NAMES if name in takes), None)
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}

    def table(self, side: Side) -> Tensor:
        return (self.model.get_input_embeddings() if side == "input" else self.model.get_output_embeddings()).weight

    def hidden(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        found = []

        def keep(_: nn.Module, args: tuple[Tensor]) -> Tensor:
            found.append(args[0])
            return args[0][:, :0]  # no logits are wanted

        with self.model.get_output_embeddings().register_forward_pre_hook(keep):
            self.model(**self._inputs(tokens), use_cache=False)
        return found[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """Run the model on one token, with `hidden` as its head's input, since some models scale or cap the logits."""
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: hidden[None]):
            return self.model(**self._inputs(torch.zeros(1, 1, dtype=torch.int64)), use_cache=False).logits[0]

    def next_logits(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        inputs = self._inputs(tokens)
        if self._cache_name and cache is not None:
            # With no mask: attention would want it over all the tokens, and Mamba over the new one.
            inputs = {"input_ids": inputs["input_ids"][:, -1:], self._cache_name: cache}
        output = self.model(**inputs, use_cache=bool(self._cache_name), **self._last_only)
        return output.logits[:, -1], output.get(self._cache_name) if self._cache_name else None

    def _inputs(self, tokens: Tensor) -> dict[str, Any]:
        tokens = tokens.to(self.device)
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


class TransformersTokenizer:
    """A prompt begins with whatever the tokenizer puts first, such as Llama's BOS, and nothing is put after it."""

    def __init__(self, tokenizer: Any, generation_config: Any) -> None:
        self.tokenizer = tokenizer
        own_ends: Any = getattr(generation_config, "eos_token_id", None)  # one, several or None
        ends = [tokenizer.eos_token_id, *np.ravel(own_ends)]
        self.stop_ids = frozenset(int(id_) for id_ in ends if id_ is not None)
        sample = tokenizer("1", return_special_tokens_mask=True)
        self._lead = [(id_, 0, 0) for id_ in sample["input_ids"][: sample["special_tokens_mask"].index(0)]]

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        found = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        tokens = [(id_, *span) for id_, span in zip(found["input_ids"], found["offset_mapping"], strict=True)]
        for id_, start, end in tokens if strict else ():
            if id_ == self.tokenizer.unk_token_id and text[start:end] != self.tokenizer.unk_token:
                raise UserError(f"The tokenizer cannot spell {text[start:end]!r}, in {text[:80]!r}. Use other words.")
        return [*self._lead, *tokens]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids))


def open_model(location: Location, device: torch.device, *, untrained: bool, precision: Precision) -> Subject:
    name, folder, dtype = str(location), model_folder(location), getattr(torch, precision)

    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    with _loading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.is_encoder_decoder or any("MaskedLM" in kind for kind in config.architectures or ()):
            raise UserError(f"{name} is a {config.model_type} model. {CAUSAL_ONLY}")
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if untrained:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
        else:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
            )
            model, findings = loaded
            if missing := sorted(findings["missing_keys"]):
                raise UserError(f"{name} has no weights for {missing[0]}, which would be random. {CAUSAL_ONLY}")
    try:
        subject = subject_of(name, model.to(device), tokenizer, untrained=untrained)
    except torch.OutOfMemoryError:
        raise UserError(f"{name} does not fit on {device}. Try --precision bfloat16, or --device cpu.") from None
    return replace(subject, commit=folder.name if location.kind == "hub" else None)


def subject_of(name: str, model: Any, tokenizer: Any, *, untrained: bool = False) -> Subject:
    if not tokenizer.is_fast or not tokenizer("1", add_special_tokens=False)["input_ids"]:
        raise UserError(f"{name} has no tokenizer that says where its tokens lie. Save a tokenizer.json beside it.")
    network = HookedPretrainedModel(model.eval(), name)
    _check_causal(network, name)
    runs = number_tokens(tokenizer.backend_tokenizer)
    bare, spaced = runs["bare"].ids, runs["space"].ids
    return Subject(
        name,
        network,
        TransformersTokenizer(tokenizer, getattr(model, "generation_config", None)),
        number_ids=bare or spaced,
        spaced_ids=spaced if bare and spaced != bare else (),
        description=f"{model.config.model_type}, {count(model.num_parameters())} parameters",
        untrained=untrained,
    )


def _check_causal(network: HookedModel, name: str) -> None:
    """Refuse a model that reads later tokens. transformers loads some encoders as if they were causal."""
    try:
        first, second = network.states(np.array([[1, 2, 3], [1, 2, 4]]), np.array([[1], [1]]))
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"The residual stream of {name} cannot be read ({in_a_line(error)}).") from error
    if np.linalg.norm(first - second) > max(1e-4, network.rounding) * np.linalg.norm(first):
        raise UserError(f"{name} reads the tokens ahead. {CAUSAL_ONLY}")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Hide transformers' progress bar, and turn its errors into one-line UserErrors."""
    from transformers.utils import logging

    had_bar = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{name} needs its repository's own code, which is never run. Leave out --analysis."
            ) from None
        raise UserError(f"transformers cannot load {name} ({in_a_line(error)}). Check the model's files.") from error
    finally:
        if had_bar:
            logging.enable_progress_bar()
