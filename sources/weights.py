"""Reading the numbers' rows from a Hugging Face model, a foreign safetensors file or an .npy array."""

import json
import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.vocabulary import USUAL_NUMBERS
from ..errors import UserError
from .embeddings import Embeddings
from .files import ModelFiles, ModelFolder, read_json, shards_of, weight_files
from .options import SourceOptions
from .tensor_names import find_table, first_few, is_token_table, named_table
from .tensors import ARRAY, TYPE_NAMES, LazyTensor, Weights, is_npy, npy_tensor, safetensors_metadata
from .vocabularies import NumberRows, has_readable_tokenizer, has_tokenizer, named_tokenizer, tokenizer_of

# What `numscope export` notes of the numbers, in config.json or in safetensors' metadata.
NUMBER_IDS, BASE = "numscope_number_ids", "numscope_base"
TIED = "tie_word_embeddings"

# More rows than any tokenizer has numbers: this is probably a whole vocabulary.
SUSPICIOUS_ROWS = 10_000
# Such an array is probed whole only if it has at most this many values, or the user asks.
MOST_VALUES = 1 << 23

logger = logging.getLogger(__name__)


def read_model(files: ModelFiles, options: SourceOptions, name: str) -> Embeddings:
    if not (found := weight_files(files)):
        if "adapter_config.json" in files.names:
            raise UserError(f"{name} is an adapter, without weights of its own. Probe its base, or a merged model.")
        raise UserError(f"{name} has no model.safetensors or pytorch_model.bin, whole or in shards.")
    config = _config_of(files)
    if options.tokenizer and (NUMBER_IDS in config or has_readable_tokenizer(files)):
        options = _ignore_tokenizer(options, name)
    # The tokenizer comes first: it is small, and may make the weights needless.
    numbers = _numbers(files, config.get(NUMBER_IDS), options, name)
    weights = Weights(files, shards_of(files, found[0]) if found[0].endswith(".json") else found)
    return _read_vocabulary(weights, config, numbers, options, name)


def read_file(path: Path, options: SourceOptions) -> Embeddings:
    """Read an .npy or safetensors file: a whole vocabulary if there is a tokenizer, or else row n as the number n."""
    return _read_npy(path, options) if is_npy(path) else _read_safetensors(path, options)


def _read_npy(path: Path, options: SourceOptions) -> Embeddings:
    table, name = npy_tensor(path), str(path)
    if not options.tokenizer:
        return _read_plain(table, options, name)
    _refuse_output_embedding(options, name)
    numbers = NumberRows.of(named_tokenizer(options.tokenizer), options, name)
    _check_fit(table, numbers, name)
    return Embeddings(table.rows(numbers.chosen.ids), facts=_token_facts(numbers, options))


def _read_safetensors(path: Path, options: SourceOptions) -> Embeddings:
    files, name = ModelFolder(path.parent), str(path)
    weights, metadata = Weights(files, [path.name]), safetensors_metadata(path)
    recorded = {key: json.loads(metadata[key]) for key in (NUMBER_IDS, BASE) if key in metadata}
    if recorded and options.tokenizer:
        options = _ignore_tokenizer(options, name)
    is_a_model = any(map(is_token_table, weights.names))
    if recorded or options.tokenizer or (is_a_model and has_tokenizer(files)):
        if re.search(r"-\d+-of-\d+\.", path.name) and options.embedding == "output":
            raise UserError(f"{name} is one shard, and the head may be in another. Give the model's folder.")
        config = recorded or _config_of(files)
        if not recorded and not options.tokenizer:
            logger.info("Using the tokenizer beside %s.", name)
        return _read_vocabulary(weights, config, _numbers(files, config.get(NUMBER_IDS), options, name), options, name)
    # A model's table of tokens is taken for a table of numbers only at the user's word.
    if options.tensor or (len(weights.names) == 1 and not is_a_model):
        table = named_table(weights, options.tensor or weights.names[0], name)
        _check_type(table, name)
        return _read_plain(table, options, name)
    if is_a_model:
        raise UserError(
            f"{name} is a model's weights, and no numscope checkpoint. Say which rows are numbers with --tokenizer; "
            "if row n is the number n, name the table with --tensor."
        )
    raise UserError(f"{name} has {len(weights.names)} tensors. Choose with --tensor: {first_few(weights.names)}.")


def _config_of(files: ModelFiles) -> dict[str, Any]:
    return read_json(files, "config.json") if "config.json" in files.names else {}


def _ignore_tokenizer(options: SourceOptions, name: str) -> SourceOptions:
    """Drop `--tokenizer`, with a warning. One meant for another source may fit this table's size and not its rows."""
    logger.warning("%s says itself which rows are numbers, so --tokenizer is not used for it.", name)
    return replace(options, tokenizer=None)


def _numbers(files: ModelFiles, recorded: list[int] | None, options: SourceOptions, name: str) -> NumberRows:
    if options.tokenizer:
        return NumberRows.of(named_tokenizer(options.tokenizer), options, name)
    if recorded and options.tokens in ("auto", "bare"):
        return NumberRows.recorded(recorded, options)
    return NumberRows.of(tokenizer_of(files), options, name)


def _read_vocabulary(
    weights: Weights, config: dict[str, Any], numbers: NumberRows, options: SourceOptions, name: str
) -> Embeddings:
    table, side = find_table(weights, numbers.chosen.ids, numbers.min_rows, _is_tied(config), options, name)
    _check_type(table, name)
    _check_fit(table, numbers, name)
    facts = {**_token_facts(numbers, options), "embedding": side, "tensor": str(table)}
    return Embeddings(table.rows(numbers.chosen.ids), str(config.get("model_type", "")), facts, config.get(BASE, 10))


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
        raise UserError(f"{name} has {table.name} quantised, as {table.dtype}. Use the unquantised weights.")


def _check_matrix(table: LazyTensor, name: str) -> None:
    if len(table.shape) != 2:
        raise UserError(f"{name}: {table.name} has the shape {table.shape}. Give an [N, d] table.")


def _check_fit(table: LazyTensor, numbers: NumberRows, name: str) -> None:
    """Check that the table has a row for each token, and at most some padding besides."""
    _check_matrix(table, name)
    (rows, columns), tokens = table.shape, numbers.min_rows
    size = f"{name}: {table.name} is {rows:,} × {columns:,}, and the tokenizer has {tokens:,} tokens."
    if rows < tokens <= columns:
        raise UserError(f"{size} If the table is transposed, save it with a row for each token.")
    if rows < tokens:
        raise UserError(f"{size} They do not belong together: check --tokenizer and --tensor.")
    if numbers.tokens and rows > 1.1 * tokens + 128:
        logger.warning("%s If they do not belong together, the rows that are read are not numbers.", size)
