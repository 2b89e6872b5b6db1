"""Running an analysis on the models that a user names, and saving and reporting its results."""

import json
import logging
import math
import re
import zlib
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from ..core.flags import flag_of, from_flags, non_defaults
from ..core.formatting import listed, printable, strict_json
from ..errors import UserError
from ..experiment import saved_analyses
from ..experiment.checkpoint import Checkpoint
from ..experiment.divergence import NO_EVIDENCE
from ..experiment.run import SavedRun, divergence_of
from ..experiment.run_folder import RunFolder
from ..reports.output import PAGE, Report, check_replaceable, may_replace
from ..reports.page import Page, Section
from ..sources.files import is_safetensors, safetensors_metadata
from ..sources.loading import Source, open_sources, open_subject
from ..sources.locations import Location, locate
from ..sources.options import SourceOptions
from ..sources.subjects.subject import Subject
from .catalogue import Request
from .embeddings.run_report import run_page
from .layer_choice import LayerChoice
from .options import ModelOptions
from .result import Result

DEFAULT_OUT = Path("numscope-analyses")
OPTION_IS_FOR = {
    "step": "a run",
    "store": "a run on text whose model is run",
    "precision": "a Hugging Face model that is run",
    "revision": "a model on the hub without an @",
}
USUAL_FACTS = ("source", "description", "step", "untrained")
NUMBER_CODE = {"number_code": "whatever the input embeddings show holds by construction"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analysed:
    """The result of one analysis on one model, with the facts that identify it."""

    request: Request
    result: Result
    name: str
    facts: dict[str, Any]
    """What was analysed: `source`, `description`, `step`, `untrained`, and whatever else changes the result."""
    run: RunFolder | None = None
    """The run, if its trained weights were analysed."""

    @classmethod
    def of(cls, request: Request, subject: Subject, source: str, run: RunFolder | None, **more: Any) -> Self:
        """Run the analysis on a model."""
        facts = {"description": subject.description, "step": subject.step, "untrained": subject.untrained, **more}
        facts |= {"commit": subject.commit} if subject.commit else {}
        is_coded = subject.config.model.number_embedding != "learned" if subject.config else subject.is_coded_export
        facts |= NUMBER_CODE if is_coded else {}
        result = request.analysis.analyse(subject, request.options)
        if not isinstance(result, Result):
            raise UserError(
                f"The analysis {request.name!r} returned {type(result).__name__}. "
                "It must return a numscope.analyses.result.Result."
            )
        return cls(request, result, subject.name, {"source": source, **facts}, None if subject.untrained else run)

    @classmethod
    def of_embeddings(
        cls, request: Request, source: Source, location: str, run: RunFolder | None, options: SourceOptions
    ) -> Self:
        """Run an analysis that needs no model on a table of embeddings."""
        analyse_embeddings = request.analysis.analyse_embeddings
        assert analyse_embeddings is not None
        facts = {"source": location, "description": source.description, "step": source.step, "untrained": False}
        facts |= non_defaults(replace(options, step=None)) | {**source.facts}
        facts |= NUMBER_CODE if source.is_number_code else {}
        return cls(request, analyse_embeddings(source.embeddings, request.options), source.name, facts, run)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        head = {"format": saved_analyses.FORMAT, "analysis": self.request.name, **self.facts}
        digests = {"digests": self.request.digests} if self.request.digests else {}
        return {**head, "options": self.request.settings, **digests, "figures": self.result.figures}

    @property
    def caption(self) -> str:
        step, untrained = self.facts["step"], self.facts["untrained"]
        state = "untrained" if untrained else "" if step is None else f"step {step:,}"
        return printable(", ".join(filter(None, (self.name, state))))

    @property
    def unusual_facts(self) -> dict[str, str]:
        """The facts and options that tell this result from others of the same model."""
        facts = {key: value for key, value in self.facts.items() if key not in USUAL_FACTS}
        if facts.get("precision") == "float32":
            del facts["precision"]
        facts["options"] = ", ".join(f"{key} {value}" for key, value in self.request.non_defaults.items())
        return {key: printable(value) for key, value in facts.items() if value}

    def summary(self) -> list[Section]:
        """Return the sections for the terminal."""
        return [Section(self.caption, self.facts["description"], facts=self.unusual_facts), *self.result.tables]

    def sections(self, **more: str) -> Iterator[Section]:
        """Yield the sections for a page. Each names its model, since one page gathers the results of many commands."""
        origin = {"model": self.caption, **more, **self.unusual_facts}
        yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.tables)
        if self.request.pictures:
            yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.draw())

    def metrics(self) -> dict[str, float]:
        """Return the finite metrics, by their keys in metrics.jsonl."""
        values = {key: float(value) for key, value in self.result.metrics.items() if value is not None}
        return {f"analysis/{self.request.stem}/{key}": value for key, value in values.items() if math.isfinite(value)}

    def save_in_run(self) -> Path:
        assert self.run is not None
        folder = self.run.analyses_at(self.facts["step"])
        return saved_analyses.save(folder, self.request.stem, self.to_dict(), self.sections())

    def save_in(self, out: Path) -> Path:
        name = re.sub(r"[^\w.-]+", "-", self.caption)[-80:].strip(".-")
        stem = f"{name}-{zlib.crc32(repr(self.facts).encode()):08x}.{self.request.stem}"
        source = printable(self.facts["source"])  # two runs can have one name
        sections = self.sections(**{"source": source} if source != self.name else {})
        return saved_analyses.save(out / saved_analyses.GATHERED, stem, self.to_dict(), sections)


@dataclass(frozen=True)
class AnalysisPlan:
    """An analysis, and the sources to run it on."""

    locations: Sequence[Location]
    request: Request
    model_options: ModelOptions
    source_options: SourceOptions | None = None
    """Only an analysis that can work on the embeddings alone has these."""

    @classmethod
    def from_flags(cls, sources: Sequence[str], name: str, given: Namespace) -> Self:
        request = Request.from_flags(name, given)
        source_options = from_flags(SourceOptions, given) if request.analysis.reads_numbers else None
        if source_options and source_options.revisions:
            raise UserError(f"--revisions is for the embedding probe. Give --analysis {name} each as NAME@REVISION.")
        model_options = from_flags(ModelOptions, given)
        revision = source_options.revision if source_options else None
        return cls([locate(source, revision) for source in sources], request, model_options, source_options)

    def run(self) -> Iterator[Analysed]:
        """Analyse each source in turn. Where its embeddings are enough, its model is not loaded."""
        read = [location for location in self.locations if self._is_read_as_a_table(location)]
        self._refuse_unused_options(read)
        options = self.source_options or SourceOptions()
        sources = dict(zip(read, self._open_tables(read, options), strict=True)) if read else {}
        for location in self.locations:
            run = RunFolder(location.path) if location.kind == "run" else None
            name = str(location.path.absolute() if location.is_local else location)
            if location in sources:
                analysed = Analysed.of_embeddings(self.request, sources[location], name, run, options)
            else:
                own = self.model_options.applicable_to(location)
                # The subject is kept in no variable, so that its memory is free before the next is loaded.
                analysed = Analysed.of(
                    self.request, open_subject(str(location), **asdict(own)), name, run, precision=own.precision
                )
            step = None if analysed.facts["untrained"] or not location.is_local else analysed.facts["step"]
            if step is not None and (how := divergence_of(location.path, step)):
                logger.warning("%s is diverged: %s. %s", analysed.name, how, NO_EVIDENCE)
                analysed = replace(analysed, facts={**analysed.facts, "diverged": how})
            yield analysed

    def reports(self, out: Path | None) -> Iterator[Report]:
        """Run the analysis, and yield a report for each source. The folder is checked first, so no work is lost."""
        folder, run = self._destination(out)
        page = partial(run_page, run) if run else partial(_gathered_page, folder)
        for analysed in self.run():
            save = analysed.save_in_run if run else partial(analysed.save_in, folder)
            yield Report("probe", analysed.to_dict(), analysed.summary(), page, folder / PAGE, save=save)

    def _is_read_as_a_table(self, location: Location) -> bool:
        if self.request.has_layers and not _has_model(location):
            raise UserError(f"{location} is only a table, with no hidden states. Leave out --layers, or give a model.")
        if self.request.has_layers or self.model_options.untrained:
            return False
        if self.request.analysis.read_rows:  # a model's words are found by its tokenizer
            return not _has_model(location)
        return self.source_options is not None and not _is_modular(location)

    def _open_tables(self, locations: Sequence[Location], options: SourceOptions) -> list[Source]:
        if read_rows := self.request.analysis.read_rows:
            if examples := [location for location in locations if not location.is_local]:
                raise UserError(f"{examples[0]} has only numbers. Give a model, word vectors or an array.")
            return [Source(at.name, at.path, "array", read_rows(at.path, self.request.options)) for at in locations]
        try:
            return open_sources([*map(str, locations)], options)
        except UserError as error:
            if not isinstance(self.request.options, LayerChoice):
                raise
            # Where the numbers have no embeddings, this analysis has its own way to the hidden states.
            raise UserError(str(error).replace("--analysis layers", "--layers all")) from None

    def _destination(self, out: Path | None) -> tuple[Path, RunFolder | None]:
        """Return the folder for the results, and the run if that is its own: a run keeps the analyses of itself."""
        first, model = self.locations[0], self.model_options
        is_unchanged = not model.untrained and self.source_options in (None, SourceOptions(step=model.step))
        own = first.path if len(self.locations) == 1 and first.kind == "run" and is_unchanged else None
        if own and (out is None or out.resolve() == own.resolve()):
            if saved_analyses.can_write(own) and may_replace(own / PAGE, "probe"):
                return own, RunFolder(own)
            logger.warning("%s cannot take the result, which goes to %s.", own, DEFAULT_OUT)
            out = None
        folder = out or DEFAULT_OUT
        saved_analyses.check_is_no_run(folder)
        check_replaceable(folder / PAGE, "probe")
        if not saved_analyses.can_write(folder):
            raise UserError(f"{folder} cannot be written. Choose another folder with --out.")
        return folder, None

    def _refuse_unused_options(self, read: Sequence[Location]) -> None:
        """Raise if an option applies to no source: ignoring it would let one result pass for another."""
        model, source = self.model_options, self.source_options
        models = [location for location in self.locations if location not in read]
        used = {"device", "batch", *(name for each in models for name in non_defaults(model.applicable_to(each)))}
        if source and read:
            used |= {*non_defaults(source)}  # `open_sources` judges these
        elif source and source.revision in (location.revision for location in models):
            used.add("revision")
        for name in non_defaults(model) | (non_defaults(source) if source else {}):
            if name not in used:
                otherwise = (
                    "embeddings that are read from a file, unlike those of --layers, --untrained or a modular run"
                )
                user = OPTION_IS_FOR.get(name, otherwise)
                raise UserError(f"{flag_of(name)} is for {user}. It would change nothing here, so leave it out.")


def analyse_latest_checkpoint(run: RunFolder, name: str) -> dict[str, Any]:
    """Run an analysis with its default options, save it in the run if possible, and return its `figures`."""
    request, latest = Request.parse(f"{name} --no-pictures"), ModelOptions(step=SavedRun.read(run).step)
    (analysed,) = AnalysisPlan([locate(str(run.path))], request, latest).run()
    if saved_analyses.can_write(run.path):
        analysed.save_in_run()
    return json.loads(strict_json(analysed.result.figures))


def _gathered_page(out: Path) -> Page:
    """Return the page of every result that has been saved in this folder so far."""
    sections = list(saved_analyses.sections_in([out / saved_analyses.GATHERED]))
    return Page("Analyses", listed(dict.fromkeys(section.facts["model"] for section in sections)), sections=sections)


def _has_model(location: Location) -> bool:
    if location.kind == "file":
        return is_safetensors(location.path) and "numscope" in safetensors_metadata(location.path)
    return location.kind != "example"


def _is_modular(location: Location) -> bool:
    if location.kind == "run":
        return RunFolder(location.path).config().get("data", {}).get("task") == "modular"
    try:
        return location.kind == "file" and Checkpoint.open(location.path).config["data"]["task"] == "modular"
    except UserError:  # another kind of file, which its own reader will judge
        return False
