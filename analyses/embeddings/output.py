"""`numscope probe`: probe the sources' embeddings, and show the results."""

import itertools
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...experiment.run_folder import RunFolder
from ...experiment.saved_analyses import write_with_analyses
from ...formatting import printable
from ...probes.results import FORMAT
from ...reports.page import may_replace
from ...reports.sheets import print_sheet, print_words
from ...sources.loading import Source
from ...terminal import progress, stdout
from .analysis import ProbedSource, probe_source, work
from .files import write_files
from .options import Options
from .page import probe_page, warnings_about
from .tables import course_sheet, scatter_sheet, side_by_side_sheet, strongest_in_words, verdict_sheet

logger = logging.getLogger(__name__)


def probe_sources(sources: Sequence[Source], options: Options) -> list[ProbedSource]:
    if options.every_step and not any(source.run for source in sources):
        raise UserError(
            "--every-step reads the embeddings that a run saved. Name a run's folder, "
            "without --step, --embedding or --max-numbers."
        )
    with progress("Probing", sum(work(source, options) for source in sources)) as advance:
        probed = [probe_source(source, options, partial(advance, 1, source.name)) for source in sources]
    for one in probed:
        for warning in warnings_about(one):
            logger.warning("%s", warning)
    return probed


def print_results(probed: Sequence[ProbedSource]) -> None:
    for index, one in enumerate(probed):
        if index:
            stdout.print()
        _print_heading(one)
        for sheet in (verdict_sheet(one), scatter_sheet(one.result)):
            stdout.print()
            print_sheet(sheet)
        if one.result.strongest:
            stdout.print()
            print_words(strongest_in_words(one.result))
        if one.course:
            stdout.print()
            print_sheet(course_sheet(one))
    if len(probed) > 1:
        stdout.print()
        print_sheet(side_by_side_sheet(probed))


def to_document(probed: Sequence[ProbedSource], report: Path | None) -> dict[str, Any]:
    """What `--json` prints. docs/probes.md describes it."""
    documents = [one.to_dict() for one in probed]
    document = documents[0] if len(documents) == 1 else {"format": FORMAT, "sources": documents}
    return {**document, "report": str(report) if report else None}


def write_report(probed: Sequence[ProbedSource], out: Path | None) -> Path | None:
    """Write the page, and into `out` the other files. Without `out`, a place that cannot be written costs a warning."""
    sources = [one.source for one in probed]
    if out is None:
        try:
            return probe_page(probed).write(_default_target(sources))
        except OSError as error:
            logger.warning("No report was written (%s). Choose a folder for it with --out.", error.strerror)
            return None
    is_own = len(sources) == 1 and sources[0].run and sources[0].run.folder.path.resolve() == out.resolve()
    if RunFolder(out).exists() and not is_own:
        raise UserError(f"{out} is a run, which keeps its own report. Choose another --out.")
    page = probe_page(probed)
    report = page.write(out / "report.html") if is_own else write_with_analyses(page, out)
    write_files(probed, to_document(probed, report), out)
    return report


def _print_heading(probed: ProbedSource) -> None:
    source, result = probed.source, probed.result
    is_baseline = source.run and source.run.is_baseline
    step = "" if source.step is None or is_baseline else f"step {source.step:,}"
    state = "unfinished" if source.run and not source.run.finished else ""
    facts = (source.description, step, state, f"numbers 0 to {result.n - 1}", f"d = {result.dim}")
    print_words(source.name, "bold")
    print_words(", ".join(filter(None, facts)))
    for name, fact in source.facts.items():
        print_words(printable(f"{name}: {fact}"))


def _default_target(sources: Sequence[Source]) -> Path:
    """In a run's folder, beside a file, or else here; never over a file of the user's."""
    only = sources[0] if len(sources) == 1 else None
    if only and only.run:
        first = only.run.folder.report_file
    elif only and only.path and only.path.is_file():
        first = only.path.with_suffix(".report.html")
    else:
        first = Path("numscope-probe.html")
    later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return next(file for file in itertools.chain([first], later) if may_replace(file, "probe"))
