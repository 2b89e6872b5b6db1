"""What `numscope probe --out` writes beside the page: the JSON, and tables and figures for a paper."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ... import atomic
from ...reports.sheets import to_csv, to_latex, to_markdown
from ...reports.style import svg, write_pdf
from .analysis import ProbedSource
from .figures import PlotData, structure_figure, table_figure
from .page import warnings_about
from .tables import side_by_side_sheet

DOCUMENT = "embeddings.json"

Writer = Callable[[Path], object]

logger = logging.getLogger(__name__)


def write_files(probed: Sequence[ProbedSource], document: dict[str, Any], out: Path) -> None:
    """The JSON lists the other files with their digests. Only a file that still has its digest is ever replaced."""
    digests = _listed_in(out / DOCUMENT)
    if digests is None:
        logger.warning("%s is not numscope's, so only the page is written. Choose another --out.", out / DOCUMENT)
        return
    for file in out.iterdir():
        if file.name in digests and file.is_file() and _digest(file) == digests[file.name]:
            file.unlink()
    written = {}
    try:
        for name, write in _writers(probed):
            if (file := out / name).exists():
                logger.warning("%s is not as numscope wrote it, so it stays, and is no part of this report.", file)
            else:
                write(file)
                written[name] = _digest(file)
    finally:  # a file that is not listed would pass for the user's
        atomic.write_json(out / DOCUMENT, {**document, "files": written})


def _writers(probed: Sequence[ProbedSource]) -> Iterator[tuple[str, Writer]]:
    def text(content: str) -> Writer:
        return partial(atomic.write_text, text=content)

    yield "periods.csv", text(to_csv(list(_records(probed))))
    if len(probed) == 1:
        return
    sheet = side_by_side_sheet(probed)
    # A table that is pasted into a paper takes its caveats along.
    sheet = replace(sheet, notes=[*sheet.notes, *(caveat for one in probed for caveat in _caveats(one))])
    yield "table.md", text(to_markdown(sheet))
    yield "table.tex", text(to_latex(sheet))
    portraits = [PlotData.of(one.result, one.source.name, one.focus) for one in probed]
    for name, figure in (("table", table_figure(sheet, portraits)), ("structure", structure_figure(portraits))):
        yield f"{name}.svg", text(svg(figure))
        figure.set_layout_engine("none")  # the PDF keeps this layout, which took most of the time
        yield f"{name}.pdf", partial(write_pdf, figure)


def _caveats(probed: ProbedSource) -> Iterator[str]:
    source = probed.source
    if source.facts:
        yield f"{source.name}: {'; '.join(f'{name} {fact}' for name, fact in source.facts.items())}."
    yield from warnings_about(probed)


def _records(probed: Sequence[ProbedSource]) -> Iterator[dict[str, object]]:
    """A row for each source, step and period."""
    for one in probed:
        for state in one.course or [one.latest]:
            result = state.result
            facts = {"source": one.source.name, "step": state.step, "n": result.n, "dim": result.dim}
            for period, at in result.periods.items():
                figures = {name: value for name, value in asdict(at).items() if not isinstance(value, tuple)}
                yield {**facts, "period": period, **figures, "notes": " ".join((*result.notes, *at.notes))}


def _listed_in(document: Path) -> dict[str, str] | None:
    """None where the file is someone else's."""
    if not document.exists():
        return {}
    try:
        content = json.loads(document.read_bytes())
        return dict(content["files"]) if {"format", "report"} <= content.keys() else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
