"""Streaming the documents of a file, in any format that `numscope prepare` takes.

Parquet and Arrow are read by pyarrow, and JSON and CSV by the standard library, since the readers of tables change
text or lose it without a word. `pyarrow.json` turns "2024-01-02" into a date, reads no array, and cannot skip a bad
line. `pyarrow.csv` lets an unclosed quotation mark swallow the later rows, and pandas reads `1,It cost 1,000` as "000".
"""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any, TextIO

from ...core.input_files import COMPRESSED_SUFFIXES, decoded, decompressed, reading
from ...errors import UserError
from .fields import BadRecord, TextFinder

FORMATS = {
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".markdown": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
}

RECORD_LIMIT = 1 << 24
"""The most characters in one record."""
TOO_LONG = f"the record is over the limit of {RECORD_LIMIT:,} characters. Split it."
NOT_TEXT = BadRecord(
    "this is not valid text. If the file is not UTF-8, name its encoding, such as --encoding cp1252 or utf-16-le."
)
PASSAGE = 1 << 14
"""A text file of twice this many characters is cut into documents of about this many."""
ROWS_AT_ONCE = 256
END_OF_ARROW_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

# At either place Llama-3 starts a new token whatever came before, so a cut there changes no token.
_LINE_START = re.compile(r"(?<=\n)(?=[ \t]*\S)")
_WORD_END = re.compile(r"(?<=\S)(?= \S)")

Records = Iterator[tuple[int, Any]]
"""Each record's first line (in Parquet and Arrow, its row), counted from 1, and its value or a BadRecord."""

logger = logging.getLogger(__name__)


def format_of(name: str) -> str | None:
    path = PurePath(name.lower())
    return FORMATS.get(PurePath(path.stem).suffix if path.suffix in COMPRESSED_SUFFIXES else path.suffix)


def read_documents(
    raw: io.BufferedReader, name: str, column: str | None = None, encoding: str = "utf-8"
) -> Iterator[str | BadRecord]:
    """Yield each record's text, or a BadRecord with its place. Raise a UserError if the rest cannot be read."""
    kind, finder = format_of(name), TextFinder(name, column)
    with reading(name):
        content = decompressed(raw)
        if content.peek(40).startswith(b"version https://git-lfs"):
            raise UserError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
        if kind in ("parquet", "arrow"):
            file = raw if content is raw else io.BytesIO(content.read())  # both formats are read out of order
            rows = (_parquet_rows if kind == "parquet" else _arrow_rows)(file, finder)
            yield from _documents(enumerate(rows, 1), finder, "row")
            return
        stream = decoded(content, encoding)
        if kind == "text":
            records = _passages(stream, name)
        elif kind == "jsonl":
            records = _json_lines(stream)
        elif kind == "json":
            records = _json_records(stream, finder)
        else:
            records = _csv_rows(stream, finder, delimiters="\t,;|" if kind == "tsv" else ",;\t|")
        yield from _documents(records, finder, "line")
        stream.detach()  # or it would close the caller's file


def _documents(records: Records, finder: TextFinder, unit: str) -> Iterator[str | BadRecord]:
    for position, record in records:
        found = record if isinstance(record, BadRecord) else finder.text(record)
        if isinstance(found, str) and len(found) > RECORD_LIMIT:
            found = BadRecord(TOO_LONG)
        elif isinstance(found, str) and _undecoded_at(found) is not None:
            found = NOT_TEXT
        yield found if isinstance(found, str) else BadRecord(f"{finder.file}, {unit} {position}: {found}")


def _undecoded_at(text: str) -> int | None:
    """Return the index of the first lone surrogate, which is what `decoded` makes of a byte that does not fit."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def _passages(stream: TextIO, name: str) -> Records:
    """Yield a text file in pieces. A bad piece has the line of its fault."""
    for line, passage in _cut_text(stream, name):
        at = passage.index("\0") if "\0" in passage else _undecoded_at(passage)
        yield (line, passage) if at is None else (line + passage.count("\n", 0, at), NOT_TEXT)


def _cut_text(stream: TextIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield a text in pieces, each with the number of its first line. Blank lines at its two ends are dropped."""
    start = stream.read(2 * PASSAGE)
    blank = start[: len(start) - len(start.lstrip())].rfind("\n") + 1
    line, rest, wanted = 1 + start.count("\n", 0, blank), start[blank:], 2 * PASSAGE
    while len(rest := rest + stream.read(max(wanted - len(rest), 0))) >= wanted:
        if cut := _LINE_START.search(rest, PASSAGE, 2 * PASSAGE) or _next_cut(rest):
            yield line, rest[: cut.start()]
            line, rest, wanted = line + rest.count("\n", 0, cut.start()), rest[cut.start() :], 2 * PASSAGE
        elif len(rest) > RECORD_LIMIT:
            raise UserError(f"{name}, line {line}: {TOO_LONG}")
        else:
            wanted = min(2 * wanted, RECORD_LIMIT + 1)
    last_break = rest.find("\n", len(rest.rstrip()))
    yield line, rest if last_break < 0 else rest[: last_break + 1]


def _next_cut(text: str) -> re.Match[str] | None:
    if text.find(" ", PASSAGE) < 0 and text.find("\n", PASSAGE - 1) < 0:  # far quicker than a search that fails
        return None
    return _WORD_END.search(text, PASSAGE) or _LINE_START.search(text, PASSAGE)


def _json_lines(stream: TextIO) -> Records:
    for number, line in enumerate(iter(lambda: stream.readline(RECORD_LIMIT + 1), ""), 1):
        if len(line) > RECORD_LIMIT and not line.endswith("\n"):
            yield number, BadRecord(TOO_LONG)
            while line and not line.endswith("\n"):
                line = stream.readline(RECORD_LIMIT)
        elif (line := line.lstrip("\ufeff")).strip():  # files that were joined keep their byte-order marks
            try:
                yield number, json.loads(line.removesuffix("\n"))
            except (ValueError, RecursionError) as error:
                remedy = "If records run over several lines, let the file's name end in .json."
                yield number, BadRecord(f"this is not JSON ({getattr(error, 'msg', error)}). {remedy}")


def _json_records(stream: TextIO, finder: TextFinder) -> Records:
    """Yield the records of a JSON file. Whether they are wrapped, as in `{"data": [...]}`, shows at its start."""
    is_wrapped = False
    for line, value in _json_values(stream, finder.file):
        inner = finder.unwrap(value) if is_wrapped or not finder.first else None
        is_wrapped = is_wrapped or inner is not None
        for record in inner or [value]:
            yield line, record


def _json_values(stream: TextIO, name: str) -> Records:
    """Yield the values of a JSON text, and of an outermost array its items. `json.load` would hold all in memory."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s,\ufeff]*")
    text, at, line, in_array, arrays = "", 0, 1, False, 0
    while True:
        start = gap.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]" if in_array else "[", at):
            at, in_array, arrays = at + 1, not in_array, arrays + (not in_array)
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:  # perhaps only because the value goes on
            if (left := len(text) - at) <= RECORD_LIMIT and (more := stream.read(max(left, 1 << 18))):
                text, at = text[at:] + more, 0
                continue
            if not left and not in_array:
                return
            line += text.count("\n", at, error.pos)
            limit = f", or is over the limit of {RECORD_LIMIT:,} characters" if left > RECORD_LIMIT else ""
            raise UserError(
                f"{name}, line {line}: this is not JSON ({error.msg}){limit}. Mend the file. "
                "If it has one record a line, --skip-bad works once its name ends in .jsonl."
            ) from None
        if arrays > 1 and not isinstance(value, dict):
            raise UserError(f"{name}, line {line}: these arrays do not say which item is the text. Write objects.")
        yield line, value
        line, at = line + text.count("\n", at, end), end


def _csv_rows(stream: TextIO, finder: TextFinder, delimiters: str) -> Records:
    """Yield the rows under a header, which is the first line that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_LIMIT))
    filled = ((number, line) for number, line in enumerate(stream, 1) if line.strip(",; \t\n"))
    header_line, heading = next(filled, (1, ""))
    header, dialect = _csv_header(heading, finder, delimiters)
    rows, line = csv.reader(stream, strict=True, **dialect), header_line + 1
    try:
        for row in rows:
            if dialect["delimiter"] == "\t" and any("\t" in cell.partition("\n")[2] for cell in row):
                logger.warning("%s, line %d: a quoted cell runs over lines that look like rows.", finder.file, line)
            # Files that were joined repeat their header.
            if any(map(str.strip, row)) and [cell.lstrip("\ufeff") for cell in row] != header:
                if len(row) < _used_width(header) or _used_width(row) > len(header):
                    cause = f"the row has {len(row)} cells, and the header {len(header)}. Mend it, or quote its text."
                    yield line, BadRecord(cause)
                else:
                    yield line, dict(zip(header, row, strict=False))
            line = header_line + rows.line_num + 1
    except csv.Error as error:  # no later row can be trusted, since it may start inside quotation marks
        raise UserError(f"{finder.file}, line {line}: this is not CSV ({error}). Check its quotation marks.") from None


def _csv_header(line: str, finder: TextFinder, delimiters: str) -> tuple[list[str], dict[str, Any]]:
    """Return the header's cells and the options for `csv.reader`. Of equally good delimiters, the first counts."""
    # csv.Sniffer fails on a file of one column.
    dialects: list[dict[str, Any]] = [
        {"delimiter": each, "skipinitialspace": f"{each} " in line} for each in delimiters
    ]
    readings = [(next(csv.reader([line], **dialect)), dialect) for dialect in dialects]
    readings.sort(key=lambda reading: -len(reading[0]))
    for cells, dialect in readings:
        if finder.fields(cells):
            return cells, dialect
    raise UserError(f"{finder.file}: {finder.missing(readings[0][0])} The header must be the file's first line.")


def _used_width(cells: list[str]) -> int:
    """Count the cells, without the empty ones that spreadsheets leave at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _parquet_rows(file: IO[bytes], finder: TextFinder) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    columns = finder.columns(table.schema_arrow.names)
    for batch in table.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False):
        yield from batch.to_pylist()


def _arrow_rows(file: IO[bytes], finder: TextFinder) -> Iterator[dict[str, Any]]:
    """Yield the rows of either Arrow format: the stream, which the datasets library writes, or the file (Feather)."""
    import pyarrow

    file.seek(max(file.seek(0, io.SEEK_END) - len(END_OF_ARROW_STREAM), 0))
    # A stream that is cut between two batches would read without an error, so only a whole one is opened as a stream.
    is_stream = file.read() == END_OF_ARROW_STREAM
    file.seek(0)
    reader = pyarrow.ipc.open_stream(file) if is_stream else pyarrow.ipc.open_file(file)
    columns = finder.columns(reader.schema.names)
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        for start in range(0, len(batch), ROWS_AT_ONCE):
            yield from batch.select(columns).slice(start, ROWS_AT_ONCE).to_pylist()
