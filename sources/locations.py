"""Deciding whether a name means a run, a checkpoint, a model, a file, the hub or an example, without the network."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import UserError, did_you_mean
from ..experiment.checkpoint import Checkpoint
from ..experiment.run import Run
from .files import is_safetensors, safetensors_metadata

EXAMPLE = "example:"
MODEL_FILES = ("config.json", "adapter_config.json", "model*.safetensors*", "pytorch_model*.bin*")

_HUB_PREFIX = re.compile(r"hf://(models/)?|https://(huggingface\.co|hf\.co)/")
_HUB_NAME = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_FILE_ENDING = re.compile(
    r"\.(np[yz]|safetensors|txt|vec|bin|ftz|gz|bz2|xz|zip|pth?|ckpt|gguf|zst|json|[ct]sv|ya?ml)$", re.I
)
_SIMILARITY = 0.75


@dataclass(frozen=True)
class Location:
    """Where a source is. A `model` is a Hugging Face folder. A `file` is a checkpoint, an array or word vectors."""

    kind: Literal["run", "model", "file", "hub", "example"]
    name: str
    """The name as it was given, or OWNER/MODEL for the hub."""
    revision: str | None = None
    prefix: str = ""
    """`hf://`, if that was needed to tell the name from a path."""

    @property
    def path(self) -> Path:
        return Path(self.name).expanduser()

    @property
    def is_local(self) -> bool:
        return self.kind in ("run", "model", "file")

    @property
    def is_checkpoint(self) -> bool:
        """Whether this is a checkpoint of one of our runs."""
        return self.kind == "file" and is_safetensors(self.path) and "numscope" in safetensors_metadata(self.path)

    def __str__(self) -> str:
        return f"{self.prefix}{self.name}@{self.revision}" if self.revision else f"{self.prefix}{self.name}"


def locate(name: str, revision: str | None = None, *, with_revisions: bool = False) -> Location:
    """Resolve a name, preferring a path that exists. `revision` is for a model on the hub whose name has none.

    `with_revisions` also takes a folder of a Trainer's checkpoints for a model.
    """
    if prefix := _HUB_PREFIX.match(name):
        if not (parts := _HUB_NAME.fullmatch(name[prefix.end() :].rstrip("/"))):
            raise UserError(f"{name} is no model's address. Write hf://OWNER/MODEL[@REVISION].")
        return Location("hub", parts["repo"], parts["revision"] or revision, "hf://")
    if not name:
        raise UserError("A source's name is empty. Give a path, or a model's name.")
    path = Path(name).expanduser()
    if with_revisions and trainer_checkpoints(path):
        return Location("model", name)
    if path.exists():
        return Location(_folder_kind(path) if path.is_dir() else "file", name)
    if name.startswith(EXAMPLE):
        return Location("example", name)
    parts = None if _FILE_ENDING.search(name) else _HUB_NAME.fullmatch(name)
    if parts and not _is_mistyped_path(Path(parts["repo"])):
        return Location("hub", parts["repo"], parts["revision"] or revision)
    hub = f" For a model on the hub, write hf://{name}." if parts else ""
    raise UserError(f"There is no run, checkpoint or array at {path}.{_suggestion(path)}{hub}")


def open_checkpoint(path: Path, step: int | None = None) -> Checkpoint:
    """Open the checkpoint at `path`. If that is a run's folder, open the one of `step`, or the latest."""
    checkpoint = Run(path).checkpoint(step) if path.is_dir() else Checkpoint.open(path)
    if step not in (None, checkpoint.step):
        raise UserError(f"{path} is of step {checkpoint.step}. Leave out --step, or give the run's folder.")
    return checkpoint


def trainer_checkpoints(folder: Path) -> list[str]:
    """Return the names of the checkpoint-N folders that transformers' Trainer has written in a folder."""
    return sorted(each.name for each in folder.glob("checkpoint-*/") if re.fullmatch(r"checkpoint-[0-9]+", each.name))


def _folder_kind(folder: Path) -> Literal["run", "model"]:
    if (folder / "run.json").is_file():
        return "run"
    if any(any(folder.glob(pattern)) for pattern in MODEL_FILES):
        return "model"
    if any(folder.glob("*/run.json")) or (folder / "sweep.json").exists():
        raise UserError(f"{folder} holds runs, and is not one. Name a run, or compare them with `numscope report`.")
    every = " To probe the embeddings of every checkpoint, add --revisions all." if trainer_checkpoints(folder) else ""
    raise UserError(
        f"{folder} is not a run or a model: it has no run.json and no config.json. "
        f"Give such a folder, or a file.{every}"
    )


def _is_mistyped_path(path: Path) -> bool:
    """Return True if a name that the hub could have begins like a path that exists, and so is probably a typo."""
    first, *rest = path.parts
    here = [entry.name for entry in Path().glob("*") if entry.is_dir() or not rest]
    alike = difflib.get_close_matches(first, here, cutoff=_SIMILARITY)
    return first in here or any(Path(other, *rest).exists() for other in alike)


def _suggestion(path: Path) -> str:
    """Suggest a close name for the first part of the path that does not exist."""
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    return did_you_mean(missing.name, [entry.name for entry in missing.parent.glob("*")])
