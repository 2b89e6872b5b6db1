"""The two files of a saved analysis: its JSON, and its sections of the page. docs/formats.md describes them.

The sections are kept as they were drawn, so that a page can be built again without the model.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core import atomic
from ..core.formatting import strict_json
from ..errors import UserError
from ..reports.page import Section
from ..reports.sheets import Line, Sheet
from .run import Run

FORMAT = 1
GATHERED = "analyses"  # the folder of these files within --out
SECTIONS = ".sections.json"

logger = logging.getLogger(__name__)


def save(folder: Path, stem: str, document: Mapping[str, Any], sections: Iterable[Section]) -> Path:
    """Write both files and return the JSON's. It goes first, so that it is kept even if a picture fails."""
    folder.mkdir(parents=True, exist_ok=True)
    atomic.write_text(file := folder / f"{stem}.json", strict_json(document) + "\n")
    drawn: list[Section] = []
    try:
        drawn.extend(section.rendered() for section in sections)
    finally:
        save_sections(folder, stem, drawn)
    return file


def save_sections(folder: Path, stem: str, sections: Sequence[Section]) -> None:
    """Write sections whose pictures have been rendered."""
    folder.mkdir(parents=True, exist_ok=True)
    document = {"format": FORMAT, "sections": list(map(asdict, sections))}
    atomic.write_text(folder / f"{stem}{SECTIONS}", json.dumps(document, default=sorted))


def check_is_no_run(out: Path) -> None:
    if Run(out).exists():
        raise UserError(f"{out} is a run, which keeps its own report. Choose another --out.")


def can_write(folder: Path) -> bool:
    """Return True if the folder can be written, or else created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def load(run: Run, name: str, step: int | None) -> dict[str, Any] | None:
    """Return the `figures` that an analysis with default options saved at this step, or None."""
    folder = run.analyses().get(step) if step is not None else None
    return _read(folder / f"{name}.json").get("figures") if folder else None


def sections_in(folders: Iterable[Path], without: str = "") -> Iterator[Section]:
    """Yield the saved sections, except those with the stem `without`. Among files of one name, the last wins."""
    files = {file.name: file for folder in folders for file in sorted(folder.glob(f"*{SECTIONS}"))}
    files.pop(f"{without}{SECTIONS}", None)
    for file in files.values():
        try:
            saved = _read(file).get("sections", ())
            yield from [Section(**each | {"sheet": each["sheet"] and _sheet(**each["sheet"])}) for each in saved]
        except (KeyError, TypeError):
            logger.warning("%s is damaged, and left out.", file)


def _sheet(lines: list[dict[str, Any]], wordy: list[str], **rest: Any) -> Sheet:
    return Sheet(lines=[Line(**line) for line in lines], wordy=frozenset(wordy), **rest)


def _read(file: Path) -> dict[str, Any]:
    """Return the file's JSON, or {} if there is none. An analysis can be run again, so damage only warns."""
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
