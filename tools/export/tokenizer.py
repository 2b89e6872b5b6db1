"""Building a Hugging Face tokenizer that gives the ids which a run was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from ...data.addition import AdditionTask
from ...data.config import AdditionConfig
from ...data.grouping import Grouping
from ...data.notation import DIGITS
from ...data.splitting import UNKNOWN
from ...data.store import Store
from ...data.tasks import Task
from ...data.text import TextTask
from ...data.tokenizer import LLAMA3, HuggingFaceTokenizer, llama3_encoding, llama3_vocabulary, load_tokenizer
from ...data.vocabulary import Vocabulary
from ...errors import UserError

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
    original = load_tokenizer(used["name"])
    if not isinstance(original, HuggingFaceTokenizer) or original.sha256 != used["sha256"]:
        raise UserError(f"{used['name']} is no longer the tokenizer that {store.path} was made with.")
    tokenizer = original.backend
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
