"""A result's two files: its figures, and its sections of the report. docs/formats.md describes them.

The sections are kept as they were drawn, so that a page can be built again without the model.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .. import atomic
from ..formatting import strict_json
from ..reports.page import Page, Section
from ..reports.sheets import Line, Sheet
from .run_folder import RunFolder

FORMAT = 1
GATHERED = "analyses"  # the folder of these files within --out
SECTIONS = ".sections.json"

logger = logging.getLogger(__name__)


def save(folder: Path, stem: str, document: Mapping[str, Any], sections: Iterable[Section]) -> Path:
    """The figures first, so that a picture that cannot be drawn costs only itself."""
    folder.mkdir(parents=True, exist_ok=True)
    atomic.write_text(file := folder / f"{stem}.json", strict_json(document) + "\n")
    drawn: list[Section] = []
    try:
        drawn.extend(sections)
    finally:
        _save_sections(folder / f"{stem}{SECTIONS}", drawn)
    return file


def write_with_analyses(page: Page, out: Path) -> Path:
    """A page of embeddings, with the analyses that gather in `out`. It is kept for those that come later."""
    own = out / GATHERED / f"embeddings{SECTIONS}"
    target = replace(page, sections=[*page.sections, *sections_in([own.parent], but=own)]).write(out / "report.html")
    origin = {"model": page.title, **page.facts}
    _save_sections(own, [replace(section, facts=origin | dict(section.facts)) for section in page.sections])
    return target


def as_saved(figures: Mapping[str, Any]) -> dict[str, Any]:
    """As `load` would give them back."""
    return json.loads(strict_json(figures))


def can_write(folder: Path) -> bool:
    """Whether it could be made, if need be, and written."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def load(run: RunFolder, name: str, step: int | None) -> dict[str, Any] | None:
    """The figures of an analysis with its default options; None unless they were saved at this step."""
    folder = run.analyses().get(step) if step is not None else None
    return _read(folder / f"{name}.json").get("figures") if folder else None


def sections_in(folders: Iterable[Path], but: Path | None = None) -> Iterator[Section]:
    """Of results with one name, the last folder's alone."""
    files = {file.name: file for folder in folders for file in sorted(folder.glob(f"*{SECTIONS}")) if file != but}
    for file in files.values():
        for section in _read(file).get("sections", ()):
            yield Section(**section | {"sheet": section["sheet"] and _sheet(**section["sheet"])})


def _save_sections(file: Path, sections: Sequence[Section]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_text(file, json.dumps({"format": FORMAT, "sections": list(map(asdict, sections))}, default=sorted))


def _sheet(lines: list[dict[str, Any]], wordy: list[str], **rest: Any) -> Sheet:
    return Sheet(lines=[Line(**line) for line in lines], wordy=frozenset(wordy), **rest)


def _read(file: Path) -> dict[str, Any]:
    """Empty where there is nothing to use. An analysis can be made again, so its damage stops no report."""
    try:
        document = json.loads(file.read_bytes())
        if document["format"] <= FORMAT:
            return document
        logger.warning("%s is left out. Upgrade numscope to read it.", file)
    except FileNotFoundError:
        pass
    except (ValueError, KeyError, TypeError):
        logger.warning("%s is damaged, and left out.", file)
    return {}
