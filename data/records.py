"""Streaming the documents of a file, in any format that `numscope prepare` takes."""

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import TextIO

from ..errors import UserError
from .decoding import COMPRESSED_SUFFIXES, decoded, decompressed
from .tables import RECORD_LIMIT, TOO_LONG, FileError, ParseFailure, Record, read_csv, read_json, read_parquet

FORMATS = {
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".markdown": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}

PASSAGE = 1 << 14
"""A text file of twice this many characters is cut into documents of about this many."""

# At either place Llama-3 starts a new token whatever came before, so a cut there changes no token.
_LINE_START = re.compile(r"(?<=\n)(?=[ \t]*\S)")
_WORD_END = re.compile(r"(?<=\S)(?= \S)")

_NUL = ParseFailure(
    "a NUL byte. If the file is UTF-16 without a byte-order mark, give --encoding utf-16-le; else remove it."
)


@dataclass(frozen=True)
class BadRecord:
    message: str
    """A sentence that names the file, the line and the cause."""


def format_of(name: str) -> str | None:
    path = PurePath(name.lower())
    return FORMATS.get(PurePath(path.stem).suffix if path.suffix in COMPRESSED_SUFFIXES else path.suffix)


def read_documents(
    raw: io.BufferedReader, name: str, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[str | BadRecord]:
    """Yield each record's text, or a BadRecord. Raise a UserError if the rest of the file cannot be read."""
    kind = format_of(name)
    unit = "row" if kind == "parquet" else "line"
    try:
        for position, found in _records(raw, name, column, encoding):
            if isinstance(found, str) and (at := _first_undecoded(found)) is not None:
                position += found.count("\n", 0, at) if kind == "text" else 0
                found = _undecoded(found[at], encoding)
            if isinstance(found, str) and len(found) > RECORD_LIMIT:
                found = TOO_LONG
            yield found if isinstance(found, str) else BadRecord(f"{name}, {unit} {position}: {found.cause}")
    except FileError as error:
        raise UserError(f"{name}{f', {unit} {error.position}' if error.position else ''}: {error.cause}") from None
    except (EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:  # the system's failure, not the file's
            raise
        if isinstance(error, UnicodeError) and encoding != "utf-8":
            raise UserError(f"{name} is not in --encoding {encoding} ({error}). Try without it.") from None
        raise UserError(f"{name} is truncated or damaged ({error}). Fetch or save it again.") from None


def _records(raw: io.BufferedReader, name: str, column: str | None, encoding: str) -> Iterator[Record]:
    content, kind = decompressed(raw), format_of(name)
    if content.peek(40).startswith(b"version https://git-lfs"):
        raise FileError("this is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if kind == "parquet":
        yield from read_parquet(content, name, column, seekable=content is raw)
        return
    stream = decoded(content, encoding)
    if kind == "text":
        yield from _read_text(stream)
    elif kind == "csv":
        yield from read_csv(stream, name, column)
    else:
        yield from read_json(stream, name, column, lines_expected=kind == "jsonl")
    stream.detach()  # or it would close the caller's file


def _read_text(stream: TextIO) -> Iterator[Record]:
    for line, passage in _passages(stream):
        if (at := passage.find("\0")) >= 0:
            yield line + passage.count("\n", 0, at), _NUL
        else:
            yield line, passage


def _passages(stream: TextIO) -> Iterator[tuple[int, str]]:
    """Yield a text in pieces, each with the number of its first line. Blank lines at its two ends are dropped."""
    start = stream.read(2 * PASSAGE)
    blank = start[: len(start) - len(start.lstrip())].rfind("\n") + 1
    line, rest, wanted = 1 + start.count("\n", 0, blank), start[blank:], 2 * PASSAGE
    while len(rest := rest + stream.read(max(wanted - len(rest), 0))) >= wanted:
        if cut := _LINE_START.search(rest, PASSAGE, 2 * PASSAGE) or _next_cut(rest):
            yield line, rest[: cut.start()]
            line, rest, wanted = line + rest.count("\n", 0, cut.start()), rest[cut.start() :], 2 * PASSAGE
        elif len(rest) > RECORD_LIMIT:
            raise FileError(f"no space or line break within the limit of {RECORD_LIMIT:,} characters.", line)
        else:
            wanted = min(2 * wanted, RECORD_LIMIT + 1)
    last_break = rest.find("\n", len(rest.rstrip()))
    yield line, rest if last_break < 0 else rest[: last_break + 1]


def _next_cut(text: str) -> re.Match[str] | None:
    if text.find(" ", PASSAGE) < 0 and text.find("\n", PASSAGE - 1) < 0:  # far quicker than a search that fails
        return None
    return _WORD_END.search(text, PASSAGE) or _LINE_START.search(text, PASSAGE)


def _first_undecoded(text: str) -> int | None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def _undecoded(surrogate: str, encoding: str) -> ParseFailure:
    if not "\udc80" <= surrogate <= "\udcff":
        return ParseFailure(f"the text holds U+{ord(surrogate):X}, which is half a character. Mend the record.")
    return ParseFailure(
        f"the byte {ord(surrogate) & 0xFF:#x} is not {encoding}. "
        "Name the file's encoding, such as --encoding cp1252 or utf-16-le."
    )
