"""Resolving a Hugging Face model into its config, weights, adapter and tokenizer.

The embedding probe and the hidden-state analyses both start from here, so that they study the same model.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from ..errors import UserError
from . import adapters
from .adapters import Adapter
from .files import ModelFiles, ModelFolder, Weights, read_config, shards_of, weight_files
from .locations import Location, locate
from .vocabularies import has_tokenizer, tokenizer_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedModel:
    name: str
    files: ModelFiles
    """Where the config and the weights are. For an adapter that is saved alone, these are its base's."""
    tokenizer_files: ModelFiles
    adapter: Adapter | None = None
    commit: str | None = None
    """The commit of a model on the hub."""
    base: str | None = None
    """The name of the base, if it lies elsewhere."""

    @classmethod
    def open(cls, location: Location) -> Self:
        files, commit = _files_at(location)
        model = cls(str(location), files, files, commit=commit)
        if adapters.CONFIG not in files.names:
            if stray := [name for name in adapters.ADAPTER_FILES if name in files.names]:
                raise UserError(
                    f"{model.name} has an {stray[0]}, but no {adapters.CONFIG} to say how it applies. "
                    "Add the one, or remove the other."
                )
            return model
        adapter = Adapter.open(files, model.name)
        if not weight_files(files):
            base, base_name = _base_of(adapter)
            tokenizer_files = files if has_tokenizer(files) else base
            return replace(model, files=base, tokenizer_files=tokenizer_files, adapter=adapter, base=base_name)
        logger.warning(
            "%s holds an adapter beside its weights, and it is applied to them. If they include it already, move %s "
            "away.",
            model.name,
            adapters.CONFIG,
        )
        return replace(model, adapter=adapter)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.files)

    @cached_property
    def shards(self) -> dict[str, str] | list[str]:
        """Each tensor's file, or just the files if there is no index."""
        named = self.config.get("transformers_weights")
        if not (found := [named] if named in list(self.files.names) else weight_files(self.files)):
            raise UserError(f"{self.name} has no model.safetensors or pytorch_model.bin{self._other_weights}")
        return shards_of(self.files, found[0]) if found[0].endswith(".json") else found

    @cached_property
    def weights(self) -> Weights:
        """The tensors without the adapter."""
        return Weights(self.files, self.shards)

    @cached_property
    def tokenizer(self) -> "Tokenizer | Mapping[str, int]":
        return tokenizer_of(self.tokenizer_files)

    @property
    def has_readable_tokenizer(self) -> bool:
        try:
            return self.tokenizer is not None
        except UserError:
            return False

    @property
    def facts(self) -> dict[str, str]:
        """What was read, beyond what the name says."""
        adapter = {"adapter": f"applied to {self.base or 'the weights beside it'}"} if self.adapter else {}
        return adapter | ({"commit": self.commit} if self.commit else {})

    @property
    def _other_weights(self) -> str:
        endings = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
        others = [name for name in self.files.names if name.endswith(endings) and name != "training_args.bin"]
        advice = f" To probe the embeddings in another file, such as {others[0]}, give its path." if others else ""
        return f", whole or in shards.{advice}"


def _files_at(location: Location) -> tuple[ModelFiles, str | None]:
    if location.kind != "hub":
        return ModelFolder(location.path), None
    from .hub import HubModel

    model = HubModel.open(location)
    return model, model.commit


def _base_of(adapter: Adapter) -> tuple[ModelFiles, str]:
    """Return the files and the name of the model that an adapter's config names."""
    name = adapter.config.get("base_model_name_or_path")
    remedy = f"Set base_model_name_or_path in its {adapters.CONFIG}"
    if not name or not isinstance(name, str):
        raise UserError(f"{adapter.name} is an adapter that names no base model. {remedy}.")
    try:
        location = locate(name, adapter.config.get("revision"))
        files, commit = _files_at(location) if location.kind in ("model", "hub") else (None, None)
    except UserError as error:
        raise UserError(f"{adapter.name} is an adapter, and its base cannot be opened. {error} {remedy}.") from None
    if files is None or not weight_files(files) or adapters.CONFIG in files.names:
        raise UserError(
            f"{adapter.name} is an adapter, and its base, {name}, is no plain model with weights. {remedy}."
        )
    return files, f"{location.name}@{commit}" if commit else name
