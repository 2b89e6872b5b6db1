"""Writing a checkpoint's model as safetensors, or as a model and a tokenizer for transformers."""

import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from ..core import atomic
from ..data.addition import DIGITS, AdditionTask
from ..data.config import AdditionConfig
from ..data.store import Store
from ..data.tasks import Task
from ..data.text import TextTask
from ..data.tokenizer import LLAMA3, HuggingFaceTokenizer, llama3_encoding, llama3_vocabulary, tokenizer_of
from ..data.vocabulary import UNKNOWN, Grouping, Vocabulary
from ..errors import NumscopeError, UserError
from ..experiment.checkpoint import Arrays, Checkpoint, save_arrays
from ..experiment.config import Config, base_of, flatten
from ..experiment.config_files import load_config
from ..experiment.traits import by_construction
from ..models.config import NORM_EPSILON, ModelConfig
from ..sources.locations import locate, open_checkpoint
from ..sources.subjects.ours import task_of
from ..sources.weights import BASE, CODED, NUMBER_IDS

# Converting our Transformer to transformers' Llama. They are the same model, so only names change.
#
# With a window it is a Mistral, and with learned positions the subclass of that in learned_positions.py.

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


# Building a Hugging Face tokenizer that gives the ids which a run was trained on.

# Byte-level BPE writes each byte as a printable character: itself, or the next free one from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_STAND_INS = {byte: 256 + index for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


@dataclass(frozen=True)
class ConvertedTokenizer:
    tokenizer: Tokenizer
    special: dict[str, str]
    """The special tokens, by transformers' names, such as `eos_token`."""
    caveat: str = ""
    """A warning, if its ids can differ from the run's."""


def convert_tokenizer(task: Task) -> ConvertedTokenizer:
    """Return the task's tokenizer, or raise a UserError that says why none can be built."""
    vocabulary = task.vocabulary
    if isinstance(task, TextTask):
        return _text_tokenizer(task.store)
    if isinstance(task, AdditionTask):
        return _addition_tokenizer(task.config, vocabulary)
    tokenizer = _word_level(list(vocabulary.pieces))  # modular addition, whose two operands are all that it reads
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s+=]+"), "removed")
    return ConvertedTokenizer(tokenizer, {})


def _text_tokenizer(store: Store) -> ConvertedTokenizer:
    vocabulary, used = store.vocabulary, store.manifest.get("tokenizer")
    if not used:
        raise UserError(f"{store.path} was not made from text, so it has no tokenizer.")
    is_cut = store.manifest.get("unknown_id") is not None
    if used["name"] == LLAMA3:
        words = _llama3_pattern(store.regrouping)
        return _cut_llama3(vocabulary, words) if is_cut else _with_separator(_llama3(words), vocabulary)
    if is_cut:
        raise UserError(f"A vocabulary cut from {used['name']} cannot be written as a tokenizer.json.")
    tokenizer = cast(HuggingFaceTokenizer, tokenizer_of(store)).backend
    if isinstance(tokenizer.post_processor, processors.PostProcessor):  # training added no [CLS] or <s>
        tokenizer.post_processor = processors.Sequence([])
    return _with_separator(tokenizer, vocabulary)


def _addition_tokenizer(config: AdditionConfig, vocabulary: Vocabulary) -> ConvertedTokenizer:
    grouping = Grouping(config.token_digits, from_right=config.grouping == "right")
    groups = grouping.pattern(f"[{DIGITS[: config.base]}]") + "|."
    if config.vocabulary == "llama3":
        tokenizer = _llama3(groups)
    else:
        tokenizer = _word_level(list(vocabulary.pieces))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split(Regex(groups), "isolated"), decoders.Fuse()
    ways = {
        f"in base {config.base}": config.base != 10,
        "padded with zeros": config.padded,
        "with the answer's tokens reversed": config.reversed,
    }
    unusual = ", ".join(words for words, holds in ways.items() if holds)
    caveat = f"The tokenizer only splits text. Write and read numbers as the run does: {unusual}." if unusual else ""
    return _with_separator(tokenizer, vocabulary, caveat)


def _llama3(words: str) -> Tokenizer:
    """Return Llama-3's tokenizer as BPE, with `words` as the pattern that splits text first.

    tiktoken merges whichever two neighbours make the token of the lowest id. BPE needs each such pair listed.
    """
    encoding = llama3_encoding()
    specials = sorted(encoding.special_tokens_set, key=encoding.encode_single_token)
    ids = {token: id_ for id_, token in enumerate(_llama3_tokens()[: -len(specials)])}
    pairs = ((token[:cut], token[cut:]) for token in ids for cut in range(1, len(token)))
    merges = [(left, right) for left, right in pairs if left in ids and right in ids]
    tokenizer = _byte_level(Tokenizer(models.BPE(ids, merges, ignore_merges=True)), words)
    tokenizer.add_special_tokens(specials)
    return tokenizer


def _cut_llama3(vocabulary: Vocabulary, words: str) -> ConvertedTokenizer:
    """Return a tokenizer of whole words for a `--vocab` store. BPE cannot merge through tokens that were dropped."""
    whole: Iterator[tuple[str, str]] = zip(llama3_vocabulary().pieces, _llama3_tokens(), strict=True)
    kept = [next(token for piece, token in whole if piece == wanted) for wanted in vocabulary.pieces[:-1]]
    tokenizer = _byte_level(_word_level([*kept, UNKNOWN]), words)
    tokenizer.add_special_tokens([UNKNOWN])
    caveat = (
        f"The vocabulary is cut. A word that Llama-3 spells with several tokens becomes one {UNKNOWN}, where "
        "training saw its parts. All other words, and all numbers, get the run's ids."
    )
    return _with_separator(tokenizer, vocabulary, caveat, unk_token=UNKNOWN)


def _llama3_tokens() -> list[str]:
    encoding = llama3_encoding()
    return [
        token.decode("latin-1").translate(_STAND_INS) for token in encoding.decode_tokens_bytes(range(encoding.n_vocab))
    ]


def _llama3_pattern(regrouping: Grouping | None) -> str:
    """Return the pattern that splits text into words. A regrouping takes over ASCII digits, and no other numeral."""
    from llama_models.llama3.tokenizer import Tokenizer

    words = str(Tokenizer.pat_str)
    if regrouping:
        return words.replace(r"\p{N}{1,3}", regrouping.pattern() + r"|(?:(?![0-9])\p{N}){1,3}")
    return words


def _word_level(tokens: list[str]) -> Tokenizer:
    """Return a look-up of whole words. It fails on any other word, unless `tokens` has the unknown token."""
    return Tokenizer(models.WordLevel({token: id_ for id_, token in enumerate(tokens)}, unk_token=UNKNOWN))


def _byte_level(tokenizer: Tokenizer, words: str) -> Tokenizer:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(words), "isolated"), as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _with_separator(
    tokenizer: Tokenizer, vocabulary: Vocabulary, caveat: str = "", **special: str
) -> ConvertedTokenizer:
    separator = tokenizer.id_to_token(vocabulary.separator_id) or vocabulary.pieces[vocabulary.separator_id]
    tokenizer.add_special_tokens([separator])
    return ConvertedTokenizer(
        tokenizer, {**dict.fromkeys(("bos_token", "eos_token", "pad_token"), separator), **special}, caveat
    )


# Writing a checkpoint's model to new files: the work of `numscope export`.

SUFFIX = ".safetensors"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    format: str
    checkpoint: str
    step: int
    files: list[str]
    caveats: list[str]


def export(
    source: str, out: Path, format: str | None = None, step: int | None = None, store: Path | None = None
) -> ExportResult:
    """Export a run or checkpoint. By default the format is safetensors if `out` ends so, and else transformers."""
    is_a_file = out.suffix.lower() == SUFFIX
    format = format or ("safetensors" if is_a_file else "transformers")
    if format == "transformers" and is_a_file:
        raise UserError(f"transformers loads a folder, and {out} names a file. Choose another --out.")
    if format == "safetensors" and store is not None:
        raise UserError("--store is for the tokenizer of --format transformers, and plain weights have none.")
    if os.path.lexists(out) and (is_a_file or not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists, and is never overwritten. Choose another --out.")
    if locate(source).kind not in ("run", "file"):
        raise UserError(f"{source} is no run or checkpoint of numscope's, and only those are exported.")

    checkpoint = open_checkpoint(Path(source).expanduser(), step)
    weights, file = checkpoint.arrays("model/"), out if is_a_file else out / f"model{SUFFIX}"
    caveats: list[str] = []
    if format == "safetensors":
        notes = _metadata(checkpoint) | {"numscope_config": checkpoint.config}
        files = _write(file, weights, {key: json.dumps(value) for key, value in notes.items()}, beside={})
    else:
        config = load_config([], checkpoint.config)
        check_is_llama(config)
        beside, caveats = _files_for_transformers(checkpoint, config, len(weights["embedding.weight"]), store)
        files = _write(file, llama_weights(weights), {}, beside)
    for caveat in caveats:
        logger.warning("%s", caveat)
    return ExportResult(format, str(checkpoint.path), checkpoint.step, list(map(str, files)), caveats)


def _files_for_transformers(
    checkpoint: Checkpoint, config: Config, tokens: int, store: Path | None
) -> tuple[dict[str, str], list[str]]:
    """Return the text of each file that lies beside the weights, and the caveats about them."""
    files, task, separator_id = {}, None, None
    try:
        task = task_of(config, checkpoint, tokens, store)
        converted = convert_tokenizer(task)
    except NumscopeError as error:
        if store is not None and task is None:
            raise
        caveats = [f"No tokenizer was written. {error}"]
    else:
        # In training, text that spells a special token is text.
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "split_special_tokens": True, **converted.special}
        settings |= {"model_input_names": ["input_ids", "attention_mask"], "clean_up_tokenization_spaces": False}
        files["tokenizer.json"] = converted.tokenizer.to_str()
        files["tokenizer_config.json"] = _as_json(settings)
        caveats = [converted.caveat] if converted.caveat else []
    if task is not None and config.data.task != "modular":
        separator_id = task.vocabulary.separator_id
    if config.model.learns_positions:
        files[MODEL_CODE.name] = MODEL_CODE.read_text(encoding="utf-8")
        caveats.append(f"Load it with trust_remote_code=True, which runs {MODEL_CODE.name}: no stock class fits it.")
    files["config.json"] = _as_json(llama_config(config, tokens, separator_id) | _metadata(checkpoint))
    return files, caveats


def _metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the step, base and number ids. From a tokenizer alone, the 10 of base 12 would be probed as ten."""
    found = {"numscope_step": checkpoint.step, BASE: base_of(checkpoint.config), NUMBER_IDS: checkpoint.number_ids}
    return found | ({CODED: True} if by_construction(flatten(checkpoint.config)) else {})


def _write(file: Path, weights: Arrays, metadata: dict[str, str], beside: dict[str, str]) -> list[Path]:
    """Write the weights and the texts `beside` them, all or none, so that a failed command can be repeated."""
    others = {file.with_name(name): text.encode() for name, text in beside.items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(file) as partial:
        save_arrays(partial, weights, {"format": "pt", **metadata})
        atomic.sync(partial)
        atomic.write_together(others)
    return [file, *others]


def _as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2) + "\n"
