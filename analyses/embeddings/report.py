"""Probing the embeddings of several sources, and the report on them: for the terminal, in files, and in Python."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ...core.formatting import printable
from ...core.terminal import progress
from ...errors import UserError
from ...experiment import saved_analyses
from ...experiment.run import first_word
from ...probes import PeriodProbe
from ...probes.results import FORMAT
from ...reports.output import PAGE, Report, may_replace
from ...reports.page import Page, Section
from ...reports.sheets import to_csv, to_latex, to_markdown, with_notes
from ...sources.loading import Source
from ..result import Result
from .analysis import ProbedSource, ProbedStep, probe_source, progress_steps
from .figures import structure_figure, table_figure
from .options import Options
from .page import picture_sections, plot_data, probe_page, same_axes_sections, warnings_about
from .step_curves import steps_figure
from .tables import scatter_sheet, side_by_side_sheet, steps_sheet, strongest_in_words, verdict_sheet
from .verdicts import ExplainedVerdict

STEM = "embeddings"

logger = logging.getLogger(__name__)


def probe_sources(sources: Sequence[Source], options: Options) -> list[ProbedSource]:
    if any(source.revisions for source in sources):  # so that the runs beside them get curves too
        options = replace(options, every_step=True)
    elif options.every_step and not any(source.history for source in sources):
        raise UserError(
            "--every-step reads the embeddings that a run saved. Name a run's folder, "
            "without --step or --embedding. For another model, give --revisions."
        )
    with progress("Probing", sum(progress_steps(source, options) for source in sources)) as advance:
        probed = [probe_source(source, options, partial(advance, 1, source.name)) for source in sources]
    for one in probed:
        for warning in warnings_about(one):
            logger.warning("%s", warning)
    return probed


def embeddings_report(probed: Sequence[ProbedSource], out: Path | None) -> Report:
    """Return the report of `numscope probe`. Only with `out` does it have files beside the page."""
    documents = [one.to_dict() for one in probed]
    document = documents[0] if len(documents) == 1 else {"format": FORMAT, "sources": documents}
    report = partial(Report, "probe", document, list(_summary(probed)))
    if out is None:
        return report(partial(probe_page, probed), _default_target(probed), target_is_optional=True)
    return report(partial(_page_with_files, probed, out), out / PAGE, json_name=f"{STEM}.json")


def embeddings_result(probed: ProbedSource) -> Result:
    """Return the probe as the result of an analysis, for `numscope.probe`."""
    rows = [
        {**(_place(state) if probed.steps else {}), "period": period, **_columns(at, state)}
        for state in probed.steps or [probed.latest]
        for period, at in state.result.periods.items()
    ]
    steps = [state.step for state in probed.steps]
    key = "step" if None not in steps and len(set(steps)) == len(steps) else "revision"
    index = (key, "period") if steps else ("period",)
    return Result(probed.to_dict(), [], partial(picture_sections, probed), rows=rows, index=index)


def _place(state: ProbedStep) -> dict[str, Any]:
    return state.place if state.revision else {"step": state.step}


def _summary(probed: Sequence[ProbedSource]) -> Iterator[Section]:
    for one in probed:
        source, result = one.source, one.result
        is_baseline = source.run and source.run.is_baseline
        step = "" if source.step is None or is_baseline else f"step {source.step:,}"
        state = first_word(source.run.state) if source.run and not source.run.is_sound else ""
        about = (source.description, step, state, f"numbers 0 to {result.n - 1}", f"d = {result.dim}")
        facts = {printable(name): printable(fact) for name, fact in source.facts.items()}
        yield Section(source.name, ", ".join(filter(None, about)), verdict_sheet(one), facts=facts)
        yield Section("", sheet=scatter_sheet(result))
        if result.strongest:
            yield Section("", strongest_in_words(result))
        if one.steps:
            yield Section("", sheet=steps_sheet(one))
    if len(probed) > 1:
        yield Section("", sheet=side_by_side_sheet(probed))


def _default_target(probed: Sequence[ProbedSource]) -> Path:
    """Return the page's file: in a run's folder, beside a file, or else here, with a number if the name is taken."""
    only = probed[0].source if len(probed) == 1 else None
    if only and only.run:
        first = only.run.folder.report_file
    elif only and only.path and only.path.is_file():
        first = only.path.with_suffix(".report.html")
    else:
        first = Path("numscope-probe.html")
    later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return next(file for file in itertools.chain([first], later) if may_replace(file, "probe"))


def _page_with_files(probed: Sequence[ProbedSource], out: Path) -> Page:
    """Return the page for --out. Outside a run, it shares the folder with the analyses that are gathered there."""
    run = probed[0].source.run if len(probed) == 1 else None
    if run and run.folder.path.resolve() == out.resolve():
        return replace(probe_page(probed), files=_files(probed))
    saved_analyses.check_is_no_run(out)
    page, gathered = probe_page(probed), out / saved_analyses.GATHERED
    sections, origin = [section.rendered() for section in page.sections], {"model": page.title, **page.facts}
    saved_analyses.save_sections(gathered, STEM, [replace(each, facts={**origin, **each.facts}) for each in sections])
    sections += saved_analyses.sections_in([gathered], without=STEM)
    return replace(page, sections=sections, files=_files(probed))


def _files(probed: Sequence[ProbedSource]) -> dict[str, str | Figure]:
    files: dict[str, str | Figure] = {"periods.csv": to_csv(list(_csv_rows(probed)))}
    if curves := _training_figure(probed):
        files["training"] = curves
    if len(probed) == 1:
        return files
    # A table that is pasted into a paper takes its caveats along.
    sheet = with_notes(side_by_side_sheet(probed), (caveat for one in probed for caveat in _caveats(one)))
    plots = plot_data(probed)
    files |= {"table.md": to_markdown(sheet), "table.tex": to_latex(sheet)}
    return files | {"table": table_figure(sheet, plots), "structure": structure_figure(plots)}


def _training_figure(probed: Sequence[ProbedSource]) -> str | Figure | None:
    """Return the curves of all sources on the same axes, or else those of the only model that has revisions."""
    for section in same_axes_sections(probed):
        return section.picture
    return next((steps_figure(one) for one in probed if one.source.revisions), None)


def _caveats(probed: ProbedSource) -> Iterator[str]:
    source = probed.source
    if source.facts:
        yield f"{source.name}: {'; '.join(f'{name} {fact}' for name, fact in source.facts.items())}."
    yield from warnings_about(probed)


def _csv_rows(probed: Sequence[ProbedSource]) -> Iterator[dict[str, object]]:
    """Yield a row for each source, step and period."""
    for one in probed:
        for state in one.steps or [one.latest]:
            result = state.result
            facts = {"source": one.source.name, **_place(state), "n": result.n, "dim": result.dim}
            for period, at in result.periods.items():
                yield {**facts, "period": period, **_columns(at, state)}


def _columns(at: PeriodProbe, state: ProbedStep) -> dict[str, Any]:
    scalars = {name: value for name, value in asdict(at).items() if not isinstance(value, tuple)}
    notes = " ".join((*state.result.notes, *at.notes))
    explained_by = ExplainedVerdict.of(at).explained_by
    return {**scalars, "notes": notes, "explained_by": explained_by, "by_construction": state.by_construction}
