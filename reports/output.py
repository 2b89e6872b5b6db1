"""Writing a result as terminal text, JSON, a page and files, and deciding which files may be overwritten.

The rule: numscope replaces or removes a file only if it can tell that it wrote it. A page says so in its head. Any
other file must still have the SHA-256 that the earlier report listed for it.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core import atomic
from ..core.terminal import print_json, progress, stdout
from ..errors import UserError
from .page import Page, PageKind, Section
from .sheets import print_sheet, print_warnings, print_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "report.html"
PICTURE = "table"  # the name of the summary picture's files
FORMAT = 1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """A result in each of its forms, and where it goes."""

    kind: PageKind
    document: Mapping[str, Any]
    """What --json prints, before the paths of the files are added."""
    summary: Sequence[Section]
    """What the terminal shows."""
    page: Callable[[], Page]
    """Draws the page and the files beside it."""
    target: Path
    """The page's file."""
    target_is_optional: bool = False
    """If so, a folder that cannot be written is only a warning."""
    warnings: Sequence[str] = ()
    """Printed after the summary."""
    save: Callable[[], Path] | None = None
    """Stores the result where `page` will find it, and returns its file."""
    json_name: str | None = None
    """A file beside the page for the document. It then lists the digests, in place of the page."""
    is_one_of_several: bool = False
    """If so, the JSON holds the documents of all reports under `sources`."""


def publish(reports: Iterable[Report], *, as_json: bool) -> None:
    """Print and write each report in turn.

    What has been measured is printed even if a file cannot be written, and written even if the output is closed.
    """
    documents, written = [], []
    paths: dict[str, Any] = {}
    try:
        for report in reports:
            documents.append(dict(report.document))
            paths = paths or _paths(report, [])
            try:
                if not as_json:
                    print_summary(report)
            finally:
                if report.save:
                    documents[-1]["file"] = str(report.save())
                written = write_report(report)
                paths = _paths(report, written)
    finally:
        if as_json and documents:
            print_json(({"format": FORMAT, "sources": documents} if report.is_one_of_several else documents[0]) | paths)
    if written and not as_json:
        saved = (f"Figures: {document['file']}" for document in documents if "file" in document)
        pictures = (f"Picture: {file}" for file in written if file.name == f"{PICTURE}.svg")
        print(*saved, *pictures, f"Report: {written[0]}", sep="\n")


def print_summary(report: Report) -> None:
    for index, section in enumerate(report.summary):
        if index:
            stdout.print()
        if section.title:
            print_words(section.title, "bold")
        paragraphs = [*filter(None, [section.text]), *(f"{name}: {fact}" for name, fact in section.facts.items())]
        for paragraph in paragraphs:
            print_words(paragraph)
        if section.sheet and paragraphs:
            stdout.print()
        if section.sheet:
            print_sheet(section.sheet)
    print_warnings(report.warnings)
    stdout.print()


def write_report(report: Report) -> list[Path]:
    """Write the page and its files, and return their paths, the page's first."""
    try:
        return _write(report)
    except OSError as error:
        if not report.target_is_optional:
            raise
        logger.warning(
            "No report was written (%s) in %s. Choose another folder with --out.", error.strerror, report.target.parent
        )
        return []


def write_page(page: Page, target: Path) -> Path:
    """Write a probe's page that has no files beside it."""
    return write_report(Report("probe", {}, [], lambda: page, target))[0]


def may_replace(target: Path, kind: PageKind) -> bool:
    """Return True if there is no such file, or if it is a numscope page of this kind."""
    return not target.exists() or f'<meta name="numscope-report" content="{kind}">' in _head(target)[:512]


def check_replaceable(target: Path, kind: PageKind) -> None:
    if not may_replace(target, kind):
        raise UserError(f"{target} is not a numscope {kind} report, so it stays. Choose another --out.")


def _paths(report: Report, written: Sequence[Path]) -> dict[str, Any]:
    """Return the keys that tell the reader of the JSON where the files are."""
    if report.kind == "comparison":
        return {"files": [str(file) for file in written]}
    return {"report": str(written[0]) if written else None}


def _write(report: Report) -> list[Path]:
    target, folder = report.target, report.target.parent
    check_replaceable(target, report.kind)
    folder.mkdir(parents=True, exist_ok=True)
    page, svg = report.page(), cache(_svg_with_fixed_layout)
    listed = _listed_digests(report) if page.files else None
    if listed is None:
        atomic.write_text(target, page.to_html(report.kind, None, svg))
        return [target]

    ours = [file for file in folder.iterdir() if file.name in listed and _digest_of(file) == listed[file.name]]
    contents = _contents(page.files, svg)
    for file in [folder / name for name in contents if (folder / name).exists() and folder / name not in ours]:
        if report.kind == "comparison" and not target.exists():  # its files are what it is for, so none may lack
            raise UserError(f"{file} is not part of a numscope report, so it stays. Choose another --out.")
        logger.warning("%s is not as numscope wrote it, so it stays, and is no part of this report.", file)
        del contents[file.name]
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    html = page.to_html(report.kind, None if report.json_name else digests, svg)

    # In this order, a crash leaves no file of ours that is not listed and so would pass for the user's.
    files = {target: html.encode()}
    if report.json_name:
        document = {**report.document, **_paths(report, [target]), "files": digests}
        files[folder / report.json_name] = f"{json.dumps(document, indent=2)}\n".encode()
    atomic.write_together(files | {folder / name: content for name, content in contents.items()}, instead_of=ours)
    return [target, *(folder / name for name in contents)]


def _contents(files: Mapping[str, str | Figure], svg: Callable[[Figure], str]) -> dict[str, bytes]:
    from .style import to_bytes

    contents = {}
    with progress("Drawing", len(files)) as advance:
        for name, file in files.items():
            if isinstance(file, str):
                contents[name] = file.encode()
            else:
                picture = svg(file)
                contents |= {f"{name}.pdf": to_bytes(file, "pdf"), f"{name}.svg": picture.encode()}
            advance()
    return contents


def _svg_with_fixed_layout(figure: Figure) -> str:
    """Return the SVG, and keep its layout for the PDF: fitting the panels together takes most of the time."""
    from .style import svg

    picture = svg(figure)
    figure.set_layout_engine(None)
    return picture


def _listed_digests(report: Report) -> dict[str, str] | None:
    """Return the digests that the earlier report in this place listed, or None if the list's name is taken."""
    folder = report.target.parent
    if not report.json_name:
        listing = re.search(r'<meta name="numscope-files" content="([^"]*)">', _head(report.target))
        return dict(re.findall(r"(\S+):(\w+)", listing[1])) if listing else {}
    if not (file := folder / report.json_name).exists():
        return {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        document = json.loads(file.read_bytes())
        if {"format", "report"} <= document.keys():
            return dict(document["files"])
    logger.warning("%s is not numscope's, so only the page is written. Choose another --out.", file)
    return None


def _head(file: Path) -> str:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return ""
    with file.open("rb") as opened:
        return opened.read(8192).decode(errors="replace")


def _digest_of(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
