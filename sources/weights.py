"""Reading the numbers' rows from a Hugging Face model, another trainer's checkpoint, or an array."""

import json
import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.vocabulary import FEWEST_NUMBERS, USUAL_NUMBERS
from ..errors import UserError, did_you_mean
from .adapters import ADAPTER_FILES, Adapter
from .files import (
    ARRAY,
    TYPE_NAMES,
    LazyTensor,
    ModelFolder,
    Weights,
    is_npz,
    is_safetensors,
    read_config,
    safetensors_metadata,
)
from .options import Embeddings, SourceOptions
from .saved_model import SavedModel
from .text_tables import TextTable
from .vectors import unbroken_run
from .vocabularies import NumberRows, has_tokenizer, named_tokenizer, tokenizer_of

# What `numscope export` notes of the numbers, in config.json or in safetensors' metadata.
NUMBER_IDS, BASE = "numscope_number_ids", "numscope_base"
CODED = "numscope_coded"  # in the export of a model whose input rows are a built-in code
TIED = "tie_word_embeddings"

# More rows than any tokenizer has numbers: this is probably a whole vocabulary.
SUSPICIOUS_ROWS = 10_000
# Such an array is probed whole only if it has at most this many values, or the user asks.
MOST_VALUES = 1 << 23
FEW_TOKENS = 8

logger = logging.getLogger(__name__)


def read_model(model: SavedModel, options: SourceOptions) -> Embeddings:
    name, config, _ = model.name, model.config, model.shards  # a folder without weights is refused first
    if options.tokenizer and (NUMBER_IDS in config or model.has_readable_tokenizer):
        options = _ignore_tokenizer(options, name)
    # The tokenizer comes before the weights: it is small, and may make them needless.
    numbers = _numbers(lambda: model.tokenizer, config.get(NUMBER_IDS), options, name)
    found = _read_vocabulary(model.weights, config, numbers, options, name, model.adapter)
    return replace(found, facts=found.facts | model.facts)


def read_table(table: LazyTensor, options: SourceOptions, name: str) -> Embeddings:
    """Read a file's only table: as a whole vocabulary if there is a tokenizer, or else row n as the number n."""
    if not options.tokenizer:
        return _read_plain(table, options, name)
    _refuse_output_embedding(options, name)
    numbers = NumberRows.of(named_tokenizer(options.tokenizer), options, name)
    _check_fit(table, numbers, options, name)
    return Embeddings(table.rows(numbers.chosen.ids), facts=_token_facts(numbers, options))


def read_text_table(text: TextTable, options: SourceOptions) -> Embeddings:
    """Read a CSV file or the like: as an array if its rows are just 0 to N - 1, and otherwise as word vectors."""
    name, (lines, is_array) = str(text.path), text.lines_by_number()
    if is_array:
        found = read_table(text.tensor([lines[number] for number in range(len(lines))]), options, name)
        return replace(found, facts=found.facts | {"layout": text.layout})
    _refuse_output_embedding(options, name)
    if options.tokenizer or options.tokens not in ("auto", "bare"):
        raise UserError(f"{name} names its rows, and the bare numbers are read. Leave out --tokenizer and --tokens.")
    count, tokens = unbroken_run(lines, options.limit, f"{name} ({text.layout})")
    rows = text.tensor([lines[number] for number in range(count)]).whole()
    return Embeddings(rows, facts={"tokens": tokens, "layout": text.layout})


def read_named_tensors(path: Path, options: SourceOptions) -> Embeddings:
    """Read a safetensors, PyTorch or .npz file, which holds a model's weights or a table of the numbers."""
    files, name = ModelFolder(path.parent), str(path)
    weights, metadata = Weights(files, [path.name]), safetensors_metadata(path) if is_safetensors(path) else {}
    if not weights.names:
        raise UserError(f"{name} holds no tensors. Give the file that has the model's weights.")
    if path.name.startswith("consolidated.0") and "consolidated.01.pth" in files.names:
        raise UserError(f"{name} is one GPU's slice of each table. Convert the model to transformers' format.")
    recorded = {key: json.loads(metadata[key]) for key in (NUMBER_IDS, BASE, CODED) if key in metadata}
    if recorded and options.tokenizer:
        options = _ignore_tokenizer(options, name)
    is_a_model = any(map(is_token_table, weights.names))
    if path.name in ADAPTER_FILES and not (is_a_model or options.tensor):
        raise UserError(f"{name} is an adapter, which needs its config and its base. Give its folder, {path.parent}.")
    if path.name not in ADAPTER_FILES and not set(ADAPTER_FILES).isdisjoint(files.names) and is_a_model:
        logger.warning("%s is read without the adapter beside it. To apply that, give the folder.", name)
    # A trainer's folder may hold any tokenizer. Only the files of save_pretrained are known to belong together.
    is_pretrained = is_safetensors(path) or path.name.startswith("pytorch_model")
    if recorded or options.tokenizer or (is_a_model and is_pretrained and has_tokenizer(files)):
        if re.search(r"-\d+-of-\d+\.", path.name) and options.embedding == "output":
            raise UserError(f"{name} is one shard, and the head may be in another. Give the model's folder.")
        config = recorded or (read_config(files) if is_pretrained else {})
        if not recorded and not options.tokenizer:
            logger.info("Using the tokenizer beside %s.", name)
        numbers = _numbers(lambda: tokenizer_of(files), config.get(NUMBER_IDS), options, name)
        return _read_vocabulary(weights, config, numbers, options, name)
    # A model's table of tokens is taken for a table of numbers only at the user's word.
    if options.tensor or (len(weights.names) == 1 and not is_a_model):
        table = named_table(weights, options.tensor or weights.names[0], name)
        if not (is_npz(path) and "int" in table.dtype):  # as in an .npy file, these are no quantised weights
            _check_type(table, name)
        return _read_plain(table, options, name)
    if is_a_model:
        beside = f", such as {path.with_name('tokenizer.json')}" if "tokenizer.json" in files.names else ""
        raise UserError(
            f"{name} is a model's weights, and no numscope checkpoint. Say which rows are numbers with --tokenizer"
            f"{beside}; if row n is the number n, name the table with --tensor."
        )
    raise UserError(f"{name} has {len(weights.names)} tensors. Choose with --tensor: {first_few(weights.names)}.")


def _ignore_tokenizer(options: SourceOptions, name: str) -> SourceOptions:
    """Drop `--tokenizer`, with a warning. One meant for another source may fit this table's size and not its rows."""
    logger.warning("%s says itself which rows are numbers, so --tokenizer is not used for it.", name)
    return replace(options, tokenizer=None)


def _numbers(
    own_tokenizer: Callable[[], Any], recorded: list[int] | None, options: SourceOptions, name: str
) -> NumberRows:
    if options.tokenizer:
        return NumberRows.of(named_tokenizer(options.tokenizer), options, name)
    if recorded and options.tokens in ("auto", "bare"):
        return NumberRows.recorded(recorded, options)
    return NumberRows.of(own_tokenizer(), options, name)


def _read_vocabulary(
    weights: Weights,
    config: dict[str, Any],
    numbers: NumberRows,
    options: SourceOptions,
    name: str,
    adapter: Adapter | None = None,
) -> Embeddings:
    tied = _is_tied(config)
    table, side = find_table(weights, numbers.chosen.ids, _fewest_rows(numbers, options), tied, options, name)
    _check_type(table, name)
    if adapter:
        as_head = is_head(table.name) if options.tensor else options.embedding == "output"
        tied = tied if tied is not None else not any(map(is_head, weights.names))
        table = with_adapter(table, adapter, as_head=as_head, tied=tied)
    _check_fit(table, numbers, options, name)
    facts = {**_token_facts(numbers, options), "embedding": side, "tensor": str(table)}
    is_code = bool(config.get(CODED)) and not is_head(table.name)
    rows = table.rows(numbers.chosen.ids)
    return Embeddings(rows, str(config.get("model_type", "")), facts, config.get(BASE, 10), is_code)


def _is_tied(config: dict[str, Any]) -> bool | None:
    """Return whether the config ties the embeddings, or None. In a joined encoder-decoder the decoder's counts."""
    parts = (config.get("decoder"), config, config.get("text_config"))
    return next((part[TIED] for part in parts if isinstance(part, dict) and TIED in part), None)


def _token_facts(numbers: NumberRows, options: SourceOptions) -> dict[str, str]:
    return {"tokens": numbers.in_words, **({"tokenizer": options.tokenizer} if options.tokenizer else {})}


def _read_plain(table: LazyTensor, options: SourceOptions, name: str) -> Embeddings:
    _refuse_output_embedding(options, name)
    if options.tokens not in ("auto", "bare"):
        raise UserError(f"{name} has rows, and no tokens to choose from. Leave out --tokens, or give --tokenizer.")
    _check_matrix(table, name)
    total = table.shape[0]
    rows = min(total, options.max_numbers or total)
    facts = {} if table.name == ARRAY else {"tokens": "row n is the number n", "tensor": str(table)}
    if total > SUSPICIOUS_ROWS:  # a page outlives the warning
        facts["tokens"] = f"row n of {total:,} is taken for the number n, without a tokenizer"
    if total > SUSPICIOUS_ROWS and not options.max_numbers:
        rows = total if math.prod(table.shape) <= MOST_VALUES else USUAL_NUMBERS
        cut = "" if rows == total else f", and the first {rows} are probed (--max-numbers)"
        advice = "For a whole vocabulary, give --tokenizer."
        logger.warning("%s has %d rows. Row n is taken to be the number n%s. %s", name, total, cut, advice)
    return Embeddings(table.rows(range(rows)), facts=facts)


def _refuse_output_embedding(options: SourceOptions, name: str) -> None:
    if options.embedding == "output":
        raise UserError(f"{name} is one table, so it has no output embedding. Leave out --embedding.")


def _check_type(table: LazyTensor, name: str) -> None:
    if table.dtype not in TYPE_NAMES.values():
        raise UserError(f"{name} has {table.name} as {table.dtype}. Give floats, and not quantised weights.")


def _check_matrix(table: LazyTensor, name: str) -> None:
    if len(table.shape) != 2:
        raise UserError(f"{name}: {table.name} has the shape {table.shape}. Give an [N, d] table.")


def _fewest_rows(numbers: NumberRows, options: SourceOptions) -> int:
    """A model's own tokenizer may have gained a few tokens since the table was made. One that is given may not."""
    if not (tokens := numbers.tokens):
        return max(numbers.chosen.ids) + 1
    return tokens if options.tokenizer else tokens - max(FEW_TOKENS, tokens // 100)


def _check_fit(table: LazyTensor, numbers: NumberRows, options: SourceOptions, name: str) -> None:
    """Check that the table has a row for each token, and at most some padding besides."""
    _check_matrix(table, name)
    (rows, columns), tokens, fewest = table.shape, numbers.tokens or 0, _fewest_rows(numbers, options)
    size = f"{name}: {table.name} is {rows:,} × {columns:,}, and the tokenizer has {tokens:,} tokens."
    if rows < fewest <= columns:
        raise UserError(f"{size} If the table is transposed, save it with a row for each token.")
    if rows < fewest:
        raise UserError(f"{size} They do not belong together: check --tokenizer and --tensor.")
    for number, id_ in enumerate(numbers.chosen.ids):
        if id_ >= rows:
            fewer = f"Give --max-numbers {number}." if number >= FEWEST_NUMBERS else "Use the model's own tokenizer."
            token = numbers.chosen.form.format(number)
            raise UserError(f"{name}: the token {token!r} has the id {id_}, and {table.name} has {rows} rows. {fewer}")
    if tokens and rows > 1.1 * tokens + 128:
        logger.warning("%s If they do not belong together, the rows that are read are not numbers.", size)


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
