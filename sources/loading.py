"""Opening what `numscope probe` is given, a name or a path, as number embeddings with a few facts about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from ..core.formatting import printable
from ..errors import UserError, did_you_mean
from ..experiment.config import flatten
from ..experiment.run import Run
from ..experiment.traits import describe, distinct_names, traits
from ..probes.fourier import counterexample
from ..probes.table import MIN_ROWS, Table
from . import weights
from .checkpoints import open_checkpoint, read_checkpoint
from .files import is_npy, is_npz, is_safetensors, is_torch_file, npy_tensor, safetensors_metadata
from .locations import Location, locate
from .options import Embeddings, SourceOptions
from .revisions import Revision, has_revisions, revisions_of
from .saved_model import SavedModel
from .subjects.subject import BATCH, Precision, Subject
from .text_tables import TextTable
from .vectors import check_is_vectors, read_vectors

COUNTEREXAMPLE = "example:counterexample"

Kind = Literal["run", "checkpoint", "array", "model", "vectors", "example"]


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None
    """None for a model on the hub, and for an example."""
    kind: Kind
    embeddings: NDArray[Any]
    description: str = ""
    counts: list[int] | None = None
    step: int | None = None
    run: Run | None = None
    """The run, if these are the embeddings that its own report shows."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Which tokens and which tensor were read."""
    base: int = 10
    """The base in which the numbers are written."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """For a run or a checkpoint, its settings by dotted key."""
    is_number_code: bool = False
    """Whether the embeddings are a built-in code, and were not learned."""
    revisions: Sequence[Revision] = ()
    """With `--revisions`, the model's states in order. The embeddings are the last one's."""
    cut_from: Run | None = None
    """The run, if these are only the first rows of its latest embeddings."""

    @property
    def history(self) -> Run | None:
        """The run whose earlier embeddings lead up to these."""
        return self.run or self.cut_from

    @property
    def location(self) -> str:
        return self.name if self.path is None else str(self.path)


def open_sources(names: Sequence[str], options: SourceOptions) -> list[Source]:
    """Check every name, and then read each source. An option affects only the sources that it can apply to."""
    locations = [locate(str(name), options.revision, with_revisions=bool(options.revisions)) for name in names]
    kinds = [_kind(location) for location in locations]
    _refuse_unused_options(locations, kinds, options)
    short = iter(distinct_names([location.path for location in locations if location.is_local]))
    titles = [next(short) if location.is_local else printable(str(location)) for location in locations]
    return [
        _truncate(_open(*each, options), options.max_numbers) for each in zip(locations, kinds, titles, strict=True)
    ]


def run_source(run: Run, step: int | None = None) -> Source:
    saved, latest = run.embeddings(step), run.steps[-1]
    step = latest if step is None else step
    embeddings, counts = _checked(saved, str(run.embeddings_at(step))), run.info.get("number_counts")
    source = Source(run.name, run.path, "run", embeddings, describe(run.traits), counts, step, run)
    source = replace(source, base=run.period, config=run.config, is_number_code=run.has_number_code)
    return source if step == latest else _without_run(source)


def read_revision(source: Source, revision: Revision) -> Source:
    """Read one of a source's revisions, and check that its κ compares with that of the last."""
    if revision == source.revisions[-1]:
        return source
    found = _source(str(revision), None, "model", revision.read())
    ours, last = (f"{each.facts['tokens']} in {each.embeddings.shape[1]} dimensions" for each in (found, source))
    if ours != last:
        raise UserError(
            f"{revision} has the numbers {ours}, and {source.revisions[-1].name} has {last}. "
            "Name revisions of one model, or give --max-numbers if only their count differs."
        )
    return found


def read_array(path: Path) -> NDArray[Any]:
    """Read a whole .npy file, and check that it can be probed."""
    return _checked(npy_tensor(path).whole(), str(path))


def _kind(location: Location) -> Kind:
    if location.kind != "file":
        return "model" if location.kind == "hub" else location.kind
    path = location.path
    if is_safetensors(path) and not is_npy(path):
        return "checkpoint" if "numscope" in safetensors_metadata(path) else "array"
    if is_npy(path) or _has_named_tensors(path) or TextTable.open(path):
        return "array"
    check_is_vectors(path)  # now, or a flag would be blamed for not fitting a file that cannot be read at all
    return "vectors"


def _has_named_tensors(path: Path) -> bool:
    return is_safetensors(path) or is_torch_file(path) or is_npz(path)


def _refuse_unused_options(locations: list[Location], kinds: list[Kind], options: SourceOptions) -> None:
    """Refuse an option that applies to no source, since the user would think that it had been used."""
    foreign = [location for location, kind in zip(locations, kinds, strict=True) if kind in ("array", "model")]
    has_names = any(location.kind != "file" or _has_named_tensors(location.path) for location in foreign)
    uses = {
        "step": (not {"run", "checkpoint"}.isdisjoint(kinds), "a run"),
        "revision": (
            options.revision in (location.revision for location in locations),
            "a model on the hub without an @",
        ),
        "tensor": (has_names, "a Hugging Face model, or a safetensors, PyTorch or .npz file"),
        "tokenizer": (bool(foreign), "a Hugging Face model, an array, or another trainer's checkpoint"),
    }
    for option, (is_used, user) in uses.items():
        if getattr(options, option) is not None and not is_used:
            raise UserError(f"--{option} is for {user}, and there is none among the sources. Leave it out.")
    if options.revisions and not any(map(has_revisions, locations)):
        raise UserError(
            "--revisions is for a model on the hub without an @, or a folder of checkpoint-N folders, and there is "
            "none among the sources. For a run, give --every-step."
        )
    for location, kind in zip(locations, kinds, strict=True):
        if options.tokens not in ("auto", "bare") and kind not in ("array", "model"):
            raise UserError(f"{location} has only bare numbers. Leave out --tokens.")
        if options.embedding == "output" and kind in ("vectors", "example"):
            raise UserError(f"{location} is one table, so it has no output embedding. Leave out --embedding.")


def _open(location: Location, kind: Kind, name: str, options: SourceOptions) -> Source:
    if kind == "run" and options.embedding == "input":
        return run_source(Run.read(location.path, name), options.step)
    if kind in ("run", "checkpoint"):
        checkpoint = open_checkpoint(location.path, options.step)
        source = _source(name, checkpoint.path, "checkpoint", read_checkpoint(checkpoint, options))
        config, counts = flatten(checkpoint.config), checkpoint.number_counts
        return replace(source, description=describe(traits(config)), counts=counts, step=checkpoint.step, config=config)
    path = location.path if location.is_local else None
    if options.revisions and has_revisions(location):
        *_, last = revisions = revisions_of(location, options)
        source = _source(str(last), None, kind, last.read())
        facts = {**source.facts, "revision": printable(last.name)}
        return replace(source, name=name, path=path, step=last.step, facts=facts, revisions=revisions)
    return _source(name, path, kind, _read(location, kind, options))


def _read(location: Location, kind: Kind, options: SourceOptions) -> Embeddings:
    if kind == "example":
        if location.name != COUNTEREXAMPLE:
            hint = did_you_mean(location.name, [COUNTEREXAMPLE]) or f" The only one is {COUNTEREXAMPLE}."
            raise UserError(f"There is no {location.name}.{hint}")
        return Embeddings(counterexample(), "e(r + 10m) = r + m: a spike at period 10 with no separable classes")
    if kind == "model":
        return weights.read_model(SavedModel.open(location), options)
    path = location.path
    if kind == "vectors":
        return read_vectors(path, options.limit)
    if is_npy(path):
        return weights.read_table(npy_tensor(path), options, str(path))
    if not _has_named_tensors(path) and (text := TextTable.open(path)):
        return weights.read_text_table(text, options)
    return weights.read_named_tensors(path, options)


def _source(name: str, path: Path | None, kind: Kind, found: Embeddings) -> Source:
    facts = {fact: printable(words) for fact, words in found.facts.items()}
    rows = _checked(found.rows, str(path or name))
    source = Source(name, path, kind, rows, printable(found.description), facts=facts, base=found.base)
    return replace(source, is_number_code=found.is_number_code)


def _truncate(source: Source, numbers: int | None) -> Source:
    if numbers is None or numbers >= len(source.embeddings):
        return source
    counts = source.counts and source.counts[:numbers]
    return replace(_without_run(source), embeddings=source.embeddings[:numbers], counts=counts, cut_from=source.run)


def _without_run(source: Source) -> Source:
    """Return the source without its run, so that its page does not overwrite the run's report."""
    if source.run is None or source.step is None:
        return source
    return replace(source, path=source.run.embeddings_at(source.step), run=None)


def _checked(embeddings: NDArray[Any], name: str) -> NDArray[Any]:
    """Return the embeddings if they can be probed. Otherwise raise an error that names their source."""
    try:
        Table.of(embeddings)
    except UserError as error:
        digits = " If each digit is a token, probe the model's hidden states with --analysis layers."
        raise UserError(f"{name}: {error}{digits * (len(embeddings) < MIN_ROWS)}") from None
    return embeddings


if TYPE_CHECKING:
    from ..data.tasks import Task
    from ..experiment.config import Config
    from ..models.language_model import LanguageModel


def open_subject(
    name: str | Path,
    *,
    device: str = "auto",
    batch: int = BATCH,
    untrained: bool = False,
    step: int | None = None,
    store: Path | None = None,
    precision: Precision = "float32",
) -> Subject:
    """Open a run, a checkpoint, or a Hugging Face model by folder or by NAME[@REVISION].

    `untrained` gives the same architecture and tokenizer with seeded fresh weights. `step` chooses among a run's
    checkpoints, and `store` says where its text has moved. `precision` is that of a Hugging Face model.
    """
    location = locate(str(name))
    if location.kind == "example":
        raise UserError(f"{name} is a table of embeddings, and has no hidden states. Leave out --analysis.")

    from .subjects import ours, pretrained
    from .subjects.network import choose_device

    if location.kind in ("run", "file"):
        subject = ours.open_run(location.path, choose_device(device), untrained=untrained, step=step, store=store)
    elif step is not None or store is not None:
        raise UserError(f"--step and --store are for a run, and {name} is none. A hub model takes NAME@REVISION.")
    else:
        subject = pretrained.open_model(location, choose_device(device), untrained=untrained, precision=precision)
    return replace(subject, batch=batch)


def live_subject(
    model: LanguageModel, config: Config, task: Task, *, name: str = "the model", batch: int = BATCH
) -> Subject:
    """Wrap a model in training. It runs in float32 with plain kernels, as its checkpoint would, and is not changed."""
    from .subjects import ours

    return replace(ours.subject_of(name, model, config, task), batch=batch)
