"""Opening a Hugging Face model as a `Subject`. No code from the model's repository is ever run."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models
from torch import Tensor, nn

from ...core.formatting import count
from ...data.vocabulary import FEWEST_NUMBERS, default_spelling, number_tokens
from ...errors import UserError, in_a_line
from ..files import optional_json
from ..locations import Location
from ..options import SourceOptions
from ..saved_model import EMBEDDINGS_ONLY, READABLE, SavedModel, is_encoder
from ..vocabularies import converted_tokenizer
from ..weights import BASE, CODED, read_model
from .network import HookedModel
from .prompt import Ids, Side, Token
from .subject import Precision, Subject

CACHE_NAMES = ("cache", "past_key_values")  # transformers is changing from the second to the first


def _inputs(tokens: Tensor, device: torch.device) -> dict[str, Any]:
    return {"input_ids": tokens.to(device), "attention_mask": torch.ones_like(tokens, device=device)}


class HookedPretrainedModel(HookedModel):
    def __init__(self, model: Any, name: str) -> None:
        config = model.config.get_text_config()
        blocks = _blocks_of(model.get_decoder(), config, name)
        super().__init__(model, blocks[0], blocks, _context_of(config))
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
            self.model(**_inputs(tokens, self.device), use_cache=False)
        return found[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """Run the model on one token, with `hidden` as its head's input, since some models scale or cap the logits."""
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: hidden[None]):
            return self.model(**_inputs(torch.zeros(1, 1, dtype=torch.int64), self.device), use_cache=False).logits[0]

    def next_logits(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        inputs = _inputs(tokens, self.device)
        if self._cache_name and cache is not None:
            # With no mask: attention would want it over all the tokens, and Mamba over the new one.
            inputs = {"input_ids": inputs["input_ids"][:, -1:], self._cache_name: cache}
        output = self.model(**inputs, use_cache=bool(self._cache_name), **self._last_only)
        return output.logits[:, -1], output.get(self._cache_name) if self._cache_name else None


class HookedEncoder(HookedModel):
    """A stack of blocks in which every token sees the whole prompt. It has no head."""

    is_causal = False

    def __init__(self, model: Any, name: str) -> None:
        blocks = _blocks_of(model, model.config, name)
        super().__init__(model, blocks[0], blocks, _context_of(model.config))
        self.name = name

    def table(self, side: Side) -> Tensor:
        if side == "output":
            raise UserError(f"{self.name} is read as an encoder, which has no head. Use its input embedding.")
        return self.module.get_input_embeddings().weight  # type: ignore[operator]

    def hidden(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        return self.module(**_inputs(tokens, self.device)).last_hidden_state

    def check_states(self, tokens: Tensor, states: list[Tensor]) -> None:
        """Refuse hooked states that are not the model's own, as in XLM, whose blocks are no single modules."""
        with self.running():
            reported = self.module(**_inputs(tokens, self.device), output_hidden_states=True).hidden_states
        pairs = zip(states[:-1], reported[:-1], strict=True)  # the last is reported after any final norm
        if len(states) != len(reported) or not all(torch.equal(ours, theirs) for ours, theirs in pairs):
            raise UserError(f"{self.name} changes its states between the blocks that can be read. {EMBEDDINGS_ONLY}")


class PretrainedTokenizer:
    """A prompt begins with whatever the tokenizer puts first, such as Llama's BOS, and nothing is put after it."""

    def __init__(self, tokenizer: Tokenizer, stop_ids: frozenset[int], rows: int, name: str) -> None:
        """`rows` is the number of rows in the model's embedding."""
        self.tokenizer, self.stop_ids, self._rows, self._name = tokenizer, stop_ids, rows, name
        unknown = getattr(tokenizer.model, "unk_token", None)
        self._unknown_id = tokenizer.token_to_id(unknown) if unknown else None
        if isinstance(tokenizer.model, models.Unigram):
            self._unknown_id = json.loads(tokenizer.to_str())["model"]["unk_id"]
        sample = tokenizer.encode("1")
        if 0 not in sample.special_tokens_mask:
            raise UserError(f"The tokenizer of {name} gives no token for the text '1'. {EMBEDDINGS_ONLY}")
        self._lead = [(self._in_table(id_), 0, 0) for id_ in sample.ids[: sample.special_tokens_mask.index(0)]]

    def encode(self, text: str, *, strict: bool = True) -> list[Token]:
        found = self.tokenizer.encode(text, add_special_tokens=False)
        tokens = [(self._in_table(id_), *span) for id_, span in zip(found.ids, found.offsets, strict=True)]
        for id_, start, end in tokens if strict else ():
            if id_ == self._unknown_id and text[start:end] != self.tokenizer.id_to_token(id_):
                raise UserError(f"The tokenizer cannot spell {text[start:end]!r}, in {text[:80]!r}. Use other words.")
        return [*self._lead, *tokens]

    @property
    def closing_ids(self) -> Ids:
        """What the tokenizer would put after a text, such as BERT's [SEP] or T5's </s>."""
        sample = self.tokenizer.encode("1")
        added = sample.special_tokens_mask[::-1].index(0)
        return tuple(map(self._in_table, sample.ids[len(sample) - added :]))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def _in_table(self, id_: int) -> int:
        if id_ >= self._rows:
            raise UserError(
                f"The tokenizer of {self._name} gives the token {self.tokenizer.id_to_token(id_)!r} the id {id_}, and "
                f"the model's embedding has {self._rows} rows. Use the tokenizer that the model was trained with."
            )
        return id_


def open_model(location: Location, device: torch.device, *, untrained: bool, precision: Precision) -> Subject:
    saved = SavedModel.open(location)
    name, config = saved.name, saved.architecture
    if (base := saved.config.get(BASE, 10)) != 10:
        raise UserError(f"{name} was exported from a run in base {base}, and prompts here are decimal. Give the run.")
    tokenizer, stop_ids = _tokenizer_of(saved, config)
    model, encoder = saved.load(precision, untrained=untrained), is_encoder(config)
    try:
        subject = subject_of(name, model.to(device), tokenizer, stop_ids, untrained=untrained, encoder=encoder)
    except torch.OutOfMemoryError:
        raise UserError(f"{name} does not fit on {device}. Try --precision bfloat16, or --device cpu.") from None
    if not untrained and not saved.adapter:  # which that probe would load a second time
        _check_same_embeddings(saved, subject)
    adapter = f", with its adapter {saved.facts['adapter']}" if saved.adapter and not untrained else ""
    is_coded = bool(saved.config.get(CODED)) and not untrained
    return replace(subject, description=subject.description + adapter, commit=saved.commit, by_construction=is_coded)


def subject_of(
    name: str,
    model: Any,
    tokenizer: Tokenizer,
    stop_ids: Sequence[int] = (),
    *,
    untrained: bool = False,
    encoder: bool = False,
) -> Subject:
    network = (HookedEncoder if encoder else HookedPretrainedModel)(model.eval(), name)
    _check_residual_stream(network, name)
    rows, runs = len(network.table("input")), number_tokens(tokenizer)
    chosen, spaced = (
        tuple(takewhile(lambda id_: id_ < rows, run.ids)) for run in (default_spelling(runs), runs["space"])
    )
    prompt_tokenizer = PretrainedTokenizer(tokenizer, frozenset(stop_ids), rows, name)
    kind = f"{model.config.model_type} encoder" if encoder else model.config.model_type
    return Subject(
        name,
        network,
        prompt_tokenizer,
        number_ids=chosen or spaced,
        spaced_ids=spaced if chosen and spaced != chosen else (),
        description=f"{kind}, {count(model.num_parameters())} parameters",
        untrained=untrained,
        closing_ids=prompt_tokenizer.closing_ids if encoder else (),
    )


def _blocks_of(stack: nn.Module, config: Any, name: str) -> list[nn.Module]:
    """Return the blocks of an encoder or a decoder: its first list with a module for each layer."""
    for module in stack.modules():
        if isinstance(module, nn.ModuleList) and len(module) == getattr(config, "num_hidden_layers", None):
            return list(module)
    raise UserError(f"{name} is no plain stack of blocks, so its layers cannot be read. Leave out --analysis.")


def _context_of(config: Any) -> int | None:
    context = getattr(config, "max_position_embeddings", None)
    return context if context and context > 0 else None


def _tokenizer_of(saved: SavedModel, config: Any) -> tuple[Tokenizer, list[int]]:
    """Return the tokenizer from which the embedding probe takes its rows, and the ids that end an answer."""
    files, tokenizer = saved.tokenizer_files, saved.tokenizer
    settings = optional_json(files, "special_tokens_map.json") | optional_json(files, "tokenizer_config.json")
    if isinstance(vocabulary := tokenizer, Mapping):
        converted = converted_tokenizer(files, config)
        tokenizer, settings = converted.backend_tokenizer, {"eos_token": converted.eos_token} | settings
        if default_spelling(number_tokens(tokenizer)).ids != default_spelling(number_tokens(vocabulary)).ids:
            raise UserError(
                f"{type(converted).__name__} gives other number tokens than the vocabulary of {saved.name} lists. "
                "Save the tokenizer.json that the model was trained with beside it."
            )
    assert isinstance(tokenizer, Tokenizer)
    tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
    end = settings.get("eos_token")
    end = end.get("content") if isinstance(end, dict) else end
    own_ends: Any = optional_json(saved.files, "generation_config.json").get("eos_token_id")  # one, several or None
    own_ends = getattr(config.get_text_config(), "eos_token_id", None) if own_ends is None else own_ends
    ends = [tokenizer.token_to_id(end) if isinstance(end, str) else None, *np.ravel(own_ends)]
    return tokenizer, [int(id_) for id_ in ends if id_ is not None]


def _check_residual_stream(network: HookedModel, name: str) -> None:
    """Refuse a model that has no single stream, or that transformers loads as causal though it reads ahead."""
    tokens, states = torch.tensor([[1, 2, 3], [1, 2, 4]]), []

    def keep(layer: int, state: Tensor) -> Tensor:
        states.append(state)
        return state

    try:
        with network.running(keep):
            network.hidden(tokens)
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{name} cannot be run on text ({in_a_line(error)}). {EMBEDDINGS_ONLY}") from error
    if any(state.shape[:-1] != tokens.shape for state in states):
        raise UserError(f"{name} has several residual streams, or none of [batch, time, width]. {EMBEDDINGS_ONLY}")
    first, second = torch.cat([state[:, 1].float() for state in states], dim=1)
    if isinstance(network, HookedEncoder):
        network.check_states(tokens, states)
    elif (first - second).norm() > max(1e-4, network.rounding) * first.norm():
        raise UserError(f"{name} reads the tokens ahead, and transformers does not list it as an encoder. {READABLE}")


def _check_same_embeddings(saved: SavedModel, subject: Subject) -> None:
    """Refuse a model whose number embeddings, as loaded, are not those that the embedding probe reads in its files."""
    if len(subject.number_ids) < FEWEST_NUMBERS:
        return
    try:
        stored = read_model(saved, SourceOptions(max_numbers=len(subject.number_ids)))
    except UserError:  # then that probe gives no answer that could differ
        return
    loaded = subject.number_embeddings[: len(stored.rows)]
    tolerance = max(1e-5, subject.network.rounding) * np.abs(loaded).max()
    if stored.rows.shape != loaded.shape or (np.abs(stored.rows - loaded) > tolerance).any():
        raise UserError(
            f"{saved.name} loads with other number embeddings than those in {stored.facts['tensor']}, which the "
            "embedding probe reads. Load it with transformers, and save it again in a new folder."
        )
