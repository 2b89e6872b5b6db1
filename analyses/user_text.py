"""Reading a user's text files, and sentence templates with a slot for a number."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.input_files import decoded, decompressed, reading
from ..data.store import MANIFEST
from ..errors import UserError, in_a_line

SLOT = "{n}"
DIGESTED_BYTES = 2**24  # more than any analysis reads of a file
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Template:
    """A sentence with {n} in it, once. Any other brace is text."""

    text: str

    def __post_init__(self) -> None:
        if _NOT_TEXT.search(self.text):
            raise UserError(f"The template {self.text!r} is not in UTF-8. Save it in a file, in UTF-8.")
        if (slots := self.text.count(SLOT)) != 1:
            fault = f"{slots} places" if slots else "no place"
            raise UserError(
                f'The template {self.text!r} has {fault} for the number. Write {SLOT} once: "It is {SLOT}."'
            )

    def filled(self, numeral: str) -> tuple[str, int, int]:
        """Return the sentence, and where the numeral starts and ends in it."""
        start = self.text.index(SLOT)
        return self.text.replace(SLOT, numeral), start, start + len(numeral)


def read_templates(texts: Sequence[str], path: Path | None) -> list[Template]:
    """Return the templates of --template, and then those of the file, which has one on each line."""
    templates = [*map(Template, texts)]
    for number, line in enumerate(read_text(path).split("\n") if path else (), start=1):
        try:
            templates += [Template(line.strip())] if line.strip() else []
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return templates


def read_text(path: Path, most: int = -1) -> str:
    """Return up to `most` characters of a file, with LF for line ends."""
    if Path(path).expanduser().is_fifo():
        raise UserError(f"{path} is a pipe, which can be read only once. Save its text in a file.")
    try:
        with reading(path), Path(path).expanduser().open("rb") as file:
            text = decoded(decompressed(file)).read(most)
    except OSError as error:
        cause = getattr(error, "strerror", None) or in_a_line(error)
        raise UserError(f"Cannot read {path} ({cause}). Give a text file.") from None
    if fault := _NOT_TEXT.search(text):
        line = text.count("\n", 0, fault.start()) + 1
        raise UserError(f"{path}, line {line}, is not text in UTF-8 or UTF-16. Save it as UTF-8.")
    if not text.strip():
        raise UserError(f"{path} is empty. Give a file with text in it.")
    return text


def digest_of(path: Path) -> str:
    """Return a short hash of a file or a store. If it cannot be read, return "": its own reader will say why."""
    path = path.expanduser()
    file = path / MANIFEST if path.is_dir() else path
    if not file.is_file() or not os.access(file, os.R_OK):
        return ""
    with file.open("rb") as opened:
        return hashlib.sha256(opened.read(DIGESTED_BYTES)).hexdigest()[:8]
