"""Streaming the documents of a file, in any format that `numscope prepare` takes."""

import csv
import io
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any, TextIO

from ...core import atomic
from ...core.input_files import COMPRESSED_SUFFIXES, decoded, decompressed, reading
from ...errors import UserError, in_a_line
from .fields import CHATS, SPEAKERS, ParseFailure, TextFinder, is_turns, text_fields

RECORD_LIMIT = 1 << 24
"""The most characters in one record."""

ROWS_AT_ONCE = 256
ARROW_STREAM = b"\xff\xff\xff\xff"
MARKS = {"parquet": {b"PAR1": b"PAR1"}, "arrow": {b"ARROW1": b"ARROW1", ARROW_STREAM: ARROW_STREAM + bytes(4)}}
"""How a file of each columnar format may begin, and how it must then end."""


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

logger = logging.getLogger(__name__)


@dataclass
class FileError(Exception):
    """Why no more of a file can be read."""

    cause: str
    position: int | None = None


Record = tuple[int, str | ParseFailure]
"""A record's first line (in Parquet and Arrow, its row), counted from 1, and what it holds."""

_NUL = ParseFailure(
    "a NUL byte. If the file is UTF-16 without a byte-order mark, give --encoding utf-16-le; else remove it."
)

TOO_LONG = ParseFailure(f"the record is over the limit of {RECORD_LIMIT:,} characters. Split it.")


def read_json(stream: TextIO, finder: TextFinder, lines_expected: bool) -> Iterator[Record]:
    """Yield the records of JSON lines, of an array, or of concatenated values. Either suffix comes in each form."""
    skipped, first = 0, stream.readline(RECORD_LIMIT + 1)
    while first.isspace():
        skipped, first = skipped + 1, stream.readline(RECORD_LIMIT + 1)
    if lines_expected:
        by_line = not re.match(r'\s*(\{\s*$|\[\s*(\{|"|\[|$))', first) or is_turns(_parse(first))
    else:
        by_line = first.lstrip().startswith("{") and not isinstance(_parse(first), ParseFailure)
    values = _json_lines(_lines(stream, first), skipped + 1) if by_line else _json_values(stream, first, skipped + 1)
    is_wrapped = False
    for line, source, value in values:
        inner = None if lines_expected or (finder.first and not is_wrapped) else _unwrap(value, finder.wanted)
        is_wrapped = is_wrapped or inner is not None
        for record in inner or [value]:
            text = record if isinstance(record, ParseFailure) else finder.text(record)
            # A surrogate that is not in the source came from an escape. One that is there stands for a stray byte.
            if isinstance(text, str) and (at := first_surrogate(text)) is not None and text[at] not in source:
                text = lone_surrogate(text[at])
            yield line, text


def first_surrogate(text: str) -> int | None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def lone_surrogate(character: str) -> ParseFailure:
    code = ord(character)
    return ParseFailure(
        f"the text holds U+{code:X}, a lone surrogate (\\u{code:x}), which is half a character. Mend the record."
    )


def _json_lines(lines: Iterable[str | ParseFailure], first_line: int) -> Iterator[tuple[int, str, Any]]:
    """Yield each line's number, its text and its value."""
    for number, line in enumerate(lines, first_line):
        if isinstance(line, ParseFailure):
            yield number, "", line
        elif (line := line.lstrip("\ufeff")).strip():  # files that were joined keep their byte-order marks
            yield number, line, _parse(line)


def _parse(line: str) -> Any:
    try:
        return json.loads(line.removesuffix("\n"))
    except (ValueError, RecursionError) as error:
        remedy = "Mend the line." if line.endswith("\n") else "The file ends in this line: check that it is whole."
        return ParseFailure(f"{_json_fault(error)} {remedy}")


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"this is not JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})."
    fault = "is nested too deeply" if isinstance(error, RecursionError) else "holds too long an integer"
    return f"this JSON {fault} for Python to read."


def _json_values(stream: TextIO, text: str, line: int) -> Iterator[tuple[int, str, Any]]:
    """Yield each value of a JSON text with its line and its source. An outermost array yields its items."""
    decoder, gap, at, in_array, arrays = json.JSONDecoder(), re.compile(r"[\s,]*"), 0, False, 0
    while True:
        start = gap.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]" if in_array else "[", at):
            at, in_array, arrays = at + 1, not in_array, arrays + (not in_array)
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:  # perhaps only because the value goes on
            if (left := len(text) - at) <= RECORD_LIMIT and (more := stream.read(max(left, 1 << 18))):
                text, at = text[at:] + more, 0
                continue
            if not left and not in_array:
                return
            failed_at, cause = getattr(error, "pos", at), getattr(error, "msg", str(error))
            if left > RECORD_LIMIT and (cause.startswith("Unterminated") or failed_at > len(text) - 16):
                raise FileError(TOO_LONG.cause, line) from None
            cause = f"{_json_fault(error)} Mend the file." if left else "the array never ends. Is the file whole?"
            raise FileError(cause, line + text.count("\n", at, failed_at)) from None
        if arrays > 1 and not isinstance(value, dict):
            raise FileError("these arrays do not say which item is the text. Write objects with a text field.", line)
        yield line, text[at:end], value
        line, at = line + text.count("\n", at, end), end


def _unwrap(value: Any, column: str | None) -> list[Any] | None:
    """Return the records inside `{"data": [...]}`, or None if the value is itself a record."""
    if not isinstance(value, dict):
        return None
    lists = {name: item for name, item in value.items() if isinstance(item, list) and item}
    if len(lists) != 1 or text_fields(tuple(value), column or "text"):
        return None
    ((name, items),) = lists.items()
    if not isinstance(items[0], dict):
        return None
    has_speakers = name.lower() in CHATS and not items[0].keys().isdisjoint(SPEAKERS)
    if not column and (has_speakers or is_turns(items)):
        return None
    outer, inner = text_fields(tuple(value), column), text_fields(tuple(items[0]), column)
    if not outer or (outer == ((name,),) and len(inner) == 1):
        return items
    if inner and outer[-1] != (name,):
        raise FileError(
            f"the text could be {outer[-1][0]!r}, or {inner[-1][0]!r} of the records inside. Give --text-column."
        )
    return None


def read_csv(stream: TextIO, finder: TextFinder) -> Iterator[Record]:
    lines = map(_within_limit, _lines(stream, stream.readline(RECORD_LIMIT + 1)))
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_LIMIT))
    above, header, dialect = _find_header(lines, finder)
    rows = csv.reader(lines, strict=True, **dialect)
    while True:
        line = above + rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            return
        except FileError as error:
            raise FileError(error.cause, line) from None
        except csv.Error as error:
            # No later row can be trusted: we cannot tell whether it starts inside quotation marks.
            if "field limit" in str(error):
                cause = f"a cell runs past the limit of {RECORD_LIMIT:,} characters. Split it, or close its quotes."
            else:
                cause = f"a quotation mark is out of place ({error}). Quote the cell, and double each one inside it."
            raise FileError(cause, line) from None
        if not any(map(str.strip, row)) or [cell.lstrip("\ufeff") for cell in row] == header:
            continue
        if dialect["delimiter"] == "\t" and any("\n" in cell and "\t" in cell.partition("\n")[2] for cell in row):
            logger.warning(
                "%s, line %d: a quoted cell runs over lines that look like rows. Check its quotes.", finder.file, line
            )
        if len(row) < _used_width(header) or _used_width(row) > len(header):
            remedy = "Quote the text." if len(row) > len(header) else "Complete the row, or quote a line break in it."
            yield line, ParseFailure(f"the row has {len(row)} cells, and the header {len(header)}. {remedy}")
        else:
            yield line, finder.text(dict(zip(header, row, strict=False)))


def _find_header(lines: Iterator[str], finder: TextFinder) -> tuple[int, list[str], dict[str, Any]]:
    """Return the header's line number, its cells, and the options for `csv.reader`. A title may lie above it."""
    widest: list[str] = []
    above: list[str] = []
    delimiters = "\t,;|" if ".tsv" in finder.file.lower() else ",;\t|"  # in a tie, the first counts
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(",; \t\n"))
    for number, line in islice(filled, 10):
        dialects = [{"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line} for delimiter in delimiters]
        readings = [(_cells(line, dialect), dialect) for dialect in dialects]
        for cells, dialect in sorted(readings, key=lambda reading: -len(reading[0])):
            # A line as wide as this one is no title: it is the header, and this a row that holds the word.
            is_row = any(_used_width(_cells(other, dialect)) >= max(2, _used_width(cells)) for other in above)
            if not is_row and finder.fields(cells):
                if above:
                    logger.warning("%s: the header is line %d, and what is above it is left out.", finder.file, number)
                return number, cells, dialect
            if is_row and len(cells) > 1:
                break
        widest = widest or max((cells for cells, _ in readings), key=len)
        above.append(line)
    if widest:
        raise FileError(finder.missing(widest).cause, 1)
    raise FileError("the file is empty: it has no header.")


def _cells(line: str, dialect: dict[str, Any]) -> list[str]:
    return next(csv.reader([line], **dialect))


def _used_width(cells: list[str]) -> int:
    """Count the cells, without the empty ones that spreadsheets leave at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def read_columnar(content: io.BufferedReader, finder: TextFinder, kind: str, seekable: bool) -> Iterator[Record]:
    """Yield the rows of a Parquet or an Arrow file."""
    import pyarrow

    with ExitStack() as stack:
        file: IO[bytes] = content
        if not seekable:
            with atomic.writing(Path(tempfile.gettempdir())):
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(content, file)
                file.seek(0)
        try:
            rows = (row for batch in _batches(file, finder, kind) for row in batch.to_pylist())
            yield from enumerate(map(finder.text, rows), 1)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            raise FileError(f"pyarrow cannot read this {kind.title()} file ({in_a_line(error)}).") from None


def _batches(file: IO[bytes], finder: TextFinder, kind: str) -> Iterator[Any]:
    """Yield the text's columns, a few rows at a time."""
    import pyarrow.parquet

    def columns(schema: pyarrow.Schema) -> list[str]:
        items = {column.name: getattr(column.type, "value_type", None) for column in schema}
        structs = {name: item for name, item in items.items() if isinstance(item, pyarrow.StructType)}
        chats = [name for name, item in structs.items() if any(field.name in SPEAKERS for field in item)]
        if not (fields := finder.fields(schema.names, chats)):
            raise FileError(finder.missing(schema.empty_table().flatten().column_names).cause)
        return list(dict.fromkeys(field[0] for field in fields))

    mark = _whole_mark(file, kind)
    if kind == "parquet":
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        yield from table.iter_batches(batch_size=ROWS_AT_ONCE, columns=columns(table.schema_arrow), use_threads=False)
        return
    if mark == ARROW_STREAM:
        batches = reader = pyarrow.ipc.open_stream(file)
    else:
        reader = pyarrow.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    names = columns(reader.schema)
    for batch in batches:
        yield from (batch.select(names).slice(start, ROWS_AT_ONCE) for start in range(0, len(batch), ROWS_AT_ONCE))


def _whole_mark(file: IO[bytes], kind: str) -> bytes:
    """Return the bytes that mark the file's format, after checking that it also ends as that format does."""
    head = file.read(8)
    if not (mark := next((mark for mark in MARKS[kind] if head.startswith(mark)), None)):
        found = f"it begins with {head!r}" if head else "it is empty"
        raise FileError(f"this is no {kind.title()} file: {found}. Fetch it again, or correct its name.")
    file.seek(max(file.seek(0, io.SEEK_END) - 8, 0))
    if not file.read().endswith(MARKS[kind][mark]):
        raise FileError(f"this is not a whole {kind.title()} file: its end is missing. Fetch it again.")
    file.seek(0)
    return mark


def _lines(stream: TextIO, line: str) -> Iterator[str | ParseFailure]:
    """Yield `line`, which is already read, and then the rest. An overlong line is skipped, and yields an error."""
    while line:
        if len(line) <= RECORD_LIMIT or line.endswith("\n"):
            yield line
        else:
            yield TOO_LONG
            while line and not line.endswith("\n"):
                line = stream.readline(RECORD_LIMIT)
        line = stream.readline(RECORD_LIMIT + 1)


def _within_limit(line: str | ParseFailure) -> str:
    if isinstance(line, ParseFailure):
        raise FileError(line.cause)
    return line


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
    with reading(name):
        try:
            for position, found in _records(raw, TextFinder(name, column), encoding):
                if isinstance(found, str) and len(found) > RECORD_LIMIT:
                    found = TOO_LONG
                yield found if isinstance(found, str) else BadRecord(f"{name}, {unit} {position}: {found.cause}")
        except FileError as error:
            raise UserError(f"{name}{f', {unit} {error.position}' if error.position else ''}: {error.cause}") from None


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
