"""A model's files, on the disk or on the hub, behind one small interface."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..errors import UserError, in_a_line

Span = tuple[int, int]
"""An offset and a length, in bytes."""

# What a tokenizer may be made of, where there is no tokenizer.json.
VOCABULARIES = (
    *("vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("tekken.json", "tiktoken.model"),
)
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *VOCABULARIES,
)


class HubUnreachable(UserError):
    """The hub gave no answer about a model, and the cache does not have it."""


class ModelFiles(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    def fetch(self, name: str) -> Path:
        """Return the path of the whole file, downloading it if need be."""

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        """Return the bytes of these spans, which rise, end to end. The result is short if the file is."""

    def describe(self, name: str) -> str:
        """Return the file's name for a message."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def names(self) -> Collection[str]:
        return sorted(file.name for file in self.path.iterdir() if not file.is_dir())

    def fetch(self, name: str) -> Path:
        file = self.path / name
        if file.is_symlink() and not file.exists():  # as in a snapshot that was copied out of the hub's cache
            raise UserError(f"{file} is a link to {file.readlink()}, which is missing. Copy the model with `cp -rL`.")
        if not file.is_file():
            raise UserError(f"{self.path} lacks {name}. Download or copy the model again.")
        return file

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        return read_spans(self.fetch(name), spans)

    def describe(self, name: str) -> str:
        return str(self.path / name)


def read_spans(path: Path, spans: Sequence[Span]) -> bytes:
    """Read these spans end to end. A memory map would do, but its read-ahead counts against a job's memory."""
    parts = []
    with path.open("rb") as file:
        for offset, length in spans:
            file.seek(offset)
            parts.append(file.read(length))
    return b"".join(parts)


def check_has_content(opening: bytes, file: str) -> None:
    """Refuse what a failed download leaves in a file's place. `opening` is the file's first 16 bytes or more."""
    if not opening:
        raise UserError(f"{file} is empty. Download or save it again.")
    if opening.startswith(b"version https://"):
        raise UserError(f"{file} is a pointer of Git LFS, and not the file itself. Run `git lfs pull`.")
    if opening.lower().startswith((b"<!doctype html", b"<html")):
        raise UserError(f"{file} is a web page, and not the file itself. Download it again.")


def read_json(files: ModelFiles, name: str) -> dict[str, Any]:
    content = files.fetch(name).read_bytes()
    check_has_content(content[:64], files.describe(name))
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{files.describe(name)} is not a JSON object ({in_a_line(error)}). Mend it.") from None
    if not isinstance(document, dict):
        raise UserError(f"{files.describe(name)} is not a JSON object. Download or copy it again.")
    return document


def optional_json(files: ModelFiles, name: str) -> dict[str, Any]:
    """Read a file of settings that a model can do without. It is empty if it is absent, or offline and not cached."""
    with suppress(HubUnreachable):
        if name in files.names:
            return read_json(files, name)
    return {}


def read_config(files: ModelFiles) -> dict[str, Any]:
    return read_json(files, "config.json") if "config.json" in files.names else {}


def weight_files(files: ModelFiles) -> list[str]:
    """Return the index or file that transformers would load; failing that, unindexed shards or a lone file."""
    usual = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
    if found := [name for name in usual if name in files.names]:
        return found[:1]
    others = [name for name in files.names if name.endswith(".safetensors") and "/" not in name]
    others = [name for name in others if not name.startswith(("adapter_", "."))]
    return others if len(others) == 1 else [name for name in others if name.startswith("model-")]


def shards_of(files: ModelFiles, index: str) -> dict[str, str]:
    """Return each tensor's file, from a model's index."""
    shards = read_json(files, index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(f, str) and Path(f).name == f for f in shards.values()):
        raise UserError(f"{files.describe(index)} does not list tensors in files beside it. Download it again.")
    return shards
