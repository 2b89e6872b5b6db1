"""Opening a name or a path: as a `Source`, a table of number embeddings, or as a `Subject`, a model to run."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..core.formatting import listed, printable
from ..errors import UserError
from ..experiment.checkpoint import Checkpoint
from ..experiment.config import base_of, flatten
from ..experiment.run import Run
from ..experiment.traits import by_construction, describe, distinct_names, traits
from ..probes.fourier import counterexample
from ..probes.table import MIN_ROWS, Table
from . import weights
from .files import (
    ARRAY,
    LazyTensor,
    ModelFolder,
    has_named_tensors,
    is_npy,
    is_npz,
    is_safetensors,
    npy_tensor,
    read_json,
    safetensors_metadata,
    tensors_in,
)
from .locations import Location, locate, open_checkpoint
from .options import Embeddings, SourceOptions
from .revisions import Revision, has_revisions, revisions_of
from .saved_model import ADAPTER_FILES, SavedModel
from .subjects.subject import BATCH, Precision, Subject
from .vectors import is_table, read_table, read_vectors, unbroken_run
from .vocabularies import NumberRows, has_tokenizer, named_tokenizer, tokenizer_of

if TYPE_CHECKING:
    from ..data.tasks import Task
    from ..experiment.config import Config
    from ..models.language_model import LanguageModel

COUNTEREXAMPLE = "example:counterexample"
# More rows than any tokenizer has numbers: this is probably a whole vocabulary.
SUSPICIOUS_ROWS = 10_000

Kind = Literal["run", "checkpoint", "array", "model", "vectors", "example"]

logger = logging.getLogger(__name__)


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
    by_construction: bool = False
    """Whether the embeddings are a built-in code, or were given and frozen."""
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
    if location.kind in ("example", "file") and not location.is_checkpoint:
        raise UserError(
            f"{name} has no architecture to run, and so no hidden states. Give a run or a model's folder, or leave "
            "out --analysis to probe its embeddings."
        )

    from .subjects import ours, pretrained
    from .subjects.network import choose_device

    if location.kind in ("run", "file"):
        subject = ours.open_model(location.path, choose_device(device), untrained=untrained, step=step, store=store)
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


def run_source(run: Run, step: int | None = None) -> Source:
    saved, latest = run.embeddings(step), run.steps[-1]
    step = latest if step is None else step
    embeddings, counts = _checked(saved, str(run.embeddings_at(step))), run.info.get("number_counts")
    source = Source(run.name, run.path, "run", embeddings, describe(run.traits), counts, step, run)
    source = replace(source, base=run.period, config=run.config, by_construction=run.by_construction)
    return source if step == latest else _without_run(source)


def array_source(array: Any, name: str, max_numbers: int | None) -> Source:
    """Return an array or a tensor, whose row n is the number n, as a source."""
    try:
        numbers = len(Table.of(rows := as_array(array)))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    if numbers > SUSPICIOUS_ROWS and max_numbers is None:
        raise UserError(
            f"The array has {numbers:,} rows, as a whole vocabulary has. Give only the rows of the numbers 0, 1, "
            f"2, ... in order. If it holds just those, give max_numbers={numbers}."
        )
    return Source(name, None, "array", np.asarray(rows)[:max_numbers])


def as_array(array: Any) -> Any:
    if hasattr(array, "detach"):  # a tensor, which may be on a GPU, or in bfloat16, which NumPy lacks
        tensor = array.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    if not hasattr(array, "shape") and not (isinstance(array, list) and all(isinstance(row, list) for row in array)):
        raise UserError(f"Cannot probe a {type(array).__name__}. Give one name, path, run, array or tensor.")
    return array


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


def _kind(location: Location) -> Kind:
    if location.kind != "file":
        return "model" if location.kind == "hub" else location.kind
    if location.is_checkpoint:
        return "checkpoint"
    path = location.path
    return "array" if is_npy(path) or has_named_tensors(path) or is_table(path) else "vectors"


def _refuse_unused_options(locations: list[Location], kinds: list[Kind], options: SourceOptions) -> None:
    """Refuse an option that applies to no source, since the user would think that it had been used."""
    foreign = [location for location, kind in zip(locations, kinds, strict=True) if kind in ("array", "model")]
    has_names = any(location.kind != "file" or has_named_tensors(location.path) for location in foreign)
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
        source = _source(name, checkpoint.path, "checkpoint", _read_checkpoint(checkpoint, options))
        config, counts = flatten(checkpoint.config), checkpoint.number_counts
        return replace(source, description=describe(traits(config)), counts=counts, step=checkpoint.step, config=config)
    path = location.path if location.is_local else None
    if options.revisions and has_revisions(location):
        *_, last = revisions = revisions_of(location, options)
        source = _source(str(last), None, kind, last.read())
        facts = {**source.facts, "revision": printable(last.name)}
        return replace(source, name=name, path=path, step=last.step, facts=facts, revisions=revisions)
    return _source(name, path, kind, _read(location, kind, options))


def _read_checkpoint(checkpoint: Checkpoint, options: SourceOptions) -> Embeddings:
    is_code = by_construction(flatten(checkpoint.config))
    if options.embedding == "input":
        rows, facts = checkpoint.number_embeddings(), {}
    elif head := checkpoint.arrays("model/unembedding."):
        rows, facts, is_code = head["weight"][checkpoint.number_ids], {"embedding": "output"}, False
    else:
        rows, facts = checkpoint.number_embeddings(), {"embedding": "output, tied to the input"}
    return Embeddings(rows, facts=facts, base=base_of(checkpoint.config), by_construction=is_code)


def _read(location: Location, kind: Kind, options: SourceOptions) -> Embeddings:
    if kind == "example":
        if location.name != COUNTEREXAMPLE:
            raise UserError(f"There is no {location.name}. The only example is {COUNTEREXAMPLE}.")
        return Embeddings(counterexample(), "e(r + 10m) = r + m: a spike at period 10 with no separable classes")
    if kind == "model":
        return weights.read_model(SavedModel.open(location), options)
    path = location.path
    if kind == "vectors":
        return read_vectors(path, options.limit)
    if is_npy(path):
        return _read_lone_table(npy_tensor(path), options, str(path))
    return _read_named_tensors(path, options) if has_named_tensors(path) else _read_text_table(path, options)


def _read_lone_table(table: LazyTensor, options: SourceOptions, name: str) -> Embeddings:
    """Read one table: as a whole vocabulary if there is a tokenizer, or else with the number n in row n."""
    if options.embedding == "output":
        raise UserError(f"{name} is one table, so it has no output embedding. Leave out --embedding.")
    if options.tokenizer:
        return weights.read_rows(table, NumberRows.of(named_tokenizer(options.tokenizer), options, name), options, name)
    if options.tokens not in ("auto", "bare"):
        raise UserError(f"{name} has rows, and no tokens to choose from. Leave out --tokens, or give --tokenizer.")
    weights.check_is_matrix(table, name)
    total = table.shape[0]
    if total > SUSPICIOUS_ROWS and not options.max_numbers:
        raise UserError(
            f"{name} has {total:,} rows, as a whole vocabulary has. Say which rows are numbers with --tokenizer. "
            "If row n is the number n, say how many to probe with --max-numbers."
        )
    facts = {} if table.name == ARRAY else {"tokens": "row n is the number n", "tensor": str(table)}
    if total > SUSPICIOUS_ROWS:
        facts["tokens"] = f"row n of {total:,} is taken for the number n, without a tokenizer"
    return Embeddings(table.rows(range(min(total, options.max_numbers or total))), facts=facts)


def _read_text_table(path: Path, options: SourceOptions) -> Embeddings:
    """Read a CSV file or the like: as an array if its rows are just 0 to N - 1, and otherwise as word vectors."""
    table = read_table(path)
    if table.is_array:
        found = _read_lone_table(LazyTensor.of_array(table.rows(len(table.values))), options, str(path))
    elif options.tokenizer or options.tokens not in ("auto", "bare") or options.embedding == "output":
        raise UserError(f"{path} names its rows, so the bare numbers are read. Leave out the flags that choose others.")
    else:
        count, tokens = unbroken_run(table.row_of, options.limit, f"{path} ({table.layout})")
        found = Embeddings(table.rows(count), facts={"tokens": tokens})
    return replace(found, facts=found.facts | {"layout": table.layout})


def _read_named_tensors(path: Path, options: SourceOptions) -> Embeddings:
    """Read a safetensors, PyTorch or .npz file, which holds a model's weights or a table of the numbers."""
    folder, name = ModelFolder(path.parent), str(path)
    tensors, metadata = tensors_in(folder, path.name), safetensors_metadata(path) if is_safetensors(path) else {}
    is_a_model = any(map(weights.is_token_table, tensors))
    _check_is_whole(path, options, is_a_model=is_a_model)
    exported = {key: json.loads(metadata[key]) for key in weights.EXPORTED if key in metadata}
    # A trainer's folder may hold any tokenizer. Only the files of save_pretrained are known to belong together.
    is_pretrained = is_safetensors(path) or path.name.startswith("pytorch_model")
    if exported or options.tokenizer or (is_a_model and is_pretrained and has_tokenizer(folder)):
        config = exported or (read_json(folder, "config.json") if is_pretrained else {})
        if options.tokenizer and not exported:
            numbers = NumberRows.of(named_tokenizer(options.tokenizer), options, name)
        else:
            numbers, options = weights.number_rows(lambda: tokenizer_of(folder), config, options, name)
        return weights.read_vocabulary(tensors, config, numbers, options, name)
    # A model's table of tokens is taken for a table of numbers only at the user's word.
    if options.tensor or (len(tensors) == 1 and not is_a_model):
        table = weights.named_table(tensors, options.tensor or next(iter(tensors)), name)
        if not is_npz(path):  # whose integers, like those of an .npy file, are no quantised weights
            weights.check_is_floats(table, name)
        return _read_lone_table(table, options, name)
    if is_a_model:
        raise UserError(
            f"{name} is a model's weights, and no numscope checkpoint. Say which rows are numbers with --tokenizer; "
            "if row n is the number n, name the table with --tensor."
        )
    raise UserError(f"{name} has {len(tensors)} tensors. Choose with --tensor: {listed(tensors) or 'none'}.")


def _check_is_whole(path: Path, options: SourceOptions, *, is_a_model: bool) -> None:
    """Refuse a file that is only a part of a model, if its table may not be the model's."""
    if path.name.startswith("consolidated.0") and path.with_name("consolidated.01.pth").exists():
        raise UserError(f"{path} is one GPU's slice of each table. Convert the model to transformers' format.")
    if re.search(r"-\d+-of-\d+\.", path.name) and options.embedding == "output":
        raise UserError(f"{path} is one shard, and the head may be in another. Give the model's folder.")
    if path.name in ADAPTER_FILES:
        if not (is_a_model or options.tensor):
            raise UserError(f"{path} is an adapter, which needs its config and its base. Give its folder.")
    elif is_a_model and any(path.with_name(name).exists() for name in ADAPTER_FILES):
        logger.warning("%s is read without the adapter beside it. To apply that, give the folder.", path)


def _source(name: str, path: Path | None, kind: Kind, found: Embeddings) -> Source:
    facts = {fact: printable(words) for fact, words in found.facts.items()}
    rows = _checked(found.rows, str(path or name))
    source = Source(name, path, kind, rows, printable(found.description), facts=facts, base=found.base)
    return replace(source, by_construction=found.by_construction)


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
