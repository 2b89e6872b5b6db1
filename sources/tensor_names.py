"""Finding a model's input embedding or head among its tensors. In doubt, the error asks for `--tensor`."""

import logging
import re
from collections.abc import Callable, Sequence

import numpy as np

from ..errors import UserError, did_you_mean
from .adapters import Adapter
from .options import SourceOptions
from .tensors import LazyTensor, Weights

# A module's name, after its last dot, as the families of transformers and the well-known training codes have it.
INPUT = (
    r"wte|embed_tokens|word_embeddings?|embed_in|tok_embeddings|tok_emb|tokens_embed|token_embeddings?|token_embd"
    r"|shared|embeddings?|embed|emb|w"
)
OUTPUT = (
    r"lm_head|embed_out|output|output_layer|output_projection|head|decoder|vocab_projector|proj_out|lm_loss"
    r"|unembed(ding)?|generator_lm_head|pred_layer\.proj|lm_head\.out_proj|transformer\.ff_out"
)
PACKED = r"qweight|weight_packed|weight_scale\w*|scales|weight\.absmax|SCB"
# What peft, loralib, and torch's pruning and weight norm keep beside a weight, which is then not the table in use.
UNMERGED = r"lora_.+|modules_to_save\..+|token_adapter\..+|trainable_tokens_.+|parametrizations\..+|weight_(g|mask)"
# Tables of something else than tokens, and the parts of a layer.
_OTHER = re.compile(r"(^|[._])(wpe|pos|positions?|positional|type|segment|patch|vision|visual|audio|\d+)([._]|$)")

logger = logging.getLogger(__name__)


def find_table(
    weights: Weights, ids: Sequence[int], tokens: int, tied: bool | None, options: SourceOptions, name: str
) -> tuple[LazyTensor, str]:
    """Return the table that `options` ask for, and a description of it.

    `ids` are the rows wanted, of a vocabulary of `tokens`. `tied` is what the model's config says, if it does.
    """
    if options.tensor:
        return named_table(weights, options.tensor, name), "as named"
    if options.embedding == "input":
        _refuse_unfinished(weights, INPUT, name)
        # Of two tied tables a file holds one, and some writers keep the head.
        only_the_head = tied and not any(map(_is_called(INPUT), weights.names))
        if only_the_head and (heads := _tables(weights, _is_called(OUTPUT), tokens)):
            return _single_table(heads, ids, name), "input, tied to the output"
        return _input_table(weights, ids, tokens, name), "input"
    _refuse_unfinished(weights, OUTPUT, name)
    if heads := _tables(weights, _is_called(OUTPUT), tokens):
        return _single_table(heads, ids, name), "output"
    _refuse_unfinished(weights, INPUT, name)
    table = _input_table(weights, ids, tokens, name)
    if tied is None:  # the default of transformers is to tie, but an unknown name may hide a head
        others = _tables(weights, lambda other: not _OTHER.search(other) and not _is_called(INPUT)(other), tokens)
        if others := [other for other in others if other.name != table.name]:
            raise UserError(f"{name} has no head by a usual name. Choose with --tensor: {_listed(others)}.")
        return table, "input, since no separate head is stored"
    if not tied:
        raise UserError(f"{name} has an untied head, which is not among its weights. Use --embedding input.")
    return table, "output, tied to the input"


def named_table(weights: Weights, wanted: str, name: str) -> LazyTensor:
    """Return the tensor of this name. `.weight` may be left out, and so may a trainer's prefix if just one has it."""
    spellings = wanted, f"{wanted}.weight"
    found = [each for each in spellings if each in weights.names][:1]
    found = found or [each for each in weights.names if each.endswith(tuple(f".{end}" for end in spellings))]
    if len(found) > 1:
        raise UserError(f"{name} has several tensors named {wanted}. Choose with --tensor: {first_few(found)}.")
    if not found:
        hint = did_you_mean(wanted, weights.names) or f" It has {first_few(weights.names)}."
        raise UserError(f"{name} has no tensor {wanted}.{hint}")
    return weights[found[0]]


def with_adapter(table: LazyTensor, adapter: Adapter, *, as_head: bool, tied: bool) -> LazyTensor:
    """Return an embedding or a head as the adapter leaves it.

    Modules are matched by their role, since a file's names often differ from those that peft saw in memory.
    """
    if not is_token_table(table.name):
        own = [module for module in adapter.modules if f".{module}.weight".endswith(f".{table.name}")]
        return adapter.apply(table, own[0]) if own else table
    if not any(map(is_part_of_token_table, adapter.weights.names)):
        return table
    embeddings, heads = ([*filter(_is_called(role), adapter.modules)] for role in (INPUT, OUTPUT))
    if len(embeddings) > 1 or len(heads) > 1:
        raise adapter.refusal(f"changes several tables of tokens ({first_few([*embeddings, *heads])})")
    own, twin = (heads, embeddings) if as_head else (embeddings, heads)
    return adapter.apply(table, next(iter(own), None), next(iter(twin), None) if tied else None, is_head=as_head)


def is_head(tensor: str) -> bool:
    return _is_called(OUTPUT)(tensor)


def is_part_of_token_table(tensor: str) -> bool:
    """Return True for `wte.weight`, and also for names like `wte.lora_A` and `lm_head.qweight`."""
    return re.search(rf"(^|\.)({INPUT}|{OUTPUT})\.", tensor) is not None and not _OTHER.search(tensor)


def is_token_table(tensor: str) -> bool:
    """Return True for names like `wte.weight`, which mean a row for each token. `embeddings` may be anything."""
    return tensor.endswith(".weight") and _is_called(f"{INPUT}|{OUTPUT}")(tensor)


def _input_table(weights: Weights, ids: Sequence[int], tokens: int, name: str) -> LazyTensor:
    if usual := _tables(weights, _is_called(INPUT), tokens):
        return _single_table(usual, ids, name)
    if misfits := _tables(weights, _is_called(INPUT), tokens=0):
        return misfits[0]  # whose misfit the caller explains
    if flat := [tensor for tensor in filter(_is_called(INPUT), weights.names) if _is_flat(weights[tensor])]:
        raise UserError(
            f"{name} has {flat[0]} with the shape {list(weights[flat[0]].shape)}, which is no table. "
            "If FSDP or ZeRO-3 sharded it, gather the weights before saving them."
        )
    others = _tables(weights, lambda other: not _OTHER.search(other) and not _is_called(OUTPUT)(other), tokens)
    if len(others) == 1 and len(weights.names) == 1:
        return others[0]
    if len(others) == 1 and others[0].shape[0] < 1.1 * tokens + 128:
        logger.warning("%s has no embedding by a usual name. Only %s has a row for each token.", name, others[0].name)
        return others[0]
    choices = _listed(others) if others else first_few(weights.names)
    raise UserError(f"{name} has no input embedding by a usual name. Choose with --tensor: {choices}.")


def _is_flat(tensor: LazyTensor) -> bool:
    return is_token_table(tensor.name) and len(tensor.shape) < 2


def _is_called(modules: str) -> Callable[[str], bool]:
    pattern = re.compile(rf"(.*\.)?({modules})(\.weight)?")
    return lambda name: bool(pattern.fullmatch(name)) and not _OTHER.search(name)


def _tables(weights: Weights, by_name: Callable[[str], bool], tokens: int) -> list[LazyTensor]:
    """Return the matrices with such a name that have a row, or a column, for each token."""
    named = (weights[name] for name in weights.names if by_name(name))
    return [tensor for tensor in named if len(tensor.shape) == 2 and max(tensor.shape) >= tokens]


def _single_table(tables: list[LazyTensor], ids: Sequence[int], name: str) -> LazyTensor:
    """Return one of several tables if they are equal in these rows, as in an encoder and its decoder, or raise."""
    first, *others = sorted(tables, key=lambda table: len(table.name))
    comparable = "float" in first.dtype and first.shape[0] > max(ids)
    for other in others:
        alike = comparable and (other.shape, other.dtype) == (first.shape, first.dtype)
        if not alike or not np.array_equal(other.rows(ids), first.rows(ids)):
            raise UserError(f"{name} has several such tables, which differ. Choose with --tensor: {_listed(tables)}.")
    return first


def _refuse_unfinished(weights: Weights, modules: str, name: str) -> None:
    """Refuse a table whose values are not all in its weight."""
    packed, unmerged = (re.compile(rf"(.*\.)?({modules})\.({parts})") for parts in (PACKED, UNMERGED))
    for tensor in (each for each in weights.names if not _OTHER.search(each)):
        if packed.fullmatch(tensor):
            raise UserError(f"{name} has this table quantised, as {tensor} shows. Use the unquantised model.")
        if unmerged.fullmatch(tensor):
            raise UserError(
                f"{name} has an adapter or a reparametrisation on this table, as {tensor} shows. Merge it into the "
                "weight and save again, or give the folder of peft's save_pretrained."
            )


def _listed(tables: Sequence[LazyTensor]) -> str:
    return first_few([f"{table.name} {list(table.shape)}" for table in tables])


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:6], *["..."] * (len(names) > 6)]) or "none"
