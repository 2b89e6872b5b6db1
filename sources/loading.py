"""What `numscope probe` is given, reduced to number embeddings and a few facts. The readers are in sources/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from ..errors import UserError, did_you_mean
from ..experiment.config import flatten
from ..experiment.run import SavedRun, describe, distinct_names, traits
from ..experiment.run_folder import RunFolder
from ..formatting import printable
from ..probes.counterexample import counterexample
from ..probes.table import MIN_ROWS, Table
from . import tables
from .checkpoints import open_checkpoint, read_checkpoint
from .embeddings import Embeddings
from .files import Folder, read_spans
from .locations import Location, locate
from .options import SourceOptions
from .tensors import is_npy, npy_tensor, safetensors_metadata
from .vectors import read_vectors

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
    run: SavedRun | None = None
    """Only if these are the embeddings that the run's own report is about."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Which tokens and which tensor were read."""
    base: int = 10
    """That of the numbers' digits."""

    @property
    def location(self) -> str:
        return self.name if self.path is None else str(self.path)


def open_sources(names: Sequence[str], options: SourceOptions) -> list[Source]:
    """Every name is checked before the first source is read. An option holds for the sources that it can apply to."""
    places = [locate(str(name), options.revision) for name in names]
    kinds = [_kind(place) for place in places]
    _refuse_idle_options(places, kinds, options)
    short = iter(distinct_names([place.path for place in places if place.is_local]))
    titles = [next(short) if place.is_local else printable(str(place)) for place in places]
    return [_cut(_open(*each, options), options.max_numbers) for each in zip(places, kinds, titles, strict=True)]


def run_source(run: SavedRun, step: int | None = None) -> Source:
    file = run.embeddings_file(step)
    latest = max(run.embeddings)
    step = latest if step is None else step
    embeddings, counts = read_array(file), run.info.get("number_counts")
    source = Source(
        run.name, run.folder.path, "run", embeddings, describe(run.traits), counts, step, run, base=run.period
    )
    return source if step == latest else _apart_from_its_run(source)


def read_array(path: Path) -> NDArray[Any]:
    """The whole of an .npy file."""
    return _checked(npy_tensor(path).whole(), str(path))


def _kind(place: Location) -> Kind:
    if place.kind != "file":
        return "model" if place.kind == "hub" else place.kind
    path = place.path
    if is_npy(path):
        return "array"
    if path.suffix.lower() == ".safetensors" or read_spans(path, [(4, 6)]) == b'\0\0\0\0{"':
        return "checkpoint" if "numscope" in safetensors_metadata(path) else "array"
    return "vectors"


def _refuse_idle_options(places: list[Location], kinds: list[Kind], options: SourceOptions) -> None:
    """An option that changed nothing would let a figure pass for another."""
    foreign = [place for place, kind in zip(places, kinds, strict=True) if kind in ("array", "model")]
    has_names = any(place.kind != "file" or not is_npy(place.path) for place in foreign)
    uses = {
        "step": (not {"run", "checkpoint"}.isdisjoint(kinds), "a run"),
        "revision": (options.revision in (place.revision for place in places), "a model on the hub without an @"),
        "tensor": (has_names, "a Hugging Face model or a foreign safetensors file"),
        "tokenizer": (bool(foreign), "a Hugging Face model, an array or a foreign safetensors file"),
    }
    for option, (is_used, user) in uses.items():
        if getattr(options, option) is not None and not is_used:
            raise UserError(f"--{option} is for {user}, and there is none among the sources. Leave it out.")
    for place, kind in zip(places, kinds, strict=True):
        if options.tokens not in ("auto", "bare") and kind not in ("array", "model"):
            raise UserError(f"{place} has only bare numbers. Leave out --tokens.")
        if options.embedding == "output" and kind in ("vectors", "example"):
            raise UserError(f"{place} is one table, so it has no output embedding. Leave out --embedding.")


def _open(place: Location, kind: Kind, name: str, options: SourceOptions) -> Source:
    if kind == "run" and options.embedding == "input":
        return run_source(SavedRun.read(RunFolder(place.path), name), options.step)
    if kind in ("run", "checkpoint"):
        checkpoint = open_checkpoint(place.path, options.step)
        source = _source(name, checkpoint.path, "checkpoint", read_checkpoint(checkpoint, options))
        description = describe(traits(flatten(checkpoint.config)))
        return replace(source, description=description, counts=checkpoint.number_counts, step=checkpoint.step)
    return _source(name, place.path if place.is_local else None, kind, _read(place, kind, options))


def _read(place: Location, kind: Kind, options: SourceOptions) -> Embeddings:
    if kind == "example":
        if place.name != COUNTEREXAMPLE:
            hint = did_you_mean(place.name, [COUNTEREXAMPLE]) or f" The only one is {COUNTEREXAMPLE}."
            raise UserError(f"There is no {place.name}.{hint}")
        return Embeddings(counterexample(), "e(r + 10m) = r + m: a spike at period 10 with no separable classes")
    if place.kind == "hub":
        from .hub import HubModel

        model = HubModel.open(place)
        found = tables.read_model(model, options, str(place))
        return replace(found, facts={**found.facts, "commit": model.commit})
    if kind == "model":
        return tables.read_model(Folder(place.path), options, str(place))
    return read_vectors(place.path, options.limit) if kind == "vectors" else tables.read_file(place.path, options)


def _source(name: str, path: Path | None, kind: Kind, found: Embeddings) -> Source:
    facts = {fact: printable(words) for fact, words in found.facts.items()}
    rows = _checked(found.rows, str(path or name))
    return Source(name, path, kind, rows, printable(found.description), facts=facts, base=found.base)


def _cut(source: Source, numbers: int | None) -> Source:
    if numbers is None or numbers >= len(source.embeddings):
        return source
    counts = source.counts and source.counts[:numbers]
    return replace(_apart_from_its_run(source), embeddings=source.embeddings[:numbers], counts=counts)


def _apart_from_its_run(source: Source) -> Source:
    """So that its page does not take the place of the run's report."""
    if source.run is None or source.step is None:
        return source
    return replace(source, path=source.run.embeddings[source.step], run=None)


def _checked(embeddings: NDArray[Any], name: str) -> NDArray[Any]:
    """Of several sources, the message must say which is at fault."""
    try:
        Table.of(embeddings)
    except UserError as error:
        digits = " With one digit a token, probe the model's hidden states with --analysis layers."
        raise UserError(f"{name}: {error}{digits * (len(embeddings) < MIN_ROWS)}") from None
    return embeddings
