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
from .fields import ParseFailure, TextFinder
from .tables import (
    RECORD_LIMIT,
    TOO_LONG,
    FileError,
    Record,
    first_surrogate,
    lone_surrogate,
    read_columnar,
    read_csv,
    read_json,
)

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
    ".arrow": "arrow",
    ".feather": "arrow",
}
COLUMNAR = ("parquet", "arrow")

PASSAGE = 1 << 14
"""A text file of twice this many characters is cut into documents of about this many."""

# At either place Llama-3 starts a new token whatever came before, so a cut there changes no token.
_LINE_START = re.compile(r"(?<=\n)(?=[ \t]*\S)")
_WORD_END = re.compile(r"(?<=\S)(?= \S)")

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive. Unpack it, and name the folder",
    b"PAR1\x15": "a Parquet file. Let its name end in .parquet",
    b"ARROW1\0": "an Arrow file. Let its name end in .arrow",
    b"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it with `lz4 -d`",
}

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
    unit = "row" if format_of(name) in COLUMNAR else "line"
    try:
        for position, found in _records(raw, TextFinder(name, column), encoding):
            if isinstance(found, str) and len(found) > RECORD_LIMIT:
                found = TOO_LONG
            yield found if isinstance(found, str) else BadRecord(f"{name}, {unit} {position}: {found.cause}")
    except FileError as error:
        raise UserError(f"{name}{f', {unit} {error.position}' if error.position else ''}: {error.cause}") from None
    except EOFError:
        raise UserError(f"{name} is truncated: its compressed data stops short. Fetch or save it again.") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:  # the system's failure, not the file's
            raise OSError(error.errno, error.strerror, error.filename or name) from None
        raise UserError(f"{name} cannot be decompressed ({error}). If it is damaged, fetch it again.") from None


def _records(raw: io.BufferedReader, finder: TextFinder, encoding: str) -> Iterator[Record]:
    content, kind = decompressed(raw), format_of(finder.file)
    head = content.peek(40)[:40]
    if head.startswith(b"version https://git-lfs"):
        raise FileError("this is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if kind in COLUMNAR:
        yield from read_columnar(content, finder, kind, seekable=content is raw)
        return
    if other := next((name for mark, name in _OTHER_FORMATS.items() if head.startswith(mark)), None):
        raise FileError(f"this is {other}.")
    stream = decoded(content, encoding)
    if kind == "text":
        records = _read_text(stream)
    elif kind == "csv":
        records = read_csv(stream, finder)
    else:
        records = read_json(stream, finder, lines_expected=kind == "jsonl")
    try:
        for line, found in records:
            if isinstance(found, str) and (at := first_surrogate(found)) is not None:
                yield line + (found.count("\n", 0, at) if kind == "text" else 0), _undecoded(found[at], stream)
            else:
                yield line, found
    except UnicodeError as error:
        if getattr(error, "reason", "") == "truncated data":
            cause = f"read as {stream.encoding}, it ends inside a character: it is truncated, or in another encoding."
        elif stream.encoding == encoding:
            cause = f"this is not in --encoding {encoding} ({error}). Try without it."
        else:
            cause = f"this begins as {stream.encoding}, and does not go on so ({error}). Save it as UTF-8."
        raise FileError(cause) from None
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


def _undecoded(surrogate: str, stream: TextIO) -> ParseFailure:
    """Explain a surrogate that decoding left in a text."""
    if stream.errors != "surrogateescape" or not "\udc80" <= surrogate <= "\udcff":
        return lone_surrogate(surrogate)
    byte = f"the byte {ord(surrogate) & 0xFF:#x}"
    if stream.encoding == "utf-8-sig":
        return ParseFailure(f"{byte} is not utf-8, which the file's byte-order mark declares. Mend the record.")
    return ParseFailure(
        f"{byte} is not {stream.encoding}. If the file has another encoding, name it, such as --encoding cp1252 "
        "or utf-16-le; else mend the record."
    )
