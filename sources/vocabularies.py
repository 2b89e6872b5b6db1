"""Loading a tokenizer from a file, a folder or the hub, to find which of a table's rows are numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..data.decoding import decoded
from ..data.tokenizer import LLAMA3, llama3_vocabulary
from ..data.vocabulary import FEWEST_NUMBERS, IN_WORDS, NumberTokens, default_spelling, number_tokens
from ..errors import UserError, in_a_line
from .files import TOKENIZER_FILES, VOCABULARIES, ModelFiles, ModelFolder, read_json
from .locations import locate
from .options import SourceOptions

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class NumberRows:
    chosen: NumberTokens
    spellings: Mapping[str, NumberTokens]
    tokens: int | None
    """The size of the vocabulary, if known. Added tokens are left out, since a table need not have rows for them."""

    @classmethod
    def of(cls, tokenizer: "Tokenizer | Mapping[str, int]", options: SourceOptions, name: str) -> Self:
        spellings = number_tokens(tokenizer, options.limit)
        if isinstance(tokenizer, Mapping):
            tokens = max(tokenizer.values(), default=-1) + 1
        else:
            tokens = tokenizer.get_vocab_size(with_added_tokens=False)
        return cls(choose(spellings, options.tokens, name), spellings, tokens)

    @classmethod
    def recorded(cls, ids: Sequence[int], options: SourceOptions) -> Self:
        """Use the ids that `numscope export` saved. They need not be decimal, and are not cut to a multiple of 10."""
        return cls(NumberTokens("bare", "{}", tuple(ids[: options.max_numbers])), {}, tokens=None)

    @property
    def min_rows(self) -> int:
        return max(self.tokens or 0, max(self.chosen.ids) + 1)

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
    if any(run.ids for run in runs.values()):
        raise UserError(
            f"{name} splits numbers into digits: not even 0 to {FEWEST_NUMBERS - 1} are single tokens, so they have "
            "no embeddings. Probe its hidden states with --analysis layers."
        )
    raise UserError(
        f"{name} has no number tokens: its vocabulary lacks even some of 0 to 9. If it reads text, probe its "
        "hidden states with --analysis layers."
    )


def has_tokenizer(files: ModelFiles) -> bool:
    return any(name in files.names for name in ("tokenizer.json", *VOCABULARIES))


def has_readable_tokenizer(files: ModelFiles) -> bool:
    try:
        tokenizer_of(files)
    except UserError:
        return False
    return True


def named_tokenizer(name: str) -> "Tokenizer | Mapping[str, int]":
    """Load the tokenizer that `--tokenizer` names."""
    if name == LLAMA3:
        return {piece: id_ for id_, piece in enumerate(llama3_vocabulary().pieces)}
    path = Path(name).expanduser()
    if path.is_file():
        return _read_file(ModelFolder(path.parent), path.name)
    if path.is_dir():
        return tokenizer_of(ModelFolder(path))
    try:
        location = locate(name)
    except UserError:
        location = None
    if location is None or location.kind != "hub":
        raise UserError(f"There is no tokenizer at {name}. Give its file, or a model's folder or name.")
    from .hub import HubModel

    return tokenizer_of(HubModel.open(location))


def tokenizer_of(files: ModelFiles) -> "Tokenizer | Mapping[str, int]":
    if not has_tokenizer(files):
        raise UserError(
            f"{files.describe('')} has no tokenizer, so nothing says which rows are numbers. If the model reads "
            "text, name one with --tokenizer."
        )
    if "tokenizer.json" in files.names:
        return _read_file(files, "tokenizer.json")
    fetched = [files.fetch(name) for name in (*TOKENIZER_FILES, "config.json") if name in files.names]
    if listed := [name for name in ("vocab.json", "vocab.txt") if name in files.names]:
        added = read_json(files, "added_tokens.json") if "added_tokens.json" in files.names else {}
        vocabulary = _read_file(files, listed[0])
        assert isinstance(vocabulary, Mapping)
        return {**vocabulary, **{token: id_ for token, id_ in added.items() if token.strip().isdigit()}}
    return _from_sentencepiece(fetched[0].parent, files.describe(""))


def _from_sentencepiece(folder: Path, name: str) -> "Tokenizer":
    """Convert a SentencePiece model with transformers, which alone knows the families that shift its ids."""
    if not find_spec("sentencepiece"):  # transformers would go on to read it as tiktoken's, and blame the file
        raise UserError(
            f"{name} has its tokenizer only as a SentencePiece model. Run `pip install sentencepiece`, or name a "
            "tokenizer.json with --tokenizer."
        )
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True).backend_tokenizer
    except Exception as error:  # the library raises no narrower class
        raise UserError(
            f"{name} has no tokenizer.json, and transformers could not make one ({in_a_line(error)}). "
            "Name one with --tokenizer."
        ) from None


def _read_file(files: ModelFiles, name: str) -> "Tokenizer | Mapping[str, int]":
    """Read a tokenizer.json, a JSON object of ids by token, or a file with a token on each line."""
    from tokenizers import Tokenizer

    try:
        with files.fetch(name).open("rb") as file:
            text = decoded(file, "utf-8").read()
    except UnicodeError:
        text = None
    if text is None or "\0" in text[:4096] or name.endswith(".model"):
        raise UserError(f"{files.describe(name)} is no tokenizer.json or list of tokens. Give the model's folder.")
    if not name.endswith(".json"):
        return {token.rstrip(): id_ for id_, token in enumerate(text.removesuffix("\n").split("\n"))}
    if not re.search(r'"model"\s*:\s*\{', text):
        ids = read_json(files, name)
        if not all(isinstance(id_, int) and id_ >= 0 for id_ in ids.values()):
            raise UserError(f"{files.describe(name)} is no tokenizer.json, and does not map tokens to ids.")
        return ids
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # the library raises no narrower class
        raise UserError(f"{files.describe(name)} is not a Hugging Face tokenizer.json: {error}.") from None
