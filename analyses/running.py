"""Running an analysis on the models that a user names, and showing and keeping what it finds."""

import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..errors import UserError
from ..experiment import saved_analyses
from ..experiment.checkpoint import Checkpoint
from ..experiment.run import SavedRun
from ..experiment.run_folder import RunFolder
from ..flags import departures, flag_of
from ..formatting import listed, printable
from ..reports.page import Page, Section, may_replace
from ..reports.sheets import print_sheet, print_words
from ..sources.loading import Source, open_sources
from ..sources.locations import Location, locate
from ..sources.options import SourceOptions
from ..sources.subjects.loading import open_subject
from ..sources.subjects.subject import BATCH, Precision, Subject
from ..terminal import stdout
from .catalogue import Request
from .embeddings.run_report import write_run_report
from .result import Result

USUAL_OUT = Path("numscope-analyses")
USERS = {
    "step": "a run",
    "store": "a run on text whose model is run",
    "precision": "a Hugging Face model that is run",
    "revision": "a model on the hub without an @",
}
USUAL_FACTS = ("source", "description", "step", "untrained")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelOptions:
    """How the model is opened.

    Args:
        untrained: Analyse the same architecture with fresh weights, to see what is there before any learning.
        step: The checkpoint of a run. The default is its latest.
        store: Where a run's text has moved to.
        device: cpu, cuda or cuda:N. auto is cuda where there is one.
        batch: The prompts that are run at a time. It does not change the result.
        precision: Of a Hugging Face model's weights.
    """

    untrained: bool = False
    step: int | None = None
    store: Path | None = None
    device: str = "auto"
    batch: int = BATCH
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.untrained and self.step is not None:
            raise UserError("--untrained has fresh weights, and --step those of a checkpoint. Give one of them.")

    def of(self, place: Location) -> Self:
        """Without those that are for another kind of model."""
        is_ours = place.kind in ("run", "file")
        return replace(self, precision="float32") if is_ours else replace(self, step=None, store=None)


@dataclass(frozen=True)
class Analysed:
    request: Request
    result: Result
    name: str
    facts: dict[str, Any]
    """What was analysed: `source`, `description`, `step`, `untrained`, and whatever else bears on the figures."""
    run: RunFolder | None = None
    """The run, if it was analysed as it stood at that step."""

    @classmethod
    def of(cls, request: Request, subject: Subject, source: str, run: RunFolder | None, **more: Any) -> Self:
        facts = {"description": subject.description, "step": subject.step, "untrained": subject.untrained, **more}
        facts |= {"commit": subject.commit} if subject.commit else {}
        result = request.module.analyse(subject, request.options)
        return cls(request, result, subject.name, {"source": source, **facts}, None if subject.untrained else run)

    @property
    def document(self) -> dict[str, Any]:
        """docs/analyses.md describes it."""
        head = {"format": saved_analyses.FORMAT, "analysis": self.request.name, **self.facts}
        digests = {"digests": self.request.digests} if self.request.digests else {}
        return {**head, "options": self.request.settings, **digests, "figures": self.result.figures}

    @property
    def caption(self) -> str:
        step, untrained = self.facts["step"], self.facts["untrained"]
        state = "untrained" if untrained else "" if step is None else f"step {step:,}"
        return printable(", ".join(filter(None, (self.name, state))))

    @property
    def particulars(self) -> dict[str, str]:
        """What tells this result from others of the same model."""
        told = {key: value for key, value in self.facts.items() if key not in USUAL_FACTS}
        if told.get("precision") == "float32":
            del told["precision"]
        told["options"] = ", ".join(f"{key} {value}" for key, value in self.request.departures.items())
        return {key: printable(value) for key, value in told.items() if value}

    def sections(self, **more: str) -> Iterator[Section]:
        """Each says what it is of, since a page gathers those of many commands."""
        origin = {"model": self.caption, **more, **self.particulars}
        yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.tables)
        if self.request.pictures:
            yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.draw())

    def metrics(self) -> dict[str, float]:
        figures = {key: float(value) for key, value in self.result.metrics.items() if value is not None}
        return {f"analysis/{self.request.stem}/{k}": value for k, value in figures.items() if abs(value) < float("inf")}

    def save_in_run(self) -> Path:
        assert self.run is not None
        return saved_analyses.save(
            self.run.analyses_at(self.facts["step"]), self.request.stem, self.document, self.sections()
        )

    def save_in(self, folder: Path) -> Path:
        name = re.sub(r"[^\w.-]+", "-", self.caption)[-80:].strip(".-")
        stem = f"{name}-{zlib.crc32(repr(self.facts).encode()):08x}.{self.request.stem}"
        source = printable(self.facts["source"])  # two runs can have one name
        return saved_analyses.save(
            folder, stem, self.document, self.sections(**{"source": source} if source != self.name else {})
        )


@dataclass(frozen=True)
class Destination:
    """A run keeps the analyses of itself. All others gather in one folder, whose page shows every one so far."""

    folder: Path
    is_run: bool

    @classmethod
    def claim(cls, places: Sequence[Location], out: Path | None, as_it_is: bool) -> Self:
        """Before the work, so that none is lost to a folder that cannot take it."""
        own = places[0].path if len(places) == 1 and places[0].kind == "run" and as_it_is else None
        if own and (out is None or out.resolve() == own.resolve()):
            if saved_analyses.can_write(own) and may_replace(own / "report.html", "probe"):
                return cls(own, is_run=True)
            logger.warning("%s cannot take the result, which goes to %s.", own, USUAL_OUT)
            out = None
        folder = out or USUAL_OUT
        if RunFolder(folder).exists():
            raise UserError(f"{folder} is a run, which keeps its own report. Choose another --out.")
        if not may_replace(folder / "report.html", "probe"):
            raise UserError(
                f"{folder / 'report.html'} is not a numscope probe report, so it stays. Choose another --out."
            )
        if not saved_analyses.can_write(folder):
            raise UserError(f"{folder} cannot be written. Choose another folder with --out.")
        return cls(folder, is_run=False)

    def save(self, analysed: Analysed) -> Path:
        return analysed.save_in_run() if self.is_run else analysed.save_in(self.folder / saved_analyses.GATHERED)

    def write_page(self) -> Path:
        if self.is_run:
            return write_run_report(RunFolder(self.folder))
        sections = list(saved_analyses.sections_in([self.folder / saved_analyses.GATHERED]))
        models = listed(dict.fromkeys(section.facts["model"] for section in sections))
        return Page("probe", "Analyses", models, {}, [], sections).write(self.folder / "report.html")


def analyse(
    places: Sequence[Location], request: Request, model: ModelOptions, table: SourceOptions | None = None
) -> Iterator[Analysed]:
    """`table` is for an analysis that can do with the embeddings alone, where the model is not of modular addition."""
    read = [place for place in places if table and not model.untrained and not _is_modular(place)]
    _refuse_idle_options([place for place in places if place not in read], model, table, any_is_read=bool(read))
    sources = dict(zip(read, open_sources([*map(str, read)], table), strict=True)) if table and read else {}
    for place in places:
        run = RunFolder(place.path) if place.kind == "run" else None
        location = str(place.path.absolute() if place.is_local else place)
        if table and place in sources:
            yield _of_embeddings(request, sources[place], location, run, table)
        else:
            own = model.of(place)
            # The subject gets no name, so that its memory is free before the next is loaded.
            yield Analysed.of(request, open_subject(str(place), **asdict(own)), location, run, precision=own.precision)


def figures_of(run: RunFolder, name: str) -> dict[str, Any]:
    """Those of a run's latest checkpoint, with the default options. They are kept, where the run can be written."""
    request = Request.parse(f"{name} --no-pictures")
    (analysed,) = analyse([locate(str(run.path))], request, ModelOptions(step=SavedRun.read(run).step))
    if saved_analyses.can_write(run.path):
        analysed.save_in_run()
    return saved_analyses.as_saved(analysed.result.figures)


def print_analysed(analysed: Analysed) -> None:
    print_words(analysed.caption, "bold")
    if description := analysed.facts["description"]:
        print_words(description)
    for key, value in analysed.particulars.items():
        print_words(f"{key}: {value}")
    for section in analysed.result.tables:
        stdout.print()
        print_words(section.title, "bold")
        for words in filter(None, (section.text, *(f"{key}: {value}" for key, value in section.facts.items()))):
            print_words(words)
        if section.sheet:
            stdout.print()
            print_sheet(section.sheet)
    stdout.print()


def _of_embeddings(
    request: Request, source: Source, location: str, run: RunFolder | None, table: SourceOptions
) -> Analysed:
    facts = {"source": location, "description": source.description, "step": source.step, "untrained": False}
    result = request.module.analyse_embeddings(source.embeddings, request.options)
    return Analysed(request, result, source.name, facts | departures(replace(table, step=None)) | {**source.facts}, run)


def _refuse_idle_options(
    models: Sequence[Location], model: ModelOptions, table: SourceOptions | None, any_is_read: bool
) -> None:
    """An option holds for the sources that it can apply to. An idle one would let a figure pass for another."""
    used = {"device", "batch", *(name for place in models for name in departures(model.of(place)))}
    if table and any_is_read:
        used |= {*departures(table)}  # `open_sources` judges these
    elif table and table.revision in (place.revision for place in models):
        used.add("revision")
    for name in departures(model) | (departures(table) if table else {}):
        if name not in used:
            user = USERS.get(name, "embeddings that are read from a file, unlike those of --untrained or a modular run")
            raise UserError(f"{flag_of(name)} is for {user}. It would change nothing here, so leave it out.")


def _is_modular(place: Location) -> bool:
    if place.kind == "run":
        return RunFolder(place.path).config().get("data", {}).get("task") == "modular"
    try:
        return place.kind == "file" and Checkpoint.open(place.path).config["data"]["task"] == "modular"
    except UserError:  # another kind of file, which its own reader will judge
        return False
