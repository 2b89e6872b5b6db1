"""Finding the numbers' rows among a model's tensors: which tensor is the table, and whether the tokenizer fits it.

transformers could name the table only by loading the whole model, and not at all for another trainer's checkpoint. So
the table is found by its name and shape. In doubt, the error asks for `--tensor`.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.formatting import listed
from ..errors import UserError, did_you_mean
from .files import FLOATS, LazyTensor, Tensors
from .options import Embeddings, SourceOptions
from .saved_model import SavedModel
from .vocabularies import NumberRows, named_tokenizer

# What `numscope export` notes of the numbers, in config.json or in safetensors' metadata.
NUMBER_IDS, BASE = "numscope_number_ids", "numscope_base"
CODED = "numscope_coded"  # in the export of a model whose input rows are a built-in code
EXPORTED = (NUMBER_IDS, BASE, CODED)
TIED = "tie_word_embeddings"
FEW_TOKENS = 8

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


def read_model(model: SavedModel, options: SourceOptions) -> Embeddings:
    # The tokenizer comes before the weights: it is small, and may make them needless.
    numbers, options = number_rows(lambda: model.tokenizer, model.config, options, model.name)
    # Only an adapter that changes the table calls for the whole model.
    if model.adapter and (options.tensor or any(map(_is_part_of_token_table, model.adapter_tensors))):
        tensors: Tensors = {name: LazyTensor.of_torch(each, name) for name, each in model.load().state_dict().items()}
    else:
        tensors = model.tensors
    found = read_vocabulary(tensors, model.config, numbers, options, model.name)
    return replace(found, facts=found.facts | model.facts)


def number_rows(
    own_tokenizer: Callable[[], Any], config: dict[str, Any], options: SourceOptions, name: str
) -> tuple[NumberRows, SourceOptions]:
    """Return which rows of a model are numbers, and the options without a `--tokenizer` that was not used.

    A model keeps its own tokenizer: one meant for another source may fit this table's size and not its rows.
    """
    if options.tokenizer:
        with suppress(UserError):
            if NUMBER_IDS in config or own_tokenizer() is not None:
                logger.warning("%s says itself which rows are numbers, so --tokenizer is not used for it.", name)
                options = replace(options, tokenizer=None)
    if config.get(NUMBER_IDS) and options.tokens in ("auto", "bare"):
        return NumberRows.recorded(config[NUMBER_IDS], options), options
    tokenizer = named_tokenizer(options.tokenizer) if options.tokenizer else own_tokenizer()
    return NumberRows.of(tokenizer, options, name), options


def read_vocabulary(
    tensors: Tensors, config: dict[str, Any], numbers: NumberRows, options: SourceOptions, name: str
) -> Embeddings:
    """Read the numbers' rows from the table that `options` ask for."""
    table, side = _find_table(
        tensors, numbers.chosen.ids, _fewest_rows(numbers, options), _is_tied(config), options, name
    )
    check_is_floats(table, name)
    found = read_rows(table, numbers, options, name)
    facts = found.facts | {"embedding": side, "tensor": str(table)}
    is_code = bool(config.get(CODED)) and not _is_called(OUTPUT)(table.name)
    return Embeddings(found.rows, str(config.get("model_type", "")), facts, config.get(BASE, 10), is_code)


def read_rows(table: LazyTensor, numbers: NumberRows, options: SourceOptions, name: str) -> Embeddings:
    """Read the numbers' rows, after checking that the table has a row for each token, and at most some padding."""
    check_is_matrix(table, name)
    rows, tokens = table.shape[0], numbers.tokens or 0
    size = f"{name}: {table}, is read with a tokenizer of {tokens:,} tokens."
    if rows < _fewest_rows(numbers, options):
        raise UserError(f"{size} It is transposed, or they do not belong together. Check --tokenizer and --tensor.")
    for number, id_ in enumerate(numbers.chosen.ids):
        if not 0 <= id_ < rows:
            raise UserError(f"{size} It has no row for {number}. Check the tokenizer, or give --max-numbers {number}.")
    if tokens and rows > 1.1 * tokens + 128:
        logger.warning("%s If they do not belong together, the rows that are read are not numbers.", size)
    facts = {"tokens": numbers.in_words, **({"tokenizer": options.tokenizer} if options.tokenizer else {})}
    return Embeddings(table.rows(numbers.chosen.ids), facts=facts)


def check_is_floats(table: LazyTensor, name: str) -> None:
    if table.dtype not in (dtype for dtype, _ in FLOATS.values()):
        raise UserError(f"{name} has {table.name} as {table.dtype}. Give floats, and not quantised weights.")


def check_is_matrix(table: LazyTensor, name: str) -> None:
    if len(table.shape) != 2:
        raise UserError(f"{name}: {table.name} has the shape {table.shape}. Give an [N, d] table.")


def _is_tied(config: dict[str, Any]) -> bool | None:
    """Return whether the config ties the embeddings, or None. In a joined encoder-decoder the decoder's counts."""
    parts = (config.get("decoder"), config, config.get("text_config"))
    return next((part[TIED] for part in parts if isinstance(part, dict) and TIED in part), None)


def _fewest_rows(numbers: NumberRows, options: SourceOptions) -> int:
    """A model's own tokenizer may have gained a few tokens since the table was made. One that is given may not."""
    if not (tokens := numbers.tokens):
        return max(numbers.chosen.ids) + 1
    return tokens if options.tokenizer else tokens - max(FEW_TOKENS, tokens // 100)


def _is_part_of_token_table(tensor: str) -> bool:
    """Return True for `wte.weight`, and also for names like `wte.lora_A` and `lm_head.qweight`."""
    return re.search(rf"(^|\.)({INPUT}|{OUTPUT})\.", tensor) is not None and not _OTHER.search(tensor)


def _find_table(
    tensors: Tensors, ids: Sequence[int], tokens: int, tied: bool | None, options: SourceOptions, name: str
) -> tuple[LazyTensor, str]:
    """Return the table that `options` ask for, and a description of it.

    `ids` are the rows wanted, of a vocabulary of `tokens`. `tied` is what the model's config says, if it does.
    """
    if options.tensor:
        return named_table(tensors, options.tensor, name), "as named"
    if options.embedding == "input":
        _refuse_unfinished(tensors, INPUT, name)
        # Of two tied tables a file holds one, and some writers keep the head.
        only_the_head = tied and not any(map(_is_called(INPUT), tensors))
        if only_the_head and (heads := _tables(tensors, _is_called(OUTPUT), tokens)):
            return _single_table(heads, ids, name), "input, tied to the output"
        return _input_table(tensors, ids, tokens, name), "input"
    _refuse_unfinished(tensors, OUTPUT, name)
    if heads := _tables(tensors, _is_called(OUTPUT), tokens):
        return _single_table(heads, ids, name), "output"
    _refuse_unfinished(tensors, INPUT, name)
    table = _input_table(tensors, ids, tokens, name)
    if tied is None:  # the default of transformers is to tie, but an unknown name may hide a head
        others = _tables(tensors, lambda other: not _OTHER.search(other) and not _is_called(INPUT)(other), tokens)
        if others := [other for other in others if other.name != table.name]:
            raise UserError(f"{name} has no head by a usual name. Choose with --tensor: {_listed(others)}.")
        return table, "input, since no separate head is stored"
    if not tied:
        raise UserError(f"{name} has an untied head, which is not among its weights. Use --embedding input.")
    return table, "output, tied to the input"


def named_table(tensors: Tensors, wanted: str, name: str) -> LazyTensor:
    """Return the tensor of this name. `.weight` may be left out, and so may a trainer's prefix if just one has it."""
    spellings = wanted, f"{wanted}.weight"
    found = [each for each in spellings if each in list(tensors)][:1]
    found = found or [each for each in tensors if each.endswith(tuple(f".{end}" for end in spellings))]
    if len(found) > 1:
        raise UserError(f"{name} has several tensors named {wanted}. Choose with --tensor: {listed(found)}.")
    if not found:
        hint = did_you_mean(wanted, tensors) or f" It has {listed(tensors)}."
        raise UserError(f"{name} has no tensor {wanted}.{hint}")
    return tensors[found[0]]


def is_token_table(tensor: str) -> bool:
    """Return True for names like `wte.weight`, which mean a row for each token. `embeddings` may be anything."""
    return tensor.endswith(".weight") and _is_called(f"{INPUT}|{OUTPUT}")(tensor)


def _input_table(tensors: Tensors, ids: Sequence[int], tokens: int, name: str) -> LazyTensor:
    if usual := _tables(tensors, _is_called(INPUT), tokens):
        return _single_table(usual, ids, name)
    if misfits := _tables(tensors, _is_called(INPUT), tokens=0):
        return misfits[0]  # whose misfit the caller explains
    if flat := [tensor for tensor in filter(_is_called(INPUT), tensors) if is_token_table(tensor)]:
        raise UserError(f"{name} has {tensors[flat[0]]}, which is no table. If it is a shard, gather the weights.")
    others = _tables(tensors, lambda other: not _OTHER.search(other) and not _is_called(OUTPUT)(other), tokens)
    if len(others) == 1 and len(tensors) == 1:
        return others[0]
    if len(others) == 1 and others[0].shape[0] < 1.1 * tokens + 128:
        logger.warning("%s has no embedding by a usual name. Only %s has a row for each token.", name, others[0].name)
        return others[0]
    choices = _listed(others) if others else listed(tensors) or "none"
    raise UserError(f"{name} has no input embedding by a usual name. Choose with --tensor: {choices}.")


def _is_called(modules: str) -> Callable[[str], bool]:
    pattern = re.compile(rf"(.*\.)?({modules})(\.weight)?")
    return lambda name: bool(pattern.fullmatch(name)) and not _OTHER.search(name)


def _tables(tensors: Tensors, by_name: Callable[[str], bool], tokens: int) -> list[LazyTensor]:
    """Return the matrices with such a name that have a row, or a column, for each token."""
    named = (tensors[name] for name in tensors if by_name(name))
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


def _refuse_unfinished(tensors: Tensors, modules: str, name: str) -> None:
    """Refuse a table whose values are not all in its weight."""
    packed, unmerged = (re.compile(rf"(.*\.)?({modules})\.({parts})") for parts in (PACKED, UNMERGED))
    for tensor in (each for each in tensors if not _OTHER.search(each)):
        if packed.fullmatch(tensor):
            raise UserError(f"{name} has this table quantised, as {tensor} shows. Use the unquantised model.")
        if unmerged.fullmatch(tensor):
            raise UserError(
                f"{name} has an adapter or a reparametrisation on this table, as {tensor} shows. Merge it into the "
                "weight and save again, or give the folder of peft's save_pretrained."
            )


def _listed(tables: Sequence[LazyTensor]) -> str:
    return listed([f"{table.name} {list(table.shape)}" for table in tables])
