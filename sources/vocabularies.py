"""Loading a tokenizer from a file, a folder or the hub, to find which of a table's rows are numbers."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core.input_files import decoded, reading
from ..data.tokenizer import LLAMA3, llama3_vocabulary, parse_tokenizer
from ..data.vocabulary import FEWEST_NUMBERS, IN_WORDS, NumberTokens, default_spelling, number_tokens
from ..errors import UserError, in_a_line
from .files import ModelFiles, ModelFolder, NotCached, optional_json
from .locations import locate
from .options import SourceOptions

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# What a tokenizer may be made of, where there is no tokenizer.json.
VOCABULARIES = (
    *("vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("tekken.json", "tiktoken.model"),
)
_SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_ADD_ONE = "Save its tokenizer.json there, or for the embedding probe name one with --tokenizer."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NumberRows:
    chosen: NumberTokens
    spellings: Mapping[str, NumberTokens]
    tokens: int | None
    """The size of the vocabulary, if known. Added tokens are left out, since a table need not have rows for them."""

    @classmethod
    def of(cls, tokenizer: "Tokenizer | Mapping[str, int]", options: SourceOptions, name: str) -> Self:
        spellings = number_tokens(tokenizer, options.limit)
        chosen = choose(spellings, options.tokens, name)
        if isinstance(tokenizer, Mapping):
            return cls(chosen, spellings, max(tokenizer.values(), default=-1) + 1)
        _warn_of_unused_tokens(tokenizer, chosen, name)
        return cls(chosen, spellings, tokenizer.get_vocab_size(with_added_tokens=False))

    @classmethod
    def recorded(cls, ids: Sequence[int], options: SourceOptions) -> Self:
        """Use the ids that `numscope export` saved. They need not be decimal, and are not cut to a multiple of 10."""
        return cls(NumberTokens("bare", "{}", tuple(ids[: options.max_numbers])), {}, tokens=None)

    @property
    def in_words(self) -> str:
        """A description such as: bare, "0" to "519" (--tokens space has 360)."""
        if not self.spellings:
            return f"the {len(self.chosen.ids)} numbers of the exported run"
        others = [
            f"--tokens {spelling} has {len(run.ids)}"
            for spelling, run in self.spellings.items()
            if len(run.ids) >= FEWEST_NUMBERS and run.ids != self.chosen.ids
        ]
        return f"{self.chosen} ({', '.join(others)})" if others else str(self.chosen)


def choose(runs: Mapping[str, NumberTokens], spelling: str, name: str) -> NumberTokens:
    """Return the tokens that `--tokens` asks for, or raise if they are too few to probe. `name` is the model's."""
    usable = {key: run for key, run in runs.items() if len(run.ids) >= FEWEST_NUMBERS}
    if spelling in usable:
        return usable[spelling]
    if usable and spelling == "auto":
        return default_spelling(runs)
    if usable:
        others = " or ".join(f"--tokens {key} ({len(run.ids)} numbers)" for key, run in usable.items())
        lack = f"lacks some of 0 to {FEWEST_NUMBERS - 1} as tokens {IN_WORDS[spelling]}"
        raise UserError(f"{name} {lack}. Use {others}.")
    raise UserError(
        f"{name} does not have a token for each of 0 to {FEWEST_NUMBERS - 1}, which the probes need at least. "
        "If it splits numbers into digits, probe its hidden states with --analysis layers."
    )


def _warn_of_unused_tokens(tokenizer: "Tokenizer", chosen: NumberTokens, name: str) -> None:
    """Warn if the vocabulary lists many number tokens that text is never cut into, for want of a merge, say."""
    if chosen.spelling == "subword":  # which depends on the rest of its word
        return
    texts = (f"{number} is {number} ({number}) x{number} {number}" for number in range(len(chosen.ids)))
    found = (tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
    unused = [number for number, ids in enumerate(found) if chosen.ids[number] not in ids]
    if len(unused) > len(chosen.ids) / 4:
        logger.warning(
            "The tokenizer of %s lists %d number tokens, such as %r, that it does not give for those numbers in text. "
            "Their rows may never have been trained. --analysis layers uses the tokens that it gives.",
            *(name, len(unused), chosen.form.format(unused[0])),
        )


def has_tokenizer(files: ModelFiles) -> bool:
    return any(name in files.names for name in ("tokenizer.json", *VOCABULARIES))


def named_tokenizer(name: str) -> "Tokenizer | Mapping[str, int]":
    """Load the tokenizer that `--tokenizer` names."""
    if name == LLAMA3:
        return {piece: id_ for id_, piece in enumerate(llama3_vocabulary().pieces)}
    path = Path(name).expanduser()
    if path.is_file():
        return _read_file(ModelFolder(path.parent), path.name)
    if path.is_dir():
        return tokenizer_of(ModelFolder(path))
    if (location := locate(name)).kind != "hub":
        raise UserError(f"There is no tokenizer at {name}. Give its file, or a model's folder or name.")
    from .hub import HubModel

    return tokenizer_of(HubModel.open(location))


def tokenizer_of(files: ModelFiles) -> "Tokenizer | Mapping[str, int]":
    """Return a model's tokenizer, or just its ids by token if it is saved as a plain vocabulary.

    A tokenizer.json is taken as it stands. transformers would keep only its vocabulary and merges, and split text
    as the `tokenizer_class` does, which can give other tokens than those that the model was trained on.
    """
    if not has_tokenizer(files):
        raise UserError(
            f"{files.describe('')} has no tokenizer.json, vocab.json, vocab.txt or SentencePiece model. {_ADD_ONE}"
        )
    if "tokenizer.json" in files.names:
        tokenizer = _read_file(files, "tokenizer.json")
    elif listed := [name for name in ("vocab.json", "vocab.txt") if name in files.names]:
        tokenizer = _read_file(files, listed[0])
    else:
        return converted_tokenizer(files).backend_tokenizer
    added = _added_tokens(files)
    if isinstance(tokenizer, Mapping):
        return {**tokenizer, **{token: id_ for token, id_ in added.items() if token.strip().isdigit()}}
    for token, id_ in sorted(added.items(), key=lambda entry: entry[1]):
        if tokenizer.token_to_id(token) is None and id_ == tokenizer.get_vocab_size():
            tokenizer.add_tokens([token])
    return tokenizer


def converted_tokenizer(files: ModelFiles, config: Any = None) -> Any:
    """Build a tokenizer without a tokenizer.json. Only transformers knows how each family splits text or shifts ids."""
    from transformers import AutoTokenizer

    fetched = []
    for name in {*VOCABULARIES, *_SETTINGS}.intersection(files.names):
        with suppress(NotCached):  # no tokenizer needs them all
            fetched.append(files.fetch(name))
    try:
        folder = fetched[0].parent
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False, local_files_only=True)
        tokenizer.backend_tokenizer  # noqa: B018 (a tokenizer written in Python has none)
    except Exception as error:  # the library raises no narrower class
        raise UserError(
            f"{files.describe('')} has no tokenizer.json, and transformers could not make one ({in_a_line(error)}). "
            f"A SentencePiece model needs `pip install sentencepiece`. {_ADD_ONE}"
        ) from None
    return tokenizer


def _added_tokens(files: ModelFiles) -> dict[str, int]:
    """Return the ids of the tokens that the files beside a vocabulary add to it."""
    added = optional_json(files, "added_tokens.json")
    for id_, token in (optional_json(files, "tokenizer_config.json").get("added_tokens_decoder") or {}).items():
        if id_.isdecimal() and isinstance(token, dict):
            added[str(token.get("content"))] = int(id_)
    return {token: id_ for token, id_ in added.items() if isinstance(id_, int)}


def _read_file(files: ModelFiles, name: str) -> "Tokenizer | Mapping[str, int]":
    """Read a tokenizer.json, a JSON object of ids by token, or a file with a token on each line."""
    path = files.fetch(name)
    with reading(files.describe(name)), path.open("rb") as file:
        text = decoded(file).read()
        if not name.endswith(".json"):
            return {token.rstrip(): id_ for id_, token in enumerate(text.removesuffix("\n").split("\n"))}
        if not isinstance((document := json.loads(text)).get("model"), dict):  # a vocabulary has the token "model"
            return {token: int(id_) for token, id_ in document.items()}
        return parse_tokenizer(text)
