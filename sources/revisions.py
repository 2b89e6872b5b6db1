"""A model's states during training: its branches on the hub, or the checkpoint-N folders of transformers' Trainer."""

import hashlib
import io
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..core.formatting import listed
from ..data.vocabulary import number_tokens
from ..errors import UserError, did_you_mean
from .files import ModelFolder, optional_json
from .locations import Location, trainer_checkpoints
from .options import Embeddings, SourceOptions
from .saved_model import SavedModel
from .vocabularies import has_tokenizer, named_tokenizer
from .weights import read_model

ALL = "all"
# Pythia's branches name only the step. EleutherAI states this batch size for every model of the suite.
PYTHIA, PYTHIA_BATCH_TOKENS = re.compile(r"EleutherAI/pythia-[\d.]+[mb](-deduped)?", re.IGNORECASE), 2_097_152

_AMOUNT = r"[-_]?(\d+(?:\.\d+)?)([kmbt]?)(?![a-z\d])"
_STEP = re.compile(f"(?:step|checkpoint|iter){_AMOUNT}", re.IGNORECASE)
_TOKENS = re.compile(f"tokens{_AMOUNT}", re.IGNORECASE)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


@dataclass(frozen=True)
class Revision:
    """One saved state of a model. Its step, and the tokens that it was trained on, are None if nothing tells them."""

    model: Location
    name: str
    step: int | None
    tokens: int | None
    options: SourceOptions

    def __str__(self) -> str:
        return str(self.location)

    @property
    def location(self) -> Location:
        if self.model.kind == "hub":
            return replace(self.model, revision=self.name)
        return Location("model", str(self.model.path / self.name))

    def read(self) -> Embeddings:
        saved = SavedModel.open(self.location)
        if self.model.kind == "hub":
            return _read_from_hub(saved, self.options)
        if not has_tokenizer(saved.tokenizer_files) and has_tokenizer(parent := ModelFolder(self.model.path)):
            saved = replace(saved, tokenizer_files=parent)  # the Trainer saves it only if it is given one
        return read_model(saved, self.options)


def has_revisions(location: Location) -> bool:
    if location.kind == "hub":
        return location.revision is None
    return location.kind == "model" and bool(trainer_checkpoints(location.path))


def revisions_of(model: Location, options: SourceOptions) -> list[Revision]:
    """Return the revisions that `--revisions` names: in the order of training if they are one series, or as given."""
    wanted = options.revision_names
    known = _known_names(model) if any(map(_is_pattern, wanted)) or model.is_local else wanted
    names = dict.fromkeys(name for word in wanted for name in _matching(word, known, model))
    series = dict.fromkeys(map(_series, names))
    if len(series) > 1 and len(wanted) == 1:  # a second stage may count its steps from 0 again
        raise UserError(
            f"{model} has several series of revisions: {listed(series)}. "
            f"Choose one, as in --revisions '{next(iter(series))}'."
        )
    in_order = sorted(names, key=_place) if len(series) == 1 else names
    return [Revision(model, name, *_progress(model, name), options) for name in in_order]


def _is_pattern(word: str) -> bool:
    return word == ALL or "*" in word


def _known_names(model: Location) -> list[str]:
    if model.is_local:
        return trainer_checkpoints(model.path)
    from .hub import branches_and_tags

    return branches_and_tags(model.name)


def _matching(word: str, known: Collection[str], model: Location) -> Sequence[str]:
    """Return the names that one word of `--revisions` stands for. A pattern finds only those that show progress."""
    if not _is_pattern(word):
        if word not in known:
            raise UserError(f"{model} has no {word}.{did_you_mean(word, known) or f' It has {listed(known)}.'}")
        return [word]
    found = [name for name in known if _series(name) != name and fnmatchcase(name, "*" if word == ALL else word)]
    if not found:
        raise UserError(
            f"--revisions {word} finds no revision of {model} that is named by its step or tokens, like step1000. "
            f"It has {listed(known)}. Name those that you want, in their order."
        )
    return sorted(found, key=_place)


def _place(name: str) -> tuple[int, int]:
    return _amount(_STEP, name) or 0, _amount(_TOKENS, name) or 0


def _series(name: str) -> str:
    """Return a name with stars for its step and tokens: stage1-step*-tokens*."""
    for pattern in (_STEP, _TOKENS):
        name = pattern.sub(lambda found: found[0].removesuffix(found[1] + found[2]) + "*", name)
    return name


def _amount(pattern: re.Pattern[str], name: str) -> int | None:
    found = pattern.search(name)
    return int(Decimal(found[1]) * _UNITS[found[2].lower()]) if found else None


def _progress(model: Location, name: str) -> tuple[int | None, int | None]:
    """Return a revision's step, and the tokens that it was trained on."""
    step = _amount(_STEP, name)
    if model.is_local:  # the Trainer writes 0 unless it was told to count
        state = optional_json(ModelFolder(model.path / name), "trainer_state.json")
        return step, state.get("num_input_tokens_seen") or None
    if step is not None and PYTHIA.fullmatch(model.name):
        return step, step * PYTHIA_BATCH_TOKENS
    return step, _amount(_TOKENS, name)


def _read_from_hub(saved: SavedModel, options: SourceOptions) -> Embeddings:
    """Read a commit's rows, and cache only those: whole shards of a hundred revisions would fill the disk."""
    from .hub import HubModel, cache_folder, save_to_cache

    given_tokens = options.tokenizer and number_tokens(named_tokenizer(options.tokenizer), options.limit)
    key = repr((saved.name, saved.facts, replace(options, revisions=()), given_tokens))
    file = cache_folder("revisions") / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"
    if file.is_file():
        with np.load(file) as cached:
            return Embeddings(cached["rows"], *json.loads(cached["about"].item()))
    with TemporaryDirectory(prefix="numscope-", ignore_cleanup_errors=True) as scratch:
        if isinstance(saved.files, HubModel) and saved.base is None:  # an adapter's base serves every revision
            saved = replace(saved, files=replace(saved.files, scratch=Path(scratch)))
        found = read_model(saved, options)
    about = json.dumps([found.description, found.facts, found.base, found.by_construction])
    np.savez(content := io.BytesIO(), rows=found.rows, about=about)
    save_to_cache(file, content.getvalue())
    return found
