"""Turning text into token ids, with Llama-3's tokenizer or one from Hugging Face."""

import copy
import hashlib
import json
import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from ..core.input_files import reading
from ..errors import UserError
from .batch import Ints
from .store import TOKENIZER, Store
from .vocabulary import DIGIT_TOKEN, Vocabulary, default_spelling, number_tokens

if TYPE_CHECKING:
    import tiktoken
    import tokenizers

LLAMA3 = "llama3"
LLAMA3_SEPARATOR = "<|end_of_text|>"

SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
"""The files beside a tokenizer.json that may declare its end-of-text token."""

Encoded = tuple[NDArray[np.uint32], Ints]
"""Documents' tokens end to end, a separator after each, and each one's length with its separator."""


class Tokenizer(Protocol):
    vocabulary: Vocabulary
    sha256: str
    """The checksum of the file that defines the tokenizer."""

    def encode(self, texts: list[str]) -> Encoded:
        """Tokenize documents, treating the names of special tokens as plain text. This is thread-safe."""

    def encode_with_offsets(self, text: str) -> list[tuple[int, int, int]]:
        """Return each token's id, and where its characters start and end. Tokens may share a character."""


def load_tokenizer(name: str) -> Tokenizer:
    """Load `llama3`, a tokenizer.json or its folder, or OWNER/MODEL[@REVISION] from the Hugging Face hub."""
    if name == LLAMA3:
        return Llama3Tokenizer()
    path = Path(name).expanduser()
    if path.exists():
        return HuggingFaceTokenizer(path / "tokenizer.json" if path.is_dir() else path)
    if name.endswith(".json") or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@.+)?", name):
        raise UserError(f"There is no tokenizer at {name}. Give a tokenizer.json, or a model's name.")
    from .hub import download_tokenizer

    return HuggingFaceTokenizer(download_tokenizer(name, SETTINGS))


def tokenizer_of(store: Store) -> Tokenizer:
    """Load the tokenizer that a store was prepared with. An earlier release kept no copy of it, but only its name."""
    made_with, own = store.manifest["tokenizer"], store.train.folder / TOKENIZER
    name = str(own) if own.exists() else made_with["name"]
    if (tokenizer := load_tokenizer(name)).sha256 != made_with["sha256"]:
        raise UserError(f"The tokenizer {name} has changed since {store.path} was prepared.")
    return tokenizer


@cache
def llama3_encoding() -> "tiktoken.Encoding":
    """Return Meta's tokenizer, from the llama-models package. Its licence keeps the file out of ours."""
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer.get_instance().model


@cache
def llama3_vocabulary() -> Vocabulary:
    encoding = llama3_encoding()
    tokens = encoding.decode_tokens_bytes(range(encoding.n_vocab))
    pieces = tuple(token.decode(errors="backslashreplace") for token in tokens)
    digit_ids = {piece: id_ for id_, piece in enumerate(pieces) if DIGIT_TOKEN.fullmatch(piece)}
    return Vocabulary(
        pieces,
        number_ids=default_spelling(number_tokens(digit_ids)).ids,
        digit_ids=tuple(digit_ids.values()),
        separator_id=encoding.encode_single_token(LLAMA3_SEPARATOR),
    )


class Llama3Tokenizer:
    def __init__(self) -> None:
        self.vocabulary = llama3_vocabulary()
        self.sha256 = hashlib.sha256((files("llama_models.llama3") / "tokenizer.model").read_bytes()).hexdigest()
        self._spare = [llama3_encoding()]

    def encode(self, texts: list[str]) -> Encoded:
        # Threads that share one Encoding contend for its regular expression, so each borrows its own.
        try:
            encoding = self._spare.pop()
        except IndexError:
            encoding = copy.copy(llama3_encoding())
        try:
            return self._encode(encoding, texts)
        finally:
            self._spare.append(encoding)

    def encode_with_offsets(self, text: str) -> list[tuple[int, int, int]]:
        encoding = llama3_encoding()
        ids = encoding.encode_ordinary(text)
        characters = np.repeat(np.arange(len(text)), [len(character.encode()) for character in text]).tolist()
        bounds = pairwise(accumulate(map(len, encoding.decode_tokens_bytes(ids)), initial=0))
        return [
            (id_, characters[start], characters[end - 1] + 1) for id_, (start, end) in zip(ids, bounds, strict=True)
        ]

    def _encode(self, encoding: "tiktoken.Encoding", texts: list[str]) -> Encoded:
        # One call for all the texts: the interpreter's lock is then free for the other threads.
        separator_id = self.vocabulary.separator_id
        with suppress(ValueError):
            joined = LLAMA3_SEPARATOR.join([*texts, ""])
            tokens = encoding.encode_to_numpy(joined, allowed_special={LLAMA3_SEPARATOR}, disallowed_special=())
            ends = np.flatnonzero(tokens == separator_id)
            if len(ends) == len(texts):
                return tokens, np.diff(ends, prepend=-1)
        # A text spells the separator, or has a run of blanks so long that the regular expression gives up.
        parts = map(_cut_in_long_blanks, texts)
        documents = [list(chain.from_iterable(map(encoding.encode_ordinary, part))) for part in parts]
        return _concatenate(documents, separator_id)


def _cut_in_long_blanks(text: str) -> list[str]:
    cuts = [blanks.end() for blanks in re.finditer(r"\s{1,100000}", text) if len(blanks[0]) == 100_000]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def parse_tokenizer(text: str) -> "tokenizers.Tokenizer":
    """Parse a tokenizer.json, without its settings for a model's inputs, which would drop text or randomise it."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(text)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        tokenizer.model.dropout = None
    return tokenizer


class HuggingFaceTokenizer:
    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise UserError(f"{file.parent} has no {file.name}. Save one with transformers' save_pretrained.")
        content = file.read_bytes()
        with reading(file):
            tokenizer = parse_tokenizer(content.decode(json.detect_encoding(content)))
        tokenizer.encode_special_tokens = True
        added = tokenizer.get_added_tokens_decoder()
        self._specials = {token.content: id_ for id_, token in added.items() if token.special}
        self._end = _declared_end(file.parent) or next(filter(self._specials.__contains__, _USUAL_ENDS), None)
        if self._end and (id_ := tokenizer.token_to_id(self._end)) is not None:
            self._specials[self._end] = id_
        self.backend, self.content = tokenizer, content
        self.sha256 = hashlib.sha256(content).hexdigest()
        self.vocabulary = self._read_vocabulary()

    def encode(self, texts: list[str]) -> Encoded:
        encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        documents = [self._without_specials(text, found.ids) for text, found in zip(texts, encodings, strict=True)]
        return _concatenate(documents, self.vocabulary.separator_id)

    def encode_with_offsets(self, text: str) -> list[tuple[int, int, int]]:
        found = self.backend.encode(text, add_special_tokens=False)
        return [(id_, *span) for id_, span in zip(found.ids, found.offsets, strict=True)]

    def _without_specials(self, text: str, ids: list[int]) -> list[int]:
        """Re-encode a text in which a Unigram model found a special token such as `</s>`, with that token split."""
        spelt = [name for name, id_ in self._specials.items() if name in text and id_ in ids]
        if not spelt:
            return ids
        inside = "|".join(f"(?<={re.escape(name[0])})(?={re.escape(name[1:])})" for name in spelt)
        parts = self.backend.encode_batch_fast(re.split(inside, text), add_special_tokens=False)
        return [id_ for part in parts for id_ in part.ids]

    def _read_vocabulary(self) -> Vocabulary:
        ids = self.backend.get_vocab()
        pieces = self.backend.decode_batch([[id_] for id_ in range(max(ids.values()) + 1)], False)
        for name, id_ in ids.items():
            if name.startswith("▁"):  # decoding drops a text's first space
                pieces[id_] = name.replace("▁", " ")
        digit_ids = {id_ for name, id_ in ids.items() if any(map(DIGIT_TOKEN.fullmatch, (name, pieces[id_])))}
        separator_id = self._specials.get(self._end or "", len(pieces))
        if separator_id == len(pieces):
            pieces.append(self._end or LLAMA3_SEPARATOR)
        number_ids = default_spelling(number_tokens(self.backend, limit=None)).ids
        return Vocabulary(tuple(pieces), number_ids, tuple(sorted(digit_ids)), separator_id)


# For a tokenizer that declares no end-of-text token, as a lone tokenizer.json cannot.
_USUAL_ENDS = (LLAMA3_SEPARATOR, "<|endoftext|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>", "[SEP]")


def _declared_end(folder: Path) -> str | None:
    """Return the `eos_token` that a tokenizer's folder declares, if any."""
    for file in filter(Path.is_file, (folder / name for name in SETTINGS)):
        with reading(file):
            if token := json.loads(file.read_bytes()).get("eos_token"):
                return token if isinstance(token, str) else str(token["content"])
    return None


def _concatenate(documents: list[list[int]], separator_id: int) -> Encoded:
    tokens = np.fromiter(chain.from_iterable([*ids, separator_id] for ids in documents), np.uint32)
    return tokens, np.array([len(ids) + 1 for ids in documents])
