"""The text files that an analysis's options name: reading one, and telling whether it has been edited."""

import hashlib
import os
import re
from pathlib import Path

from ..core.input_files import decoded, decompressed, reading
from ..data.store import MANIFEST
from ..errors import UserError

DIGESTED_BYTES = 2**24  # more than any analysis reads of a file


def check_is_text(text: str, name: str) -> None:
    """Refuse text with bytes that could not be decoded, since no tokenizer would spell it as it was meant."""
    if re.search("[\0\ud800-\udfff]", text):
        raise UserError(f"{name} is not text in UTF-8. Save it in that encoding.")


def read_text(path: Path, most: int = -1) -> str:
    """Return up to `most` characters of a file, with LF for line ends."""
    if (file := Path(path).expanduser()).is_fifo():
        raise UserError(f"{path} is a pipe, which can be read only once. Save its text in a file.")
    if not file.is_file():
        raise UserError(f"Cannot read {path}, which is no file. Check the path.")
    with reading(path), file.open("rb") as opened:
        text = decoded(decompressed(opened)).read(most)
    check_is_text(text, str(path))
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
