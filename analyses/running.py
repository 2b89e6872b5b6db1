"""Running an analysis on the sources that a user names, and deciding where its results go.

`numscope probe` publishes `Plan.reports`, `numscope.probe` returns what `Plan.run` yields, and training calls
`analyse_subject`. Without --out, a run keeps the results of its own weights. With --out, no run's folder changes.
"""

from __future__ import annotations

import itertools
import json
import logging
import math
import re
import zlib
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..core import atomic
from ..core.flags import flag_of, from_flags, non_defaults
from ..core.formatting import listed, printable, strict_json
from ..errors import UserError
from ..experiment import saved_analyses
from ..experiment.checkpoint import Checkpoint
from ..experiment.run import NO_EVIDENCE, Run, divergence_of
from ..reports.output import PAGE, Report, check_replaceable, may_replace
from ..reports.page import Page, Section, latex_of, markdown_of
from ..reports.sheets import to_csv, with_notes
from ..sources.loading import Source, array_source, as_array, open_sources, open_subject
from ..sources.locations import Location, locate
from ..sources.options import SourceOptions
from ..sources.subjects.subject import Subject
from .catalogue import Analysis, ModelOptions, Request
from .embeddings.run_report import run_page
from .result import Result, plot_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DEFAULT_OUT, DEFAULT_PAGE = Path("numscope-analyses"), Path("numscope-probe.html")
USUAL_FACTS = ("source", "description", "step", "untrained")
NUMBER_CODE = {"number_code": "whatever the input embeddings show holds by construction"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class ProbeResult:
    """The result of an analysis, with the facts that identify it. `numscope.probe` returns one."""

    request: Request
    result: Result
    name: str
    facts: dict[str, Any] = field(default_factory=dict)
    """What was analysed: `source`, `description`, `step`, `untrained`, and whatever else changes the result.

    An analysis of all sources at once has none, since its figures describe each source.
    """

    def __repr__(self) -> str:
        return f"{self.request.name} of {printable(self.caption)}\n{self.to_frame()}"

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `numscope probe --json` prints, without the paths of the files that it writes."""
        document = self.result.figures
        if self.facts:
            head = {"format": saved_analyses.FORMAT, "analysis": self.request.name, **self.facts}
            digests = {"digests": self.request.digests} if self.request.digests else {}
            document = {**head, "options": self.request.settings, **digests, "figures": document}
        return json.loads(strict_json(document))

    def to_frame(self) -> pd.DataFrame:
        """Return the main numbers as a table: by period for the embedding probe, and mostly by layer otherwise."""
        return self.result.to_frame()

    def figure(self) -> Figure:
        """Return the main figure, at the size of a paper's. If the analysis draws none, plot the frame's numbers."""
        return next(iter(self.figures().values()), None) or plot_frame(self.to_frame())

    def figures(self) -> dict[str, Figure]:
        """Return every figure of the analysis, by title."""
        return self.result.pictures()

    def metrics(self) -> dict[str, float]:
        """Return the finite metrics, by their keys in metrics.jsonl."""
        values = {key: float(value) for key, value in self.result.metrics.items() if value is not None}
        return {f"analysis/{self.request.stem}/{key}": value for key, value in values.items() if math.isfinite(value)}

    @property
    def caption(self) -> str:
        step = self.facts.get("step")
        state = "untrained" if self.facts.get("untrained") else "" if step is None else f"step {step:,}"
        return ", ".join(filter(None, (self.name, state)))

    def summary(self) -> list[Section]:
        """Return the sections for the terminal."""
        return [Section(self.caption, self.facts["description"], facts=self._unusual_facts()), *self.result.tables]

    def save_in_run(self, run: Run) -> Path:
        folder = run.analyses_at(self.facts["step"])
        return saved_analyses.save(folder, self.request.stem, self.to_dict(), self._sections())

    def save_in(self, out: Path) -> Path:
        """Save the result among those that `out` gathers, with its rows as CSV and its tables for a paper."""
        name = re.sub(r"[^\w.-]+", "-", printable(self.caption))[-80:].strip(".-")
        stem = f"{name}-{zlib.crc32(repr(self.facts).encode()):08x}.{self.request.stem}"
        source = self.facts["source"]  # two runs can have one name
        sections = self._sections(**{"source": source} if source != self.name else {})
        file = saved_analyses.save(out / saved_analyses.GATHERED, stem, self.to_dict(), sections)
        for suffix, text in self._exports().items():
            atomic.write_text(file.with_suffix(suffix), text)
        return file

    def _exports(self) -> dict[str, str]:
        """Return the CSV, Markdown and LaTeX by suffix. Each names its model, since a table gets pasted elsewhere."""
        origin = {key: self.facts[key] for key in ("source", "step", "untrained")}
        note = "; ".join([self.caption, *(f"{name}: {fact}" for name, fact in self._unusual_facts().items())])
        tables = [replace(each, sheet=each.sheet and with_notes(each.sheet, [note])) for each in self.result.tables]
        rows = ({**origin, **row} for row in self.result.tidy_rows())
        return {".csv": to_csv(rows), ".md": markdown_of(tables), ".tex": latex_of(tables)}

    def _unusual_facts(self) -> dict[str, str]:
        """Return the facts and options that tell this result from others of the same model."""
        facts = {key: value for key, value in self.facts.items() if key not in USUAL_FACTS}
        if facts.get("precision") == "float32":
            del facts["precision"]
        facts["options"] = ", ".join(f"{key} {value}" for key, value in self.request.non_defaults.items())
        return {key: str(value) for key, value in facts.items() if value}

    def _sections(self, **more: str) -> Iterator[Section]:
        """Yield the sections for a page. Each names its model, since one page gathers the results of many commands."""
        origin = {"model": self.caption, **more, **self._unusual_facts()}
        yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.tables)
        if self.request.pictures:
            yield from (replace(section, facts={**origin, **section.facts}) for section in self.result.draw())


def analyse_subject(request: Request, subject: Subject, source: str, precision: str = "float32") -> ProbeResult:
    """Run an analysis on a model. `source` is its path, or its name on the hub."""
    facts = {"source": source, "description": subject.description, "step": subject.step}
    facts |= {"untrained": subject.untrained, "precision": precision}
    facts |= {"commit": subject.commit} if subject.commit else {}
    facts |= NUMBER_CODE if subject.by_construction else {}
    result = request.analysis.analyse(subject, request.options)
    if not isinstance(result, Result):
        raise UserError(
            f"The analysis {request.name!r} returned {type(result).__name__}. "
            "It must return a numscope.analyses.result.Result."
        )
    return ProbeResult(request, result, subject.name, facts)


def analyse_latest_checkpoint(run: Run, name: str) -> dict[str, Any]:
    """Run an analysis with its default options, and return its `figures`. Nothing is saved."""
    plan = Plan(Request.parse(f"{name} --no-pictures"), ModelOptions(step=Run.read(run).step))
    (found,) = plan.run([str(run.path)])
    return found.to_dict()["figures"]


@dataclass(frozen=True)
class Plan:
    """An analysis, and how its sources are opened."""

    request: Request
    model_options: ModelOptions = field(default_factory=ModelOptions)
    source_options: SourceOptions = field(default_factory=SourceOptions)

    @classmethod
    def from_flags(cls, analysis: Analysis, given: Namespace) -> Self:
        request = Request.from_flags(analysis, given)
        reading = from_flags(SourceOptions, given) if analysis.reads_numbers else SourceOptions()
        if analysis.takes_all_sources:
            return cls(request, source_options=reading)
        if reading.revisions:
            raise UserError(f"--analysis {analysis.name} has no --revisions. Give each as NAME@REVISION.")
        return cls(request, from_flags(ModelOptions, given), reading)

    def run(self, names: Sequence[str]) -> Iterator[ProbeResult]:
        """Yield the result for each source in turn, or the one for all. A model is loaded only if it is needed."""
        if self.request.analysis.takes_all_sources:
            yield self._analyse_together(open_sources(names, self.source_options))
            return
        locations = self._locate(names)
        tables = [location for location in locations if self._is_read_as_a_table(location)]
        self._refuse_unused_options(tables, [location for location in locations if location not in tables])
        sources = dict(zip(tables, self._open_tables(tables), strict=True)) if tables else {}
        for location in locations:
            name = str(location.path.absolute() if location.is_local else location)
            if location in sources:
                found = self._analyse_table(sources[location], name)
            else:
                own = self.model_options.applicable_to(location)
                # The subject is kept in no variable, so that its memory is free before the next is loaded.
                found = analyse_subject(self.request, open_subject(str(location), **asdict(own)), name, own.precision)
            step = None if found.facts["untrained"] or not location.is_local else found.facts["step"]
            if step is not None and (how := divergence_of(location.path, step)):
                logger.warning("%s is diverged: %s. %s", found.name, how, NO_EVIDENCE)
                found = replace(found, facts={**found.facts, "diverged": how})
            yield found

    def run_on_array(self, array: Any) -> ProbeResult:
        """Analyse an array or a tensor, whose row n is the number n, or the n-th item of a list."""
        analysis = self.request.analysis
        if self.request.has_layers or not (analysis.reads_numbers or analysis.read_rows):
            raise UserError(f"An array has no hidden states, and here {analysis.name!r} needs a model. Give a run.")
        if unused := (non_defaults(self.source_options) | non_defaults(self.model_options)).keys() - {"max_numbers"}:
            raise UserError(f"For an array, {', '.join(sorted(unused))} would change nothing. Leave it out.")
        if analysis.reads_numbers:
            source = array_source(array, "array", self.source_options.max_numbers)
        else:
            source = Source("array", None, "array", as_array(array))
        return self._analyse_together([source]) if analysis.takes_all_sources else self._analyse_table(source, "array")

    def reports(self, names: Sequence[str], out: Path | None) -> Iterator[Report]:
        """Run the analysis, and yield each result with its destination. That is checked first, so no work is lost."""
        if out:
            _check_can_gather(out)
        if self.request.analysis.takes_all_sources:
            sources = open_sources(names, self.source_options)
            yield _report_on_its_own_page(self._analyse_together(sources), sources, out)
            return
        run = None if out else self._run_that_keeps_the_result(self._locate(names))
        folder = run.path if run else out or _check_can_gather(DEFAULT_OUT)
        page = partial(run_page, run) if run else partial(_gathered_page, folder)
        for found in self.run(names):
            save = partial(found.save_in_run, run) if run else partial(found.save_in, folder)
            report = Report("probe", found.to_dict(), found.summary(), page, folder / PAGE, save=save)
            yield replace(report, warnings=found.result.warnings, is_one_of_several=len(names) > 1)

    def _locate(self, names: Sequence[str]) -> list[Location]:
        return [locate(name, self.source_options.revision) for name in names]

    def _analyse_together(self, sources: Sequence[Source]) -> ProbeResult:
        result = self.request.analysis.analyse(sources, self.request.options)
        return ProbeResult(self.request, result, listed(source.name for source in sources))

    def _analyse_table(self, source: Source, location: str) -> ProbeResult:
        analyse_embeddings = self.request.analysis.analyse_embeddings
        assert analyse_embeddings is not None
        facts = {"source": location, "description": source.description, "step": source.step, "untrained": False}
        facts |= non_defaults(replace(self.source_options, step=None)) | {**source.facts}
        facts |= NUMBER_CODE if source.by_construction else {}
        result = analyse_embeddings(source.embeddings, self.request.options, source.base)
        return ProbeResult(self.request, result, source.name, facts)

    def _is_read_as_a_table(self, location: Location) -> bool:
        if self.request.has_layers and not _has_model(location):
            raise UserError(f"{location} is only a table, with no hidden states. Leave out --layers, or give a model.")
        if self.request.has_layers or self.model_options.untrained:
            return False
        if self.request.analysis.read_rows:  # a model's words are found by its tokenizer
            return not _has_model(location)
        return self.request.analysis.reads_numbers and not _is_modular(location)

    def _open_tables(self, locations: Sequence[Location]) -> list[Source]:
        if not (read_rows := self.request.analysis.read_rows):
            return open_sources([*map(str, locations)], self.source_options)
        if examples := [location for location in locations if not location.is_local]:
            raise UserError(f"{examples[0]} has only numbers. Give a model, word vectors or an array.")
        return [Source(at.name, at.path, "array", read_rows(at.path, self.request.options)) for at in locations]

    def _refuse_unused_options(self, tables: Sequence[Location], models: Sequence[Location]) -> None:
        """Raise if an option applies to no source: ignoring it would let one result pass for another."""
        model, source = self.model_options, self.source_options
        used = {"device", "batch", *(name for each in models for name in non_defaults(model.applicable_to(each)))}
        if tables:
            used |= {*non_defaults(source)}  # `open_sources` judges these
        elif source.revision in (location.revision for location in models):
            used.add("revision")
        for name in sorted((non_defaults(model) | non_defaults(source)).keys() - used):
            raise UserError(f"{flag_of(name)} applies to none of these sources as they are read here. Leave it out.")

    def _run_that_keeps_the_result(self, locations: Sequence[Location]) -> Run | None:
        """Return the only source, if it is a run whose own weights are analysed, and it can be written."""
        model, path = self.model_options, locations[0].path
        is_unchanged = not model.untrained and replace(self.source_options, step=None) == SourceOptions()
        if not (len(locations) == 1 and locations[0].kind == "run" and is_unchanged):
            return None
        if saved_analyses.can_write(path) and may_replace(path / PAGE, "probe"):
            return Run(path)
        logger.warning("%s cannot take the result, which goes to %s.", path, DEFAULT_OUT)
        return None


def _check_can_gather(folder: Path) -> Path:
    saved_analyses.check_is_no_run(folder)
    check_replaceable(folder / PAGE, "probe")
    if not saved_analyses.can_write(folder):
        raise UserError(f"{folder} cannot be written. Choose another folder with --out.")
    return folder


def _gathered_page(out: Path) -> Page:
    """Return the page of every result that has been saved in this folder so far."""
    sections = list(saved_analyses.sections_in([out / saved_analyses.GATHERED]))
    return Page("Analyses", listed(dict.fromkeys(section.facts["model"] for section in sections)), sections=sections)


def _report_on_its_own_page(found: ProbeResult, sources: Sequence[Source], out: Path | None) -> Report:
    """Return the report on all sources. In `out` it has its files, and shares the page with what is gathered there."""
    result, stem = found.result, found.request.name
    if out is None:
        return result.to_report("probe", _page_beside(sources), optional=True)
    report, gathered = result.to_report("probe", out / PAGE), out / saved_analyses.GATHERED

    def shared_page() -> Page:
        page = report.page()
        own, origin = [section.rendered() for section in page.sections], {"model": page.title, **page.facts}
        saved_analyses.save_sections(gathered, stem, [replace(each, facts={**origin, **each.facts}) for each in own])
        others = saved_analyses.sections_in([gathered], without=stem)
        return replace(page, sections=[*own, *others], files=result.files())

    return replace(report, page=shared_page, json_name=f"{stem}.json")


def _page_beside(sources: Sequence[Source]) -> Path:
    """Return the page's file: in a run's folder, beside a file, or else here, with a number if the name is taken."""
    only, first = sources[0] if len(sources) == 1 else None, DEFAULT_PAGE
    if only and only.path and only.run:
        first = only.path / PAGE
    elif only and only.path and only.path.is_file():
        first = only.path.with_suffix(".report.html")
    later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return next(file for file in itertools.chain([first], later) if may_replace(file, "probe"))


def _has_model(location: Location) -> bool:
    if location.kind == "file":
        return location.is_checkpoint
    return location.kind != "example"


def _is_modular(location: Location) -> bool:
    if location.kind == "run":
        return Run(location.path).nested_config.get("data", {}).get("task") == "modular"
    try:
        return location.kind == "file" and Checkpoint.open(location.path).config["data"]["task"] == "modular"
    except UserError:  # another kind of file, which its own reader will judge
        return False
